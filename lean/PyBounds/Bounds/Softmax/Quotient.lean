import PyBounds.Bounds.Softmax.Logarithm
/-! From a row's total to its probabilities: by a division, by a reciprocal, or as the exponential of a
log-probability. -/
namespace PyBounds
open Lean.Grind Std

section Formulas
variable {K : Type} [OField K]

/-- The relative error of dividing by a total of `count` weights. A reciprocal's underflow is relative
to the quotient, because the total is at most about `count`. -/
@[formula] def divideError (u inner_u inner_eta divide_relative divide_absolute total_error : K) (count : Nat) : K :=
  compound (compound divide_relative inner_u +
    (divide_absolute + inner_u * divide_absolute + inner_eta) * (count * (1 + total_error) / (1 - total_error))) u

end Formulas

variable {ι : Type} {ks : List ι} {x : ι → Real} {i : ι} {A : RowKernel} {count : Nat}
  {σ ρ α w y shift sum total u eta ui etai : Real}

theorem softmax_pos (hi : i ∈ ks) : 0 < softmax ks x i :=
  softmax_eq ▸ div_pos (exp_pos _) (by have := one_le_shiftedTotal (x := x) (List.ne_nil_of_mem hi); grind only)

theorem softmax_eq_exp (hi : i ∈ ks) : softmax ks x i = exp (-(gapOf ks x i + log (shiftedTotal ks x))) := by
  rw [softmax_eq, show -(gapOf ks x i + log (shiftedTotal ks x)) = -gapOf ks x i - log (shiftedTotal ks x) by grind only,
    exp_sub, exp_log (by have := one_le_shiftedTotal (x := x) (List.ne_nil_of_mem hi); grind only)]

/-- A bound on an exact value, from an approximation of it. -/
theorem Approximates.exact_le (h : Approximates ρ α w y) (hw : 0 ≤ w) (small : ρ < 1) : |w| ≤ 1 / (1 - ρ) * (y + α) := by
  have := (abs_le.1 h.error).1
  rw [abs_of_nonneg hw] at this ⊢
  rw [show 1 / (1 - ρ) * (y + α) = (y + α) / (1 - ρ) by grind only, le_div_iff (by grind only)]; grind only

namespace Normalized
variable (h : Normalized ks x σ shift sum)
include h

/-- The exact quotient of a computed weight and the computed total. The shift cancels. -/
theorem quotient (hi : i ∈ ks) (weight : Approximates ρ α (exp (-gapOf ks x i)) (w * exp (shift - largest ks x)))
    (htotal : total ≤ shiftedTotal ks x) (positive : 0 < total) :
    Approximates ((ρ + σ) / (1 - σ)) (α / (total * (1 - σ))) (softmax ks x i) (w / sum) := by
  have room : 0 < 1 - σ := by have := h.small; grind only
  have ρσ : 0 ≤ ρ + σ := by have := weight.relative_nonneg; have := h.nonneg; grind only
  have Z : 0 < shiftedTotal ks x := by grind only
  have p := softmax_pos (x := x) hi
  have share : exp (-gapOf ks x i) = softmax ks x i * shiftedTotal ks x := by rw [softmax_eq]; grind only
  have top := weight.error
  have bottom := h.sum_error
  have S := mul_pos h.sum_pos (exp_pos (shift - largest ks x))
  refine ⟨div_nonneg ρσ (le_of_lt room), div_nonneg weight.absolute_nonneg (le_of_lt (mul_pos positive room)), ?_⟩
  rw [show w / sum = w * exp (shift - largest ks x) / (sum * exp (shift - largest ks x)) by
    have := exp_ne_zero (shift - largest ks x); have : sum ≠ 0 := Preorder.ne_of_gt h.sum_pos; grind only]
  rw [abs_exp, share] at top
  have α0 := weight.absolute_nonneg
  clear weight h share
  generalize w * exp (shift - largest ks x) = W, sum * exp (shift - largest ks x) = T, softmax ks x i = P,
    shiftedTotal ks x = D at *
  have numerator : |W - P * T| ≤ (ρ + σ) * P * D + α := by
    have := abs_le.1 (abs_mul_le (le_of_eq (abs_of_nonneg (le_of_lt p))) bottom)
    rw [abs_le] at top ⊢; clear bottom; grind only
  rw [show W / T - P = (W - P * T) / T by grind only, abs_div, abs_of_nonneg (le_of_lt S), abs_of_nonneg (le_of_lt p)]
  have one := div_le_div numerator (le_trans (abs_nonneg _) numerator) (mul_pos Z room) (c := T)
    (by have := (abs_le.1 bottom).1; grind only)
  have two := div_le_div (le_refl α) α0 (mul_pos positive room) (mul_le_mul_right htotal (le_of_lt room))
  clear top bottom numerator
  rw [show ((ρ + σ) * P * D + α) / (D * (1 - σ)) = (ρ + σ) / (1 - σ) * P + α / (D * (1 - σ)) by
    have : D ≠ 0 := Preorder.ne_of_gt Z
    have : 1 - σ ≠ 0 := Preorder.ne_of_gt room
    have : D * (1 - σ) ≠ 0 := Preorder.ne_of_gt (mul_pos Z room)
    clear one two; grind only] at one
  generalize (ρ + σ) / (1 - σ) * P = q, α / (D * (1 - σ)) = a, α / (total * (1 - σ)) = a', |W - P * T| / T = e at *
  grind only

