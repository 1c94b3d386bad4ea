import PyBounds.Bounds.Accumulate.Range
import PyBounds.Bounds.Recurrence
import PyBounds.Foundation.Sqrt
import PyBounds.Model.Counts
import PyBounds.Model.Range
/-! How large the values inside a polynomial, a sum, a product or a division can be: their exact size, plus their error.

Where such a bound passes a format's range, the checker excuses a result that is not finite. -/
namespace PyBounds
open Std Expansion
variable {K : Type} [OField K] {ι : Type} {r : Rounder} {u v eta floor relative gain held : K} {p : Expansion K}

/-! ## Single values and sums -/

/-- The size of a number of at most `size`, once it is rounded. -/
@[formula] def roundedSize (u eta size : K) : K := (1 + u) * size + eta

private theorem Rounder.Rounds.size_le {x y size : K} (h : r.Rounds x y) (hu : r.u ≤ u) (heta : r.η ≤ eta) (hx : |x| ≤ size) :
    |y| ≤ roundedSize u eta size := by
  have := h.error_le hu heta hx; have := abs_le_add y x; unfold roundedSize; grind only

/-- Rounding twice meets the model. -/
@[witness Narrowed] theorem narrowed_rounded [HasFloor K] (acc narrow : Rounder) (x : K) :
    Narrowed acc narrow x (narrow.fl (acc.fl x)) := ⟨_, acc.rounds_fl _, narrow.rounds_fl _⟩

/-- The result of one step, whose exact value on the kernel's own operands is `x`. -/
@[rule "EM-ELEM"] theorem narrowed_range {acc narrow : Rounder} {x narrow_u narrow_eta size : K} (kernel : Narrowed acc narrow x held)
    (hu : acc.u ≤ u) (heta : acc.η ≤ eta) (hnarrow_u : narrow.u ≤ narrow_u) (hnarrow_eta : narrow.η ≤ narrow_eta) (hx : |x| ≤ size) :
    |held| ≤ roundedSize narrow_u narrow_eta (roundedSize u eta size) :=
  have ⟨_, first, second⟩ := kernel
  second.size_le hnarrow_u hnarrow_eta (first.size_le hu heta hx)

/-- Halving and then rounding meets the model. -/
@[witness Unhalved] theorem unhalved_rounded [HasFloor K] (r : Rounder) (held : K) : Unhalved r (r.fl (held / 2)) held :=
  r.rounds_fl _

/-- The value that a kernel halves to reach `y`. -/
@[rule "EM-ELEM"] theorem unhalved_range {y size : K} (kernel : Unhalved r y held) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hy : |y| ≤ size) (short : u < 1) : |held| ≤ 2 * (size + eta) / (1 - u) := by
  have error := Rounder.Rounds.error_le kernel hu heta (le_refl _)
  have := abs_le_add (held / 2) y; have := abs_sub_comm (held / 2) y
  rw [le_div_iff (by clear error; grind only), show |held| = 2 * |held / 2| by clear error; grind only [abs]]
  generalize held / 2 = half at *; grind only

section Subtotal
variable {s : Summation} {inner : Rounder} {ks : List ι} {x : ι → K}

/-- The sum of the rounded terms, rounded once more, meets the model. -/
@[witness InnerSubtotal] theorem Sums.innerSubtotal [HasFloor K] {sum : K} (h : Sums s ks (fun k => inner.fl (x k)) sum) :
    InnerSubtotal s inner ks x (inner.fl sum) :=
  ⟨_, _, fun _ _ => inner.rounds_fl _, Accumulates.intermediate h, inner.rounds_fl _⟩

