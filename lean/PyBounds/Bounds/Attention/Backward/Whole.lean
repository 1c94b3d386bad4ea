import PyBounds.Bounds.Attention.Backward.Correction
import PyBounds.Bounds.Attention.Gradient
/-! Attention's gradients, from the inputs and the upstream gradients to an element of dQ, dK, dV or the mask's gradient.

The variables that concern a row are those of `attention_from_inputs`, and must serve for every query among the terms. The other
measures are sums over the terms, each weighted by its probability and by the size of its factor: see `HeadShape.mean`.
With `uₚ` the roundoff of the probabilities and `n` keys, an element of dQ or dK errs by about `|scale|` times

    (3uₚ + 3nu + 2 drift) spread + (uₚ + drift) (net + correction_size) + uₚ out_size + 2nu magnitude -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ κ : Type}

section Formulas
variable {K : Type} [OField K]

/-- The error of the slope of a soft cap, where the capped score errs by `capped_error`. -/
@[formula] def slopeError (step step_eta cap capped_error : K) : K :=
  let level := afterApproximation step step_eta 1 (capped_error / cap)
  if cap ≤ 0 then 0 else afterApproximation step step_eta 1 (afterApproximation step step_eta 1 (level * (2 + level)))

/-- A `mean` of sizes up to `greatest`, once the kernel's probabilities weigh it. They are within `rate` and `loss` of exact. -/
@[formula] def asHeld (rate loss factor_sum mean greatest : K) : K := (1 + rate) * mean + loss * greatest * factor_sum

/-- The error of `dP - D + lseGrad`, where `D` errs by `correction`. It is linear, as the formulas for `D` are. -/
@[formula] def differenceError (u step step_eta column_relative column_absolute spread size reach correction one : K) : K :=
  afterApproximation step (step_eta * one) spread
    (afterApproximation step (step_eta * one) (spread + size) (column_relative * reach + column_absolute * one) +
      afterApproximation u (step_eta * one) reach correction)

/-- What the errors of `dS` carry into a sum, where those of the differences carry `difference`. -/
@[formula] def scoreGradientError (step step_eta rate loss slope_error greatest_spread spread difference factor_sum : K) : K :=
  (1 + slope_error) * afterApproximation step (step_eta * factor_sum) spread
    (difference + (rate * spread + loss * greatest_spread * factor_sum)) + slope_error * spread

end Formulas

/-- The sum of `f` over the terms, each weighted by its probability and by the `size` of its factor. -/
noncomputable def HeadShape.mean (H : HeadShape δ κ) (terms : List (GradientTerm ι δ κ)) (size f : GradientTerm ι δ κ → Real) : Real :=
  sumOver terms fun t => size t * (H.probability t * f t)

/-- What is measured of the terms of an element of dQ, dK or the mask's gradient. `size` is that of each term's factor. -/
structure TermSums (H : HeadShape δ κ) (terms : List (GradientTerm ι δ κ)) (size row_reach : GradientTerm ι δ κ → Real)
    (factor_sum weight spread net correction_size out_size magnitude reach : Real) : Prop where
  factor_sum_le : sumOver terms size ≤ factor_sum
  weight_le : H.mean terms size (fun _ => 1) ≤ weight
  spread_le : H.mean terms size H.spread ≤ spread
  net_le : H.mean terms size H.net ≤ net
  correction_size_le : H.mean terms size (fun t => |H.correction t|) ≤ correction_size
  out_size_le : H.mean terms size H.outSize ≤ out_size
  magnitude_le : H.mean terms size H.rowMagnitude ≤ magnitude
  reach_le : H.mean terms size row_reach ≤ reach

/-- The signs of a backward kernel's constants, and that the errors of its probabilities are small enough for a bound. -/
structure BackwardSmall (step_eta share_u share_eta own_drift lse_error recomputed recomputed_loss : Real) : Prop where
  step_eta_nonneg : 0 ≤ step_eta
  share_u_nonneg : 0 ≤ share_u
  share_eta_nonneg : 0 ≤ share_eta
  recomputed_nonneg : 0 ≤ recomputed
  recomputed_loss_nonneg : 0 ≤ recomputed_loss
  lse_error_nonneg : 0 ≤ lse_error
  lse_error_small : lse_error < 1
  own_drift_small : own_drift ≤ 1 / 2

section Lemmas
variable {B : BackwardKernel} {H : HeadShape δ κ} {t : GradientTerm ι δ κ} {R : RowRates} {wrt : Scored δ}

private theorem le_add_abs (a b : Real) : a ≤ a + |b| := by grind only [abs]

private theorem le_greater (a b : Real) : a ≤ greater a b ∧ b ≤ greater a b := by grind only [greater]

