import PyBounds.Bounds.Attention.Backward.Weighted
import PyBounds.Bounds.Attention.Lse
import PyBounds.Model.AttentionGradient
/-! The probabilities that a backward kernel uses. The error of the saved log-sum-exp is a factor that a whole row shares. -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ κ : Type}

/-- The relative error of such a probability, apart from that factor. -/
@[formula] def recomputedRelative {K : Type} [OField K] (u divide_relative drift : K) : K :=
  compound (driftRelative drift) (compound divide_relative u)

/-- Its absolute error. The factor is within `shift` of one. -/
@[formula] def recomputedLoss {K : Type} [OField K] (u step_eta divide_relative divide_absolute shift loss : K) : K :=
  let lost := 4 * (1 + shift) * loss
  lost + compound divide_relative u * lost + (divide_absolute + step_eta)

/-- Each probability of the term's row is within `relative` and `loss` of exact, apart from a factor within `shift` of one. -/
def BackwardKernel.Probable (B : BackwardKernel) (H : HeadShape δ κ) (t : GradientTerm ι δ κ) (shift relative loss : Real) : Prop :=
  ∀ saved, B.Saves H t saved → ∃ c, |c - 1| ≤ shift ∧
    ∀ k ∈ t.keys, ∀ y, B.Probability H t saved k y → Approximates relative loss (c * softmax t.keys (H.score t) k) y

private theorem exp_one_le : exp 1 ≤ 4 := by
  have half : exp (1 / 2) ≤ 2 := by have := exp_mul_one_sub_le (1 / 2); grind only
  rw [show (1 : Real) = 1 / 2 + 1 / 2 by grind only, exp_add]
  exact le_trans (mul_le_mul half half (exp_nonneg _) (exp_nonneg _)) (by grind only)

theorem BackwardKernel.probable {B : BackwardKernel} {H : HeadShape δ κ} {t : GradientTerm ι δ κ} {R : RowRates}
    {log_keys drift loss : Real} (W : KernelWithin B.forward R)
    (row : RowWithin B.scores B.forward.lag H.scale H.cap t.keys H.dims t.exact.scoring t.held.scoring R)
    (hlog : log t.keys.length ≤ log_keys) (hdrift : B.forward.drift 1 R.scoreError R.scoreSlope (R.greatestGap + 1) R.cutoff ≤ drift)
    (hloss : B.forward.loss 1 R.cutoff ≤ loss) (small : drift ≤ 1 / 2) :
    let lse_error := lseError B.scores.u B.scores.innerU B.scores.absolute B.logRelative B.logAbsolute B.forward.lag log_keys R.topSize
      R.scoreError R.scoreSlope (R.denominator B.forward)
    lse_error < 1 → B.Probable H t (driftRelative lse_error) (recomputedRelative B.scores.u B.forward.divideRelative drift)
      (recomputedLoss B.scores.u B.stepEta B.forward.divideRelative B.forward.divideAbsolute (driftRelative lse_error) loss) := by
  intro lse_error apart saved saves
  have common : |exp (logSumExp t.keys (H.score t) - saved) - 1| ≤ driftRelative lse_error :=
    abs_exp_sub_one_le (by rw [abs_sub_comm]; exact UnmergedLse.error saves W row hlog) apart
  clear_value lse_error
  refine ⟨_, common, fun k hk y ⟨score, base, w, scores, below, ⟨hlag, _, chain, own⟩, divided⟩ => ?_⟩
  have near : |score - H.score t k| - R.scoreSlope * surprise t.keys (H.score t) k ≤ R.scoreError := row.near k hk scores
  have far : surprise t.keys (H.score t) k ≤ R.greatestGap := row.gaps k hk
  have gap := surprise_nonneg (score := H.score t) hk
  have error0 := W.small.score_error_nonneg; have slope0 := W.small.score_slope_nonneg
  have weight := (AttentionKernel.weight_approximates (top := logSumExp t.keys (H.score t) + 1) (gap := surprise t.keys (H.score t) k + 1)
    chain own hlag (by grind only) (by grind only)
    (by rw [show score - (logSumExp t.keys (H.score t) + 1) - -(surprise t.keys (H.score t) k + 1) = score - H.score t k by
          unfold surprise; grobner]
        grind only) (fun _ => by grind only) error0 slope0 W.cutoff_nonneg hdrift hloss small).2
  have scaled := weight.times (c := exp 1 * exp (logSumExp t.keys (H.score t) - saved)) (C := 4 * (1 + driftRelative lse_error))
    (abs_mul_le (by rw [abs_exp]; exact exp_one_le) (by rw [abs_exp]; have := (abs_le.1 common).2; grind only))
  rw [← exp_neg_surprise hk]
  rw [show ∀ a s : Real, exp 1 * exp a * exp (-(s + 1)) = exp a * exp (-s) from fun _ _ => by
      simp only [← exp_add]; exact congrArg exp (by grobner),
    show ∀ top : Real, exp 1 * exp (top - saved) * (exp (base - (top + 1)) * w) = exp (base - saved) * w from fun _ => by
      simp only [← Semiring.mul_assoc, ← exp_add]; exact congrArg (exp · * w) (by grobner)] at scaled
  exact scaled.trans divided

theorem softmax_nonneg (ks : List ι) (x : ι → Real) (k : ι) : 0 ≤ softmax ks x k :=
  div_nonneg (exp_nonneg _) (sumOver_nonneg fun _ _ => exp_nonneg _)

/-- The error of a probability, with the row's factor. -/
theorem Approximates.with_factor {relative loss shift c p y : Real} (h : Approximates relative loss (c * p) y) (hc : |c - 1| ≤ shift)
    (hp : 0 ≤ p) : |y - p| ≤ compound shift relative * p + loss := by
  have moved : |c * p - p| ≤ shift * p := by
    rw [show c * p - p = (c - 1) * p by grobner]; exact abs_mul_le hc (le_of_eq (abs_of_nonneg hp))
  exact le_trans (h.carry moved (le_of_eq (abs_of_nonneg hp))) (le_of_eq (by unfold afterApproximation compound; grobner))

end PyBounds
