import PyBounds.Bounds.Accumulate.Error
import PyBounds.Model.Gather
/-! The error of a weighted sum that is rescaled as it goes: `Gathers.error`.

The factors cost nothing here beyond the rounding of their products, because the sum is compared with
the weights that those very factors make. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type} {s : Summation} {leastW leastX cap carry y : K} {weight x : ι → K}
  {steps passes : Nat} {keys : List ι}

namespace Summation

/-- The relative error of a term that meets `steps` operations and `passes` roundings to `partials`. -/
def gatherRelative (s : Summation) (steps passes : Nat) : K :=
  sumRelative s.acc.u s.cut s.partialU 0 steps steps passes 0

/-- What underflow can take from one key on its way. -/
def gatherLoss (s : Summation) (steps passes : Nat) : K :=
  2 * steps * (s.acc.η + s.cut * s.unitFloor) + passes * s.partialη

theorem gatherRelative_nonneg (s : Summation) (steps passes : Nat) : (0 : K) ≤ s.gatherRelative steps passes :=
  sumRelative_nonneg (le_of_lt s.acc.u_pos) s.cut_nonneg s.partialU_nonneg (le_refl _) ..

private theorem floor_nonneg (s : Summation) : (0 : K) ≤ s.acc.η + s.cut * s.unitFloor := by
  have := s.acc.η_pos (K := K); have := mul_nonneg (s.cut_nonneg (K := K)) s.unitFloor_nonneg; grind

theorem gatherLoss_nonneg (s : Summation) (steps passes : Nat) : (0 : K) ≤ s.gatherLoss steps passes := by
  have := mul_nonneg (natCast_nonneg (K := K) steps) s.floor_nonneg
  have := mul_nonneg (natCast_nonneg (K := K) passes) s.partialη_nonneg
  grind [gatherLoss]

private theorem gatherRelative_add (s : Summation) (i j k l : Nat) : (1 : K) + s.gatherRelative (i + j) (k + l) =
    (1 + s.gatherRelative j l) * (1 + s.gatherRelative i k) := by
  simp only [gatherRelative, sumRelative, growth_add, growth_zero, compound]; grind

private theorem gatherLoss_add (s : Summation) (i j k l : Nat) :
    (s.gatherLoss (i + j) (k + l) : K) = s.gatherLoss i k + s.gatherLoss j l := by
  simp only [gatherLoss, Semiring.natCast_add]; grind

private theorem bare_relative (s : Summation) (n : Nat) : (s.bare.relative (n + 1) : K) = s.gatherRelative (n + 1) 0 := by
  simp [relative, gatherRelative, bare, roundings, cuts, span, capped, Summation.passes, widenings, promotions,
    sumRelative, growth_zero, cut, Nat.add_comm]

private theorem bare_absolute (s : Summation) (n : Nat) :
    (s.bare.absolute (n + 1) : K) ≤ (1 + s.gatherRelative (n + 1) 0) * s.gatherLoss (n + 1) 0 := by
  rw [absolute, sumAbsolute, bare_relative]
  refine mul_le_mul_left ?_ (by have := s.gatherRelative_nonneg (K := K) (n + 1) 0; grind)
  have := s.floor_nonneg (K := K)
  show (sumSteps 1 (n + 1) : Nat) * (s.acc.η + s.cut * s.unitFloor + 0) + (n + 1 : Nat) * (0 : Nat) * (0 : K) ≤ _
  simp only [sumSteps, gatherLoss, Nat.add_sub_cancel, Nat.one_mul, Semiring.natCast_add]; grind

end Summation

/-- The size of one term as a matrix unit may see it. -/
def gatherSize (leastW leastX cap w x : K) : K := (|w| + cap * leastW) * (|x| + leastX)

/-- `computed` stands for `exact`, a sum of `count` terms whose sizes total `mass`. -/
private structure Holds (s : Summation) (steps passes : Nat) (cap count mass exact computed : K) : Prop where
  exact_le : |exact| ≤ mass
  error : mass + |computed - exact| ≤
    (1 + s.gatherRelative steps passes) * (mass + count * cap * s.gatherLoss steps passes)

private theorem Holds.of_exact {count mass exact : K} (h : |exact| ≤ mass) (room : 0 ≤ count * cap) :
    Holds s steps passes cap count mass exact exact := by
  refine ⟨h, ?_⟩
  have := mul_nonneg room (s.gatherLoss_nonneg steps passes)
  have := mul_nonneg (s.gatherRelative_nonneg steps passes) (b := mass + count * cap * s.gatherLoss steps passes)
    (by have := abs_nonneg exact; grind)
  rw [show exact - exact = 0 by grind, abs_zero]; grind

