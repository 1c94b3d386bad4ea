import PyBounds.Foundation.Growth
import PyBounds.Lemmas.Accumulate
/-! The formulas of the bound on a sum, and what each of their variables means.

A sum of `n` nonzero terms errs by at most `relative * magnitude + absolute`. Both depend only on the
declared arithmetic and on `n`. In each count, `first` is 1 if a term may be rounded before it is
added, as a product is, and otherwise 0. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- The relative error of a term that meets `roundings` roundings to the accumulator, `cuts` cuts by a
matrix unit, `passes` roundings to partial sums and `promotions` roundings to a wider accumulator. -/
@[formula] def sumRelative (u cut partial_u wide_u : K) (roundings cuts passes promotions : Nat) : K :=
  compound (compound (growth u roundings) (growth cut cuts))
    (compound (growth partial_u passes) (growth wide_u promotions))

/-- What underflow can lose in `steps` instructions and in the partial sums of `terms` terms, once
later roundings have enlarged it by `relative`. -/
@[formula] def sumAbsolute (relative eta cut unit_floor partial_eta wide_eta : K)
    (steps terms passes : Nat) : K :=
  (1 + relative) * (steps * (eta + cut * unit_floor + wide_eta) + terms * passes * partial_eta)

/-- `n`, or the limit if there is one and it is less. -/
def capped (limit : Option Nat) (n : Nat) : Nat := limit.elim n (min n)

namespace Summation
variable (s : Summation)

/-- The same arithmetic, with no matrix unit. -/
abbrev scalar : Summation := { s with unit := none }

/-- The unit roundoff of partial sums, or zero if there are none. -/
def partialU : K := s.partials.elim 0 Rounder.u
/-- The underflow unit of partial sums, or zero if there are none. -/
def partialη : K := s.partials.elim 0 Rounder.η
/-- The unit roundoff of the wider accumulator, or zero if there is none. -/
def wideU : K := s.promotion.elim 0 fun p => p.rounder.u
/-- The underflow unit of the wider accumulator, or zero if there is none. -/
def wideη : K := s.promotion.elim 0 fun p => p.rounder.η

/-- The most other terms that one of `n` terms is added to before it is promoted. -/
def span (n : Nat) : Nat := capped (s.promotion.map Promotion.interval) (n - 1)

/-- The most roundings to the accumulator that one of `n` terms meets. -/
def roundings (first n : Nat) : Nat := first + capped s.depth (s.span n)

/-- The most cuts by the matrix unit that one of `n` terms meets. -/
def cuts (first n : Nat) : Nat := first + capped (s.depth.map (· * s.block)) (s.span n)

/-- The most roundings to the wider accumulator that one of `n` nonzero terms among `length` meets. -/
def widenings (length n : Nat) : Nat := min (s.promotions length) (n - 1)

/-- The most instructions that a sum of `n` terms takes. -/
def _root_.PyBounds.sumSteps (first n : Nat) : Nat := first * n + (n - 1)

/-- The relative error of a sum of at most `n` nonzero terms among `length`. -/
def relative (n : Nat) (length := n + 1) : K :=
  sumRelative s.acc.u s.cut s.partialU s.wideU (s.roundings 1 n) (s.cuts 1 n) s.passes (s.widenings length n)

/-- What underflow adds to the error of such a sum. -/
def absolute (n : Nat) (length := n + 1) : K :=
  sumAbsolute (s.relative n length) s.acc.η s.cut s.unitFloor s.partialη s.wideη (sumSteps 1 n) n s.passes

private theorem elim_nonneg {α : Type} {o : Option α} {f : α → K} (h : ∀ a, 0 < f a) : 0 ≤ o.elim 0 f := by
  cases o
  · exact Std.le_refl _
  · exact Std.le_of_lt (h _)

theorem cut_nonneg : (0 : K) ≤ s.cut := elim_nonneg fun _ => pow2_pos _
theorem unitFloor_nonneg : (0 : K) ≤ s.unitFloor := elim_nonneg fun _ => pow2_pos _
theorem partialU_nonneg : (0 : K) ≤ s.partialU := elim_nonneg Rounder.u_pos
theorem partialη_nonneg : (0 : K) ≤ s.partialη := elim_nonneg Rounder.η_pos
theorem wideU_nonneg : (0 : K) ≤ s.wideU := elim_nonneg fun p : Promotion => p.rounder.u_pos
theorem wideη_nonneg : (0 : K) ≤ s.wideη := elim_nonneg fun p : Promotion => p.rounder.η_pos

end Summation

open Classical in
/-- 0 if the accumulator holds every `xₖ` as it is, and otherwise 1. -/
noncomputable def Rounder.conversions (r : Rounder) (ks : List ι) (x : ι → K) : Nat :=
  if ∀ k ∈ ks, r.Keeps (x k) then 0 else 1

open Classical in
/-- The underflow unit in a sum of the `xₖ`. Without flushing, sums of values of the format that
underflow are exact. -/
noncomputable def Rounder.underflow (r : Rounder) (ks : List ι) (x : ι → K) : K :=
  if r.flush = false ∧ ∀ k ∈ ks, r.format.Representable (x k) then 0 else r.η

theorem capped_le (limit : Option Nat) (n : Nat) : capped limit n ≤ n := by
  cases limit <;> simp [capped]; omega

theorem capped_mono (limit : Option Nat) {m n : Nat} (h : m ≤ n) : capped limit m ≤ capped limit n := by
  cases limit <;> simp [capped] <;> omega