/-- The subtotals of `count` terms, of which only the greatest size is known. -/
@[rule "EM-RED"] theorem inner_subtotal_range {count : Nat} {inner_u inner_eta absolute peak : K}
    (kernel : InnerSubtotal s inner ks x held) (hu : inner.u ≤ inner_u) (heta : inner.η ≤ inner_eta) (hcount : ks.length ≤ count)
    (hrelative : s.scalar.relative count ≤ relative) (habsolute : s.scalar.absolute count ≤ absolute)
    (hpeak : ∀ k ∈ ks, |x k| ≤ peak) (peak_nonneg : 0 ≤ peak) :
    |held| ≤ roundedSize inner_u inner_eta ((1 + relative) * (count * roundedSize inner_u inner_eta peak) + absolute) := by
  obtain ⟨term, subtotal, rounded, ⟨part, rest, perm, reaches⟩, last⟩ := kernel
  refine last.size_le hu heta ?_
  have each := sumOver_le_sumOver fun k hk => (rounded k hk).size_le hu heta (hpeak k hk)
  have fewer := mul_le_mul_right (natCast_le (K := K) hcount) (le_trans (abs_nonneg _)
    ((Rounder.Rounds.refl inner 0).size_le hu heta (size := peak) (by rwa [abs_zero])))
  rw [sumOver_const, ← sizes_sumTerms] at each
  clear rounded hpeak; generalize count * roundedSize inner_u inner_eta peak = magnitude at *
  have sizes : sumOver part Term.size ≤ magnitude := by
    have := sumOver_perm perm Term.size; rw [sumOver_append] at this
    have := sizes_nonzero_le (sumTerms ks term); have := sizes_nonneg rest; grind only
  have length := length_sumTerms ks term
  have := reaches.error_within (n := count) (by
    have := perm.length_eq; rw [List.length_append] at this; have := length_nonzero_le (sumTerms ks term); omega)
    (by omega) hrelative habsolute sizes
  have := abs_sum_le_sizes part; have := abs_le_add subtotal (sumOver part Term.value)
  clear each fewer; grind only

end Subtotal

/-! ## Polynomials -/

/-- `withHeadroom` covers any inner value of a polynomial whose steps compound to a half or less. -/
@[fact "EM-ELEM"] theorem headroom_suffices (kernel : Holds floor relative p held) (hgain : p.gain ≤ gain)
    (low : 0 ≤ floor) (high : floor ≤ 1 / 2) (some : 0 ≤ relative ∧ 0 ≤ gain) (few : relative ≤ 1 / 2) :
    |held| ≤ withHeadroom gain := by
  have range := kernel.range low (by grind) hgain
  have := mul_le_mul (mul_le_mul few (c := 1 + relative) (d := 3 / 2) (by grind only) some.1 (by grind only)) high
    (mul_nonneg some.1 (by grind only)) low
  have := mul_le_mul_right this some.2; have := mul_le_mul_right few some.2
  unfold expansionRange underflowCost at range; unfold withHeadroom; grind only

/-- The values inside a rotary embedding. -/
@[rule "EM-ROPE"] theorem rope_range {x c q s x_peak cos_peak partner_peak sin_peak : K}
    (kernel : Holds floor (inSteps u v 2) (.of x * .of c + .of q * .of s) held)
    (hx : |x| ≤ x_peak) (hc : |c| ≤ cos_peak) (hq : |q| ≤ partner_peak) (hs : |s| ≤ sin_peak)
    (low : 0 ≤ floor) (high : floor ≤ 1) :
    |held| ≤ expansionRange (inSteps u v 2) floor
      (greater 1 x_peak * greater 1 cos_peak + greater 1 partner_peak * greater 1 sin_peak) :=
  kernel.range low high (((Tracks.held hx).mul (.held hc)).add ((Tracks.held hq).mul (.held hs))).gain_le

/-- The values inside a dequantisation. -/
@[rule "EM-DEQ"] theorem dequantize_range {scale offset a b c scale_peak offset_peak a_peak b_peak c_peak : K}
    (kernel : Holds floor (inSteps u v 3) (.of scale * .of a * .of b - .of offset * .of c) held)
    (hscale : |scale| ≤ scale_peak) (hoffset : |offset| ≤ offset_peak) (ha : |a| ≤ a_peak) (hb : |b| ≤ b_peak)
    (hc : |c| ≤ c_peak) (low : 0 ≤ floor) (high : floor ≤ 1) :
    |held| ≤ expansionRange (inSteps u v 3) floor
      (greater 1 scale_peak * greater 1 a_peak * greater 1 b_peak + greater 1 offset_peak * greater 1 c_peak) :=
  kernel.range low high
    ((((Tracks.held hscale).mul (.held ha)).mul (.held hb)).sub ((Tracks.held hoffset).mul (.held hc))).gain_le

