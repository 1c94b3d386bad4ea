import PyBounds.Bounds.Attention.Row
/-! Attention, from the query, the keys, the mask and the values to an element of the output.

The kernel holds the inputs `held`, which stand for `exact`. They differ where an operand is cut to fewer bits, or comes from an
earlier step. `splits` is 1 if the kernel may normalise its splits and merge them by their log-sum-exps, and otherwise 0. -/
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

/-- What is measured of the exact probabilities and of one column of the values. Key `j` is any one, and the heaviest gives the
best bound. -/
structure ValueColumn (ks : List ι) (j : ι) (score exact held : ι → Real)
    (top_size rest magnitude lead size value_sum value_error : Real) : Prop where
  top_le : |logSumExp ks score| ≤ top_size
  rest_le : 1 - softmax ks score j ≤ rest
  magnitude_le : (sumOver ks fun k => softmax ks score k * |held k|) ≤ magnitude
  le_lead : lead ≤ softmax ks score j * |held j|
  size_le : |attention ks score exact| ≤ size
  value_sum_le : (sumOver ks fun k => |held k|) ≤ value_sum
  value_error_le : |attention ks score held - attention ks score exact| ≤ value_error

private theorem merged_output {divided total exact carried off size : Real} (hoff : |total - 1| ≤ off)
    (hcarried : |divided - exact| ≤ carried) (hsize : |exact| ≤ size) : |divided * total - exact| ≤ (1 + off) * carried + off * size :=
  le_trans (attention_merged_output hoff hcarried hsize) (le_of_eq (by grobner))

/-- One element of `softmax (softcap (scale q kᵀ) + mask) v`, from the inputs: with a running maximum that may lag, any blocks and
splits of the keys, any number of merges by log-sum-exp, rounded probabilities and matrix units.

