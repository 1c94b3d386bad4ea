import PyBounds.Bounds.Accumulate.Error
import PyBounds.Bounds.Softmax.Logarithm
import PyBounds.Model.CrossEntropy
/-! From a row's log-probabilities to its cross-entropy, with or without label smoothing. -/
namespace PyBounds
open Lean.Grind Std

section Formulas
variable {K : Type} [OField K]

/-- What smoothing adds to the error of a loss. The offset is at most `offset`, the target's value at most
`picked`, and the values at most `average` on average. -/
@[formula] def smoothingCost (inner_u inner_eta sum_relative sum_absolute smoothing offset picked average : K) : K :=
  afterApproximation (growth inner_u 6) (6 * inner_eta) (offset + picked + smoothing * average)
    (sum_relative * (smoothing * average) + sum_absolute)

/-- The error of a loss whose log-probabilities are off by `constant + slope * gap`. -/
@[formula] def lossError (inner_u inner_eta sum_relative sum_absolute smoothing top log_total gap average_gap
    constant slope : K) : K :=
  constant + slope * ((1 - smoothing) * gap + smoothing * average_gap) +
    if smoothing ≤ 0 then 0 else smoothingCost inner_u inner_eta sum_relative sum_absolute smoothing
      (top + log_total + constant) (top + log_total + constant + (1 + slope) * gap)
      (top + log_total + constant + (1 + slope) * average_gap)

end Formulas