/-- The values inside a regrouped polynomial. Each is the result for a part `p`, which keeps within the whole's counts
and its gain. -/
@[rule "EM-DOT"] theorem regroup_range {cut call : K} {terms degree depth products passes decays : Nat}
    (kernel : Regroups floor u cut (regroupConversions v call products passes decays) terms degree depth p held)
    (hgain : p.gain ≤ gain) (units : 0 ≤ u ∧ 0 ≤ cut) (low : 0 ≤ floor) (high : floor ≤ 1) :
    |held| ≤ expansionRange (regroupRelative u cut (regroupConversions v call products passes decays)
      (min (terms - 1) depth) (degree - 1)) floor gain :=
  (kernel.computes units.1 units.2).range low high (le_refl _) hgain

/-! ## Recurrences -/

section Recurrence
variable {a b : ι → K} {ks : List ι}

private theorem one_le_raised (x : K) : 1 ≤ greater 1 x := by grind [greater]

private theorem gain_nonneg (ks : List ι) : 0 ≤ recurrence ks (fun k => greater 1 |a k|) fun k => greater 1 |b k| := by
  induction ks with
  | nil => exact le_refl _
  | cons k ks ih =>
    have := mul_le_mul_right (one_le_raised |a k|) ih; have := one_le_raised |b k|
    simp only [recurrence]; grind only

private theorem gain_le (later run earlier : List ι) :
    recurrence run (fun k => greater 1 |a k|) (fun k => greater 1 |b k|) ≤
      recurrence (later ++ run ++ earlier) (fun k => greater 1 |a k|) fun k => greater 1 |b k| := by
  have through (ks ls : List ι) := mul_le_mul_right (one_le_prodOver (ks := ks) fun k => one_le_raised |a k|)
    (gain_nonneg (a := a) (b := b) ls)
  have one := through later (run ++ earlier); have two := through run earlier
  have := gain_nonneg (a := a) (b := b) later; have := gain_nonneg (a := a) (b := b) earlier
  have := recurrence_append run earlier (fun k => greater 1 |a k|) fun k => greater 1 |b k|
  rw [List.append_assoc, recurrence_append]; clear through; grind only

/-- Every decay but the oldest is a factor of some term of the gain. -/
private theorem decays_le_gain (ks : List ι) (oldest : ι) : (prodOver (ks ++ [oldest]) fun k => greater 1 |a k|) ≤
    greater 1 |a oldest| * recurrence (ks ++ [oldest]) (fun k => greater 1 |a k|) fun k => greater 1 |b k| := by
  have below := mul_le_mul_left (one_le_raised |b oldest|)
    (le_trans (by grind only) (one_le_prodOver (ks := ks) fun k => one_le_raised |a k|))
  refine le_trans (le_of_eq ?_) (mul_le_mul_left (a := prodOver ks fun k => greater 1 |a k|) ?_
    (le_trans (by clear below; grind only) (one_le_raised _)))
  · simp only [prodOver_append, prodOver]; clear below; grind only
  · have := gain_nonneg (a := a) (b := b) ks; simp only [recurrence_append, recurrence]; grind only

