import PyBounds.Bounds.Attention
import PyBounds.Bounds.Attention.Lag
import PyBounds.Bounds.Attention.Merges
import PyBounds.Bounds.Attention.Support
import PyBounds.Model.Head
/-! Attention, from the query, the keys, the mask and the values to an element of the output.

The kernel holds the inputs `held`, which stand for `exact`. They differ where an operand is cut to fewer bits, or comes from an
earlier step. `splits` is 1 if the kernel may normalise its splits and merge them by their log-sum-exps, and otherwise 0. -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ : Type}

section Formulas
variable {K : Type} [OField K]

/-- The error of `scale * q · k`, as in `attention_product`. -/
@[formula] def productError (u inner_u absolute least scale dot_relative dot_absolute dot_size operand_sum dot_error : K) (terms : Nat) : K :=
  afterApproximation (compound (scaling u inner_u) inner_u) absolute (|scale| * dot_size)
    (paddedMagnitude (scaling u inner_u) absolute scale 0 operand_sum terms +
      compound (scaling u inner_u) (scaling u inner_u) * (|scale| * dot_size) +
      dot_relative * paddedMagnitude (scaling u inner_u) (absolute + least) scale dot_size operand_sum terms +
      greater 1 |scale| * dot_absolute) + |scale| * dot_error

/-- The size of a score after the soft cap, if there is one. -/
@[formula] def cappedSize (cap size : K) : K := if cap ≤ 0 then size else cap * lesser 1 (size / cap)

/-- Its error, as in `attention_softcap`. -/
@[formula] def cappedError (u inner_u absolute tanh_relative tanh_slope tanh_absolute cap size carried : K) : K :=
  let moved := afterApproximation (scaling u inner_u) absolute (size / cap) (carried / cap)
  let level := lesser 1 (size / cap)
  if cap ≤ 0 then carried else afterApproximation (compound (scaling u inner_u) inner_u) absolute (cap * level)
    (cap * afterApproximation (tanh_relative + tanh_slope * (size / cap + moved)) tanh_absolute level moved)

/-- The error of a score with its mask, less the part that grows with the key's surprise, as in `attention_bias`. -/
@[formula] def maskedError (u inner_u absolute lag mask_slope mask_error top_size size carried : K) : K :=
  biasSlope u inner_u mask_slope * top_size + (1 + u) * ((1 + scaling u inner_u) *
    (carried + compound mask_slope (scaling u 0) * size + (1 + scaling u 0) * mask_error + absolute) + absolute) +
    (u * (lag + 1) + absolute)

/-- The error of a log-sum-exp of at most `size`, as in `attention_logarithm`. -/
@[formula] def logarithmError (u absolute log_relative log_absolute log_size size carried : K) : K :=
  afterApproximation (growth u 3) absolute size (carried + (growth u 2 * (size + carried + log_size) + absolute) +
    afterApproximation (growth u 2) absolute log_size (log_relative * log_size + log_absolute))

/-- The error in the exponent of a split's share, as in `attention_early`. The split's log-sum-exp lies at most `gap` below the
row's, which is itself a log-sum-exp of such shares. -/
@[formula] def splitDrift (u absolute exp_constant exp_slope log_relative log_absolute divide_relative log_size top_size gap : K)
    (splits : Nat) : K :=
  let part := logarithmError u absolute log_relative log_absolute log_size (top_size + gap) 0
  let first := afterApproximation exp_slope exp_constant gap part + divide_relative
  let whole := logarithmError u absolute log_relative log_absolute log_size top_size (driftRelative first)
  if splits ≤ 0 then 0 else greater first (afterApproximation exp_slope exp_constant gap (part + whole) + divide_relative)

/-- How far the denominator may be from one. -/
@[formula] def denominatorError (drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value : K)
    (keys : Nat) : K :=
  totalDrift drift loss probability_u probability_eta keys +
    totalRounding drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys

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

/-- The constants of the two sums, the scores' `dots` and the weighted `sum`, and of the format of the probabilities. -/
structure AttentionUnits (dots sum : Summation) (probabilities : Rounder) (terms passes : Nat)
    (u eta cut unit_floor partial_u partial_eta probability_u probability_eta dot_relative dot_absolute : Real) : Prop where
  u_eq : u = sum.acc.u
  eta_eq : eta = sum.acc.η
  cut_le : sum.cut ≤ cut
  unit_floor_le : sum.unitFloor ≤ unit_floor
  partial_u_le : sum.partialU ≤ partial_u
  partial_eta_le : sum.partialη ≤ partial_eta
  passes_le : sum.passes ≤ passes
  probability_u_le : probabilities.u ≤ probability_u
  probability_eta_le : probabilities.η ≤ probability_eta
  dot_relative_le : dots.relative terms ≤ dot_relative
  dot_absolute_le : dots.absolute terms ≤ dot_absolute

