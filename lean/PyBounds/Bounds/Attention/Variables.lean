import PyBounds.Bounds.Attention.Row
import PyBounds.Model.Variables
/-! The variables of `attention_from_inputs`, the kernel that they declare, and what they must mean. -/
namespace PyBounds
variable {ι δ : Type}

/-- What the declaration and the profile say of the kernel, and the op's own two numbers. -/
structure AttentionConstants where
  /-- The scale of the scores, and their soft cap or zero. -/
  (scale cap : Real)
  /-- The accumulator's unit roundoff, and what one of its steps may lose to underflow. -/
  (u eta : Real)
  /-- The same of the format of the probabilities, and of the one in which splits are stored. -/
  (probability_u probability_eta partial_u partial_eta : Real)
  /-- How often a term is stored in that format. -/
  passes : Nat
  /-- The unit roundoff of a narrower format for scores, or zero. -/
  inner_u : Real
  /-- What a step on the way to a score or to a log-sum-exp may lose to underflow. -/
  absolute : Real
  /-- What one cut of the matrix unit loses, and the least magnitude to which the unit aligns. Without a unit, both are zero. -/
  (cut unit_floor : Real)
  /-- The least normal query or key, weight and value, as that unit sees them. -/
  (least_operand least_weight least_value : Real)
  /-- Rows of the accuracy table, as in `Evaluates`. -/
  (exp_relative exp_slope exp_absolute tanh_relative tanh_slope tanh_absolute log_relative log_absolute : Real)
  (divide_relative divide_absolute : Real)
  /-- The further relative error of a polynomial that stands in for `exp`. -/
  polynomial : Real
  /-- How many binades the running maximum may lag. -/
  binades : Nat
  /-- 1 if the kernel may normalise before the end, and merge by log-sum-exp. Otherwise 0. -/
  splits : Nat
  /-- 1 if it may round in another direction than to nearest. Otherwise 0. -/
  directed : Nat
  /-- The caller's choice: probabilities below `exp (-cutoff)`, which is at most `tail`, get an absolute bound. -/
  (cutoff tail : Real)

/-- What is measured of the inputs and of the exact result. `AttentionMeasured` defines each. -/
structure AttentionMeasures where
  /-- The keys that the query sees, and the nonzero terms of its product with a key. -/
  (keys terms : Nat)
  log_keys : Real
  /-- The error of adding so many terms. -/
  (dot_relative dot_absolute : Real)
  /-- Of the query and the keys. -/
  (dot_size operand_sum dot_error : Real)
  /-- Of the mask. -/
  (mask_size mask_slope mask_error : Real)
  /-- Of the exact log-sum-exp, and the probability of all keys but one. -/
  (top_size rest : Real)
  /-- Of the values and the exact result. -/
  (magnitude lead size value_sum value_error : Real)

namespace AttentionConstants
variable (c : AttentionConstants) (m : AttentionMeasures)

/-- One call of `exp` errs, in its exponent, by at most `callConstant + callSlope * |argument|`. -/
noncomputable def callConstant : Real := expConstant c.u c.eta c.exp_relative c.exp_slope c.exp_absolute
@[inherit_doc callConstant] noncomputable def callSlope : Real := expSlope c.u c.exp_slope

/-- The size of a score before its mask. -/
noncomputable def scoreSize : Real := cappedSize c.cap (|c.scale| * m.dot_size)

/-- No score lies further below the row's log-sum-exp. -/
noncomputable def greatestGap : Real := m.top_size + c.scoreSize m + m.mask_size

/-- A score that lies `gap` below the row's log-sum-exp errs by at most `scoreError + scoreSlope * gap`. -/
noncomputable def scoreError : Real :=
  maskedError c.u c.inner_u c.absolute (lagOf c.binades) m.mask_slope m.mask_error m.top_size (c.scoreSize m)
    (cappedError c.u c.inner_u c.absolute c.tanh_relative c.tanh_slope c.tanh_absolute c.cap (|c.scale| * m.dot_size)
      (productError c.u c.inner_u c.absolute c.least_operand c.scale m.dot_relative m.dot_absolute m.dot_size m.operand_sum m.dot_error
        m.terms))
@[inherit_doc scoreError] noncomputable def scoreSlope : Real := biasSlope c.u c.inner_u m.mask_slope

/-- A weight errs by at most `weightDrift` in its exponent, and by `weightLoss` absolutely. -/
noncomputable def weightDrift : Real :=
  attentionDrift (attentionConstant c.callConstant c.callSlope (lagOf c.binades) c.polynomial (c.scoreError m) m.keys)
    (compound c.callSlope (c.scoreSlope m)) (c.greatestGap m) c.cutoff
@[inherit_doc weightDrift] noncomputable def weightLoss : Real := probabilityLoss c.exp_absolute c.tail c.binades m.keys

/-- The relative error of a rescaled sum over the keys, and what underflow takes from each of its terms. -/
noncomputable def gatherRelative : Real := sumRelative c.u c.cut c.partial_u 0 (gatherSteps m.keys) (gatherSteps m.keys) c.passes 0
@[inherit_doc gatherRelative] noncomputable def gatherLoss : Real := sumLoss c.eta c.cut c.unit_floor c.partial_eta m.keys c.passes

/-- How far the denominator may be from one. -/
noncomputable def denominator : Real :=
  denominatorError (c.weightDrift m) (c.weightLoss m) c.probability_u c.probability_eta (c.gatherRelative m) (c.gatherLoss m)
    c.least_weight c.least_value m.keys

