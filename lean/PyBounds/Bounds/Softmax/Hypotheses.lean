import PyBounds.Bounds.Accumulate.Variables
import PyBounds.Bounds.Softmax.Row
import PyBounds.Model.CrossEntropy
/-! The hypotheses of the rules in `Bounds/Softmax`. The row's exact logits are `x`, and the kernel holds them as `x'`. -/
namespace PyBounds
variable {ι : Type}

/-- The unit roundoff and the underflow unit of each of a kernel's formats. -/
structure RowUnits (acc inner partials : Rounder) (u eta inner_u inner_eta partial_u partial_eta : Real) : Prop where
  acc_le : acc.Within u eta
  inner_le : inner.Within inner_u inner_eta
  partials_le : partials.Within partial_u partial_eta

/-- Those of the formats from which a probability may be recovered. -/
structure RecoveryUnits (logs saved : Rounder) (logs_u logs_eta saved_u saved_eta : Real) : Prop where
  logs_le : logs.Within logs_u logs_eta
  saved_le : saved.Within saved_u saved_eta

/-- What is measured of a row for its total. -/
structure TotalMeasures (ks : List ι) (x x' : ι → Real) (count : Nat)
    (x_error x_slope top spread mean_gap total cutoff tail : Real) : Prop where
  /-- A held logit is off by at most `x_error + x_slope * gap`. -/
  error_le : ∀ k ∈ ks, |x' k - x k| - x_slope * gapOf ks x k ≤ x_error
  top_le : |largest ks x| ≤ top
  /-- How far any key lies below the largest logit. -/
  spread_le : ∀ k ∈ ks, gapOf ks x k ≤ spread
  /-- How far a key does on average, by probability. -/
  mean_gap_le : (sumOver ks fun k => softmax ks x k * gapOf ks x k) ≤ mean_gap
  count_le : ks.length ≤ count
  /-- The exact total of the weights, under the largest logit. -/
  le_total : total ≤ shiftedTotal ks x
  /-- The caller chooses `cutoff`. A weight whose gap is greater gets the absolute bound `tail`. -/
  tail_le : exp (-cutoff) ≤ tail

/-- What is measured of a row for its results. -/
structure RowMeasures (ks : List ι) (x x' : ι → Real) (count : Nat)
    (x_error x_slope top spread mean_gap total cutoff tail log_total : Real) : Prop
    extends TotalMeasures ks x x' count x_error x_slope top spread mean_gap total cutoff tail where
  log_total_le : log (shiftedTotal ks x) ≤ log_total

/-- What is measured of key `i` for its probability. -/
structure KeyMeasures (ks : List ι) (x : ι → Real) (i : ι) (gap probability : Real) : Prop where
  gap_le : gapOf ks x i ≤ gap
  probability_le : |softmax ks x i| ≤ probability

/-- What is measured for a row's loss, whose label is key `i`. -/
structure LossMeasures (adds : Summation) (ks : List ι) (x : ι → Real) (i : ι) (count : Nat)
    (gap average_gap sum_relative sum_absolute smoothing : Real) : Prop where
  gap_le : gapOf ks x i ≤ gap
  average_gap_le : sumOver ks (gapOf ks x) / ks.length ≤ average_gap
  /-- The errors of the sum along the row that smoothing takes. -/
  relative_le : adds.scalar.relative count ≤ sum_relative
  absolute_le : adds.scalar.absolute count ≤ sum_absolute
  smoothing_le : smoothing ≤ 1

/-- The signs that the softmax rules need of their variables. -/
structure RowSigns (exp_relative exp_slope exp_absolute x_error x_slope cutoff total : Real) : Prop where
  exp_relative_nonneg : 0 ≤ exp_relative
  exp_slope_nonneg : 0 ≤ exp_slope
  exp_absolute_nonneg : 0 ≤ exp_absolute
  x_error_nonneg : 0 ≤ x_error
  x_slope_nonneg : 0 ≤ x_slope
  cutoff_nonneg : 0 ≤ cutoff
  total_pos : 0 < total

/-- The row's errors are small enough for a bound. A weight errs by `constant + slope * gap` in its exponent. -/
structure RowSmall (constant slope spread cutoff total_error : Real) : Prop where
  slope_lt : slope < 1
  drift_lt : largestDrift constant slope spread cutoff < 1
  total_lt : total_error < 1

/-- So are one key's. Its weight errs by `own + slope * gap` in its exponent, and the exponential of its log-probability by
`again + again_slope * (gap + log_total)`. -/
structure KeySmall (own slope again again_slope gap log_total cutoff : Real) : Prop where
  own_lt : largestDrift own slope gap cutoff < 1
  again_slope_lt : again_slope < 1
  again_lt : largestDrift again again_slope (gap + log_total) cutoff < 1

end PyBounds
