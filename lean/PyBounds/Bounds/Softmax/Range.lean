import PyBounds.Bounds.Softmax.Row
import PyBounds.Model.Range
/-! How large a row's total can be, on the way and at the end. A total that overflows can give finite results, so the
checker claims nothing where these bounds pass a format's range. -/
namespace PyBounds
open Std

/-- At least `exp t`, for `t` below 4. -/
@[formula] def expAbove {K : Type} [OField K] (t : K) : K := (1 / (1 - t / 4)) ^ 4

private theorem exp_le_expAbove {s t : Real} (le : s ≤ t) (small : t < 4) : exp s ≤ expAbove t := by
  have one := exp_le_inv_one_sub (d := t / 4) (by grind)
  have two := mul_le_mul one one (exp_nonneg _) (exp_nonneg _)
  rw [← exp_add] at two
  have four := mul_le_mul two two (exp_nonneg _) (exp_nonneg _)
  rw [← exp_add] at four
  refine le_trans (exp_le_exp (by clear one two four; grind)) (le_trans four (le_of_eq ?_))
  unfold expAbove; generalize 1 / (1 - t / 4) = q; clear one two four; grind

variable {ι : Type} {A : RowKernel} {steps : Steps} {ks : List ι} {x x' : ι → Real} {acc inner partials : Rounder}
  {additions rescalings passes count : Nat}
  {u eta inner_u inner_eta partial_u partial_eta exp_relative exp_slope exp_absolute log_relative log_absolute
    divide_relative divide_absolute peak held : Real}

private theorem RowKernel.Scales.size {t y : Real} (h : A.Scales t y) (known : A.acc.Within u eta) (size : |t| ≤ peak) :
    |y| ≤ (1 + u) * peak + eta := by
  have := (Approximates.mono h known.u_le known.eta_le).error_le size; have := abs_le_add y t; grind only

/-- Rounding lifts a score above its shift by no more than the shift's own rounding. -/
private theorem RowKernel.Scores.lift {shift t score : Real} (h : A.Scores shift t score) (known : A.acc.Within u eta)
    (size : |t| ≤ peak) (shift_size : |shift| ≤ (1 + u) * peak + eta) : score - shift ≤ u * ((1 + u) * peak + eta) + eta := by
  obtain ⟨logit, base, difference, fused, scaled, low, high, subtracted, product, rfl⟩ := h
  have := abs_le.1 (scaled.size known size); have := abs_le.1 shift_size
  have := abs_le.1 ((Approximates.mono product known.u_le known.eta_le).error_le (m := (1 + u) * peak + eta)
    (by rw [abs_le]; grind only))
  have := subtracted.below 0 A.inner.keeps_zero (by grind only)
  grind only

/-- The last total is one of the values that a kernel holds. -/
@[witness RowSubtotal] theorem RowTotal.subtotal : RowTotal A steps ks x held → RowSubtotal A steps ks x held
  | ⟨shift, row⟩ => ⟨ks, shift, .refl _, row⟩

theorem Normalized.range {σ shift ceiling : Real} (h : Normalized ks x σ shift held) (hceiling : shiftedTotal ks x ≤ ceiling) :
    |held| ≤ (1 + σ) / (1 - σ) * ceiling := by
  have σ0 := le_trans (abs_nonneg _) h.shift_error
  have small := h.small
  have size := abs_le_add (held * exp (shift - largest ks x)) (shiftedTotal ks x)
  rw [abs_mul, abs_exp, abs_of_nonneg (le_trans (by grind only) (one_le_shiftedTotal h.ne_nil))] at size
  have := mul_le_mul_left (a := 1 - σ) (le_trans (by have := abs_le.1 h.shift_error; clear size; grind only)
    (one_add_le_exp (shift - largest ks x))) (abs_nonneg held)
  have := mul_le_mul_left hceiling σ0; have := h.sum_error
  rw [show (1 + σ) / (1 - σ) * ceiling = (1 + σ) * ceiling / (1 - σ) by grind only, le_div_iff (by grind only)]
  grind only

/-- A subtotal is at most the number of keys, times the most that one weight can be. `peak` bounds the kernel's logits. -/
@[rule "EM-SMX"] theorem row_subtotal_range (kernel : RowSubtotal
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } ks x held)
    (hacc : acc.Within u eta) (hinner : inner.Within inner_u inner_eta) (hpartials : partials.Within partial_u partial_eta)
    (hpeak : ∀ k ∈ ks, |x k| ≤ peak) (hcount : ks.length ≤ count)
    (signs : 0 ≤ exp_relative ∧ 0 ≤ exp_slope ∧ 0 ≤ exp_absolute) :
    let slope := expSlope u exp_slope
    let drift := alongPath (expConstant u eta exp_relative exp_slope exp_absolute) u inner_u partial_u additions rescalings passes +
      2 * slope + lesser 1 (u * ((1 + u) * peak + eta) + eta)
    let absolute := alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    slope ≤ 1 → drift < 4 → |held| ≤ count * (expAbove drift * (1 + absolute)) := by
  intro slope drift absolute gentle small
  obtain ⟨part, shift, sublist, ⟨j, hj, scaled⟩, score, order, s, perm, scores, tree, rounded⟩ := kernel
  have shares := tree.shares (Exponential.within hacc.u_le hacc.eta_le signs.1 signs.2.1 signs.2.2 gentle) hacc hinner hpartials rounded
  have lift0 : 0 ≤ lesser 1 (u * ((1 + u) * peak + eta) + eta) := by
    have := mul_nonneg hacc.u_nonneg (le_trans (abs_nonneg _) (scaled.size hacc (hpeak j hj))); have := hacc.eta_nonneg
    clear shares scores hpeak; grind only [lesser]
  have each (k : ι) (hk : k ∈ order) (w : Real) {c : Real} (share : Tracks slope c absolute (score k - shift) w)
      (same : drift = c + lesser 1 (u * ((1 + u) * peak + eta) + eta)) : |w - 0| ≤ expAbove drift * (1 + absolute) := by
    have lift : score k - shift ≤ lesser 1 (u * ((1 + u) * peak + eta) + eta) := by
      have := (scores k (perm.mem_iff.1 hk)).lift hacc (hpeak k (sublist.subset (perm.mem_iff.1 hk))) (scaled.size hacc (hpeak j hj))
      have := tree.score_le k hk
      unfold lesser; split <;> first | assumption | (clear shares scores hpeak; grind only)
    clear shares scores hpeak
    generalize lesser 1 (u * ((1 + u) * peak + eta) + eta) = l, score k - shift = t at *
    have := mul_le_mul_left lift (c := 1 - slope) (by grind only); have := mul_nonneg share.slope_nonneg lift0
    have := exp_le_expAbove (s := t + (c - slope * t)) (t := drift) (by grind only) small
    have := mul_le_mul_right (exp_le_expAbove (s := c) (t := drift) (by grind only) small) share.absolute_nonneg
    have := share.drifts.error; have := abs_le_add w (exp t); have := abs_exp t
    rw [show w - 0 = w by grind only]; grind only
  have all := shares.error (f := fun _ => 0) fun k hk w share => each k hk w share rfl
  obtain ⟨k, rest, rfl⟩ := List.exists_cons_of_ne_nil tree.ne_nil
  obtain ⟨w, _, share, _⟩ := shares
  have fewer := mul_le_mul_right (natCast_le (K := Real) (Nat.le_trans (perm.length_eq ▸ sublist.length_le) hcount))
    (le_trans (abs_nonneg _) (each k (by simp) w share rfl))
  rw [sumOver_const, sumOver_const, show ∀ n : Real, held - n * 0 = held by grind only] at all
  exact le_trans all fewer

end PyBounds