/-- The error in the exponent of a weight that is normalised before the end. -/
noncomputable def earlyDrift : Real :=
  splitDrift c.u c.absolute c.callConstant c.callSlope c.log_relative c.log_absolute c.divide_relative (lagOf c.binades + m.log_keys)
    m.top_size (lesser (c.greatestGap m) c.cutoff) c.splits

/-- How far the two factors of one merge by log-sum-exp may miss one. -/
noncomputable def oneMerge : Real := mergeCost c.u c.callConstant c.callSlope c.log_relative c.log_absolute m.top_size

/-- How far the weights may total from one after all such merges. The model takes this as given, and `attention_ring` proves it of
a kernel that rounds correctly. -/
noncomputable def allMerges : Real := mergedError c.u (c.oneMerge m) m.rest m.keys c.directed c.splits

/-- How the kernel forms its scores, if it adds their products as `dots` declares. -/
noncomputable def scoreKernel (dots : Summation) : ScoreKernel :=
  { sum := dots, least := c.least_operand, u := c.u, innerU := c.inner_u, absolute := c.absolute, tanhRelative := c.tanh_relative,
    tanhSlope := c.tanh_slope, tanhAbsolute := c.tanh_absolute }

/-- How it weighs the values. The two `early` fields are errors that the model takes as given: `attention_softmax_first` and
`attention_ring` prove them of kernels that round correctly. -/
noncomputable def kernel (sum : Summation) (probabilities : Rounder) : AttentionKernel :=
  { sum, exponential := { acc := sum.acc, relative := c.exp_relative, slope := c.exp_slope, absolute := c.exp_absolute },
    lag := lagOf c.binades, polynomial := c.polynomial, probabilities, leastWeight := c.least_weight, leastValue := c.least_value,
    earlyRelative := driftRelative (c.earlyDrift m), earlyAbsolute := c.weightLoss m, divideRelative := c.divide_relative,
    divideAbsolute := c.divide_absolute }

end AttentionConstants

/-- What is measured of the exact probabilities and of one column of the values. Key `j` is any one, and the heaviest gives the
best bound. -/
structure ValueColumn (m : AttentionMeasures) (ks : List ι) (j : ι) (score exact held : ι → Real) : Prop where
  top_le : |logSumExp ks score| ≤ m.top_size
  rest_le : 1 - softmax ks score j ≤ m.rest
  magnitude_le : (sumOver ks fun k => softmax ks score k * |held k|) ≤ m.magnitude
  le_lead : m.lead ≤ softmax ks score j * |held j|
  size_le : |attention ks score exact| ≤ m.size
  value_sum_le : (sumOver ks fun k => |held k|) ≤ m.value_sum
  value_error_le : |attention ks score held - attention ks score exact| ≤ m.value_error

/-- `m` measures the inputs `exact`, which the kernel holds as `held`, and the exact result. -/
structure AttentionMeasured (c : AttentionConstants) (m : AttentionMeasures) (ks : List ι) (j : ι) (dims : List δ)
    (exact held : AttentionInputs ι δ) : Prop where
  row : QueryRow ks dims exact held m.keys m.terms m.dot_size m.operand_sum m.dot_error m.mask_size m.mask_slope m.mask_error
  column : ValueColumn m ks j (exact.score dims c.scale c.cap) exact.value held.value
  log_keys_ge : log ks.length ≤ m.log_keys

/-- The constants are those of the scores' sum `dots`, the weighted `sum` and the format of the `probabilities`. -/
structure AttentionDeclared (c : AttentionConstants) (m : AttentionMeasures) (dots sum : Summation) (probabilities : Rounder) : Prop where
  units : AttentionUnits dots sum probabilities m.terms c.passes c.u c.eta c.cut c.unit_floor c.partial_u c.partial_eta c.probability_u
    c.probability_eta m.dot_relative m.dot_absolute
  tail_ge : exp (-c.cutoff) ≤ c.tail

/-- The side conditions. The checker tests them, and gives no bound where one fails. -/
structure AttentionBounded (c : AttentionConstants) (m : AttentionMeasures) : Prop where
  signs : AttentionSigns c.u c.inner_u c.exp_absolute c.least_operand c.least_weight c.least_value m.mask_slope c.cutoff
  small : AttentionSmall (c.scoreError m) (c.scoreSlope m) (c.weightDrift m) (c.denominator m)
  merge_nonneg : 0 ≤ c.oneMerge m
  early_small : c.earlyDrift m < 1

theorem AttentionBounded.rates {c : AttentionConstants} {m : AttentionMeasures} {dots sum : Summation} {probabilities : Rounder}
    {ks : List ι} {j : ι} {dims : List δ} {exact held : AttentionInputs ι δ} (bounded : AttentionBounded c m)
    (declared : AttentionDeclared c m dots sum probabilities) (measured : AttentionMeasured c m ks j dims exact held) :
    ∃ capped, let R : RowRates := ⟨m.keys, m.top_size, capped, c.scoreError m, c.scoreSlope m, c.greatestGap m, c.cutoff, c.weightDrift m,
        c.weightLoss m, c.probability_u, c.probability_eta, c.gatherRelative m, c.gatherLoss m⟩
      KernelWithin (c.kernel m sum probabilities) R ∧ RowWithin (c.scoreKernel dots) (lagOf c.binades) c.scale c.cap ks dims exact held R :=
  have ⟨kernel, rows⟩ := row_rates (ι := ι) (δ := δ) (binades := c.binades) (keys := m.keys) (mask_size := m.mask_size)
    (S := c.scoreKernel dots) (A := c.kernel m sum probabilities) declared.units bounded.signs declared.tail_ge rfl rfl bounded.small
  ⟨_, kernel, rows measured.row measured.column.top_le⟩

end PyBounds