/-- What is measured of the query, and of the keys and the mask that it sees. -/
structure QueryRow (ks : List ι) (dims : List δ) (exact held : AttentionInputs ι δ) (keys terms : Nat)
    (dot_size operand_sum dot_error mask_size mask_slope mask_error : Real) : Prop where
  keys_le : ks.length ≤ keys
  terms_le : (held.live dims).length ≤ terms
  held_size_le : ∀ k ∈ ks, (sumOver (held.live dims) fun d => |held.query d| * |held.key k d|) ≤ dot_size
  exact_size_le : ∀ k ∈ ks, |exact.dot dims k| ≤ dot_size
  operand_sum_le : ∀ k ∈ ks, (sumOver (held.live dims) fun d => |held.query d| + |held.key k d|) ≤ operand_sum
  dot_error_le : ∀ k ∈ ks, |held.dot (held.live dims) k - exact.dot dims k| ≤ dot_error
  mask_size_le : ∀ k ∈ ks, |exact.mask k| ≤ mask_size
  mask_error_le : ∀ k ∈ ks, |held.mask k - exact.mask k| - mask_slope * |exact.mask k| ≤ mask_error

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

/-- The signs of the constants. -/
structure AttentionSigns (u inner_u exp_absolute least_operand least_weight least_value mask_slope cutoff : Real) : Prop where
  u_nonneg : 0 ≤ u
  scaling_nonneg : 0 ≤ scaling u inner_u
  exp_absolute_nonneg : 0 ≤ exp_absolute
  least_operand_nonneg : 0 ≤ least_operand
  least_weight_nonneg : 0 ≤ least_weight
  least_value_nonneg : 0 ≤ least_value
  mask_slope_nonneg : 0 ≤ mask_slope
  cutoff_nonneg : 0 ≤ cutoff

/-- The errors are small enough for a bound. -/
structure AttentionSmall (score_error score_slope merge_cost drift split_drift denominator : Real) : Prop where
  score_error_nonneg : 0 ≤ score_error
  score_slope_nonneg : 0 ≤ score_slope
  merge_cost_nonneg : 0 ≤ merge_cost
  drift_small : drift ≤ 1 / 2
  split_drift_small : split_drift < 1
  denominator_small : denominator < 1