theorem sum_le (hcount : ks.length ≤ count) : sum ≤ count * (1 + σ) / (1 - σ) := by
  have := h.small
  rw [le_div_iff (by grind only)]
  have := mul_le_mul_left (a := 1 - σ) (b := exp (shift - largest ks x))
    (by have := one_add_le_exp (shift - largest ks x); have := (abs_le.1 h.shift_error).1; grind only) (le_of_lt h.sum_pos)
  have := mul_le_mul_right (le_trans (shiftedTotal_le_length (x := x)) (natCast_le hcount)) (c := 1 + σ)
    (by have := h.nonneg; grind only)
  have := (abs_le.1 h.sum_error).2
  grind only

theorem divides (kernel : A.Divides w sum y) (acc : A.acc.Within u eta) (inner : A.inner.Within ui etai)
    (hcount : ks.length ≤ count) :
    Approximates (divideError u ui etai A.divideRelative A.divideAbsolute σ count) (A.divideAbsolute + eta) (w / sum) y := by
  have large := h.sum_le hcount
  have pos := h.sum_pos
  have u0 := acc.u_nonneg; have ui0 := inner.u_nonneg; have := acc.eta_nonneg; have := inner.eta_nonneg
  unfold divideError
  generalize count * (1 + σ) / (1 - σ) = N at *
  cases kernel with
  | quotient call _ =>
    have one := mul_nonneg call.relative_nonneg ui0
    have two := mul_nonneg (a := A.divideAbsolute + ui * A.divideAbsolute + etai) (b := N)
      (by have := mul_nonneg ui0 call.absolute_nonneg; have := call.absolute_nonneg; grind only) (by grind only)
    generalize (A.divideAbsolute + ui * A.divideAbsolute + etai) * N = q at *
    have := mul_nonneg (a := compound A.divideRelative ui + q)
      (by have := call.relative_nonneg; unfold compound; grind only) u0
    exact call.mono (by unfold compound at *; grind only) (by grind only)
  | @reciprocal _ r call rounded product =>
    have inverse := call.trans (inner.approximates rounded)
    have := call.absolute_nonneg
    generalize compound A.divideRelative ui = ρ, A.divideAbsolute + ui * A.divideAbsolute + etai = α at *
    have scaled : Approximates (ρ + α * N) 0 (w / sum) (w * r) := by
      refine ⟨by have := mul_nonneg inverse.absolute_nonneg (b := N) (by grind only)
                 have := inverse.relative_nonneg; grind only, le_refl _, ?_⟩
      have one := mul_le_mul_left inverse.error (abs_nonneg w)
      have two := mul_le_mul_left large (mul_nonneg inverse.absolute_nonneg (abs_nonneg (w / sum)))
      have three : |w| * |1 / sum| = |w / sum| := by rw [← abs_mul]; congr 1; grind only
      have four : |w / sum| * sum = |w| := by rw [abs_div, abs_of_nonneg (le_of_lt pos)]; grind only
      rw [← abs_mul, show w * (r - 1 / sum) = w * r - w / sum by grind only,
        show |w| * (ρ * |1 / sum| + α) = ρ * (|w| * |1 / sum|) + α * |w| by grind only, three, ← four] at one
      clear three four; generalize w / sum = q at *; grind only
    exact (scaled.trans (acc.approximates product)).mono (le_refl _) (by grind only)

end Normalized

/-- The exponential of a log-probability that is off by `ε + b * gap`. -/
theorem Exponential.Gives.tracks_softmax {E : Exponential} {β c ε b l gap log_total cutoff : Real} (h : E.Gives l y) (e : E.Within β c α)
    (hi : i ∈ ks) (hε : 0 ≤ ε) (hb : 0 ≤ b) (near : |l - (x i - logSumExp ks x)| ≤ ε + b * gapOf ks x i)
    (hcutoff : 0 ≤ cutoff) (hlog : 0 ≤ log_total) (hgap : gapOf ks x i ≤ gap) (slope : compound β b < 1)
    (small : largestDrift (c + 2 * β + (1 + β) * ε) (compound β b) (gap + log_total) cutoff < 1) :
    Tracks (compound β b) (c + 2 * β + (1 + β) * ε) α (-(gapOf ks x i + log (shiftedTotal ks x))) y := by
  have some := List.ne_nil_of_mem hi
  have below : l ≤ 1 := by
    have gap0 := gapOf_nonneg (x := x) hi
    have β0 := e.slope_nonneg; have c0 := le_trans e.absolute_nonneg e.absolute_le
    have := mul_nonneg β0 hε; have := mul_nonneg β0 hb
    have := (le_driftFactor (by clear near small; grind only) (compound_nonneg β0 hb) slope (by clear near small; grind only) hcutoff small).2.2
    have := mul_le_mul_right (a := b) (b := 1) (by unfold compound at slope; clear near small; grind only) gap0
    have := log_nonneg (one_le_shiftedTotal (x := x) some)
    have high := (abs_le.1 near).2
    rw [logSumExp_eq some] at high; have meaning : gapOf ks x i = largest ks x - x i := rfl
    clear near small slope; grind only
  clear small slope
  refine ((Tracks.first (lag := 1) e h (by grind only) below).perturb hε hb ?_).mono (by grind only) (le_refl _)
  have := mul_nonneg hb (log_nonneg (one_le_shiftedTotal (x := x) some))
  rw [logSumExp_eq some, show x i - (largest ks x + log (shiftedTotal ks x)) =
    -(gapOf ks x i + log (shiftedTotal ks x)) by unfold gapOf; grind only] at near
  grind only

end PyBounds