private theorem square_nonneg (x : Real) : 0 ≤ x * x := by
  have := mul_nonneg (abs_nonneg x) (abs_nonneg x)
  rw [abs.eq_def] at this; split at this <;> grind only

private theorem abs_slope_le (H : HeadShape δ κ) (t : GradientTerm ι δ κ) (wrt : Scored δ) : |H.slope t wrt| ≤ 1 := by
  unfold HeadShape.slope capSlope; split
  · exact le_of_eq (abs_of_nonneg Nonneg.one)
  generalize _ / wrt.cap H.cap = x
  have := (abs_le.1 (abs_mul_le (abs_tanh_le_one x) (abs_tanh_le_one x))).2
  have := square_nonneg (tanh x)
  rw [abs_le]; grind only

private theorem slope_near {y : Real} (h : if wrt.cap H.cap ≤ 0 then y = 1 else B.Slope H t y) (seen : t.key ∈ t.keys)
    (row : RowWithin B.scores B.forward.lag H.scale H.cap t.keys H.dims t.exact.scoring t.held.scoring R)
    (nonneg : 0 ≤ slopeError (scaling B.scores.u B.scores.innerU) B.stepEta H.cap R.cappedError) :
    |y - H.slope t wrt| ≤ slopeError (scaling B.scores.u B.scores.innerU) B.stepEta H.cap R.cappedError := by
  unfold HeadShape.slope capSlope; split at h
  next none => rwa [if_pos none, h, AddCommGroup.sub_self, abs_zero]
  next capped =>
  have same : wrt.cap H.cap = H.cap := by cases wrt <;> first | rfl | exact absurd (le_refl _) capped
  rw [same] at capped ⊢
  obtain ⟨_, score, level, square, multiplies, caps, first, second, third⟩ := h
  have error := row.capped t.key seen (y := score) multiplies (by rwa [if_neg capped])
  simp only [slopeError, softcap, if_neg capped] at error ⊢
  have pos := Std.not_le.1 capped
  generalize H.scale * _ / H.cap = x at error ⊢
  have one := abs_tanh_le_one x; generalize tanh x = l at *
  have near := Approximates.carry first (x := l) (carried := R.cappedError / H.cap) (by
    rw [show score / H.cap - l = (score - H.cap * l) / H.cap by clear error nonneg; grind only, abs_div, abs_of_nonneg (le_of_lt pos)]
    exact div_le_div error (le_trans (abs_nonneg _) error) pos (le_refl _)) one
  clear error nonneg
  generalize afterApproximation _ _ 1 (R.cappedError / H.cap) = e at near ⊢
  have squares := abs_mul_le one one; rw [Semiring.mul_one] at squares
  have squared := Approximates.carry second (x := l * l) (carried := e * (2 + e)) (by
    rw [show level * level - l * l = (level - l) * (level + l) by grobner]
    exact abs_mul_le near (by have := abs_le.1 near; have := abs_le.1 one; rw [abs_le]; grind only)) squares
  have := square_nonneg l
  exact Approximates.carry third (by rwa [show 1 - square - (1 - l * l) = -(square - l * l) by grobner, abs_neg])
    (by have := abs_le.1 squares; clear squared; rw [abs_le]; grind only)

private theorem difference_le (H : HeadShape δ κ) (t : GradientTerm ι δ κ) : |H.difference t t.held| ≤ H.spread t := by
  unfold HeadShape.difference HeadShape.spread HeadShape.correction
  exact le_trans (le_of_eq (congrArg abs (by grobner))) (abs_add ..)

variable {columns : Nat} {fromOutput : Bool} {terms : List (GradientTerm ι δ κ)} {size f : GradientTerm ι δ κ → Real}
  {rate loss slope column_relative column_absolute reach greatest_reach greatest_spread value_sum grad_sum correction factor_sum y : Real}

