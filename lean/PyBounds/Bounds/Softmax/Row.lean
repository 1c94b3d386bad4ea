import PyBounds.Bounds.Softmax.Total
/-! The error of a row's total, against the exact logits.

A key's *gap* is its distance below the row's largest logit. Every error here is a constant plus a multiple
of the gap, so a logit far down may carry a large error, as it does under an additive mask of −10⁹.
`RowKernel.Normalizes.normalized` is the result on which the four row operations build. -/
namespace PyBounds
open Std

section Formulas
variable {K : Type} [OField K]

/-- The error of a logit near `top`, once the kernel has scaled it. -/
@[formula] def logitError (u eta x_error top : K) : K := x_error + u * (top + x_error) + eta

/-- The error in the exponent of a weight, for each unit of its key's gap. -/
@[formula] def rowSlope (u inner_u exp_slope x_slope : K) : K :=
  compound (expSlope u exp_slope) (compound (compound u x_slope) (inner_u + u))

/-- The error in the exponent of a weight that comes from its logit, whatever its gap. -/
@[formula] def scoreConstant (u eta inner_u inner_eta exp_slope x_error top : K) : K :=
  3 * expSlope u exp_slope +
    (1 + expSlope u exp_slope) * ((1 + 2 * inner_u + u) * logitError u eta x_error top + u * top + inner_eta + eta)

/-- The relative error of a weight whose gap is at most `gap`. -/
@[formula] def weightRelative (constant slope gap cutoff : K) : K :=
  driftFactor constant slope gap cutoff * (constant + slope * lesser gap (farGap constant slope cutoff))

/-- The absolute error of a weight, from underflow and from lying beyond the cutoff. -/
@[formula] def weightAbsolute (constant absolute tail : K) : K := absolute / (1 - constant) + tail

/-- The largest error in the exponent of a weight within the cutoff. A bound needs it below one. -/
@[formula] def largestDrift (constant slope spread cutoff : K) : K :=
  constant + slope * lesser spread (farGap constant slope cutoff)

/-- The relative error of the total of `count` weights. -/
@[formula] def totalError (constant slope absolute spread mean_gap cutoff tail total : K) (count : Nat) : K :=
  driftFactor constant slope spread cutoff * (constant + slope * lesser mean_gap (farGap constant slope cutoff)) +
    count * weightAbsolute constant absolute tail / total

end Formulas