The caller chooses `cutoff`: probabilities below `exp (-cutoff)` get an absolute bound. `directed` is 1 if the kernel may round
in another direction than to nearest. -/
@[rule "EM-ATT", assumes "The hardware adds as its profile and the declared arithmetic say."
  "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "Merging a light split by log-sum-exp errs by at most 64 times its share, and one rounding."]
theorem attention_from_inputs (before after : List ι) (j : ι) {dims : List δ} {exact held : AttentionInputs ι δ} {dots sum : Summation}
    {probabilities : Rounder} {keys terms passes binades splits directed : Nat}
    {u eta cut unit_floor partial_u partial_eta probability_u probability_eta dot_relative dot_absolute inner_u absolute least_operand
      least_weight least_value exp_relative exp_slope exp_absolute polynomial tanh_relative tanh_slope tanh_absolute log_relative
      log_absolute divide_relative divide_absolute scale cap cutoff tail log_keys dot_size operand_sum dot_error mask_size mask_slope
      mask_error top_size rest magnitude lead size value_sum value_error y : Real} :
    let ks := before ++ j :: after
    let score := exact.score dims scale cap
    let call_constant := expConstant u eta exp_relative exp_slope exp_absolute
    let call_slope := expSlope u exp_slope
    let score_size := cappedSize cap (|scale| * dot_size)
    let score_error := maskedError u inner_u absolute (lagOf binades) mask_slope mask_error top_size score_size
      (cappedError u inner_u absolute tanh_relative tanh_slope tanh_absolute cap (|scale| * dot_size)
        (productError u inner_u absolute least_operand scale dot_relative dot_absolute dot_size operand_sum dot_error terms))
    let score_slope := biasSlope u inner_u mask_slope
    let greatest_gap := top_size + score_size + mask_size
    let drift := attentionDrift (attentionConstant call_constant call_slope (lagOf binades) polynomial score_error keys)
      (compound call_slope score_slope) greatest_gap cutoff
    let loss := probabilityLoss exp_absolute tail binades keys
    let split_drift := splitDrift u absolute call_constant call_slope log_relative log_absolute divide_relative
      (lagOf binades + log_keys) top_size (lesser greatest_gap cutoff) splits
    let merge_cost := mergeCost u call_constant call_slope log_relative log_absolute top_size
    let sum_relative := sumRelative u cut partial_u 0 (gatherSteps keys) (gatherSteps keys) passes 0
    let sum_loss := sumLoss eta cut unit_floor partial_eta keys passes
    Attention
      { sum := dots, least := least_operand, u, innerU := inner_u, absolute, tanhRelative := tanh_relative, tanhSlope := tanh_slope,
        tanhAbsolute := tanh_absolute }
      { sum, exponential := { acc := sum.acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute },
        lag := lagOf binades, polynomial, probabilities, leastWeight := least_weight, leastValue := least_value,
        earlyRelative := driftRelative split_drift, earlyAbsolute := loss, divideRelative := divide_relative,
        divideAbsolute := divide_absolute }
      { allowed := 0 < splits, cost := merge_cost, slack := mergeSlack u merge_cost directed, floor := mergeFloor u }
      scale cap ks dims score held y →
    AttentionUnits dots sum probabilities terms passes u eta cut unit_floor partial_u partial_eta probability_u probability_eta
      dot_relative dot_absolute →
    QueryRow ks dims exact held keys terms dot_size operand_sum dot_error mask_size mask_slope mask_error →
    ValueColumn ks j score exact.value held.value top_size rest magnitude lead size value_sum value_error →
    exp (-cutoff) ≤ tail → log ks.length ≤ log_keys →
    AttentionSigns u inner_u exp_absolute least_operand least_weight least_value mask_slope cutoff →
    AttentionSmall score_error score_slope drift
      (denominatorError drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys) →
    0 ≤ merge_cost → split_drift < 1 →
    |y - attention ks score exact.value| ≤
      outputError u eta drift loss probability_u probability_eta (driftRelative split_drift) sum_relative sum_loss least_weight
        least_value divide_relative divide_absolute (mergedError u merge_cost rest keys directed splits)
        rest magnitude lead size value_sum value_error keys := by
  intro ks score call_constant call_slope score_size score_error score_slope greatest_gap drift loss split_drift merge_cost
    sum_relative sum_loss ⟨computed, divided, total, scores, attends, merges, result⟩ units row column htail _ signs small hcost _
  have ⟨W, rows⟩ := row_rates (ι := ι) (δ := δ) (binades := binades) (keys := keys) (mask_size := mask_size)
    (S := ⟨dots, least_operand, u, inner_u, absolute, tanh_relative, tanh_slope, tanh_absolute⟩)
    (A := ⟨sum, ⟨sum.acc, exp_relative, exp_slope, exp_absolute⟩, lagOf binades, polynomial, probabilities, least_weight, least_value,
      driftRelative split_drift, loss, divide_relative, divide_absolute⟩) units signs htail rfl rfl small
  have R := rows row column.top_le
  have output := attention_online (drift := drift) (loss := loss) attends row.keys_le (fun k hk => R.near k hk (scores k hk)) R.gaps
    W.drift_le W.loss_le W.sum_relative_le W.sum_loss_le W.probability_u_le W.probability_eta_le rfl rfl (le_refl _) (le_refl _)
    (le_refl _) (le_refl _) (le_of_eq units.u_eq.symm) (le_of_eq units.eta_eq.symm) column.magnitude_le
    (attention_spread before after j column.magnitude_le column.size_le column.value_error_le column.le_lead column.rest_le)
    column.size_le column.value_sum_le column.value_error_le small.score_error_nonneg small.score_slope_nonneg signs.cutoff_nonneg
    signs.least_weight_nonneg signs.least_value_nonneg small.drift_small small.denominator_small
  refine result ▸ merged_output
    (merged_total before after j merges column.top_le row.keys_le column.rest_le signs.u_nonneg hcost) output ?_
  split
  next none =>
    have zero (k) (hk : k ∈ ks) : held.value k = 0 := (by intros; grind only [abs] : ∀ v : Real, |v| ≤ 0 → v = 0) _
      (le_trans (le_sumOver (f := fun k => |held.value k|) (fun _ _ => abs_nonneg _) hk) (le_trans column.value_sum_le none))
    have := column.value_error_le
    rwa [attention, sumOver_congr (g := fun _ => 0) fun k hk => by rw [zero k hk, Semiring.mul_zero], sumOver_const, Semiring.mul_zero,
      abs_sub_comm, show ∀ a : Real, a - 0 = a by intro; grobner] at this
  next => exact column.size_le

/-- Such scores and any run of the recurrence, such as `attends_run`, meet the model. -/
@[witness Attention] theorem attention_of_parts {S : ScoreKernel} {A : AttentionKernel} (M : Merging) {scale cap y : Real} {ks : List ι}
    {dims : List δ} {score computed : ι → Real} {X : AttentionInputs ι δ}
    (scores : ∀ k ∈ ks, S.Gives A.lag scale cap (logSumExp ks score) dims X k (computed k)) (attends : Attends A ks computed X.value y) :
    Attention S A M scale cap ks dims score X y :=
  ⟨_, _, 1, scores, attends, .inl rfl, (Semiring.mul_one _).symm⟩

end PyBounds
