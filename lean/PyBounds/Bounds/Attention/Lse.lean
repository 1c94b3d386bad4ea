import PyBounds.Bounds.Attention.Recurrence
import PyBounds.Bounds.Attention.Row
/-! Attention's log-sum-exp, from the query, the keys and the mask. The variables are those of `attention_from_inputs`. -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ : Type}

/-- The error of a log-sum-exp whose total is within `denominator` of exact. The logarithm that the kernel takes is at most
`log_size`, since its shift lies within the lag of the greatest score. -/
@[formula] def lseError {K : Type} [OField K]
    (u inner_u absolute log_relative log_absolute lag log_keys top_size score_error score_slope denominator : K) : K :=
  let carried := driftRelative denominator
  let log_size := carried + score_error + lag + (1 + score_slope) * log_keys
  afterApproximation (growth u 3) absolute top_size (carried + (growth u 2 * (top_size + carried + log_size) + absolute) +
    afterApproximation (compound (growth u 2) inner_u) absolute log_size (log_relative * log_size + log_absolute))

private theorem exists_heaviest (f : ι → Real) {ks : List ι} (some : ks ≠ []) : ∃ j ∈ ks, ∀ k ∈ ks, f k ≤ f j := by
  induction ks with
  | nil => exact absurd rfl some
  | cons a rest ih =>
    by_cases empty : rest = []
    · exact ⟨a, by simp, by simp [empty]⟩
    obtain ⟨j, hj, top⟩ := ih empty
    rcases le_total (a := f a) (b := f j) with le | le
    · exact ⟨j, by simp [hj], List.forall_mem_cons.2 ⟨le, top⟩⟩
    · exact ⟨a, by simp, List.forall_mem_cons.2 ⟨le_refl _, fun k hk => le_trans (top k hk) le⟩⟩

private theorem exists_unsurprising (score : ι → Real) {ks : List ι} (some : ks ≠ []) :
    ∃ j ∈ ks, surprise ks score j ≤ log ks.length := by
  obtain ⟨j, hj, top⟩ := exists_heaviest score some
  have count : (0 : Real) < ks.length := by have := natCast_le (K := Real) (m := 1) (List.length_pos_iff.2 some); grind only
  have := log_le_log (lt_of_lt_of_le (exp_pos _) (le_sumOver (f := fun k => exp (score k)) (fun _ _ => exp_nonneg _) hj))
    (sumOver_le_sumOver fun k hk => exp_le_exp (top k hk))
  rw [sumOver_const, log_mul count (exp_pos _), log_exp] at this
  exact ⟨j, hj, by clear top; grind only [surprise, logSumExp, sumExp]⟩

theorem UnmergedLse.error {S : ScoreKernel} {A : AttentionKernel} {R : RowRates} {ks : List ι} {dims : List δ}
    {exact held : AttentionInputs ι δ} {log_relative log_absolute scale cap log_keys y : Real}
    (kernel : UnmergedLse S A log_relative log_absolute scale cap ks dims held y)
    (W : KernelWithin A R) (row : RowWithin S A.lag scale cap ks dims exact held R) (hlog : log ks.length ≤ log_keys) :
    |y - logSumExp ks (exact.score dims scale cap)| ≤
      lseError S.u S.innerU S.absolute log_relative log_absolute A.lag log_keys R.topSize R.scoreError R.scoreSlope (R.denominator A) := by
  obtain ⟨computed, weight, rounded, shift, total, scores, weighs, totals, adds⟩ := kernel
  have near (k hk) := row.near k hk (scores k hk)
  have carried : _ ≤ driftRelative (R.denominator A) := attention_total ⟨_, _, _, _, weighs, totals, rfl⟩ row.keys_le near row.gaps
    W.drift_le W.loss_le W.sum_relative_le W.sum_loss_le W.probability_u_le W.probability_eta_le rfl rfl W.small.score_error_nonneg
    W.small.score_slope_nonneg W.cutoff_nonneg W.least_weight_nonneg W.least_value_nonneg W.small.drift_small W.small.denominator_small
  refine attention_logarithm adds carried row.top_le ?_
  generalize exact.score dims scale cap = score at near carried
  obtain ⟨i, hi, low⟩ := weighs.shift_le
  obtain ⟨j, hj, likely⟩ := exists_unsurprising score (List.ne_nil_of_mem hi)
  obtain ⟨_, chain, -⟩ := weighs.weights j hj
  have high := chain.score_le; have := weighs.lag_nonneg; have := W.small.score_error_nonneg
  have := mul_le_mul_right W.small.score_slope_small (surprise_nonneg (score := score) hi)
  have := mul_le_mul_left (le_trans likely hlog) W.small.score_slope_nonneg
  have := mul_nonneg W.small.score_slope_nonneg (surprise_nonneg (score := score) hj); have := surprise_nonneg (score := score) hj
  have := near i hi; have := near j hj
  have := abs_le.1 (le_refl |computed i - score i|); have := abs_le.1 (le_refl |computed j - score j|)
  have := abs_le.1 carried
  clear near scores carried; rw [abs_le]; grind only [surprise]

