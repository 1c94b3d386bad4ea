import PyBounds.Bounds.Attention.Weights
import PyBounds.Foundation.Real.Floor
import PyBounds.Float.Round
import PyBounds.Model.AttentionGradient
/-! The probabilities that a backward kernel recomputes from the saved log-sum-exp. -/
namespace PyBounds
open Std
variable {ι : Type}

/-- A correctly rounded exponential of the rounded difference meets the model. -/
@[witness Recomputes] theorem recomputes_rounded (r : Rounder) {score saved : Real} (below : score ≤ saved + 1) :
    Recomputes ⟨{ acc := r }, ⟨r, r.u, 0, r.η⟩, 1, 0, r, 0, 0, 0, 0, 0, 0⟩ score saved (r.fl (exp (r.fl (score - saved)))) :=
  ⟨by show (0 : Real) ≤ 1; grind only, _,
    .first below (Exponential.gives_of_exp (r.rounds_fl _) (.of_rounds r.rounds_fl ..)), .refl (le_refl _) (le_refl _) _⟩

/-- One recomputed probability, `exp (-gap)`. `score_error` covers the score and the saved log-sum-exp. -/
@[rule "EM-ATT"]
theorem attention_probability {A : AttentionKernel}
    {score saved computed gap score_error score_slope reach cutoff drift loss probability : Real}
    (kernel : Recomputes A score saved computed)
    (hscore : |score - saved + abs gap| - score_slope * |gap| ≤ score_error) (hreach : |gap| ≤ reach)
    (hdrift : A.drift 1 score_error score_slope reach cutoff ≤ drift) (hloss : A.loss 1 cutoff ≤ loss)
    (hprobability : exp (-abs gap) ≤ probability)
    (herror : 0 ≤ score_error) (hslope : 0 ≤ score_slope) (hcutoff : 0 ≤ cutoff) (small : drift ≤ 1 / 2) :
    |computed - exp (-abs gap)| ≤ driftRelative drift * probability + loss := by
  obtain ⟨hlag, w, chain, own⟩ := kernel
  have := (AttentionKernel.weight_approximates (top := saved) chain own hlag (abs_nonneg gap) hreach
    (by rw [show score - saved - -|gap| = score - saved + |gap| by grind only]; grind only)
    (fun _ => by grind only) herror hslope hcutoff hdrift hloss small).2
  rw [show saved - saved = 0 by grind only, exp_zero, Lean.Grind.Semiring.one_mul] at this
  exact this.error_le (by rwa [abs_exp])

end PyBounds
