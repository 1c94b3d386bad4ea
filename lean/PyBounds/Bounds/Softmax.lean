import PyBounds.Bounds.Softmax.Errors
import PyBounds.Bounds.Softmax.Range
/-! Softmax, log-softmax, log-sum-exp and cross-entropy, two-pass or online with any blocking.

With `n` live keys, an exponential that errs by `ρ` and a largest logit of size `top`, the total has a relative
error of about `σ = n (ρ + 2u) + 2u·top`. Then, to first order:

| Result | Error | Theorem |
|---|---|---|
| log-sum-exp | absolute, `σ` | `logsumexp_any_blocking` |
| log-softmax | absolute, `σ + 3u·gap` | `log_softmax_any_blocking` |
| cross-entropy | the same at the target, plus a sum's error if smoothed | `cross_entropy_any_blocking` |
| softmax | relative, `σ + 6u·gap` | `softmax_any_blocking` |

A key's gap is its distance below the largest logit. The kernel's logits `x'` may differ from the exact `x` by
`x_error + x_slope * gap`. Each rule names the same quantities with `let`, and then asks that they be small. Its hypotheses are
in `Softmax/Hypotheses`. -/
namespace PyBounds
open Std Softmax

variable {ι : Type} {ks : List ι} {x x' : ι → Real} {i : ι} {acc inner partials logs saved : Rounder}
  {additions rescalings passes revisits count : Nat}
  {u eta inner_u inner_eta partial_u partial_eta exp_relative exp_slope exp_absolute log_relative log_absolute
    divide_relative divide_absolute x_error x_slope top spread mean_gap total log_total cutoff tail gap
    logs_u logs_eta saved_u saved_eta probability y : Real}

/-- The size of a row's last total. `ceiling` is at least the exact one. -/
@[rule "EM-SMX"] theorem row_total_range {ceiling : Real} (kernel : RowTotal
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } ks x' y)
    (units : RowUnits acc inner partials u eta inner_u inner_eta partial_u partial_eta)
    (row : TotalMeasures ks x x' count x_error x_slope top spread mean_gap total cutoff tail)
    (signs : RowSigns exp_relative exp_slope exp_absolute x_error x_slope cutoff total) (hceiling : shiftedTotal ks x ≤ ceiling) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    RowSmall constant slope spread cutoff total_error →
    |y| ≤ (1 + total_error) / (1 - total_error) * ceiling := fun small =>
  have ⟨_, normalizes⟩ := kernel
  (normalized units row signs small normalizes).1.range hceiling

/-- The error of a log-sum-exp. -/
@[rule "EM-SMX", assumes "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "Where an FMA subtracts the running maximum, the rounding error of that maximum is at most 1."]
theorem logsumexp_any_blocking (kernel : LogSumExp
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } ks x' y)
    (units : RowUnits acc inner partials u eta inner_u inner_eta partial_u partial_eta)
    (row : RowMeasures ks x x' count x_error x_slope top spread mean_gap total cutoff tail log_total)
    (signs : RowSigns exp_relative exp_slope exp_absolute x_error x_slope cutoff total) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    RowSmall constant slope spread cutoff total_error →
    |y - logSumExp ks x| ≤ logSumError u eta inner_u inner_eta log_relative log_absolute top log_total (logDrift total_error) :=
  fun small => logsumexp_error units row.toTotalMeasures signs small row.log_total_le kernel

/-- The error of a log-probability. -/
@[rule "EM-SMX", assumes "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "Where an FMA subtracts the running maximum, the rounding error of that maximum is at most 1."]
theorem log_softmax_any_blocking (kernel : LogSoftmax
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } ks x' i y)
    (units : RowUnits acc inner partials u eta inner_u inner_eta partial_u partial_eta)
    (row : RowMeasures ks x x' count x_error x_slope top spread mean_gap total cutoff tail log_total)
    (signs : RowSigns exp_relative exp_slope exp_absolute x_error x_slope cutoff total) (hgap : gapOf ks x i ≤ gap) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    RowSmall constant slope spread cutoff total_error →
    let log_sum := logSumError u eta inner_u inner_eta log_relative log_absolute top log_total (logDrift total_error)
    let log_top := subtractConstant u eta inner_u inner_eta top log_total (x_error + log_sum)
    let log_slope := subtractSlope u inner_u x_slope
    |y - (x i - logSumExp ks x)| ≤ log_top + log_slope * gap := fun small =>
  le_trans (log_softmax_error units row.toTotalMeasures signs small row.log_total_le kernel)
    ((Lean.Grind.OrderedAdd.add_le_right_iff _).1 (mul_le_mul_left hgap
      (subtractSlope_nonneg units.acc_le units.inner_le signs.x_slope_nonneg)))

/-- The error of one row's cross-entropy. -/
@[rule "EM-SMX", assumes "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "Where an FMA subtracts the running maximum, the rounding error of that maximum is at most 1."
  "With label smoothing, the last steps of a loss err by at most six roundings."]
theorem cross_entropy_any_blocking {adds : Summation} {smoothing average_gap sum_relative sum_absolute : Real}
    (kernel : CrossEntropy
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } adds ks x' i smoothing y)
    (units : RowUnits acc inner partials u eta inner_u inner_eta partial_u partial_eta)
    (row : RowMeasures ks x x' count x_error x_slope top spread mean_gap total cutoff tail log_total)
    (loss : LossMeasures adds ks x i count gap average_gap sum_relative sum_absolute smoothing)
    (signs : RowSigns exp_relative exp_slope exp_absolute x_error x_slope cutoff total) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    RowSmall constant slope spread cutoff total_error →
    let log_sum := logSumError u eta inner_u inner_eta log_relative log_absolute top log_total (logDrift total_error)
    let log_top := subtractConstant u eta inner_u inner_eta top log_total (x_error + log_sum)
    let log_slope := subtractSlope u inner_u x_slope
    |y - crossEntropy ks x i smoothing| ≤
      lossError inner_u inner_eta sum_relative sum_absolute smoothing top log_total gap average_gap
        (afterApproximation inner_u inner_eta log_total log_top) (compound log_slope inner_u) := fun small =>
  cross_entropy_error units row.toTotalMeasures signs small row.log_total_le kernel loss

/-- The error of a probability: relative, but for underflow. `own` is the drift of the key's own weight,
and `again` that of a probability taken as the exponential of its logarithm. -/
@[rule "EM-SMX", assumes "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."
  "Where an FMA subtracts the running maximum, the rounding error of that maximum is at most 1."
  "Zero divided by a total is exactly 0."]
theorem softmax_any_blocking (kernel : Softmax
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } { revisits, logs, saved } ks x' i y)
    (units : RowUnits acc inner partials u eta inner_u inner_eta partial_u partial_eta)
    (recovery : RecoveryUnits logs saved logs_u logs_eta saved_u saved_eta)
    (row : RowMeasures ks x x' count x_error x_slope top spread mean_gap total cutoff tail log_total)
    (key : KeyMeasures ks x i gap probability)
    (signs : RowSigns exp_relative exp_slope exp_absolute x_error x_slope cutoff total) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    RowSmall constant slope spread cutoff total_error →
    let own := alongPath call u inner_u partial_u 0 revisits 0 + score
    let own_absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta 0 revisits 0
    let division := divideError u inner_u inner_eta divide_relative divide_absolute total_error count
    let log_sum := logSumError u eta logs_u logs_eta log_relative log_absolute top log_total (logDrift total_error)
    let log_top := subtractConstant u eta logs_u logs_eta top log_total (x_error + log_sum)
    let again := call + 2 * expSlope u exp_slope + (1 + expSlope u exp_slope) * afterApproximation saved_u saved_eta log_total log_top
    let again_slope := compound (expSlope u exp_slope) (compound (subtractSlope u logs_u x_slope) saved_u)
    let relative := greater (compound ((weightRelative own slope gap cutoff + total_error) / (1 - total_error)) division)
      (weightRelative again again_slope (gap + log_total) cutoff)
    let underflow := greater
      ((1 + division) * (weightAbsolute own own_absolute tail / (total * (1 - total_error))) + (divide_absolute + eta))
      (weightAbsolute again exp_absolute tail)
    KeySmall own slope again again_slope gap log_total cutoff →
    |y - softmax ks x i| ≤ relative * probability + underflow := fun small also_small =>
  (softmax_approximates units row.toTotalMeasures signs small row.log_total_le kernel key.gap_le recovery also_small).error_le
    key.probability_le

/-- The checker knows a probability only through its own float64 evaluation, `reference`. -/
@[rule "EM-SMX"] theorem softmax_size {reference : Real} (replay : Softmax
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } { revisits, logs, saved } ks x' i reference)
    (units : RowUnits acc inner partials u eta inner_u inner_eta partial_u partial_eta)
    (recovery : RecoveryUnits logs saved logs_u logs_eta saved_u saved_eta)
    (row : RowMeasures ks x x' count x_error x_slope top spread mean_gap total cutoff tail log_total)
    (signs : RowSigns exp_relative exp_slope exp_absolute x_error x_slope cutoff total) (hgap : gapOf ks x i ≤ gap) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    RowSmall constant slope spread cutoff total_error →
    let own := alongPath call u inner_u partial_u 0 revisits 0 + score
    let own_absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta 0 revisits 0
    let division := divideError u inner_u inner_eta divide_relative divide_absolute total_error count
    let log_sum := logSumError u eta logs_u logs_eta log_relative log_absolute top log_total (logDrift total_error)
    let log_top := subtractConstant u eta logs_u logs_eta top log_total (x_error + log_sum)
    let again := call + 2 * expSlope u exp_slope + (1 + expSlope u exp_slope) * afterApproximation saved_u saved_eta log_total log_top
    let again_slope := compound (expSlope u exp_slope) (compound (subtractSlope u logs_u x_slope) saved_u)
    let relative := greater (compound ((weightRelative own slope gap cutoff + total_error) / (1 - total_error)) division)
      (weightRelative again again_slope (gap + log_total) cutoff)
    let underflow := greater
      ((1 + division) * (weightAbsolute own own_absolute tail / (total * (1 - total_error))) + (divide_absolute + eta))
      (weightAbsolute again exp_absolute tail)
    KeySmall own slope again again_slope gap log_total cutoff →
    relative < 1 → |softmax ks x i| ≤ 1 / (1 - relative) * (reference + underflow) := fun small also_small =>
  (softmax_approximates units row.toTotalMeasures signs small row.log_total_le replay hgap recovery also_small).exact_le
    (le_of_lt (softmax_pos (by cases replay <;> assumption)))

/-- A masked key has a weight of zero, and so a probability of zero, whether the kernel divides or takes a reciprocal. -/
@[fact "EM-SMX"] theorem softmax_masked_key {A : RowKernel} (kernel : A.Divides 0 total y) : y = 0 := by
  cases kernel with
  | quotient _ zero => exact zero rfl
  | reciprocal _ _ product => exact (Lean.Grind.Semiring.zero_mul (α := Real) _ ▸ product).zero

end PyBounds