private theorem Holds.add {n m M N e f a b : K} (h : Holds s steps passes cap n M e a)
    (g : Holds s steps passes cap m N f b) : Holds s steps passes cap (n + m) (M + N) (e + f) (a + b) := by
  have := abs_add e f; have := abs_add (a - e) (b - f)
  refine ⟨by have := h.exact_le; have := g.exact_le; grind, ?_⟩
  rw [show a + b - (e + f) = a - e + (b - f) by grind]
  have := h.error; have := g.error; grind

/-- One more operation, which errs in proportion to the mass and the error so far. -/
private theorem Holds.step {i l : Nat} {n M e a b : K} (h : Holds s steps passes cap n M e a) (hn : 1 ≤ n)
    (hcap : 0 ≤ cap) (step : |b - a| ≤ s.gatherRelative i l * (M + |a - e|) +
      (1 + s.gatherRelative i l) * (cap * s.gatherLoss i l)) : Holds s (steps + i) (passes + l) cap n M e b := by
  refine ⟨h.exact_le, ?_⟩
  rw [s.gatherRelative_add, s.gatherLoss_add]
  have ρ := s.gatherRelative_nonneg (K := K) i l
  have d := mul_nonneg hcap (s.gatherLoss_nonneg i l)
  have more := mul_le_mul_right (mul_le_mul (a := 1) (b := 1 + s.gatherRelative steps passes)
    (by have := s.gatherRelative_nonneg (K := K) steps passes; grind) hn (by grind) (by grind)) d
  have := mul_le_mul_left (OrderedAdd.add_le_add h.error more) (c := 1 + s.gatherRelative i l) (by grind)
  have := abs_sub_le b a e
  clear more; grind

private theorem Holds.round {i l : Nat} {r : Rounder} {n M e a b : K} (h : Holds s steps passes cap n M e (carry * a))
    (hn : 1 ≤ n) (hc : 0 ≤ carry) (hcap : carry ≤ cap) (rounds : r.Rounds a b) (hu : r.u ≤ (s.gatherRelative i l : K))
    (hη : r.η ≤ (s.gatherLoss i l : K)) : Holds s (steps + i) (passes + l) cap n M e (carry * b) := by
  refine h.step hn (le_trans hc hcap) ?_
  have ρ := s.gatherRelative_nonneg (K := K) i l
  have := mul_le_mul_left (rounds.error_le hu hη (le_refl _)) hc
  have := mul_le_mul_right hcap (s.gatherLoss_nonneg i l)
  have := mul_nonneg ρ (mul_nonneg (le_trans hc hcap) (s.gatherLoss_nonneg i l))
  have := mul_le_mul_left (a := carry * |a|) (b := M + |carry * a - e|) (by
    have := abs_le_add (carry * a) e; rw [abs_mul, abs_of_nonneg hc] at this; have := h.exact_le; grind only) ρ
  rw [show carry * b - carry * a = carry * (b - a) by grind, abs_mul, abs_of_nonneg hc]; grind

private theorem one_le_length (h : keys ≠ []) : (1 : K) ≤ keys.length := by
  have := natCast_le (K := K) (m := 1) (List.length_pos_iff.2 h); grind

private theorem raised_le {least : K} (h : 0 ≤ least) (x : K) : raised least x ≤ |x| + least := by
  have := abs_nonneg x; grind [raised, greater]

private theorem size_le (hW : 0 ≤ leastW) (hX : 0 ≤ leastX) (hc : 0 ≤ carry) (hcap : carry ≤ cap) (w x : K) :
    carry * (raised leastW w * raised leastX x) ≤ gatherSize leastW leastX cap (carry * w) x := by
  have pos (l x : K) := le_trans (abs_nonneg x) (abs_le_raised l x)
  rw [← Semiring.mul_assoc]
  refine mul_le_mul ?_ (raised_le hX x) (mul_nonneg hc (pos ..)) (pos ..)
  have := mul_le_mul_left (raised_le hW w) hc; have := mul_le_mul_right hcap hW
  rw [abs_mul, abs_of_nonneg hc]; clear pos; grind