/-- The values inside a linear recurrence of `n + 1` steps. -/
@[rule "EM-RED"] theorem recurrence_range {n : Nat} {oldest : ι} {first_decay : K}
    (kernel : ScanValue r a b (ks ++ [oldest]) held) (hu : r.u ≤ u) (hfloor : r.η / r.u ≤ floor) (hn : ks.length ≤ n)
    (hgain : recurrence (ks ++ [oldest]) (fun k => greater 1 |a k|) (fun k => greater 1 |b k|) ≤ gain)
    (hfirst : |a oldest| ≤ first_decay) (high : floor ≤ 1) :
    |held| ≤ expansionRange (growth u (2 * n)) floor (greater 1 first_decay * gain) := by
  have u0 : 0 ≤ u := le_trans (le_of_lt r.u_pos) hu
  have range {m : Nat} {p : Expansion K} (h : Computes floor (growth u m) p held) (few : m ≤ 2 * n)
      (within : p.gain ≤ greater 1 first_decay * gain) :=
    h.range (le_trans (le_of_lt (div_pos r.η_pos r.u_pos)) hfloor) high (growth_mono u0 (le_refl u) few) within
  have decays := le_trans (decays_le_gain (a := a) (b := b) ks oldest) (mul_le_mul (b := greater 1 first_decay)
    (by clear range hgain hfloor; grind only [greater]) hgain (by clear range hgain hfloor; grind only [greater]) (gain_nonneg _))
  replace hgain := le_trans hgain (show gain ≤ greater 1 first_decay * gain by
    have := mul_le_mul_right (one_le_raised first_decay) (le_trans (gain_nonneg _) hgain); clear range decays hfloor; grind only)
  replace hn : (ks ++ [oldest]).length - 1 ≤ n := by simpa using hn
  generalize ks ++ [oldest] = steps at *
  cases kernel with
  | state split scans =>
    subst split; obtain ⟨m, length, _, state⟩ := scans.computes hu hfloor
    exact range state (by simp only [List.length_append] at hn; omega) (le_trans (gain_le ..) hgain)
  | @decay later run earlier _ split scans =>
    subst split; obtain ⟨m, length, decay, _⟩ := scans.computes hu hfloor
    refine range decay (by simp only [List.length_append] at hn; omega) (le_trans ?_ decays)
    have one (ks : List ι) := one_le_prodOver (ks := ks) fun k => one_le_raised |a k|
    clear range decays hgain hfloor decay
    have run0 : 0 ≤ prodOver run fun k => greater 1 |a k| := le_trans (by clear one; grind only) (one run)
    have := mul_le_mul (mul_le_mul_right (one later) run0) (one earlier) (by clear one; grind only) (by clear one; grind only)
    simp only [prodOver_append]; clear one; grind only
  | @carried _ new _ _ _ _ _ _ split first second rounds =>
    subst split; obtain ⟨i, _, decay, _⟩ := first.computes hu hfloor; obtain ⟨j, _, _, state⟩ := second.computes hu hfloor
    refine range (Scans.rounded hu hfloor (growth_add u i (2 * j) ▸ decay.multiply state) rounds)
      (by simp only [List.length_append] at hn; omega) (le_trans ?_ (le_trans (gain_le ..) hgain))
    have := gain_nonneg (a := a) (b := b) new
    simp only [recurrence_append, mul_def]; clear range decays hgain; grind only

/-- The last state is one of the values that a scan holds. -/
@[witness ScanValue] theorem Scans.value {decay : K} (h : Scans r a b ks decay held) : ScanValue r a b ks held :=
  .state (later := []) (List.append_nil _).symm h

end Recurrence

/-! ## Products -/

section Product
variable {x : ι → K} {ks : List ι} {n : Nat} {large : K}

/-- The result is one of the values that a product holds. -/
@[witness PartialProduct] theorem Multiplies.partialProduct (h : Multiplies r x ks held) : PartialProduct r x ks held :=
  ⟨ks, [], by rw [List.append_nil], h⟩

/-- The partial products, in any order. `large` is the product of the factors above one. -/
@[rule "EM-ELEM"] theorem prod_range (kernel : PartialProduct r x ks held) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hn : ks.length - 1 ≤ n) (hlarge : (prodOver ks fun k => greater 1 |x k|) ≤ large) :
    |held| ≤ (1 + growth u n) * large + productUnderflow u eta n large := by
  obtain ⟨part, rest, perm, multiplies⟩ := kernel
  have one (ks : List ι) := one_le_prodOver (ks := ks) fun k => one_le_raised |x k|
  have within : (prodOver part fun k => greater 1 |x k|) ≤ large := by
    rw [← prodOver_perm perm, prodOver_append] at hlarge
    have := mul_le_mul_left (one rest) (le_trans (by grind only) (one part)); clear one; grind only
  have size := le_trans (abs_prodOver_le (x := x) fun k _ => by clear one; grind [greater]) within
  have := multiplies.error_le (n := n) hu heta (by have := perm.length_eq; rw [List.length_append] at this; omega)
    (fun _ => le_refl _) size within
  have := abs_le_add held (prodOver part x)
  clear one; grind only

