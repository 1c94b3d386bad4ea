import PyBounds.Bounds.Softmax.Hypotheses
import PyBounds.Bounds.Softmax.Quotient
import PyBounds.Bounds.Softmax.Smoothing
/-! The proofs of the rules in `Bounds/Softmax`. A notation here stands for what those rules name with `let`. -/
namespace PyBounds.Softmax
open Std

variable {ι : Type} {ks : List ι} {x x' : ι → Real} {i : ι} {acc inner partials logs saved : Rounder}
  {additions rescalings passes revisits count : Nat}
  {u eta inner_u inner_eta partial_u partial_eta exp_relative exp_slope exp_absolute log_relative log_absolute
    divide_relative divide_absolute x_error x_slope top spread mean_gap total log_total cutoff tail gap
    logs_u logs_eta saved_u saved_eta y : Real}

set_option hygiene false

local notation "KERNEL" => RowKernel.mk (Exponential.mk acc exp_relative exp_slope exp_absolute) inner partials
  log_relative log_absolute divide_relative divide_absolute
local notation "STEPS" => Steps.mk additions rescalings passes

-- A weight errs by `CONSTANT(…) + SLOPE * gap` in its exponent, after so many additions, rescalings and passes.
local notation "CALL" => expConstant u eta exp_relative exp_slope exp_absolute
local notation "SLOPE" => rowSlope u inner_u exp_slope x_slope
local notation "CONSTANT(" a ", " r ", " p ")" =>
  alongPath CALL u inner_u partial_u a r p + scoreConstant u eta inner_u inner_eta exp_slope x_error top
local notation "ABSOLUTE(" a ", " r ", " p ")" => 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta a r p

-- The relative error of the total.
local notation "TOTAL" => totalError (CONSTANT(additions, rescalings, passes)) SLOPE
  (ABSOLUTE(additions, rescalings, passes)) spread mean_gap cutoff tail total count

-- The errors of the log-sum-exp and of the largest log-probability, when inner values round by `v` and `w`.
local notation "LOG_SUM(" v ", " w ")" => logSumError u eta v w log_relative log_absolute top log_total (logDrift TOTAL)
local notation "LOG_TOP(" v ", " w ")" => subtractConstant u eta v w top log_total (x_error + LOG_SUM(v, w))

-- A probability taken as the exponential of a log-probability errs by these in its exponent.
local notation "AGAIN_CONSTANT" => CALL + 2 * expSlope u exp_slope +
  (1 + expSlope u exp_slope) * afterApproximation saved_u saved_eta log_total LOG_TOP(logs_u, logs_eta)
local notation "AGAIN_SLOPE" => compound (expSlope u exp_slope) (compound (subtractSlope u logs_u x_slope) saved_u)

local notation "DIVISION" => divideError u inner_u inner_eta divide_relative divide_absolute TOTAL count

-- The relative and absolute errors of a probability.
local notation "RELATIVE" => greater
  (compound ((weightRelative (CONSTANT(0, revisits, 0)) SLOPE gap cutoff + TOTAL) / (1 - TOTAL)) DIVISION)
  (weightRelative AGAIN_CONSTANT AGAIN_SLOPE (gap + log_total) cutoff)
local notation "UNDERFLOW" => greater
  ((1 + DIVISION) * (weightAbsolute (CONSTANT(0, revisits, 0)) (ABSOLUTE(0, revisits, 0)) tail / (total * (1 - TOTAL))) +
    (divide_absolute + eta))
  (weightAbsolute AGAIN_CONSTANT exp_absolute tail)

variable (units : RowUnits acc inner partials u eta inner_u inner_eta partial_u partial_eta)
  (measures : TotalMeasures ks x x' count x_error x_slope top spread mean_gap total cutoff tail)
  (signs : RowSigns exp_relative exp_slope exp_absolute x_error x_slope cutoff total)
  (small : RowSmall (CONSTANT(additions, rescalings, passes)) SLOPE spread cutoff TOTAL)

include units signs in
private theorem known : (KERNEL).Within u eta inner_u inner_eta partial_u partial_eta :=
  ⟨units.acc_le, units.inner_le, units.partials_le, signs.exp_relative_nonneg, signs.exp_slope_nonneg, signs.exp_absolute_nonneg⟩

include measures signs in
private theorem given : Logits ks x x' x_error x_slope top := ⟨signs.x_error_nonneg, signs.x_slope_nonneg, measures.top_le, measures.error_le⟩

include units measures signs small

theorem normalized {shift sum : Real} (kernel : (KERNEL).Normalizes STEPS ks x' shift sum) :
    Normalized ks x TOTAL shift sum ∧ logitError u eta x_error top ≤ 1 := by
  have known := known (log_relative := log_relative) (log_absolute := log_absolute) (divide_relative := divide_relative)
    (divide_absolute := divide_absolute) units signs
  have given := given measures signs
  obtain ⟨k, hk, _⟩ := kernel.1
  have some := List.ne_nil_of_mem hk
  have near := kernel.shift_error known given small.slope_lt
  have part : logitError u eta x_error top ≤ CONSTANT(additions, rescalings, passes) :=
    RowKernel.logitError_le (steps := STEPS) known given small.slope_lt (le_trans (abs_nonneg _) near)
  have u0 := known.acc.u_nonneg
  have below := le_of_lt (lt_of_le_of_lt part (le_driftFactor (le_trans (le_trans (abs_nonneg _) near) part)
    (compound_nonneg (known.exponential given small.slope_lt).slope_nonneg (compound_nonneg (compound_nonneg u0 given.slope_nonneg)
      (le_trans u0 (by have := known.inner.u_nonneg; clear small part; grind only))))
    small.slope_lt (le_trans (gapOf_nonneg hk) (measures.spread_le k hk)) signs.cutoff_nonneg small.drift_lt).2.2)
  obtain ⟨order, perm, shares⟩ := kernel.2.shares known given small.slope_lt (fun _ h => h) near below
  obtain ⟨error, rest⟩ := (shares.perm perm).total_error some measures.spread_le measures.mean_gap_le measures.count_le measures.le_total signs.total_pos
    signs.cutoff_nonneg measures.tail_le small.slope_lt small.drift_lt
  exact ⟨⟨some, small.total_lt, le_trans near (le_trans part rest), error⟩, below⟩

variable (hlog : log (shiftedTotal ks x) ≤ log_total)
include hlog

theorem logsumexp_error (kernel : LogSumExp KERNEL STEPS ks x' y) :
    |y - logSumExp ks x| ≤ LOG_SUM(inner_u, inner_eta) := by
  obtain ⟨shift, sum, row, last⟩ := kernel
  exact (normalized units measures signs small row).1.restores
    (A := KERNEL) units.acc_le units.inner_le measures.top_le hlog last

theorem log_softmax_error (kernel : LogSoftmax KERNEL STEPS ks x' i y) :
    |y - (x i - logSumExp ks x)| ≤ LOG_TOP(inner_u, inner_eta) + subtractSlope u inner_u x_slope * gapOf ks x i := by
  obtain ⟨hi, shift, sum, row, last⟩ := kernel
  exact (normalized units measures signs small row).1.subtracts
    (A := KERNEL) units.acc_le units.inner_le measures.top_le hlog last hi (measures.error_le i hi)

theorem cross_entropy_error {adds : Summation} {smoothing average_gap sum_relative sum_absolute : Real}
    (kernel : CrossEntropy KERNEL STEPS adds ks x' i smoothing y)
    (loss : LossMeasures adds ks x i count gap average_gap sum_relative sum_absolute smoothing) :
    |y - crossEntropy ks x i smoothing| ≤
      lossError inner_u inner_eta sum_relative sum_absolute smoothing top log_total gap average_gap
        (afterApproximation inner_u inner_eta log_total LOG_TOP(inner_u, inner_eta))
        (compound (subtractSlope u inner_u x_slope) inner_u) :=
  kernel.error_of_parts (A := KERNEL) units.acc_le units.inner_le (given measures signs) hlog
    (fun _ => logsumexp_error units measures signs small hlog)
    (fun _ _ => log_softmax_error units measures signs small hlog)
    measures.count_le loss.relative_le loss.absolute_le loss.gap_le loss.average_gap_le loss.smoothing_le

theorem softmax_approximates (kernel : Softmax KERNEL STEPS ⟨revisits, logs, saved⟩ ks x' i y)
    (hgap : gapOf ks x i ≤ gap) (recovery : RecoveryUnits logs saved logs_u logs_eta saved_u saved_eta)
    (also_small : KeySmall (CONSTANT(0, revisits, 0)) SLOPE AGAIN_CONSTANT AGAIN_SLOPE gap log_total cutoff) :
    Approximates RELATIVE UNDERFLOW (softmax ks x i) y := by
  have known := known (log_relative := log_relative) (log_absolute := log_absolute) (divide_relative := divide_relative)
    (divide_absolute := divide_absolute) units signs
  have given := given measures signs
  have left (a b : Real) : a ≤ greater a b := by unfold greater; split <;> first | assumption | exact le_refl _
  have right (a b : Real) : b ≤ greater a b := by
    unfold greater; split; exact le_refl _; exact le_total.resolve_left ‹_›
  have cutoff0 := signs.cutoff_nonneg
  cases kernel with
  | divide hi row weighs divides =>
    obtain ⟨h, below⟩ := normalized units measures signs small row
    obtain ⟨order, perm, shares⟩ := weighs.shares known given small.slope_lt (by simpa using hi)
      (row.shift_error known given small.slope_lt) below
    have weight := (shares.perm perm).single.approximates (gapOf_nonneg hi) hgap cutoff0 measures.tail_le small.slope_lt also_small.own_lt
    refine ((h.quotient hi weight measures.le_total signs.total_pos).trans (h.divides divides known.acc known.inner measures.count_le)).mono
      (left ..) (le_trans (le_of_eq ?_) (left ..))
    simp only [Lean.Grind.Semiring.right_distrib, Lean.Grind.Semiring.one_mul]
  | exponentiate hi row subtracts rounded call =>
    have h := (normalized units measures signs small row).1
    have log0 := log_nonneg (one_le_shiftedTotal (x := x) h.ne_nil)
    have ⟨logs, saved⟩ := recovery
    have near := rounded.logProbability saved hi hlog (h.subtracts known.acc logs measures.top_le hlog subtracts hi (measures.error_le i hi))
    have first := h.subtractConstant_nonneg known.acc logs measures.top_le hlog subtracts given.error_nonneg
    have tracks := call.tracks_softmax (known.exponential given small.slope_lt) hi
      (le_trans first (le_afterApproximation saved (le_trans log0 hlog) first))
      (compound_nonneg (subtractSlope_nonneg known.acc logs given.slope_nonneg) saved.u_nonneg) near
      signs.cutoff_nonneg (le_trans log0 hlog) hgap also_small.again_slope_lt also_small.again_lt
    rw [softmax_eq_exp hi]
    exact (tracks.approximates (le_trans log0 (by have := gapOf_nonneg (x := x) hi; clear near first tracks small also_small; grind only))
      (Lean.Grind.OrderedAdd.add_le_add hgap hlog) cutoff0 measures.tail_le also_small.again_slope_lt also_small.again_lt).mono (right ..) (right ..)

end PyBounds.Softmax