variable {ι : Type} {ks : List ι} {x x' value : ι → Real} {k target : ι} {A : RowKernel} {steps : Steps}
  {adds : Summation} {count : Nat}
  {P Q l v y offset smoothing top log_total gap average_gap ui etai sum_relative sum_absolute : Real}

/-- What a kernel keeps is off by at most `P + Q * gap`, and no larger than the row allows. -/
structure Kept (ks : List ι) (x value : ι → Real) (offset size P Q : Real) : Prop where
  offset_le : |offset| ≤ size + P
  value_le : ∀ k ∈ ks, |value k| ≤ size + P + (1 + Q) * gapOf ks x k
  error : ∀ k ∈ ks, |value k - offset - (x k - logSumExp ks x)| ≤ P + Q * gapOf ks x k

private theorem abs_mean_le {f : ι → Real} {a b share : Real} (each : ∀ k ∈ ks, |f k| ≤ a + b * gapOf ks x k)
    (hb : 0 ≤ b) (hshare : 0 ≤ share) (whole : share * ks.length = smoothing)
    (hgap : sumOver ks (gapOf ks x) ≤ average_gap * ks.length) :
    share * (sumOver ks fun k => |f k|) ≤ smoothing * (a + b * average_gap) := by
  have total := sumOver_le_sumOver each
  rw [sumOver_add, sumOver_const, sumOver_mul_left] at total
  have := mul_le_mul_left total hshare
  have := mul_le_mul_left hgap (mul_nonneg hshare hb)
  subst whole; clear each total; grind only

/-- The error of a loss, given the errors of log-probabilities as the kernel keeps them. -/
theorem CrossEntropy.error (kernel : CrossEntropy A steps adds ks x' target smoothing y) (inner : A.inner.Within ui etai)
    (plain : ∀ l v, LogSoftmax A steps ks x' target l → A.inner.Rounds l v →
      |v - (x target - logSumExp ks x)| ≤ P + Q * gapOf ks x target)
    (kept : ∀ value offset, A.Keeps steps ks x' value offset → Kept ks x value offset (top + log_total) P Q)
    (hQ : 0 ≤ Q) (hcount : ks.length ≤ count) (hrelative : adds.scalar.relative count ≤ sum_relative)
    (habsolute : adds.scalar.absolute count ≤ sum_absolute) (hgap : gapOf ks x target ≤ gap)
    (haverage : sumOver ks (gapOf ks x) / ks.length ≤ average_gap) (share : smoothing ≤ 1) :
    |y - crossEntropy ks x target smoothing| ≤
      lossError ui etai sum_relative sum_absolute smoothing top log_total gap average_gap P Q := by
  have far := mul_le_mul_left hgap hQ
  unfold crossEntropy lossError
  cases kernel with
  | plain zero call rounded =>
    have := abs_le.1 (plain _ _ call rounded)
    rw [zero, if_pos (le_refl _), abs_le, show (0 : Real) / ks.length = 0 by grind only]
    clear plain kept haverage; grind only
  | @smoothed value offset scale sum positive member keeps large added combined =>
    have kept := kept _ _ keeps
    have n : (0 : Real) < ks.length := lt_of_lt_of_le (by grind only) (natCast_le (List.length_pos_of_mem member))
    rw [div_le_iff n] at haverage
    have w0 := div_pos positive n
    have whole : smoothing / ks.length * ks.length = smoothing := by grind only
    rw [if_neg (by grind only)]
    clear plain keeps
    generalize smoothing / ks.length = w at *
    have scale0 : 0 < scale := by grind only
    have back : w / scale * scale = w := by grind only
    have t0 := le_of_lt (div_pos w0 scale0)
    have t1 : w / scale ≤ 1 := (div_le_iff scale0).2 (by grind only)
    generalize w / scale = t at *
    have sizes := abs_mean_le kept.value_le (by grind only) (le_of_lt w0) whole haverage
    have errors := abs_mean_le kept.error hQ (le_of_lt w0) whole haverage
    have size := le_trans (abs_mul_le (le_of_eq (abs_of_nonneg (le_of_lt w0))) (abs_sumOver_le fun _ _ => le_refl _)) sizes
    have error := le_trans (abs_mul_le (le_of_eq (abs_of_nonneg (le_of_lt w0))) (abs_sumOver_le fun _ _ => le_refl _)) errors
    rw [sumOver_sub, sumOver_sub, sumOver_sub, sumOver_const, sumOver_const] at error
    have summed : |t * sum - w * sumOver ks value| ≤
        sum_relative * (smoothing * (top + log_total + P + (1 + Q) * average_gap)) + sum_absolute := by
      have one := abs_mul_le (le_of_eq (abs_of_nonneg t0)) (added.error hcount hrelative habsolute (le_refl _))
      simp only [abs_mul scale, abs_of_nonneg (le_of_lt scale0), sumOver_mul_left] at one
      have two := mul_le_mul_left sizes (le_trans (adds.scalar.relative_nonneg count) hrelative)
      have three := mul_le_mul_right t1 (le_trans (adds.scalar.absolute_nonneg count) habsolute)
      subst back
      rw [show t * sum - t * scale * sumOver ks value = t * (sum - scale * sumOver ks value) by grind only]
      clear error errors size sizes combined whole haverage; grind only
    have picked := abs_le.1 (abs_mul_le (le_of_eq (abs_of_nonneg (x := 1 - smoothing) (by grind only)))
      (le_trans (kept.error target member) (show _ ≤ P + Q * gap by grind only)))
    have rounded := mul_le_mul (growth_mono (le_of_lt A.inner.u_pos) inner.u_le (Nat.le_refl 6))
      (show |offset| + |value target| + |t * sum| ≤ top + log_total + P + (top + log_total + P + (1 + Q) * gap) +
          smoothing * (top + log_total + P + (1 + Q) * average_gap) +
          (sum_relative * (smoothing * (top + log_total + P + (1 + Q) * average_gap)) + sum_absolute) by
        have := kept.offset_le; have := kept.value_le target member; have := abs_le_add (t * sum) (w * sumOver ks value)
        clear error errors sizes combined whole haverage picked back; grind only)
      (growth_nonneg (le_of_lt A.inner.u_pos) 6)
      (by have := abs_nonneg offset; have := abs_nonneg (value target); have := abs_nonneg (t * sum); grind only)
    have := inner.eta_le
    rw [show w * (sumOver ks value - ks.length * offset - (sumOver ks x - ks.length * logSumExp ks x)) =
      w * sumOver ks value - smoothing * offset - w * sumOver ks x + smoothing * logSumExp ks x by
        rw [← whole]; clear whole back; grind only] at error
    unfold smoothingCost afterApproximation
    rw [abs_le] at error summed combined ⊢
    clear errors size sizes whole haverage back far; grind only

/-- The error of a loss, given the errors of the kernel's log-sum-exp and log-probabilities. -/
theorem CrossEntropy.error_of_parts {ε b L u eta : Real} (kernel : CrossEntropy A steps adds ks x' target smoothing y)
    (acc : A.acc.Within u eta) (inner : A.inner.Within ui etai) (given : Logits ks x x' ε b top)
    (hlog : log (shiftedTotal ks x) ≤ log_total) (whole : ∀ l, LogSumExp A steps ks x' l → |l - logSumExp ks x| ≤ L)
    (each : ∀ k l, LogSoftmax A steps ks x' k l → |l - (x k - logSumExp ks x)| ≤
      subtractConstant u eta ui etai top log_total (ε + L) + subtractSlope u ui b * gapOf ks x k)
    (hcount : ks.length ≤ count) (hrelative : adds.scalar.relative count ≤ sum_relative)
    (habsolute : adds.scalar.absolute count ≤ sum_absolute) (hgap : gapOf ks x target ≤ gap)
    (haverage : sumOver ks (gapOf ks x) / ks.length ≤ average_gap) (share : smoothing ≤ 1) :
    |y - crossEntropy ks x target smoothing| ≤ lossError ui etai sum_relative sum_absolute smoothing top log_total gap
      average_gap (afterApproximation ui etai log_total (subtractConstant u eta ui etai top log_total (ε + L)))
      (compound (subtractSlope u ui b) ui) := by
  have some : ks ≠ [] := by
    cases kernel with
    | plain _ call => exact List.ne_nil_of_mem call.1
    | smoothed _ member => exact List.ne_nil_of_mem member
  have log0 := log_nonneg (one_le_shiftedTotal (x := x) some)
  have top0 := le_trans (abs_nonneg _) given.top_le
  have slope0 := subtractSlope_nonneg acc inner given.slope_nonneg
  have stored (k l v) (call : LogSoftmax A steps ks x' k l) (rounded : A.inner.Rounds l v) :
      |v - (x k - logSumExp ks x)| ≤ afterApproximation ui etai log_total (subtractConstant u eta ui etai top log_total (ε + L)) +
        compound (subtractSlope u ui b) ui * gapOf ks x k :=
    rounded.logProbability inner call.1 hlog (each k l call)
  refine kernel.error inner (stored target) (fun value offset keeps => ?_) (compound_nonneg slope0 inner.u_nonneg)
    hcount hrelative habsolute hgap haverage share
  clear kernel each haverage
  cases keeps with
  | logProbabilities zero calls =>
    have error (k) (hk : k ∈ ks) := (calls k hk).elim fun l h => stored k l _ h.1 h.2
    clear stored calls whole
    generalize afterApproximation ui etai log_total (subtractConstant u eta ui etai top log_total (ε + L)) = P,
      compound (subtractSlope u ui b) ui = Q at *
    obtain ⟨j, hj, least⟩ := exists_largest (x := x) some
    refine ⟨?_, fun k hk => ?_, fun k hk => ?_⟩
    · have := le_trans (abs_nonneg _) (error j hj); rw [least] at this; rw [zero, abs_zero]; clear error; grind only
    · have := error k hk; have := abs_logSoftmax_le hk hlog; have := abs_le_add (value k) (x k - logSumExp ks x)
      clear error; grind only
    · rw [zero, show value k - 0 = value k by grind only]; exact error k hk
  | logits call same =>
    have near := whole _ call
    have L0 := le_trans (abs_nonneg _) near
    have ε0 := given.error_nonneg
    have first := le_subtractConstant acc inner top0 (le_trans log0 hlog) (e := ε + L) (by clear stored whole; grind only)
    have hP := le_trans first (le_afterApproximation inner (le_trans log0 hlog) (by clear stored whole; grind only))
    have hQ : b ≤ compound (subtractSlope u ui b) ui := by
      have grows {a c : Real} (ha : 0 ≤ a) (hc : 0 ≤ c) : a ≤ compound a c := by
        have := mul_nonneg ha hc; unfold compound; clear stored whole; grind only
      exact le_trans (grows given.slope_nonneg inner.u_nonneg) (le_trans (grows (compound_nonneg given.slope_nonneg
        inner.u_nonneg) (growth_nonneg acc.u_nonneg 2)) (grows slope0 inner.u_nonneg))
    clear stored whole first
    generalize afterApproximation ui etai log_total (subtractConstant u eta ui etai top log_total (ε + L)) = P,
      compound (subtractSlope u ui b) ui = Q at *
    have size := abs_le.1 given.top_le
    have lse := logSumExp_eq (x := x) some
    rw [abs_le] at near; subst same
    refine ⟨by rw [abs_le]; grind only, fun k hk => ?_, fun k hk => ?_⟩ <;>
      have := mul_le_mul_right hQ (gapOf_nonneg (x := x) hk) <;> have := gapOf_nonneg (x := x) hk <;>
      have := abs_le.1 (show |value k - x k| ≤ ε + b * gapOf ks x k by have := given.error k hk; grind only) <;>
      have : gapOf ks x k = largest ks x - x k := rfl <;> rw [abs_le] <;> grind only

end PyBounds