/-- The checker knows `large` only through its own product, which came to `result`. -/
@[rule "EM-ELEM"] theorem prod_large {y result : K} (replay : Multiplies r (fun k => greater 1 |x k|) ks y) (hu : r.u ≤ u)
    (heta : r.η ≤ eta) (hn : ks.length - 1 ≤ n) (hresult : y ≤ result)
    (short : growth u n + productUnderflow u eta n 1 < 1) :
    (prodOver ks fun k => greater 1 |x k|) ≤ result / (1 - (growth u n + productUnderflow u eta n 1)) := by
  have size (k : ι) : |greater 1 (abs (x k))| ≤ greater 1 |x k| := by grind only [greater, abs]
  have twice (x : K) : greater 1 (greater 1 x) = greater 1 x := by clear size; grind only [greater]
  have error := (abs_le.1 (replay.error_le (large := prodOver ks fun k => greater 1 |x k|) hu heta hn size
    (abs_prodOver_le fun k _ => size k) (by simp only [twice]; exact le_refl _))).1
  clear size twice
  rw [le_div_iff (by grind only)]; unfold productUnderflow at error ⊢; grind only

end Product

/-! ## Reciprocals and roots -/

/-- A correctly rounded reciprocal meets the model. -/
@[witness Reciprocal] theorem reciprocal_rounded [HasFloor K] (r : Rounder) (y : K) : Reciprocal r 0 0 y (r.fl (1 / y)) :=
  ⟨_, .refl (le_refl _) (le_refl _) _, r.rounds_fl _⟩

/-- The reciprocal of a divisor that is larger than this stays within `limit`. -/
@[formula] def leastDivisor (u eta relative absolute limit : K) : K :=
  (1 + u) * (1 + relative) / (limit - ((1 + u) * absolute + eta))

/-- A kernel may divide by way of the reciprocal, which overflows only for a tiny divisor. -/
@[fact "EM-ELEM"] theorem reciprocal_range {absolute y limit : K} (kernel : Reciprocal r relative absolute y held)
    (hu : r.u ≤ u) (heta : r.η ≤ eta) (room : (1 + u) * absolute + eta < limit)
    (large : leastDivisor u eta relative absolute limit < |y|) : |held| ≤ limit := by
  obtain ⟨t, call, rounds⟩ := kernel
  have u0 : 0 ≤ u := le_trans (le_of_lt r.u_pos) hu
  have ρ0 := call.relative_nonneg
  have gap : 0 < limit - ((1 + u) * absolute + eta) := by grind only
  have positive : 0 < |y| := lt_trans (div_pos (mul_pos (by grind only) (by grind only)) gap) large
  have small : (1 + u) * (1 + relative) / |y| ≤ limit - ((1 + u) * absolute + eta) := by
    rw [div_le_iff positive]; have := (div_le_iff gap).1 (le_of_lt large); clear large; grind only
  have error := (call.trans ((Approximates.of_rounds rounds).mono hu heta)).error
  have size := abs_le_add held (1 / y)
  rw [abs_div, abs_of_nonneg (x := 1) (by grind only)] at error size
  rw [show (1 + u) * (1 + relative) / |y| = (1 + u) * (1 + relative) * (1 / |y|) by clear small large error size; grind only] at small
  generalize 1 / |y| = q at *; clear large; unfold compound at error; grind only

/-- The square root inside `1 / sqrt x` lies between `least` and `greatest`, where it neither underflows nor overflows. -/
@[rule "EM-ELEM"] theorem root_range {relative x x' x_error least greatest root : Real}
    (kernel : Approximates relative 0 (sqrt x') root) (hx : |x' - x| ≤ x_error) (small : relative < 1)
    (positive : 0 ≤ greatest)
    (above : least / (1 - relative) * (least / (1 - relative)) + x_error ≤ x)
    (below : x + x_error ≤ greatest / (1 + relative) * (greatest / (1 + relative))) : least ≤ root ∧ root ≤ greatest := by
  have ρ0 := kernel.relative_nonneg
  have error := abs_le.1 (kernel.error_le (le_of_eq (abs_of_nonneg (sqrt_nonneg x'))))
  rw [abs_le] at hx
  have low := le_sqrt (a := least / (1 - relative)) (x := x') (by generalize least / (1 - relative) = q at *; clear below; grind only)
  have high := sqrt_le (x := x') (div_nonneg positive (b := 1 + relative) (by clear above below low; grind only))
    (by generalize greatest / (1 + relative) = q at *; clear above low; grind only)
  clear above below
  rw [div_le_iff (by clear low high; grind only)] at low; rw [le_div_iff (by clear high; grind only)] at high
  grind only

end PyBounds