variable {ι : Type} {ks ls : List ι} {x x' : ι → Real} {k : ι}

/-- How far key `k` lies below the row's largest logit. -/
noncomputable def gapOf (ks : List ι) (x : ι → Real) (k : ι) : Real := largest ks x - x k

/-- The exact total under the row's largest logit. It lies between one and the number of keys. -/
noncomputable def shiftedTotal (ks : List ι) (x : ι → Real) : Real := sumOver ks fun k => exp (-gapOf ks x k)

theorem gapOf_nonneg (h : k ∈ ks) : 0 ≤ gapOf ks x k := by
  unfold gapOf; fun_induction largest ks x <;> grind [greater]

theorem exists_largest (h : ks ≠ []) : ∃ k ∈ ks, gapOf ks x k = 0 := by
  unfold gapOf
  fun_induction largest ks x with
  | case2 k => exact ⟨k, by simp, by grind⟩
  | _ => grind [greater]

theorem one_le_shiftedTotal (h : ks ≠ []) : 1 ≤ shiftedTotal ks x := by
  obtain ⟨k, hk, zero⟩ := exists_largest (x := x) h
  exact le_trans (one_le_exp (by grind)) (le_sumOver (f := fun k => exp (-gapOf ks x k)) (fun _ _ => exp_nonneg _) hk)

theorem shiftedTotal_le_length : shiftedTotal ks x ≤ ks.length := by
  have := sumOver_le_sumOver (ks := ks) (f := fun k => exp (-gapOf ks x k)) (g := fun _ => 1)
    fun k hk => exp_le_one (by have := gapOf_nonneg (x := x) hk; grind)
  rw [sumOver_const] at this; unfold shiftedTotal; grind

private theorem exp_eq_gap : exp (x k) = exp (largest ks x) * exp (-gapOf ks x k) := by
  rw [← exp_add, gapOf]; congr 1; grind

theorem sumExp_eq : sumExp ks x = exp (largest ks x) * shiftedTotal ks x := by
  rw [shiftedTotal, ← sumOver_mul_left]; exact sumOver_congr fun _ _ => exp_eq_gap

theorem softmax_eq : softmax ks x k = exp (-gapOf ks x k) / shiftedTotal ks x := by
  rw [softmax, sumExp_eq, exp_eq_gap (ks := ks)]; have := exp_ne_zero (largest ks x); grind

theorem logSumExp_eq (h : ks ≠ []) : logSumExp ks x = largest ks x + log (shiftedTotal ks x) := by
  rw [logSumExp, sumExp_eq, log_mul (exp_pos _) (by have := one_le_shiftedTotal (x := x) h; grind), log_exp]

variable {β c a y gap spread mean_gap cutoff tail total : Real}

theorem le_driftFactor (hc : 0 ≤ c) (hβ : 0 ≤ β) (slope : β < 1) (hspread : 0 ≤ spread) (hcutoff : 0 ≤ cutoff)
    (small : largestDrift c β spread cutoff < 1) :
    1 ≤ driftFactor c β spread cutoff ∧ 0 ≤ farGap c β cutoff ∧ c < 1 := by
  have far : 0 ≤ farGap c β cutoff := div_nonneg (by grind) (by grind)
  have := mul_nonneg hβ (b := lesser spread (farGap c β cutoff)) (by grind [lesser])
  unfold largestDrift at small
  exact ⟨(le_div_iff (by grind)).2 (by grind), far, by grind⟩

/-- `Tracks.error_le`, for any upper bound on the gap. -/
theorem Tracks.approximates {actual : Real} (h : Tracks β c a (-actual) y) (nonneg : 0 ≤ actual) (hgap : actual ≤ gap)
    (hcutoff : 0 ≤ cutoff) (htail : exp (-cutoff) ≤ tail) (slope : β < 1) (small : largestDrift c β gap cutoff < 1) :
    Approximates (weightRelative c β gap cutoff) (weightAbsolute c a tail) (exp (-actual)) y := by
  obtain ⟨factor, far, below⟩ := le_driftFactor h.constant_nonneg h.slope_nonneg slope (le_trans nonneg hgap) hcutoff small
  have factor : 0 ≤ driftFactor c β gap cutoff := by grind only
  have := mul_nonneg h.slope_nonneg (b := lesser actual (farGap c β cutoff)) (by grind only [lesser])
  have := mul_le_mul_left (a := lesser actual (farGap c β cutoff)) (b := lesser gap (farGap c β cutoff))
    (by grind only [lesser]) h.slope_nonneg
  refine Approximates.mono ⟨mul_nonneg factor (b := c + β * lesser actual (farGap c β cutoff))
    (by have := h.constant_nonneg; grind only), ?_,
    by rw [abs_exp]; exact h.error_le nonneg hgap hcutoff htail slope small⟩
    (mul_le_mul_left (by grind only) factor) (le_refl _)
  have := div_nonneg h.absolute_nonneg (b := 1 - c) (by grind only); have := exp_pos (-cutoff)
  unfold weightAbsolute; generalize a / (1 - c) = q at *; grind only

/-- The kernel ends a row with `shift` and `sum`, whose relative error is at most `σ`. -/
structure Normalized (ks : List ι) (x : ι → Real) (σ shift sum : Real) : Prop where
  ne_nil : ks ≠ []
  small : σ < 1
  shift_error : |shift - largest ks x| ≤ σ
  sum_error : |sum * exp (shift - largest ks x) - shiftedTotal ks x| ≤ σ * shiftedTotal ks x

/-- Weights that track their keys have a total whose error is their mean error. -/
theorem Shares.total_error {count : Nat} (h : Shares (fun k => Tracks β c a (-gapOf ks x k)) ks y) (some : ks ≠ [])
    (hspread : ∀ k ∈ ks, gapOf ks x k ≤ spread) (hmean : (sumOver ks fun k => softmax ks x k * gapOf ks x k) ≤ mean_gap)
    (hcount : ks.length ≤ count) (htotal : total ≤ shiftedTotal ks x) (positive : 0 < total)
    (hcutoff : 0 ≤ cutoff) (htail : exp (-cutoff) ≤ tail) (slope : β < 1) (small : largestDrift c β spread cutoff < 1) :
    |y - shiftedTotal ks x| ≤ totalError c β a spread mean_gap cutoff tail total count * shiftedTotal ks x ∧
      c ≤ totalError c β a spread mean_gap cutoff tail total count := by
  obtain ⟨k, hk, _, one⟩ : ∃ k ∈ ks, ∃ w, Tracks β c a (-gapOf ks x k) w := by
    obtain ⟨k, rest, rfl⟩ := List.exists_cons_of_ne_nil some
    obtain ⟨w, _, share, _⟩ := h; exact ⟨k, by simp, w, share⟩
  obtain ⟨factor, far, below⟩ := le_driftFactor one.constant_nonneg one.slope_nonneg slope
    (le_trans (gapOf_nonneg hk) (hspread k hk)) hcutoff small
  have absolute : 0 ≤ weightAbsolute c a tail := by
    have := div_nonneg one.absolute_nonneg (b := 1 - c) (by grind only); have := exp_pos (-cutoff)
    unfold weightAbsolute; generalize a / (1 - c) = q at *; grind only
  have error := h.error fun k hk _ share => share.error_le (gapOf_nonneg hk) (hspread k hk) hcutoff htail slope small
  change |y - shiftedTotal ks x| ≤ sumOver ks fun k => _ + weightAbsolute c a tail at error
  have Z := one_le_shiftedTotal (x := x) some
  unfold totalError
  generalize driftFactor c β spread cutoff = F, farGap c β cutoff = D, weightAbsolute c a tail = A at *
  obtain ⟨M, hM⟩ : ∃ M, M = sumOver ks fun k => lesser (gapOf ks x k) D * exp (-gapOf ks x k) := ⟨_, rfl⟩
  have M0 : 0 ≤ M := hM ▸ sumOver_nonneg fun k hk =>
    mul_nonneg (by have := gapOf_nonneg (x := x) hk; grind only [lesser]) (exp_nonneg _)
  have mean : M ≤ lesser mean_gap D * shiftedTotal ks x := by
    rw [hM, lesser]; split
    · refine le_trans ?_ (mul_le_mul_right hmean (by grind only))
      rw [← sumOver_mul_right]
      refine sumOver_le_sumOver fun k _ => le_trans
        (mul_le_mul_right (b := gapOf ks x k) (by grind only [lesser]) (exp_nonneg _)) (le_of_eq ?_)
      have : shiftedTotal ks x ≠ 0 := by grind only
      rw [softmax_eq]; grind only
    · rw [shiftedTotal, ← sumOver_mul_left]
      exact sumOver_le_sumOver fun k _ => mul_le_mul_right (by grind only [lesser]) (exp_nonneg _)
  rw [sumOver_congr (g := fun k => (F * c * exp (-gapOf ks x k) +
      F * β * (lesser (gapOf ks x k) D * exp (-gapOf ks x k))) + A) (fun _ _ => by grind only),
    sumOver_add, sumOver_add, sumOver_mul_left, sumOver_mul_left, sumOver_const, ← hM, ← shiftedTotal] at error
  have Fβ := mul_nonneg (a := F) (by grind only) one.slope_nonneg
  have share := div_nonneg (mul_nonneg (natCast_nonneg count) absolute) (le_of_lt positive)
  have cancel : count * A / total * total = count * A := by grind only
  generalize count * A / total = q at *
  clear h hmean hspread hM htail small
  constructor
  · have := mul_le_mul_left mean Fβ; have := mul_le_mul_left htotal share
    have := mul_le_mul_right (natCast_le (K := Real) hcount) absolute
    grind only
  · have := mul_nonneg Fβ (b := lesser mean_gap D) (by
      have := @mul_pos Real _ (-lesser mean_gap D) (shiftedTotal ks x); grind only)
    have := mul_le_mul_right factor one.constant_nonneg
    grind only

/-- The kernel's logits `x'` are the exact ones, up to `ε + b * gap`, and the largest is at most `top` in size. -/
structure Logits (ks : List ι) (x x' : ι → Real) (ε b top : Real) : Prop where
  error_nonneg : 0 ≤ ε
  slope_nonneg : 0 ≤ b
  top_le : |largest ks x| ≤ top
  error : ∀ k ∈ ks, |x' k - x k| - b * gapOf ks x k ≤ ε

namespace RowKernel
variable {A : RowKernel} {steps : Steps} {ε b top u eta ui etai up etap shift score logit sum : Real}

theorem Scales.error (h : A.Scales (x' k) logit) (acc : A.acc.Within u eta) (given : Logits ks x x' ε b top)
    (hk : k ∈ ks) : |logit - x k| ≤ logitError u eta ε top + compound u b * gapOf ks x k := by
  have near := given.error k hk
  have := (Approximates.mono h acc.u_le acc.eta_le).error_le (m := top + gapOf ks x k + (ε + b * gapOf ks x k)) (by
    have := gapOf_nonneg (x := x) hk; have := abs_le.1 given.top_le
    have := abs_le.1 (le_refl |x' k - x k|); rw [abs_le]; grind only [gapOf])
  have := abs_sub_le logit (x' k) (x k)
  unfold logitError compound; grind only

theorem Scores.error (h : A.Scores shift (x' k) score) (acc : A.acc.Within u eta) (inner : A.inner.Within ui etai)
    (given : Logits ks x x' ε b top) (hk : k ∈ ks) (below : shift ≤ largest ks x + logitError u eta ε top) :
    |score - x k| ≤ ((1 + 2 * ui + u) * logitError u eta ε top + u * top + etai + eta) +
      compound (compound u b) (ui + u) * gapOf ks x k := by
  obtain ⟨logit, base, difference, fused, scaled, low, high, subtracted, product, rfl⟩ := h
  have near := abs_le.1 (scaled.error acc given hk)
  have gap := gapOf_nonneg (x := x) hk
  have rise := mul_nonneg (compound_nonneg acc.u_nonneg given.slope_nonneg) gap
  have size := abs_le.1 given.top_le
  have meaning : gapOf ks x k = largest ks x - x k := rfl
  generalize logitError u eta ε top = e, compound u b = b', gapOf ks x k = d at *
  have one := abs_le.1 ((inner.approximates subtracted).error_le (m := 2 * e + d + b' * d) (by rw [abs_le]; grind only))
  have two := abs_le.1 ((Approximates.mono product acc.u_le acc.eta_le).error_le (m := top + e + d + b' * d)
    (by rw [abs_le]; grind only))
  rw [abs_le, compound]; grind only

/-- The constants that the row's theorems take, with all that is known of them. -/
structure Within (A : RowKernel) (u eta ui etai up etap : Real) : Prop where
  acc : A.acc.Within u eta
  inner : A.inner.Within ui etai
  partials : A.partials.Within up etap
  relative_nonneg : 0 ≤ A.relative
  slope_nonneg : 0 ≤ A.slope
  absolute_nonneg : 0 ≤ A.absolute

variable (known : A.Within u eta ui etai up etap) (given : Logits ks x x' ε b top) (slope : rowSlope u ui A.slope b < 1)
include known given slope

private theorem slopes : 0 ≤ expSlope u A.slope ∧ expSlope u A.slope ≤ 1 ∧ compound u b ≤ 1 := by
  have u0 := known.acc.u_nonneg
  have one : 0 ≤ expSlope u A.slope := compound_nonneg (growth_nonneg u0 3) known.slope_nonneg
  have two := compound_nonneg u0 given.slope_nonneg
  have three : 0 ≤ ui + u := by have := known.inner.u_nonneg; grind only
  have := mul_nonneg two three; have := mul_nonneg one (compound_nonneg two three)
  unfold rowSlope at slope
  generalize expSlope u A.slope = β, compound u b = b' at *
  grind only [compound]

theorem Within.exponential :
    A.toExponential.Within (expSlope u A.slope) (expConstant u eta A.relative A.slope A.absolute) A.absolute :=
  Exponential.within known.acc.u_le known.acc.eta_le known.relative_nonneg known.slope_nonneg known.absolute_nonneg
    (slopes known given slope).2.1

/-- The last shift is the largest logit, up to that logit's own error. -/
theorem Normalizes.shift_error (h : A.Normalizes steps ks x' shift sum) :
    |shift - largest ks x| ≤ logitError u eta ε top := by
  obtain ⟨⟨k, hk, scaled⟩, _, _, _, _, scores, _⟩ := h
  obtain ⟨j, hj, zero⟩ := exists_largest (x := x) (List.ne_nil_of_mem hk)
  obtain ⟨logit, _, _, _, highest, _, _, _⟩ := scores j hj
  have one := abs_le.1 (scaled.error known.acc given hk)
  have two := abs_le.1 (highest.error known.acc given hj)
  have := mul_le_mul_right (slopes known given slope).2.2 (gapOf_nonneg (x := x) hk)
  rw [zero] at two; rw [abs_le]; clear scores slope; grind only [gapOf]

/-- A computed total, moved to the exact shift, is a sum of weights that track the exact logits. -/
theorem Weighs.shares (h : A.Weighs steps ls x' shift sum) (part : ∀ k ∈ ls, k ∈ ks)
    (near : |shift - largest ks x| ≤ logitError u eta ε top) (small : logitError u eta ε top ≤ 1) :
    ∃ order, order.Perm ls ∧ Shares (fun k => Tracks (rowSlope u ui A.slope b)
      (alongPath (expConstant u eta A.relative A.slope A.absolute) u ui up steps.additions steps.rescalings steps.passes +
        scoreConstant u eta ui etai A.slope ε top)
      (4 * alongPath (4 * A.absolute) eta etai etap steps.additions steps.rescalings steps.passes) (-gapOf ks x k))
      order (sum * exp (shift - largest ks x)) := by
  obtain ⟨score, order, s, perm, scores, tree, rounded⟩ := h
  have below := (abs_le.1 near).2
  refine ⟨order, perm, (tree.shares (known.exponential given slope) known.acc known.inner known.partials rounded).mul _
    fun k hk w share => ?_⟩
  have hk := perm.mem_iff.1 hk
  have error := (scores k hk).error known.acc known.inner given (part k hk) (by grind only)
  have u0 := known.acc.u_nonneg
  have ui0 := known.inner.u_nonneg
  have moved := share.reshift (lag := 1) (top := largest ks x) (by grind only) (by grind only)
  clear scores part slope
  refine (moved.perturb (ε := (1 + 2 * ui + u) * logitError u eta ε top + u * top + etai + eta) ?_
    (compound_nonneg (compound_nonneg u0 given.slope_nonneg) (by grind only)) ?_).mono
    (by grind only [scoreConstant]) (by have := mul_le_mul_left exp_one_le_four share.absolute_nonneg; grind only)
  · have := mul_nonneg (a := 1 + 2 * ui + u) (by grind only) (le_trans (abs_nonneg _) near)
    have := mul_nonneg u0 (le_trans (abs_nonneg _) given.top_le)
    have := known.acc.eta_nonneg; have := known.inner.eta_nonneg
    grind only
  · rw [show score k - largest ks x - -gapOf ks x k = score k - x k by grind only [gapOf]]; grind only

theorem logitError_le (near : 0 ≤ logitError u eta ε top) : logitError u eta ε top ≤
    alongPath (expConstant u eta A.relative A.slope A.absolute) u ui up steps.additions steps.rescalings steps.passes +
      scoreConstant u eta ui etai A.slope ε top := by
  have e := known.exponential given slope
  have u0 := known.acc.u_nonneg
  have ui0 := known.inner.u_nonneg
  have c0 := le_trans e.absolute_nonneg e.absolute_le
  have β0 := e.slope_nonneg
  have := mul_nonneg (natCast_nonneg steps.rescalings) c0; have := mul_nonneg (natCast_nonneg steps.rescalings) u0
  have := mul_nonneg (natCast_nonneg steps.additions) u0
  have := mul_nonneg (natCast_nonneg steps.passes) known.partials.u_nonneg
  have rest : logitError u eta ε top ≤ (1 + 2 * ui + u) * logitError u eta ε top + u * top + etai + eta := by
    have := mul_nonneg (a := 2 * ui + u) (by grind only) near
    have := mul_nonneg u0 (le_trans (abs_nonneg _) given.top_le)
    have := known.acc.eta_nonneg; have := known.inner.eta_nonneg
    grind only
  have := mul_nonneg β0 (le_trans near rest)
  clear slope; grind only [alongPath, scoreConstant]

end RowKernel
end PyBounds