private theorem Gathers.holds (h : Gathers s leastW leastX cap weight x steps passes carry keys y) (hW : 0 ≤ leastW)
    (hX : 0 ≤ leastX) (hc : 0 ≤ carry) (hcap : carry ≤ cap) :
    Holds s steps passes cap keys.length (sumOver keys fun k => gatherSize leastW leastX cap (weight k) (x k))
      (sumOver keys fun k => weight k * x k) (carry * y) := by
  have cap0 := le_trans hc hcap
  have room (l : List ι) := mul_nonneg (natCast_nonneg (K := K) l.length) cap0
  induction h with
  | empty => rw [Semiring.mul_zero]; exact .of_exact (by simp [abs_zero]) (room [])
  | @block steps passes carry factor keys previous y block entry _ hf hle some weights dot ih =>
    have old := ih (mul_nonneg hc hf) hle
    have sizes : carry * (sumOver block fun k => raised leastW (entry k) * raised leastX (x k)) ≤
        sumOver block fun k => gatherSize leastW leastX cap (weight k) (x k) := by
      rw [← sumOver_mul_left]; exact sumOver_le_sumOver fun k hk => weights k hk ▸ size_le hW hX hc hcap ..
    have sum : (sumOver block fun k => weight k * x k) = carry * sumOver block fun k => entry k * x k := by
      rw [← sumOver_mul_left]; exact sumOver_congr fun k hk => by rw [weights k hk, Semiring.mul_assoc]
    have both := old.add (.of_exact (exact := sumOver block fun k => weight k * x k) (le_trans (by
      rw [sum, abs_mul, abs_of_nonneg hc]
      exact mul_le_mul_left (abs_sumOver_le fun k _ => abs_mul_le (abs_le_raised ..) (abs_le_raised ..)) hc) sizes)
      (room block))
    have error := mul_le_mul_left (dot.error_bias .refl (le_of_eq (s.bare_relative _)) (s.bare_absolute _) (le_refl _)) hc
    rw [← Semiring.natCast_add, ← List.length_append] at both
    rw [sumOver_append, sumOver_append]
    refine both.step (l := 0) (one_le_length some) cap0 ?_
    have ρ := s.gatherRelative_nonneg (K := K) (block.length + 1) 0
    have bias := le_trans (abs_le_add (carry * factor * previous) _) (OrderedAdd.add_le_add old.exact_le (le_refl _))
    rw [Semiring.mul_assoc, abs_mul carry, abs_of_nonneg hc, ← Semiring.mul_assoc] at bias
    have := mul_le_mul_left (OrderedAdd.add_le_add bias sizes) ρ
    have := mul_le_mul_left (mul_le_mul_right hcap (s.gatherLoss_nonneg (block.length + 1) 0))
      (c := 1 + s.gatherRelative (block.length + 1) 0) (by grind only)
    rw [show ∀ a b c : K, a + c - (b + c) = a - b by intros; grind only, sum,
      show ∀ t, carry * y - (carry * factor * previous + carry * t) = carry * (y - (factor * previous + t)) by
        intros; grind only, abs_mul, abs_of_nonneg hc]
    clear ih weights room bias sizes sum both old; grind
  | merge _ _ some rounds left right =>
    have both := (left hc hcap).add (right hc hcap)
    rw [← Semiring.natCast_add, ← List.length_append, ← Semiring.left_distrib] at both
    rw [sumOver_append, sumOver_append]
    have u := le_of_lt (s.acc.u_pos (K := K))
    refine both.round (i := 1) (l := 0) (one_le_length some) hc hcap rounds ?_ ?_ <;> clear left right both room
    · have := s.cut_nonneg (K := K); have := mul_nonneg u this
      simp only [Summation.gatherRelative, sumRelative, growth_succ, growth_zero, compound]; grind
    · have := s.acc.η_pos (K := K); have := mul_nonneg (s.cut_nonneg (K := K)) s.unitFloor_nonneg
      grind [Summation.gatherLoss]
  | pass _ some format rounds ih =>
    refine (ih hc hcap).round (i := 0) (l := 1) (one_le_length some) hc hcap rounds ?_ ?_ <;> clear ih room
    · simp only [Summation.gatherRelative, sumRelative, growth_succ, growth_zero, compound, Summation.partialU, format,
        Option.elim]; grind
    · simp only [Summation.gatherLoss, Summation.partialη, format, Option.elim]; grind
  | @fewer steps more passes carry keys y _ le ih =>
    obtain ⟨i, rfl⟩ := Nat.exists_eq_add_of_le le
    have old := ih hc hcap
    refine ⟨old.exact_le, le_trans old.error ?_⟩
    have mass := le_trans (abs_nonneg _) old.exact_le
    have := mul_nonneg (room keys) (s.gatherLoss_nonneg steps passes)
    have := mul_nonneg (room keys) (s.gatherLoss_nonneg i 0)
    have before := s.gatherRelative_nonneg (K := K) steps passes
    have extra := s.gatherRelative_nonneg (K := K) i 0
    have := mul_nonneg before extra
    clear ih room old le
    rw [← Nat.add_zero passes, s.gatherRelative_add, s.gatherLoss_add, Nat.add_zero]
    exact mul_le_mul (by grind) (by grind) (by grind) (by grind)

