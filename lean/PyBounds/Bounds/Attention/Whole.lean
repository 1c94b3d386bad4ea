import PyBounds.Bounds.Attention.Variables
/-! Attention, from the query, the keys, the mask and the values to an element of the output.

The kernel holds the inputs `held`, which stand for `exact`. They differ where an operand is cut to fewer bits, or comes from an
earlier step. -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ : Type}

section Formulas
variable {K : Type} [OField K]

/-- The error of an element, as in `attention_spread` and `attention_online`, once merges have scaled it by up to `merged`. -/
@[formula] def outputError (u eta drift loss probability_u probability_eta early sum_relative sum_loss least_weight least_value
    divide_relative divide_absolute merged rest magnitude lead size value_sum value_error : K) (keys : Nat) : K :=
  let spread := lesser (magnitude + size) (2 * (magnitude - lead + rest * size) + value_error)
  let divided := if value_sum ≤ 0 then value_error else
    afterQuotient u eta divide_relative divide_absolute size
      (numeratorError drift loss probability_u probability_eta early loss sum_relative sum_loss least_weight least_value magnitude
          spread size value_sum value_error keys *
        (1 / (1 - denominatorError drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys)))
  (1 + merged) * divided + merged * if value_sum ≤ 0 then value_error else size

end Formulas

private theorem merged_output {divided total exact carried off size : Real} (hoff : |total - 1| ≤ off)
    (hcarried : |divided - exact| ≤ carried) (hsize : |exact| ≤ size) : |divided * total - exact| ≤ (1 + off) * carried + off * size :=
  le_trans (attention_merged_output hoff hcarried hsize) (le_of_eq (by grobner))

/-- One element of `softmax (softcap (scale q kᵀ) + mask) v`, from the inputs: with a running maximum that may lag, any blocks and
splits of the keys, any number of merges by log-sum-exp, rounded probabilities and matrix units.

The query sees the keys `before ++ j :: after`. Key `j` is any one of them, and the heaviest gives the best bound. -/
@[rule "EM-ATT", assumes "The hardware adds as its profile and the declared arithmetic say."
  "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "Merges by log-sum-exp err no more than is proved of correctly rounded ones, two splits at a time."]
theorem attention_from_inputs {c : Variables AttentionConstants} {m : Variables AttentionMeasures} {dots sum : Summation}
    {probabilities : Rounder} {before after : List ι} {j : ι} {dims : List δ} {exact held : AttentionInputs ι δ} {y : Real}
    (kernel : Attention (c.scoreKernel dots) (c.kernel m sum probabilities) (c.allMerges m) c.scale c.cap (before ++ j :: after)
      dims held y)
    (declared : AttentionDeclared c m dots sum probabilities)
    (measured : AttentionMeasured c m (before ++ j :: after) j dims exact held)
    (bounded : AttentionBounded c m) :
    |y - attention (before ++ j :: after) (exact.score dims c.scale c.cap) exact.value| ≤
      outputError c.u c.eta (c.weightDrift m) (c.weightLoss m) c.probability_u c.probability_eta (driftRelative (c.earlyDrift m))
        (c.gatherRelative m) (c.gatherLoss m) c.least_weight c.least_value c.divide_relative c.divide_absolute (c.allMerges m) m.rest
        m.magnitude m.lead m.size m.value_sum m.value_error m.keys := by
  obtain ⟨computed, divided, total, scores, attends, merges, rfl⟩ := kernel
  obtain ⟨_, W, R⟩ := bounded.rates declared measured
  have column := measured.column; have signs := bounded.signs; have small := bounded.small
  have output := attention_online attends R.keys_le (fun k hk => R.near k hk (scores k hk)) R.gaps
    W.drift_le W.loss_le W.sum_relative_le W.sum_loss_le W.probability_u_le W.probability_eta_le rfl rfl (le_refl _) (le_refl _)
    (le_refl _) (le_refl _) (le_of_eq declared.units.u_eq.symm) (le_of_eq declared.units.eta_eq.symm) column.magnitude_le
    (attention_spread before after j column.magnitude_le column.size_le column.value_error_le column.le_lead column.rest_le)
    column.size_le column.value_sum_le column.value_error_le small.score_error_nonneg small.score_slope_nonneg signs.cutoff_nonneg
    signs.least_weight_nonneg signs.least_value_nonneg small.drift_small small.denominator_small
  refine merged_output merges output ?_
  split
  next none =>
    have zero (k) (hk : k ∈ before ++ j :: after) : held.value k = 0 := (by intros; grind only [abs] : ∀ v : Real, |v| ≤ 0 → v = 0) _
      (le_trans (le_sumOver (f := fun k => |held.value k|) (fun _ _ => abs_nonneg _) hk) (le_trans column.value_sum_le none))
    have := column.value_error_le
    rwa [attention, sumOver_congr (g := fun _ => 0) fun k hk => by rw [zero k hk, Semiring.mul_zero], sumOver_const, Semiring.mul_zero,
      abs_sub_comm, show ∀ a : Real, a - 0 = a by intro; grobner] at this
  next => exact column.size_le

/-- Such scores and a kernel that ends with a division meet the model. `Witnesses.lean` has whole kernels. -/
@[witness Attention] theorem attention_of_parts {S : ScoreKernel} {A : AttentionKernel} {merges scale cap y : Real} {ks : List ι}
    {dims : List δ} {computed : ι → Real} {X : AttentionInputs ι δ} (scores : ∀ k ∈ ks, S.Gives A.lag scale cap ks dims X k (computed k))
    (attends : Attends A ks computed X.value y) (nonneg : 0 ≤ merges) : Attention S A merges scale cap ks dims X y :=
  ⟨_, _, 1, scores, attends, by rwa [AddCommGroup.sub_self, abs_zero], (Semiring.mul_one _).symm⟩

end PyBounds