/-- One term's `dS`. -/
private theorem term_error (h : B.ScoreGradient H t wrt fromOutput y) (seen : t.key ∈ t.keys)
    (up : UpstreamRow H t B.leastGrad B.forward.leastValue reach greatest_reach greatest_spread value_sum grad_sum)
    (hcolumns : H.columns.length ≤ columns) (rates : SumRates B.forward.sum columns column_relative column_absolute)
    (probable : ∀ saved, B.Saves H t saved → ∀ p, B.Narrowed H t saved t.key p → |p - H.probability t| ≤ rate * H.probability t + loss)
    (corrects : ∀ y, (if fromOutput then B.CorrectsFromOutput H t y else B.CorrectsFromProbabilities H t y) → |y - H.correction t| ≤ correction)
    (slopes : ∀ y, (if wrt.cap H.cap ≤ 0 then y = 1 else B.Slope H t y) → |y - H.slope t wrt| ≤ slope) (hloss : 0 ≤ loss) :
    let step := scaling B.scores.u B.scores.innerU
    |y - H.probability t * H.difference t t.held * H.slope t wrt| ≤
      scoreGradientError step B.stepEta rate loss slope greatest_spread (H.probability t * H.spread t) (((1 + rate) * H.probability t + loss) *
        differenceError B.scores.u step B.stepEta column_relative column_absolute (H.spread t) |H.correction t| reach correction 1) 1 := by
  obtain ⟨saved, p, dP, D, shifted, difference, product, σ, saves, narrowed, dots, corrected, shifts, subtracts, multiplies, sloped, rfl⟩ := h
  obtain ⟨dot, stored, added⟩ := dots.dot_error seen up hcolumns rates
  have ⟨small, below, _, within⟩ := up.ordered seen
  have p0 : 0 ≤ H.probability t := softmax_nonneg ..
  have first := Approximates.carry stored added (size := H.spread t + |H.correction t|) (by
    have := abs_le_add (H.probabilityGradient t.held t.key) (H.correction t); have := abs_nonneg t.held.lseGrad
    clear added; unfold HeadShape.spread; grind only)
  have second := shifts.carry (x := H.correction t - t.held.lseGrad) (size := reach)
    (le_trans (le_of_eq (congrArg abs (by grobner))) (corrects D corrected))
    (by have := abs_le.1 small; have := abs_le.1 (le_refl |t.held.lseGrad|); clear added first; rw [abs_le]; grind only)
  rw [abs_sub_comm] at second
  have third := Approximates.carry subtracts (x := H.difference t t.held) (le_trans
    (le_of_eq (congrArg abs (by unfold HeadShape.difference HeadShape.correction; grobner)))
    (le_trans (abs_add ..) (OrderedAdd.add_le_add first second))) (difference_le H t)
  have near := probable saved saves p narrowed; have sloped := slopes σ sloped
  have spread := difference_le H t; have most := mul_le_mul_left up.greatest_spread_le hloss
  simp only [scoreGradientError, differenceError, Semiring.mul_one B.stepEta]
  clear first second added corrects probable slopes small below within
  generalize afterApproximation _ _ (H.spread t) _ = Δ at third ⊢
  generalize H.difference t t.held = d at *
  have exact := abs_mul_le (le_of_eq (abs_of_nonneg p0)) spread
  have fourth := Approximates.carry multiplies (carried := ((1 + rate) * H.probability t + loss) * Δ +
      (rate * (H.probability t * H.spread t) + loss * greatest_spread * 1)) (by
    rw [show p * difference - H.probability t * d = p * (difference - d) + (p - H.probability t) * d by grobner]
    refine le_trans (abs_add ..) (OrderedAdd.add_le_add (abs_mul_le ?_ third) (le_trans (abs_mul_le near spread) (by grind only)))
    have := abs_le_add p (H.probability t); rw [abs_of_nonneg p0] at this; grind only) exact
  rw [show product * σ - H.probability t * d * H.slope t wrt =
    (product - H.probability t * d) * H.slope t wrt + product * (σ - H.slope t wrt) by grobner]
  exact le_trans (abs_add ..) (le_trans (OrderedAdd.add_le_add (abs_mul_le fourth (abs_slope_le ..))
    (abs_mul_le (le_trans (abs_le_add ..) (OrderedAdd.add_le_add exact fourth)) sloped)) (le_of_eq (by grobner)))

private theorem held_mean {mean greatest : Real} (hsize : ∀ t, 0 ≤ size t) (hrate : 0 ≤ rate) (hloss : 0 ≤ loss) (nonneg : 0 ≤ greatest)
    (total : Weighted terms size (fun _ => 1) factor_sum) (hmean : H.mean terms size f ≤ mean) (most : ∀ t ∈ terms, f t ≤ greatest) :
    Weighted terms (fun t => size t * ((1 + rate) * H.probability t + loss)) f (asHeld rate loss factor_sum mean greatest) :=
  ⟨le_trans (le_of_eq (sumOver_congr fun _ _ => Semiring.mul_assoc ..))
    ((((Weighted.mk hmean).mul (Nonneg.add Nonneg.one hrate)).add (total.mul (mul_nonneg hloss nonneg))).mono hsize fun t ht => by
      have := mul_le_mul_left (most t ht) hloss; grind only).le⟩

end Lemmas

/-- An element of dQ, dK or the mask's gradient, from the inputs and the upstream gradients of the output and of the log-sum-exp.
The kernel recomputes the probabilities or keeps them, takes `D` from the saved output or from the probabilities, rounds both `p`
and `dS` to the format of the probabilities, and adds in any order, with matrix units.