theorem sumRelative_nonneg {u c p w : K} (hu : 0 ≤ u) (hc : 0 ≤ c) (hp : 0 ≤ p) (hw : 0 ≤ w) (i j k l : Nat) :
    0 ≤ sumRelative u c p w i j k l :=
  compound_nonneg (compound_nonneg (growth_nonneg hu _) (growth_nonneg hc _))
    (compound_nonneg (growth_nonneg hp _) (growth_nonneg hw _))

theorem sumRelative_mono {u c p w u' c' p' w' : K} {i j k l i' j' k' l' : Nat}
    (hu : 0 ≤ u) (hc : 0 ≤ c) (hp : 0 ≤ p) (hw : 0 ≤ w) (uu : u ≤ u') (cc : c ≤ c') (pp : p ≤ p') (ww : w ≤ w')
    (ii : i ≤ i') (jj : j ≤ j') (kk : k ≤ k') (ll : l ≤ l') :
    sumRelative u c p w i j k l ≤ sumRelative u' c' p' w' i' j' k' l' :=
  compound_mono (compound_nonneg (growth_nonneg hu _) (growth_nonneg hc _))
    (compound_nonneg (growth_nonneg hp _) (growth_nonneg hw _))
    (compound_mono (growth_nonneg hu _) (growth_nonneg hc _) (growth_mono hu uu ii) (growth_mono hc cc jj))
    (compound_mono (growth_nonneg hp _) (growth_nonneg hw _) (growth_mono hp pp kk) (growth_mono hw ww ll))

theorem sumAbsolute_nonneg {r η c f p w : K} (hr : 0 ≤ r) (hη : 0 ≤ η) (hc : 0 ≤ c) (hf : 0 ≤ f) (hp : 0 ≤ p)
    (hw : 0 ≤ w) (i j k : Nat) : 0 ≤ sumAbsolute r η c f p w i j k := by
  have := mul_nonneg hc hf
  have := mul_nonneg (natCast_nonneg (K := K) i) (b := η + c * f + w) (by grind)
  have := mul_nonneg (mul_nonneg (natCast_nonneg (K := K) j) (natCast_nonneg k)) hp
  exact mul_nonneg (by grind) (by grind)

theorem sumAbsolute_mono {r η c f p w r' η' c' f' p' w' : K} {i j k i' j' k' : Nat}
    (hr : 0 ≤ r) (hη : 0 ≤ η) (hc : 0 ≤ c) (hf : 0 ≤ f) (hp : 0 ≤ p) (hw : 0 ≤ w)
    (rr : r ≤ r') (ηη : η ≤ η') (cc : c ≤ c') (ff : f ≤ f') (pp : p ≤ p') (ww : w ≤ w')
    (ii : i ≤ i') (jj : j ≤ j') (kk : k ≤ k') :
    sumAbsolute r η c f p w i j k ≤ sumAbsolute r' η' c' f' p' w' i' j' k' := by
  have each : 0 ≤ η + c * f + w := by have := mul_nonneg hc hf; grind
  have count := mul_nonneg (natCast_nonneg (K := K) j) (natCast_nonneg k)
  have := mul_le_mul (natCast_le (K := K) ii) (d := η' + c' * f' + w')
    (by have := mul_le_mul cc ff hc hf; grind) (natCast_nonneg i) each
  have := mul_le_mul (mul_le_mul (natCast_le (K := K) jj) (natCast_le kk) (natCast_nonneg j) (natCast_nonneg k))
    pp count hp
  have := mul_nonneg (natCast_nonneg (K := K) i) each
  have := mul_nonneg count hp
  exact mul_le_mul (by grind) (by grind) (by grind) (by grind)

namespace Summation
variable (s : Summation) {m n : Nat}

theorem span_mono (h : m ≤ n) : s.span m ≤ s.span n := capped_mono _ (by omega)

theorem roundings_mono (first : Nat) (h : m ≤ n) : s.roundings first m ≤ s.roundings first n :=
  Nat.add_le_add_left (capped_mono _ (s.span_mono h)) _

theorem cuts_mono (first : Nat) (h : m ≤ n) : s.cuts first m ≤ s.cuts first n :=
  Nat.add_le_add_left (capped_mono _ (s.span_mono h)) _

theorem widenings_mono {k l : Nat} (hl : k ≤ l) (h : m ≤ n) : s.widenings k m ≤ s.widenings l n := by
  have : s.promotions k ≤ s.promotions l := by
    unfold promotions; cases s.promotion <;> simp [Nat.div_le_div_right hl]
  unfold widenings; omega

theorem _root_.PyBounds.sumSteps_mono (first : Nat) (h : m ≤ n) : sumSteps first m ≤ sumSteps first n :=
  Nat.add_le_add (Nat.mul_le_mul_left _ h) (by omega)

theorem relative_nonneg (n : Nat) (length := n + 1) : (0 : K) ≤ s.relative n length :=
  sumRelative_nonneg (Std.le_of_lt s.acc.u_pos) s.cut_nonneg s.partialU_nonneg s.wideU_nonneg ..

theorem absolute_nonneg (n : Nat) (length := n + 1) : (0 : K) ≤ s.absolute n length :=
  sumAbsolute_nonneg (s.relative_nonneg n length) (Std.le_of_lt s.acc.η_pos) s.cut_nonneg s.unitFloor_nonneg
    s.partialη_nonneg s.wideη_nonneg ..

end Summation
end PyBounds
