import PyBounds.Bounds.Softmax.Quotient
import PyBounds.Bounds.Softmax.Range
import PyBounds.Bounds.Softmax.Smoothing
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
`x_error + x_slope * gap`. The caller chooses `cutoff`: weights below `exp (-cutoff)` get an absolute bound. -/
namespace PyBounds
open Std

/-- The signs that the softmax rules need of their variables. -/
structure RowSigns (exp_relative exp_slope exp_absolute x_error x_slope cutoff total : Real) : Prop where
  exp_relative_nonneg : 0 ≤ exp_relative
  exp_slope_nonneg : 0 ≤ exp_slope
  exp_absolute_nonneg : 0 ≤ exp_absolute
  x_error_nonneg : 0 ≤ x_error
  x_slope_nonneg : 0 ≤ x_slope
  cutoff_nonneg : 0 ≤ cutoff
  total_pos : 0 < total

variable {ι : Type} {ks : List ι} {x x' : ι → Real} {i : ι} {acc inner partials logs saved : Rounder}
  {additions rescalings passes revisits count : Nat}
  {u eta inner_u inner_eta partial_u partial_eta exp_relative exp_slope exp_absolute log_relative log_absolute
    divide_relative divide_absolute x_error x_slope top spread mean_gap total log_total cutoff tail gap
    logs_u logs_eta saved_u saved_eta probability y : Real}

-- These notations serve the private proofs. The rules at the end spell everything out.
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

variable
  (hacc : acc.u ≤ u ∧ acc.η ≤ eta) (hinner : inner.u ≤ inner_u ∧ inner.η ≤ inner_eta)
  (hpartials : partials.u ≤ partial_u ∧ partials.η ≤ partial_eta)
  (hx : ∀ k ∈ ks, |x' k - x k| - x_slope * gapOf ks x k ≤ x_error) (htop : |largest ks x| ≤ top)
  (hspread : ∀ k ∈ ks, gapOf ks x k ≤ spread) (hmean : (sumOver ks fun k => softmax ks x k * gapOf ks x k) ≤ mean_gap)
  (hcount : ks.length ≤ count) (htotal : total ≤ shiftedTotal ks x) (hlog : log (shiftedTotal ks x) ≤ log_total)
  (htail : exp (-cutoff) ≤ tail)
  (signs : RowSigns exp_relative exp_slope exp_absolute x_error x_slope cutoff total)
  (small : SLOPE < 1 ∧ largestDrift (CONSTANT(additions, rescalings, passes)) SLOPE spread cutoff < 1 ∧ TOTAL < 1)

include hacc hinner hpartials signs in
private theorem known : (KERNEL).Within u eta inner_u inner_eta partial_u partial_eta :=
  ⟨⟨hacc.1, hacc.2⟩, ⟨hinner.1, hinner.2⟩, ⟨hpartials.1, hpartials.2⟩, signs.exp_relative_nonneg, signs.exp_slope_nonneg, signs.exp_absolute_nonneg⟩

include hx htop signs in
private theorem given : Logits ks x x' x_error x_slope top := ⟨signs.x_error_nonneg, signs.x_slope_nonneg, htop, hx⟩

include hacc hinner hpartials hx htop hspread hmean hcount htotal htail signs small

private theorem normalized {shift sum : Real} (kernel : (KERNEL).Normalizes STEPS ks x' shift sum) :
    Normalized ks x TOTAL shift sum ∧ logitError u eta x_error top ≤ 1 := by
  have known := known (log_relative := log_relative) (log_absolute := log_absolute) (divide_relative := divide_relative)
    (divide_absolute := divide_absolute) hacc hinner hpartials signs
  have given := given hx htop signs
  obtain ⟨k, hk, _⟩ := kernel.1
  have some := List.ne_nil_of_mem hk
  have near := kernel.shift_error known given small.1
  have part : logitError u eta x_error top ≤ CONSTANT(additions, rescalings, passes) :=
    RowKernel.logitError_le (steps := STEPS) known given small.1 (le_trans (abs_nonneg _) near)
  have u0 := known.acc.u_nonneg
  have below := le_of_lt (lt_of_le_of_lt part (le_driftFactor (le_trans (le_trans (abs_nonneg _) near) part)
    (compound_nonneg (known.exponential given small.1).slope_nonneg (compound_nonneg (compound_nonneg u0 given.slope_nonneg)
      (le_trans u0 (by have := known.inner.u_nonneg; clear small part; grind only))))
    small.1 (le_trans (gapOf_nonneg hk) (hspread k hk)) signs.cutoff_nonneg small.2.1).2.2)
  obtain ⟨order, perm, shares⟩ := kernel.2.shares known given small.1 (fun _ h => h) near below
  obtain ⟨error, rest⟩ := (shares.perm perm).total_error some hspread hmean hcount htotal signs.total_pos
    signs.cutoff_nonneg htail small.1 small.2.1
  exact ⟨⟨some, small.2.2, le_trans near (le_trans part rest), error⟩, below⟩

include hlog

private theorem logsumexp_error (kernel : LogSumExp KERNEL STEPS ks x' y) :
    |y - logSumExp ks x| ≤ LOG_SUM(inner_u, inner_eta) := by
  obtain ⟨shift, sum, row, last⟩ := kernel
  exact (normalized hacc hinner hpartials hx htop hspread hmean hcount htotal htail signs small row).1.restores
    (A := KERNEL) ⟨hacc.1, hacc.2⟩ ⟨hinner.1, hinner.2⟩ htop hlog last

private theorem log_softmax_error (kernel : LogSoftmax KERNEL STEPS ks x' i y) :
    |y - (x i - logSumExp ks x)| ≤ LOG_TOP(inner_u, inner_eta) + subtractSlope u inner_u x_slope * gapOf ks x i := by
  obtain ⟨hi, shift, sum, row, last⟩ := kernel
  exact (normalized hacc hinner hpartials hx htop hspread hmean hcount htotal htail signs small row).1.subtracts
    (A := KERNEL) ⟨hacc.1, hacc.2⟩ ⟨hinner.1, hinner.2⟩ htop hlog last hi (hx i hi)

private theorem cross_entropy_error {adds : Summation} {smoothing average_gap sum_relative sum_absolute : Real}
    (kernel : CrossEntropy KERNEL STEPS adds ks x' i smoothing y) (hgap : gapOf ks x i ≤ gap)
    (haverage : sumOver ks (gapOf ks x) / ks.length ≤ average_gap)
    (hsum : adds.scalar.relative count ≤ sum_relative ∧ adds.scalar.absolute count ≤ sum_absolute) (share : smoothing ≤ 1) :
    |y - crossEntropy ks x i smoothing| ≤
      lossError inner_u inner_eta sum_relative sum_absolute smoothing top log_total gap average_gap
        (afterApproximation inner_u inner_eta log_total LOG_TOP(inner_u, inner_eta))
        (compound (subtractSlope u inner_u x_slope) inner_u) :=
  kernel.error_of_parts (A := KERNEL) ⟨hacc.1, hacc.2⟩ ⟨hinner.1, hinner.2⟩ (given hx htop signs) hlog
    (fun _ => logsumexp_error hacc hinner hpartials hx htop hspread hmean hcount htotal hlog htail signs small)
    (fun _ _ => log_softmax_error hacc hinner hpartials hx htop hspread hmean hcount htotal hlog htail signs small)
    hcount hsum.1 hsum.2 hgap haverage share

variable (hgap : gapOf ks x i ≤ gap) (hlogs : logs.u ≤ logs_u ∧ logs.η ≤ logs_eta)
  (hsaved : saved.u ≤ saved_u ∧ saved.η ≤ saved_eta)
  (also_small : largestDrift (CONSTANT(0, revisits, 0)) SLOPE gap cutoff < 1 ∧ AGAIN_SLOPE < 1 ∧
    largestDrift AGAIN_CONSTANT AGAIN_SLOPE (gap + log_total) cutoff < 1)
include hgap hlogs hsaved also_small in
private theorem softmax_approximates (kernel : Softmax KERNEL STEPS ⟨revisits, logs, saved⟩ ks x' i y) :
    Approximates RELATIVE UNDERFLOW (softmax ks x i) y := by
  have known := known (log_relative := log_relative) (log_absolute := log_absolute) (divide_relative := divide_relative)
    (divide_absolute := divide_absolute) hacc hinner hpartials signs
  have given := given hx htop signs
  have left (a b : Real) : a ≤ greater a b := by unfold greater; split <;> first | assumption | exact le_refl _
  have right (a b : Real) : b ≤ greater a b := by
    unfold greater; split; exact le_refl _; exact le_total.resolve_left ‹_›
  have cutoff0 := signs.cutoff_nonneg
  cases kernel with
  | divide hi row weighs divides =>
    obtain ⟨h, below⟩ := normalized hacc hinner hpartials hx htop hspread hmean hcount htotal htail signs small row
    obtain ⟨order, perm, shares⟩ := weighs.shares known given small.1 (by simpa using hi)
      (row.shift_error known given small.1) below
    have weight := (shares.perm perm).single.approximates (gapOf_nonneg hi) hgap cutoff0 htail small.1 also_small.1
    refine ((h.quotient hi weight htotal signs.total_pos).trans (h.divides divides known.acc known.inner hcount)).mono
      (left ..) (le_trans (le_of_eq ?_) (left ..))
    simp only [Lean.Grind.Semiring.right_distrib, Lean.Grind.Semiring.one_mul]
  | exponentiate hi row subtracts rounded below call =>
    have h := (normalized hacc hinner hpartials hx htop hspread hmean hcount htotal htail signs small row).1
    have log0 := log_nonneg (one_le_shiftedTotal (x := x) h.ne_nil)
    have logs : logs.Within logs_u logs_eta := ⟨hlogs.1, hlogs.2⟩
    have saved : saved.Within saved_u saved_eta := ⟨hsaved.1, hsaved.2⟩
    have near := rounded.logProbability saved hi hlog (h.subtracts known.acc logs htop hlog subtracts hi (hx i hi))
    have first := h.subtractConstant_nonneg known.acc logs htop hlog subtracts given.error_nonneg
    have tracks := call.tracks_softmax (known.exponential given small.1) hi below
      (le_trans first (le_afterApproximation saved (le_trans log0 hlog) first))
      (compound_nonneg (subtractSlope_nonneg known.acc logs given.slope_nonneg) saved.u_nonneg) near
    rw [softmax_eq_exp hi]
    exact (tracks.approximates (le_trans log0 (by have := gapOf_nonneg (x := x) hi; clear near first tracks small also_small; grind only))
      (Lean.Grind.OrderedAdd.add_le_add hgap hlog) cutoff0 htail also_small.2.1 also_small.2.2).mono (right ..) (right ..)

/-! ## The rules

Each names the same quantities with `let`, and then asks that they be small. -/

omit small

omit hlog in
/-- The size of a row's last total. `ceiling` is at least the exact one. -/
@[rule "EM-SMX"] theorem row_total_range {ceiling : Real} (kernel : RowTotal
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } ks x' y) (hceiling : shiftedTotal ks x ≤ ceiling) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    slope < 1 ∧ largestDrift constant slope spread cutoff < 1 ∧ total_error < 1 →
    |y| ≤ (1 + total_error) / (1 - total_error) * ceiling := fun small =>
  have ⟨_, row⟩ := kernel
  (normalized hacc hinner hpartials hx htop hspread hmean hcount htotal htail signs small row).1.range hceiling

/-- The error of a log-sum-exp. -/
@[rule "EM-SMX", assumes "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."]
theorem logsumexp_any_blocking (kernel : LogSumExp
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } ks x' y) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    slope < 1 ∧ largestDrift constant slope spread cutoff < 1 ∧ total_error < 1 →
    |y - logSumExp ks x| ≤ logSumError u eta inner_u inner_eta log_relative log_absolute top log_total (logDrift total_error) :=
  fun small => logsumexp_error hacc hinner hpartials hx htop hspread hmean hcount htotal hlog htail signs small kernel

include hgap

/-- The error of a log-probability. -/
@[rule "EM-SMX", assumes "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."]
theorem log_softmax_any_blocking (kernel : LogSoftmax
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } ks x' i y) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    slope < 1 ∧ largestDrift constant slope spread cutoff < 1 ∧ total_error < 1 →
    let log_sum := logSumError u eta inner_u inner_eta log_relative log_absolute top log_total (logDrift total_error)
    let log_top := subtractConstant u eta inner_u inner_eta top log_total (x_error + log_sum)
    let log_slope := subtractSlope u inner_u x_slope
    |y - (x i - logSumExp ks x)| ≤ log_top + log_slope * gap := fun small =>
  le_trans (log_softmax_error hacc hinner hpartials hx htop hspread hmean hcount htotal hlog htail signs small kernel)
    ((Lean.Grind.OrderedAdd.add_le_right_iff _).1 (mul_le_mul_left hgap
      (subtractSlope_nonneg ⟨hacc.1, hacc.2⟩ ⟨hinner.1, hinner.2⟩ signs.x_slope_nonneg)))

/-- The error of one row's cross-entropy. -/
@[rule "EM-SMX", assumes "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."]
theorem cross_entropy_any_blocking {adds : Summation} {smoothing average_gap sum_relative sum_absolute : Real}
    (kernel : CrossEntropy
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } adds ks x' i smoothing y) (haverage : sumOver ks (gapOf ks x) / ks.length ≤ average_gap)
    (hsum : adds.scalar.relative count ≤ sum_relative ∧ adds.scalar.absolute count ≤ sum_absolute) (share : smoothing ≤ 1) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    slope < 1 ∧ largestDrift constant slope spread cutoff < 1 ∧ total_error < 1 →
    let log_sum := logSumError u eta inner_u inner_eta log_relative log_absolute top log_total (logDrift total_error)
    let log_top := subtractConstant u eta inner_u inner_eta top log_total (x_error + log_sum)
    let log_slope := subtractSlope u inner_u x_slope
    |y - crossEntropy ks x i smoothing| ≤
      lossError inner_u inner_eta sum_relative sum_absolute smoothing top log_total gap average_gap
        (afterApproximation inner_u inner_eta log_total log_top) (compound log_slope inner_u) := fun small =>
  cross_entropy_error hacc hinner hpartials hx htop hspread hmean hcount htotal hlog htail signs small
    kernel hgap haverage hsum share

include hlogs hsaved

/-- The error of a probability: relative, but for underflow. `own` is the drift of the key's own weight,
and `again` that of a probability taken as the exponential of its logarithm. -/
@[rule "EM-SMX", assumes "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."]
theorem softmax_any_blocking (kernel : Softmax
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } { revisits, logs, saved } ks x' i y) (hprobability : |softmax ks x i| ≤ probability) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    slope < 1 ∧ largestDrift constant slope spread cutoff < 1 ∧ total_error < 1 →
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
    largestDrift own slope gap cutoff < 1 ∧ again_slope < 1 ∧ largestDrift again again_slope (gap + log_total) cutoff < 1 →
    |y - softmax ks x i| ≤ relative * probability + underflow := fun small also_small =>
  (softmax_approximates hacc hinner hpartials hx htop hspread hmean hcount htotal hlog htail signs small hgap hlogs hsaved
    also_small kernel).error_le hprobability

/-- The checker knows a probability only through its own float64 evaluation, `reference`. -/
@[rule "EM-SMX"] theorem softmax_size {reference : Real} (replay : Softmax
      { acc, relative := exp_relative, slope := exp_slope, absolute := exp_absolute, inner, partials,
        logRelative := log_relative, logAbsolute := log_absolute, divideRelative := divide_relative, divideAbsolute := divide_absolute }
      { additions, rescalings, passes } { revisits, logs, saved } ks x' i reference) :
    let call := expConstant u eta exp_relative exp_slope exp_absolute
    let slope := rowSlope u inner_u exp_slope x_slope
    let score := scoreConstant u eta inner_u inner_eta exp_slope x_error top
    let constant := alongPath call u inner_u partial_u additions rescalings passes + score
    let absolute := 4 * alongPath (4 * exp_absolute) eta inner_eta partial_eta additions rescalings passes
    let total_error := totalError constant slope absolute spread mean_gap cutoff tail total count
    slope < 1 ∧ largestDrift constant slope spread cutoff < 1 ∧ total_error < 1 →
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
    largestDrift own slope gap cutoff < 1 ∧ again_slope < 1 ∧ largestDrift again again_slope (gap + log_total) cutoff < 1 →
    relative < 1 → |softmax ks x i| ≤ 1 / (1 - relative) * (reference + underflow) := fun small also_small =>
  (softmax_approximates hacc hinner hpartials hx htop hspread hmean hcount htotal hlog htail signs small hgap hlogs hsaved
    also_small replay).exact_le (le_of_lt (softmax_pos (by cases replay <;> assumption)))

end PyBounds