`input_error` is how far the exact result for the inputs that it holds lies from that for the exact ones. -/
@[rule "EM-ATT", assumes "The hardware adds as its profile and the declared arithmetic say."
  "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "A backward pass is given a log-sum-exp that was merged from its splits once."]
theorem attention_gradient_from_inputs {parts : List (List (GradientTerm ι δ κ))} {wrt : Scored δ} {dims : List δ} {columns : List κ}
    {dots sum : Summation} {probabilities : Rounder} {row_reach : GradientTerm ι δ κ → Real}
    {keys terms width pairs heads passes binades splits : Nat}
    {u eta cut unit_floor partial_u partial_eta probability_u probability_eta dot_relative dot_absolute inner_u absolute least_operand
      least_weight least_value exp_relative exp_slope exp_absolute polynomial tanh_relative tanh_slope tanh_absolute log_relative
      log_absolute divide_relative divide_absolute scale cap cutoff tail log_keys dot_size operand_sum dot_error mask_size mask_slope
      mask_error top_size step_eta saved_u saved_eta share_u share_eta least_grad least_factor column_relative column_absolute
      row_relative row_absolute term_relative term_absolute head_relative head_absolute gain greatest_reach greatest_spread value_sum
      grad_sum factor_sum weight spread net correction_size out_size magnitude reach size input_error y : Real} :
    let H : HeadShape δ κ := { dims, columns, scale, cap }
    -- The forward pass, as in `attention_from_inputs`.
    let call_constant := expConstant u eta exp_relative exp_slope exp_absolute
    let call_slope := expSlope u exp_slope
    let score_size := cappedSize cap (|scale| * dot_size)
    let capped_error := cappedError u inner_u absolute tanh_relative tanh_slope tanh_absolute cap (|scale| * dot_size)
      (productError u inner_u absolute least_operand scale dot_relative dot_absolute dot_size operand_sum dot_error terms)
    let score_error := maskedError u inner_u absolute (lagOf binades) mask_slope mask_error top_size score_size capped_error
    let score_slope := biasSlope u inner_u mask_slope
    let greatest_gap := top_size + score_size + mask_size
    let drift := attentionDrift (attentionConstant call_constant call_slope (lagOf binades) polynomial score_error keys)
      (compound call_slope score_slope) greatest_gap cutoff
    let loss := probabilityLoss exp_absolute tail binades keys
    let split_drift := splitDrift u absolute call_constant call_slope log_relative log_absolute divide_relative
      (lagOf binades + log_keys) top_size (lesser greatest_gap cutoff) splits
    let early := driftRelative split_drift
    let sum_relative := sumRelative u cut partial_u 0 (gatherSteps keys) (gatherSteps keys) passes 0
    let sum_loss := sumLoss eta cut unit_floor partial_eta keys passes
    let denominator := denominatorError drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys
    let lse_error := lseError u inner_u absolute log_relative log_absolute (lagOf binades) log_keys top_size score_error score_slope denominator
    -- The probabilities of the backward pass, before and after they are rounded.
    let shift := driftRelative lse_error
    let own_drift := attentionDrift (attentionConstant call_constant call_slope (lagOf binades) polynomial score_error 1)
      (compound call_slope score_slope) (greatest_gap + 1) cutoff
    let recomputed := recomputedRelative u divide_relative own_drift
    let recomputed_loss := recomputedLoss u step_eta divide_relative divide_absolute shift (probabilityLoss exp_absolute tail binades 1)
    let kept := compound recomputed probability_u
    let kept_loss := recomputed_loss + probability_u * recomputed_loss + probability_eta
    let rate := compound shift kept
    -- The means, as those probabilities weigh them.
    let held_weight := asHeld rate kept_loss factor_sum weight 1
    let held_net := asHeld rate kept_loss factor_sum net greatest_reach
    let held_size := asHeld rate kept_loss factor_sum correction_size greatest_reach
    let held_out := asHeld rate kept_loss factor_sum out_size greatest_reach
    let held_magnitude := asHeld rate kept_loss factor_sum magnitude greatest_reach
    let held_reach := asHeld rate kept_loss factor_sum reach greatest_reach
    -- What the errors of `D`, and then of `dS`, carry into the sum.
    let step := scaling u inner_u
    let correction := greater
      (fromOutputError step step_eta saved_u saved_eta row_relative row_absolute grad_sum
        (outputDotError u eta drift loss probability_u probability_eta early sum_relative sum_loss least_weight least_value
          divide_relative divide_absolute value_sum grad_sum held_net held_size held_magnitude held_weight keys)
        (outputDotError u eta drift loss probability_u probability_eta early sum_relative sum_loss least_weight least_value
          divide_relative divide_absolute value_sum grad_sum held_magnitude held_out held_magnitude held_weight keys)
        held_out held_weight (keys + width))
      (fromProbabilitiesError step step_eta shift kept kept_loss row_relative row_absolute column_relative column_absolute value_sum
        held_net held_size held_reach held_weight keys (keys + width))
    let slope_error := slopeError step step_eta cap capped_error
    let carried := scoreGradientError step step_eta rate kept_loss slope_error greatest_spread spread
      (differenceError u step step_eta column_relative column_absolute (asHeld rate kept_loss factor_sum spread greatest_spread)
        held_size held_reach correction held_weight) factor_sum
    AttentionGradient
      { scores := { sum := dots, least := least_operand, u, innerU := inner_u, absolute, tanhRelative := tanh_relative,
                    tanhSlope := tanh_slope, tanhAbsolute := tanh_absolute },
        forward := { sum, exponential := { acc := sum.acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute },
                     lag := lagOf binades, polynomial, probabilities, leastWeight := least_weight, leastValue := least_value,
                     earlyRelative := early, earlyAbsolute := loss, divideRelative := divide_relative, divideAbsolute := divide_absolute },
        logRelative := log_relative, logAbsolute := log_absolute, stepEta := step_eta, savedU := saved_u, savedEta := saved_eta,
        shareU := share_u, shareEta := share_eta, leastGrad := least_grad, leastFactor := least_factor } H wrt parts y →
    AttentionUnits dots sum probabilities terms passes u eta cut unit_floor partial_u partial_eta probability_u probability_eta
      dot_relative dot_absolute →
    ContractionRates sum parts pairs heads term_relative term_absolute head_relative head_absolute →
    columns.length ≤ width → SumRates sum width column_relative column_absolute →
    SumRates sum.scalar (keys + width) row_relative row_absolute → gain = wrt.gain scale → exp (-cutoff) ≤ tail →
    (∀ t ∈ parts.flatten,
      QueryRow t.keys dims t.exact.scoring t.held.scoring keys terms dot_size operand_sum dot_error mask_size mask_slope mask_error ∧
      |logSumExp t.keys (H.score t)| ≤ top_size ∧ log t.keys.length ≤ log_keys ∧
      UpstreamRow H t least_grad least_value (row_reach t) greatest_reach greatest_spread value_sum grad_sum) →
    TermSums H parts.flatten (fun t => raised least_factor (wrt.factor t.held t.key)) row_reach
      factor_sum weight spread net correction_size out_size magnitude reach →
    (sumOver parts fun part => |sumOver part fun t => H.contribution t t.held wrt|) ≤ size →
    |(sumOver parts.flatten fun t => H.contribution t t.held wrt) - sumOver parts.flatten fun t => H.contribution t t.exact wrt| ≤ input_error →
    AttentionSigns u inner_u exp_absolute least_operand least_weight least_value mask_slope cutoff →
    CorrectionSigns saved_u saved_eta drift loss early divide_relative divide_absolute value_sum grad_sum →
    AttentionSmall score_error score_slope drift denominator →
    BackwardSmall step_eta share_u share_eta own_drift lse_error recomputed recomputed_loss →
    split_drift < 1 → 0 ≤ slope_error → 0 ≤ greatest_reach → 0 ≤ greatest_spread →
    |y - gain * sumOver parts.flatten fun t => H.contribution t t.exact wrt| ≤
      contractionError step step_eta probability_u probability_eta least_weight share_u share_eta term_relative term_absolute
        head_relative head_absolute gain factor_sum spread size carried heads + |gain| * input_error := by
  intro H _ _ _ _ _ _ _ _ loss _ early _ _ _ lse_error shift own_drift recomputed recomputed_loss kept kept_loss rate _ _ _ _ _ _ _
    correction slope_error carried ⟨fromOutput, dS, steps, contracts⟩ units last hwidth column_rates along hgain htail rows means
    hsize hinput signs more small backward _ slope0 reach0 spread0
  let B : BackwardKernel := ⟨⟨dots, least_operand, u, inner_u, absolute, tanh_relative, tanh_slope, tanh_absolute⟩,
    ⟨sum, ⟨sum.acc, exp_relative, exp_slope, exp_absolute⟩, lagOf binades, polynomial, probabilities, least_weight, least_value,
      early, loss, divide_relative, divide_absolute⟩, log_relative, log_absolute, step_eta, saved_u, saved_eta, share_u, share_eta,
    least_grad, least_factor⟩
  have ⟨W, within⟩ := row_rates (ι := ι) (δ := δ) (binades := binades) (keys := keys) (mask_size := mask_size) (S := B.scores)
    (A := B.forward) units signs htail rfl rfl small
  have within (t ht) := within (rows t ht).1 (rows t ht).2.1
  have ups (t ht) : UpstreamRow H t B.leastGrad B.forward.leastValue _ _ _ _ _ := (rows t ht).2.2.2
  have seen (t ht) := (steps t ht).1
  have narrowed (t) (ht : t ∈ parts.flatten) (saved) (saves : B.Saves H t saved) : ∃ c, |c - 1| ≤ shift ∧
      ∀ k ∈ t.keys, ∀ y, B.Narrowed H t saved k y → Approximates kept kept_loss (c * softmax t.keys (H.score t) k) y :=
    have ⟨c, common, near⟩ := B.probable (H := H) (drift := own_drift) W (within t ht) (rows t ht).2.2.1
      (attention_drift B.forward _ _ _ _ _ units.u_eq units.eta_eq rfl rfl rfl rfl rfl)
      (attention_loss B.forward 1 _ (attention_boost binades) rfl htail signs.exp_absolute_nonneg) backward.own_drift_small
      backward.lse_error_small saved saves
    ⟨c, common, fun k hk _ ⟨p, probable, rounds⟩ =>
      (near k hk p probable).trans ((Approximates.of_rounds rounds).mono units.probability_u_le units.probability_eta_le)⟩
  have u0 := le_trans (le_of_lt (Rounder.u_pos _)) units.probability_u_le
  have shift0 : 0 ≤ shift := driftRelative_nonneg backward.lse_error_nonneg backward.lse_error_small
  have kept0 : 0 ≤ kept := compound_nonneg backward.recomputed_nonneg u0
  have loss0 : 0 ≤ kept_loss := Nonneg.add (Nonneg.add backward.recomputed_loss_nonneg (mul_nonneg u0 backward.recomputed_loss_nonneg))
    (le_trans (le_of_lt (Rounder.η_pos _)) units.probability_eta_le)
  have rate0 : 0 ≤ rate := compound_nonneg shift0 kept0
  have step0 := signs.scaling_nonneg; have eta0 := backward.step_eta_nonneg
  have positive (t : GradientTerm ι δ κ) := raised_nonneg least_factor (wrt.factor t.held t.key)
  have total : Weighted parts.flatten (fun t => raised least_factor (wrt.factor t.held t.key)) (fun _ => 1) factor_sum :=
    ⟨by simpa only [Semiring.mul_one] using means.factor_sum_le⟩
  have held {f mean greatest} := held_mean (H := H) (f := f) (mean := mean) (greatest := greatest) positive rate0 loss0 (total := total)
  have top (t ht) : H.rowMagnitude t ≤ greatest_reach :=
    le_trans (le_add_abs ..) (le_trans ((ups t ht).ordered (seen t ht)).2.2.2 (ups t ht).greatest_reach_le)
  have sums := RowSums.mk (held reach0 means.net_le fun t ht => le_trans ((ups t ht).ordered (seen t ht)).2.2.1 (top t ht))
    (held reach0 means.correction_size_le fun t ht =>
      have ordered := (ups t ht).ordered (seen t ht); le_trans ordered.1 (le_trans ordered.2.1 (top t ht)))
    (held reach0 means.out_size_le fun t ht => le_trans ((ups t ht).ordered (seen t ht)).2.1 (top t ht))
    (held reach0 means.magnitude_le top) (held reach0 means.reach_le fun t ht => (ups t ht).greatest_reach_le)
    (held Nonneg.one means.weight_le fun _ _ => le_refl _)
  obtain ⟨error, corrections, corrects⟩ : ∃ error, Weighted parts.flatten
      (fun t => raised least_factor (wrt.factor t.held t.key) * ((1 + rate) * H.probability t + kept_loss)) error correction ∧
      ∀ t ∈ parts.flatten, ∀ y, (if fromOutput then B.CorrectsFromOutput H t y else B.CorrectsFromProbabilities H t y) →
        |y - H.correction t| ≤ error t := by
    cases fromOutput
    · have ⟨error, bound, each⟩ := corrections_from_probabilities sums ups along step0 eta0 narrowed seen
        (fun t ht => (rows t ht).1.keys_le) (Nat.le_add_right ..) hwidth column_rates shift0 kept0 loss0 more.value_sum_nonneg
      exact ⟨error, bound.loosen (le_greater ..).2, each⟩
    · have ⟨error, bound, each⟩ := corrections_from_output sums ups along step0 eta0 W (le_of_eq units.u_eq.symm)
        (le_of_eq units.eta_eq.symm) (le_refl _) more within (Nat.le_trans hwidth (Nat.le_add_left ..))
      exact ⟨error, bound.loosen (le_greater ..).1, each⟩
  have spreads := held spread0 means.spread_le fun t ht => (ups t ht).greatest_spread_le
  have floor := sums.of_one.mul eta0
  have differences := (Weighted.after step0 floor spreads ((Weighted.after step0 floor (spreads.add sums.of_size)
    ((sums.of_reach.mul column_rates.nonneg.1).add (sums.of_one.mul column_rates.nonneg.2))).add
    (Weighted.after signs.u_nonneg floor sums.of_reach corrections))).le
  rw [sumOver_congr fun _ _ => Semiring.mul_assoc ..] at differences
  have exact := Weighted.mk means.spread_le
  have slopes (t ht y h) := slope_near (B := B) (H := H) (wrt := wrt) (y := y) h (seen t ht) (within t ht) slope0
  have near := (((Weighted.after step0 (total.mul eta0) exact ((Weighted.mk differences).add
    ((exact.mul rate0).add (total.mul (mul_nonneg loss0 spread0))))).mul (Nonneg.add Nonneg.one slope0)).add (exact.mul slope0)).mono positive
    fun t ht => term_error (B := B) (steps t ht).2 (seen t ht) (ups t ht) hwidth column_rates
      (fun saved saves p kept => have ⟨_, common, near⟩ := narrowed t ht saved saves
        (near _ (seen t ht) p kept).with_factor common (softmax_nonneg ..))
      (corrects t ht) (slopes t ht) loss0
  have error := BackwardKernel.Contracts.error (B := B) (gain := gain) (carried := carried) (hgain ▸ contracts) last units.probability_u_le
    units.probability_eta_le total (exact.mono positive fun t _ => le_trans (abs_mul_le (abs_mul_le
      (le_of_eq (abs_of_nonneg (softmax_nonneg ..))) (difference_le H t)) (abs_slope_le H t wrt)) (le_of_eq (Semiring.mul_one _)))
    near hsize step0 eta0 backward.share_u_nonneg backward.share_eta_nonneg signs.least_weight_nonneg
  have moved := abs_mul_le (le_refl |gain|) hinput
  rw [(by intros; grobner : ∀ g a b : Real, g * (a - b) = g * a - g * b)] at moved
  exact le_trans (abs_sub_le ..) (OrderedAdd.add_le_add error moved)

/-- An element of dV, from the inputs and the upstream gradient. `weight` is `Σ p |grad|` over the queries that see the key. -/
@[rule "EM-ATT", assumes "The hardware adds as its profile and the declared arithmetic say."
  "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "A backward pass is given a log-sum-exp that was merged from its splits once."]
theorem attention_value_gradient_from_inputs {parts : List (List (GradientTerm ι δ κ))} {dims : List δ} {before after : List κ} {column : κ}
    {dots sum : Summation} {probabilities : Rounder} {keys terms pairs heads passes binades : Nat}
    {u eta cut unit_floor partial_u partial_eta probability_u probability_eta dot_relative dot_absolute inner_u absolute least_operand
      least_weight least_value exp_relative exp_slope exp_absolute polynomial tanh_relative tanh_slope tanh_absolute log_relative
      log_absolute divide_relative divide_absolute scale cap cutoff tail log_keys dot_size operand_sum dot_error mask_size mask_slope
      mask_error top_size step_eta share_u share_eta least_grad term_relative term_absolute head_relative head_absolute factor_sum
      weight size input_error y : Real} :
    let H : HeadShape δ κ := { dims, columns := before ++ column :: after, scale, cap }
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
    let denominator := denominatorError drift (probabilityLoss exp_absolute tail binades keys) probability_u probability_eta
      (sumRelative u cut partial_u 0 (gatherSteps keys) (gatherSteps keys) passes 0) (sumLoss eta cut unit_floor partial_eta keys passes)
      least_weight least_value keys
    let lse_error := lseError u inner_u absolute log_relative log_absolute (lagOf binades) log_keys top_size score_error score_slope denominator
    let shift := driftRelative lse_error
    let own_drift := attentionDrift (attentionConstant call_constant call_slope (lagOf binades) polynomial score_error 1)
      (compound call_slope score_slope) (greatest_gap + 1) cutoff
    let recomputed := recomputedRelative u divide_relative own_drift
    let recomputed_loss := recomputedLoss u step_eta divide_relative divide_absolute shift (probabilityLoss exp_absolute tail binades 1)
    AttentionValueGradient
      { scores := { sum := dots, least := least_operand, u, innerU := inner_u, absolute, tanhRelative := tanh_relative,
                    tanhSlope := tanh_slope, tanhAbsolute := tanh_absolute },
        forward := { sum, exponential := { acc := sum.acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute },
                     lag := lagOf binades, polynomial, probabilities, leastWeight := least_weight, leastValue := least_value,
                     earlyRelative := 0, earlyAbsolute := 0, divideRelative := divide_relative, divideAbsolute := divide_absolute },
        logRelative := log_relative, logAbsolute := log_absolute, stepEta := step_eta, savedU := 0, savedEta := 0,
        shareU := share_u, shareEta := share_eta, leastGrad := least_grad, leastFactor := least_grad } H column parts y →
    AttentionUnits dots sum probabilities terms passes u eta cut unit_floor partial_u partial_eta probability_u probability_eta
      dot_relative dot_absolute →
    ContractionRates sum parts pairs heads term_relative term_absolute head_relative head_absolute → exp (-cutoff) ≤ tail →
    (∀ t ∈ parts.flatten,
      QueryRow t.keys dims t.exact.scoring t.held.scoring keys terms dot_size operand_sum dot_error mask_size mask_slope mask_error ∧
      |logSumExp t.keys (H.score t)| ≤ top_size ∧ log t.keys.length ≤ log_keys) →
    (sumOver parts.flatten fun t => raised least_grad (t.held.grad column)) ≤ factor_sum →
    (sumOver parts.flatten fun t => raised least_grad (t.held.grad column) * H.probability t) ≤ weight →
    (sumOver parts fun part => |sumOver part fun t => H.probability t * t.held.grad column|) ≤ size →
    |(sumOver parts.flatten fun t => H.probability t * t.held.grad column) -
      sumOver parts.flatten fun t => H.probability t * t.exact.grad column| ≤ input_error →
    AttentionSigns u inner_u exp_absolute least_operand least_weight least_value mask_slope cutoff →
    AttentionSmall score_error score_slope drift denominator →
    BackwardSmall step_eta share_u share_eta own_drift lse_error recomputed recomputed_loss →
    |y - sumOver parts.flatten fun t => H.probability t * t.exact.grad column| ≤
      contractionError (scaling u inner_u) step_eta probability_u probability_eta least_weight share_u share_eta term_relative term_absolute
        head_relative head_absolute 1 factor_sum weight size (compound shift recomputed * weight + recomputed_loss * factor_sum) heads +
        input_error := by
  intro H _ _ _ _ _ _ _ _ _ shift own_drift recomputed recomputed_loss ⟨p, steps, contracts⟩ units last htail rows hfactors hweight hsize
    hinput signs small backward
  let B : BackwardKernel := ⟨⟨dots, least_operand, u, inner_u, absolute, tanh_relative, tanh_slope, tanh_absolute⟩,
    ⟨sum, ⟨sum.acc, exp_relative, exp_slope, exp_absolute⟩, lagOf binades, polynomial, probabilities, least_weight, least_value,
      0, 0, divide_relative, divide_absolute⟩, log_relative, log_absolute, step_eta, 0, 0, share_u, share_eta, least_grad, least_grad⟩
  have ⟨W, within⟩ := row_rates (ι := ι) (δ := δ) (binades := binades) (keys := keys) (mask_size := mask_size) (S := B.scores)
    (A := B.forward) units signs htail rfl rfl small
  have positive (t : GradientTerm ι δ κ) := raised_nonneg least_grad (t.held.grad column)
  have total : Weighted parts.flatten (fun t => raised least_grad (t.held.grad column)) (fun _ => 1) factor_sum :=
    ⟨by simpa only [Semiring.mul_one] using hfactors⟩
  have exact := Weighted.mk hweight
  have near := ((exact.mul (c := compound shift recomputed) (compound_nonneg (driftRelative_nonneg backward.lse_error_nonneg
    backward.lse_error_small) backward.recomputed_nonneg)).add (total.mul backward.recomputed_loss_nonneg)).mono
    (f := fun t => |p t - H.probability t|) positive fun t ht => by
      have ⟨seen, saved, saves, probable⟩ := steps t ht
      have ⟨_, common, near⟩ := B.probable (H := H) (drift := own_drift) W (within (rows t ht).1 (rows t ht).2.1) (rows t ht).2.2
        (attention_drift B.forward _ _ _ _ _ units.u_eq units.eta_eq rfl rfl rfl rfl rfl)
        (attention_loss B.forward 1 _ (attention_boost binades) rfl htail signs.exp_absolute_nonneg) backward.own_drift_small
        backward.lse_error_small saved saves
      rw [Semiring.mul_one]; exact (near _ seen _ probable).with_factor common (softmax_nonneg ..)
  have error := BackwardKernel.Contracts.error (B := B) contracts last units.probability_u_le units.probability_eta_le total
    (exact.mono positive fun t _ => le_of_eq (abs_of_nonneg (softmax_nonneg ..))) near hsize signs.scaling_nonneg backward.step_eta_nonneg
    backward.share_u_nonneg backward.share_eta_nonneg signs.least_weight_nonneg
  rw [Semiring.one_mul] at error
  exact le_trans (abs_sub_le ..) (OrderedAdd.add_le_add error hinput)

end PyBounds