/-- The error of a rescaled weighted sum. -/
theorem Gathers.error {relative loss mass : K} {n : Nat}
    (h : Gathers s leastW leastX cap weight x steps passes carry keys y) (hW : 0 ≤ leastW) (hX : 0 ≤ leastX)
    (hc : 0 ≤ carry) (hcap : carry ≤ cap) (hn : keys.length ≤ n) (hrelative : s.gatherRelative steps passes ≤ relative)
    (hloss : s.gatherLoss steps passes ≤ loss)
    (hmass : (sumOver keys fun k => gatherSize leastW leastX cap (weight k) (x k)) ≤ mass) :
    |carry * y - sumOver keys fun k => weight k * x k| ≤ relative * mass + (1 + relative) * (n * cap * loss) := by
  have holds := h.holds hW hX hc hcap
  have ρ := s.gatherRelative_nonneg (K := K) steps passes
  have room := mul_nonneg (natCast_nonneg (K := K) keys.length) (le_trans hc hcap)
  have := mul_le_mul hrelative hmass ρ (le_trans (abs_nonneg _) holds.exact_le)
  have := mul_le_mul (a := 1 + s.gatherRelative steps passes) (b := 1 + relative) (by grind only)
    (mul_le_mul (mul_le_mul_right (natCast_le hn) (le_trans hc hcap)) hloss room (s.gatherLoss_nonneg ..))
    (by grind only) (mul_nonneg room (s.gatherLoss_nonneg ..))
  have := holds.error; grind

/-- The same computation, with every weight multiplied by `c`. -/
theorem Gathers.scale {c cap' : K} (h : Gathers s leastW leastX cap weight x steps passes carry keys y) (hc : 0 ≤ c)
    (hcap : c * cap ≤ cap') :
    Gathers s leastW leastX cap' (fun k => c * weight k) x steps passes (c * carry) keys y := by
  induction h with
  | empty => exact .empty
  | block block entry _ hf hle some weights dot ih =>
    rw [← Semiring.mul_assoc] at ih
    exact .block block entry ih hf (Semiring.mul_assoc c .. ▸ le_trans (mul_le_mul_left hle hc) hcap) some
      (fun k hk => by simp only [weights k hk, Semiring.mul_assoc]) dot
  | merge _ _ some rounds left right => exact .merge left right some rounds
  | pass _ some format rounds ih => exact .pass ih some format rounds
  | fewer _ le ih => exact .fewer ih le

/-- Zeros cost nothing. -/
theorem Gathers.zero (h : Gathers s leastW leastX cap weight x steps passes carry keys y)
    (zeros : ∀ k ∈ keys, x k = 0) : y = 0 := by
  induction h with
  | empty => rfl
  | block block entry _ _ _ _ _ dot ih =>
    rw [ih fun k hk => zeros k (by simp [hk])] at dot
    obtain ⟨order, perm, reaches⟩ := dot
    rw [nonzero, List.filter_eq_nil_iff.2 (by
      simp only [dotTerms, List.forall_mem_cons, List.forall_mem_map]
      simp +contextual [Term.plain, Term.product, zeros, Semiring.mul_zero, abs_zero, lt_irrefl])] at perm
    rcases reaches with ⟨_, zero⟩ | ⟨_, _, tree⟩
    · exact zero
    · have := tree.length_pos; simp [perm.eq_nil] at this
  | merge _ _ _ rounds left right =>
    rw [left fun k hk => zeros k (by simp [hk]), right fun k hk => zeros k (by simp [hk]), Semiring.add_zero] at rounds
    exact rounds.zero
  | pass _ _ _ rounds ih => exact (ih zeros ▸ rounds).zero
  | fewer _ _ ih => exact ih zeros

end PyBounds