private theorem softcap_size {cap x size : Real} (h : |x| ≤ size) : |softcap cap x| ≤ cappedSize cap size := by
  unfold softcap cappedSize; split
  · exact h
  have pos : 0 < cap := by grind only
  refine abs_mul_le (le_of_eq (abs_of_nonneg (le_of_lt pos))) ?_
  unfold lesser; split
  · exact abs_tanh_le_one _
  · refine le_trans (abs_tanh_le _) ?_
    rw [abs_div, abs_of_nonneg (le_of_lt pos)]; exact div_le_div h (le_trans (abs_nonneg _) h) pos (le_refl _)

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
      log_absolute divide_relative divide_absolute scale cap cutoff tail log_size dot_size operand_sum dot_error mask_size mask_slope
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
    let loss := 4 * ((keys + 1) * (boostOf binades * exp_absolute)) + tail
    let split_drift := splitDrift u absolute call_constant call_slope log_relative log_absolute divide_relative log_size top_size
      (lesser greatest_gap cutoff) splits
    let merge_cost := mergeCost u call_constant call_slope log_relative log_absolute top_size
    let sum_relative := sumRelative u cut partial_u 0 (gatherSteps keys) (gatherSteps keys) passes 0
    let sum_loss := 2 * gatherSteps keys * (eta + cut * unit_floor) + passes * partial_eta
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
    exp (-cutoff) ≤ tail → log (boostOf binades * ks.length) ≤ log_size →
    AttentionSigns u inner_u exp_absolute least_operand least_weight least_value mask_slope cutoff →
    AttentionSmall score_error score_slope merge_cost drift split_drift
      (denominatorError drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys) →
    |y - attention ks score exact.value| ≤
      outputError u eta drift loss probability_u probability_eta (driftRelative split_drift) sum_relative sum_loss least_weight
        least_value divide_relative divide_absolute
        (if splits ≤ 0 then 0 else mergesError merge_cost (mergeSlack u merge_cost directed) (mergeFloor u) rest keys)
        rest magnitude lead size value_sum value_error keys := by
  intro ks score call_constant call_slope score_size score_error score_slope greatest_gap drift loss split_drift merge_cost
    sum_relative sum_loss ⟨computed, divided, total, scores, attends, merges, result⟩ units row column htail _ signs small
  have hj : j ∈ ks := by simp [ks]
  have scaled (k) (hk : k ∈ ks) := abs_mul_le (le_refl |scale|) (row.exact_size_le k hk)
  have near (k) (hk : k ∈ ks) : |computed k - score k| - score_slope * surprise ks score k ≤ score_error := by
    obtain ⟨product, capped, multiplies, caps, biases⟩ := scores k hk
    have first := attention_product multiplies row.terms_le units.dot_relative_le units.dot_absolute_le (row.held_size_le k hk)
      (row.operand_sum_le k hk) (row.dot_error_le k hk) signs.least_operand_nonneg signs.scaling_nonneg
    rw [← abs_of_nonneg (surprise_nonneg hk)]
    refine attention_bias (x := softcap cap (scale * exact.dot dims k)) biases ?_ (softcap_size (scaled k hk)) (row.mask_error_le k hk)
      column.top_le signs.mask_slope_nonneg (mul_nonneg (natCast_nonneg _) (by clear first; grind only))
    simp only [softcap, cappedError]; split at caps
    next none => rw [if_pos none, if_pos none, caps]; exact first
    next some => rw [if_neg some, if_neg some]; exact attention_softcap caps first (scaled k hk) (Std.not_le.1 some)
  have gaps (k) (hk : k ∈ ks) : surprise ks score k ≤ greatest_gap :=
    (by intros; grind only [abs] : ∀ t c m T C M : Real, |t| ≤ T → |c| ≤ C → |m| ≤ M → t - (c + m) ≤ T + C + M) _ _ _ _ _ _
      column.top_le (softcap_size (scaled k hk)) (row.mask_size_le k hk)
  have hu := le_of_eq units.u_eq.symm; have heta := le_of_eq units.eta_eq.symm
  have output := attention_online (drift := drift) (loss := loss) attends row.keys_le near gaps
    (attention_drift _ _ _ _ _ _ units.u_eq units.eta_eq rfl rfl rfl rfl rfl)
    (attention_loss _ _ _ (attention_boost binades) rfl htail signs.exp_absolute_nonneg)
    (attention_sum_relative sum keys hu units.cut_le units.partial_u_le units.passes_le)
    (attention_sum_loss sum keys heta units.cut_le units.unit_floor_le units.partial_eta_le units.passes_le)
    units.probability_u_le units.probability_eta_le rfl rfl (le_refl _) (le_refl _) (le_refl _) (le_refl _) hu heta column.magnitude_le
    (attention_spread before after j column.magnitude_le column.size_le column.value_error_le column.le_lead column.rest_le)
    column.size_le column.value_sum_le column.value_error_le small.score_error_nonneg small.score_slope_nonneg signs.cutoff_nonneg
    signs.least_weight_nonneg signs.least_value_nonneg small.drift_small small.denominator_small
  have off (merged : Merged merge_cost (mergeSlack u merge_cost directed) (mergeFloor u) (softmax ks score) ks _) :=
    attention_merges (total := total) before after j merged column.top_le row.keys_le column.rest_le signs.u_nonneg small.merge_cost_nonneg
  refine result ▸ merged_output ?_ output ?_
  · rcases merges with rfl | ⟨allowed, merged⟩
    · split
      · rw [show (1 : Real) - 1 = 0 by grobner, abs_zero]; exact le_refl _
      · exact attention_merges before after j (sum_probabilities (score := score) hj ▸ Merged.split (List.ne_nil_of_mem hj))
          column.top_le row.keys_le column.rest_le signs.u_nonneg small.merge_cost_nonneg
    · rw [if_neg (Nat.not_le.2 allowed)]; exact off merged
  split
  next none =>
    have zero (k) (hk : k ∈ ks) : held.value k = 0 := (by intros; grind only [abs] : ∀ v : Real, |v| ≤ 0 → v = 0) _
      (le_trans (le_sumOver (f := fun k => |held.value k|) (fun _ _ => abs_nonneg _) hk) (le_trans column.value_sum_le none))
    have := column.value_error_le
    rwa [attention, sumOver_congr (g := fun _ => 0) fun k hk => by rw [zero k hk, Semiring.mul_zero], sumOver_const, Semiring.mul_zero,
      abs_sub_comm, show ∀ a : Real, a - 0 = a by intro; grobner] at this
  next => exact column.size_le

/-- A rounded product, scaled and then masked with rounding, meets the model of a score. -/
@[witness ScoreKernel.Gives] theorem score_rounded (r : Rounder) (scale top : Real) (dims : List δ) (X : AttentionInputs ι δ) (k : ι) :
    let score := r.fl (r.fl (scale * loopDot r (X.live dims) X.query (X.key k) 0) + r.fl (X.mask k))
    score ≤ top + 1 → ScoreKernel.Gives ⟨{ acc := r }, 0, r.u, 0, r.η, 0, 0, 0⟩ 0 scale 0 top dims X k score :=
  fun below => ⟨_, _, scaledDot_loop .., by rw [if_pos (le_refl _)], biases_rounded r _ _ _ below⟩

/-- Such scores and any run of the recurrence, such as `attends_run`, meet the model. -/
@[witness Attention] theorem attention_of_parts {S : ScoreKernel} {A : AttentionKernel} (M : Merging) {scale cap y : Real} {ks : List ι}
    {dims : List δ} {score computed : ι → Real} {X : AttentionInputs ι δ}
    (scores : ∀ k ∈ ks, S.Gives A.lag scale cap (logSumExp ks score) dims X k (computed k)) (attends : Attends A ks computed X.value y) :
    Attention S A M scale cap ks dims score X y :=
  ⟨_, _, 1, scores, attends, .inl rfl, (Semiring.mul_one _).symm⟩

end PyBounds