/-- A row's log-sum-exp, from the inputs: with a running maximum that may lag, any blocks and splits of the keys, any number of
merges, a total of rounded weights and matrix units. `rest` is the probability of all keys but `j`, which is best the heaviest. -/
@[rule "EM-ATT", assumes "The hardware adds as its profile and the declared arithmetic say."
  "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "Merges by log-sum-exp err no more than is proved of correctly rounded ones, two splits at a time."]
theorem attention_lse_from_inputs (before after : List ι) (j : ι) {dims : List δ} {exact held : AttentionInputs ι δ}
    {dots sum : Summation} {probabilities : Rounder} {keys terms passes binades splits directed : Nat}
    {u eta cut unit_floor partial_u partial_eta probability_u probability_eta dot_relative dot_absolute inner_u absolute least_operand
      least_weight least_value exp_relative exp_slope exp_absolute polynomial tanh_relative tanh_slope tanh_absolute log_relative
      log_absolute scale cap cutoff tail log_keys dot_size operand_sum dot_error mask_size mask_slope mask_error top_size rest y : Real} :
    let ks := before ++ j :: after
    let score := exact.score dims scale cap
    let call_constant := expConstant u eta exp_relative exp_slope exp_absolute
    let call_slope := expSlope u exp_slope
    let score_size := cappedSize cap (|scale| * dot_size)
    let score_error := maskedError u inner_u absolute (lagOf binades) mask_slope mask_error top_size score_size
      (cappedError u inner_u absolute tanh_relative tanh_slope tanh_absolute cap (|scale| * dot_size)
        (productError u inner_u absolute least_operand scale dot_relative dot_absolute dot_size operand_sum dot_error terms))
    let score_slope := biasSlope u inner_u mask_slope
    let drift := attentionDrift (attentionConstant call_constant call_slope (lagOf binades) polynomial score_error keys)
      (compound call_slope score_slope) (top_size + score_size + mask_size) cutoff
    let denominator := denominatorError drift (probabilityLoss exp_absolute tail binades keys) probability_u probability_eta
      (sumRelative u cut partial_u 0 (gatherSteps keys) (gatherSteps keys) passes 0) (sumLoss eta cut unit_floor partial_eta keys passes)
      least_weight least_value keys
    let merge_cost := mergeCost u call_constant call_slope log_relative log_absolute top_size
    let merged := mergedError u merge_cost rest keys directed splits
    AttentionLse
      { sum := dots, least := least_operand, u, innerU := inner_u, absolute, tanhRelative := tanh_relative, tanhSlope := tanh_slope,
        tanhAbsolute := tanh_absolute }
      { sum, exponential := { acc := sum.acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute },
        lag := lagOf binades, polynomial, probabilities, leastWeight := least_weight, leastValue := least_value,
        earlyRelative := 0, earlyAbsolute := 0, divideRelative := 0, divideAbsolute := 0 }
      merged log_relative log_absolute scale cap ks dims held y →
    AttentionUnits dots sum probabilities terms passes u eta cut unit_floor partial_u partial_eta probability_u probability_eta
      dot_relative dot_absolute →
    QueryRow ks dims exact held keys terms dot_size operand_sum dot_error mask_size mask_slope mask_error →
    |logSumExp ks score| ≤ top_size → 1 - softmax ks score j ≤ rest → exp (-cutoff) ≤ tail → log ks.length ≤ log_keys →
    AttentionSigns u inner_u exp_absolute least_operand least_weight least_value mask_slope cutoff →
    AttentionSmall score_error score_slope drift denominator → 0 ≤ merge_cost → merged < 1 →
    |y - logSumExp ks score| ≤
      lseError u inner_u absolute log_relative log_absolute (lagOf binades) log_keys top_size score_error score_slope denominator +
        driftRelative merged := by
  intro ks score _ _ _ _ _ _ _ _ _ ⟨unmerged, total, kernel, merges, result⟩ units row htop _ htail hlog signs small _ apart
  have ⟨W, rows⟩ := row_rates (ι := ι) (δ := δ) (binades := binades) (keys := keys) (mask_size := mask_size)
    (S := ⟨dots, least_operand, u, inner_u, absolute, tanh_relative, tanh_slope, tanh_absolute⟩)
    (A := ⟨sum, ⟨sum.acc, exp_relative, exp_slope, exp_absolute⟩, lagOf binades, polynomial, probabilities, least_weight, least_value,
      0, 0, 0, 0⟩) units signs htail rfl rfl small
  have error := kernel.error W (rows row htop) hlog
  dsimp only [RowRates.denominator] at error
  rw [result]; exact attention_merged_total merges error apart

section Witness
variable {acc narrow : Rounder} {scale start : Real} {dims : List δ} {X : AttentionInputs ι δ}
  {blocks : List (List ι × Real)}

/-- A score of correctly rounded steps. -/
noncomputable def roundedScore (r : Rounder) (scale : Real) (dims : List δ) (X : AttentionInputs ι δ) (k : ι) : Real :=
  r.fl (r.fl (scale * loopDot r (X.live dims) X.query (X.key k) 0) + r.fl (X.mask k))

/-- The kernel that forms such scores. -/
noncomputable def ScoreKernel.rounded (r : Rounder) : ScoreKernel := ⟨{ acc := r }, 0, r.u, 0, r.η, 0, 0, 0⟩

/-- FlashAttention's recurrence over `blocks`, each given with its greatest score, is run on such scores: no key is met twice, and the
last maximum is one of the scores. -/
structure RoundedRun (acc narrow : Rounder) (scale start : Real) (dims : List δ) (X : AttentionInputs ι δ)
    (blocks : List (List ι × Real)) : Prop where
  keeps_one : acc.Keeps (1 : Real)
  valid : ∀ b ∈ blocks, b.1 ≠ [] ∧ ∀ k ∈ b.1, roundedScore acc scale dims X k ≤ b.2
  distinct : (blocks.reverse.flatMap Prod.fst).Nodup
  top : ∃ k ∈ blocks.reverse.flatMap Prod.fst,
    (flashRun acc narrow (roundedScore acc scale dims X) X.value start blocks).1 ≤ roundedScore acc scale dims X k

/-- The log-sum-exp of that run, with a rounded logarithm and a rounded addition. -/
noncomputable def roundedLse (acc narrow : Rounder) (scale start : Real) (dims : List δ) (X : AttentionInputs ι δ)
    (blocks : List (List ι × Real)) : Real :=
  let run := flashRun acc narrow (roundedScore acc scale dims X) X.value start blocks
  acc.fl (run.1 + acc.fl (log run.2.1))

/-- It meets the model. -/
@[witness UnmergedLse] theorem unmergedLse_run (run : RoundedRun acc narrow scale start dims X blocks) :
    UnmergedLse (.rounded acc) (.rounded acc narrow) acc.u acc.η scale 0 (blocks.reverse.flatMap Prod.fst) dims X
      (roundedLse acc narrow scale start dims X blocks) :=
  have ⟨_, _, weighs, totals, _⟩ :=
    (flash_run (narrow := narrow) (value := X.value) (start := start) run.keeps_one run.valid).ends run.distinct (le_refl _) run.top
  ⟨_, _, _, _, _, fun _ => score_rounded acc scale dims X, weighs, totals, addsLog_rounded ..⟩

/-- So it does whatever merges are allowed. -/
@[witness AttentionLse] theorem attentionLse_run {merges : Real} (nonneg : 0 ≤ merges)
    (run : RoundedRun acc narrow scale start dims X blocks) :
    AttentionLse (.rounded acc) (.rounded acc narrow) merges acc.u acc.η scale 0 (blocks.reverse.flatMap Prod.fst) dims X
      (roundedLse acc narrow scale start dims X blocks) :=
  ⟨_, 1, unmergedLse_run run, by rwa [AddCommGroup.sub_self, abs_zero], by rw [log_one]; grobner⟩

end Witness
end PyBounds
