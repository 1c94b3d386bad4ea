import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Foundation.Real.Floor
import PyBounds.Model.Norms
/-! Kernels for `rms_norm` and `layer_norm`, written out from the row to the output with every step rounded.

This file holds their definitions. `Norm/Forward` and `Norm/Running` prove that each of them meets its model. -/
namespace PyBounds
variable {ι : Type}

/-- How a kernel blends the means of two parts, where `share` is the second's share of the elements. -/
inductive Blend
  /-- `left + (right - left) * share` -/
  | shift
  /-- `left * (1 - share) + right * share` -/
  | weigh

/-- How a kernel goes through a row in one pass. -/
inductive Walk (ι : Type)
  | single (k : ι)
  /-- Two passes over a block, with sums in this bracketing. -/
  | block (order : Bracket ι)
  /-- Welford's update. -/
  | update (earlier : Walk ι) (k : ι)
  /-- Chan's merge. -/
  | merge (left right : Walk ι) (blend : Blend)

/-- The positions, from left to right. -/
def Walk.indices : Walk ι → List ι
  | single k => [k]
  | block order => order.indices
  | update earlier k => earlier.indices ++ [k]
  | merge left right _ => left.indices ++ right.indices

/-- Each block has two elements or more. One element is a `single`. -/
def Walk.Proper : Walk ι → Prop
  | single _ => True
  | block order => 2 ≤ order.indices.length
  | update earlier _ => earlier.Proper
  | merge left right _ => left.Proper ∧ right.Proper

/-- How a kernel takes `1 / √t`. -/
inductive Root
  | direct
  | reciprocal
  /-- It divides by the square root, wherever the other two multiply by the scale. -/
  | quotient

/-- The order of the products in `rms_norm`. -/
inductive RmsForm
  /-- `(x * r) * w` -/
  | scaleFirst
  /-- `(x * w) * r` -/
  | weightFirst
  /-- `x * (r * w)` -/
  | folded

/-- The arrangement of the last steps of `layer_norm`. -/
inductive LayerForm
  /-- `(x - mean) * r * w + b` -/
  | centred
  /-- `(x * r - mean * r) * w + b` -/
  | distributed
  /-- `x * a + (b - mean * a)`, with `a = r * w` -/
  | folded
  /-- The same by two FMAs. -/
  | fused

/-- A kernel's formats and its library. -/
structure NormProgram where
  acc : Rounder
  /-- A narrower format for inner values. -/
  narrow : Option Rounder := none
  /-- A format for the result of each sum. -/
  partials : Option Rounder := none
  /-- A quotient by a count is a product with `divide 1 count`. With an exact `divide`, that is a correctly rounded division. -/
  divide : Real → Real → Real
  (callSqrt callRsqrt : Real → Real)

namespace NormProgram
variable (P : NormProgram)

/-- The program's formats are those that `A` declares, and its library is as accurate wherever a result does not underflow. -/
structure Meets (A : NormKernel) : Prop where
  sum_eq : A.sum = { acc := P.acc, partials := P.partials }
  u_eq : A.u = P.acc.u
  v_eq : A.v = P.narrow.elim 0 Rounder.u
  acc_floor : P.acc.η ≤ P.acc.u * A.floor
  narrow_floor : ∀ r ∈ P.narrow, r.η ≤ r.u * A.floor
  floor_le : A.floor ≤ 1
  divide : ∀ a b, P.acc.format.minNormal ≤ |a / b| → Approximates A.division 0 (a / b) (P.divide a b)
  callSqrt : ∀ t, P.acc.format.minNormal ≤ |sqrt t| → Approximates A.root 0 (sqrt t) (P.callSqrt t)
  callRsqrt : ∀ t, P.acc.format.minNormal ≤ |rsqrt t| → Approximates A.root 0 (rsqrt t) (P.callRsqrt t)

/-- Its formats are also those that `W` declares, and are not tiny. bfloat16 and every wider format will do. -/
structure Runs (A : NormKernel) (W : WelfordKernel) : Prop where
  allowed : W.allowed
  formats : Summation.Below { acc := P.acc, partials := P.partials } A.u W.floor W.passing
  floor_le : W.floor ≤ 1
  u_le : A.u ≤ 1 / 16
  division_le : A.division ≤ 1 / 16
  range : P.acc.format.minNormal ≤ (1 / 32 : Real)

/-- The program takes each of `ks` once in `taken`, and `1 / n` does not underflow. -/
structure Covers (taken ks : List ι) : Prop where
  perm : taken.Perm ks
  some : ks ≠ []
  short : P.acc.format.minNormal * (ks.length : Real) ≤ 1

noncomputable section

/-- The rounding of an inner value to the narrower format, if there is one. -/
def keep (y : Real) : Real := P.narrow.elim y (·.fl y)

/-- One step: a rounding to the accumulator, and then that one. -/
def step (y : Real) : Real := P.keep (P.acc.fl y)

/-- A sum in the bracketing `order`. -/
def sum (order : Bracket ι) (x : ι → Real) : Real := P.partials.elim id Rounder.fl (order.eval P.acc x)

/-- The library's quotient of two counts. -/
def share (part whole : Nat) : Real := P.divide part whole

/-- The mean of the squares, plus `eps`. -/
def radicand (count : Nat) (eps total : Real) : Real := P.step (P.step (P.step total * P.share 1 count) + eps)

/-- The scale, from its radicand. -/
def scale (t : Real) : Root → Real
  | .direct => P.keep (P.callRsqrt t)
  | .reciprocal => P.keep (P.divide 1 (P.keep (P.callSqrt t)))
  | .quotient => 1 / P.keep (P.callSqrt t)

/-- No step of that root underflows. The models have no overflow, so they must be told that `t` is not vast. -/
def NormalRoot (t : Real) (root : Root) : Prop :=
  let s := P.keep (P.callSqrt t)
  ∀ y ∈ (match root with
    | .direct => [rsqrt t, P.callRsqrt t]
    | .reciprocal => [sqrt t, P.callSqrt t, 1 / s, P.divide 1 s]
    | .quotient => [sqrt t, P.callSqrt t] : List Real),
  P.acc.format.minNormal ≤ |y| ∧ ∀ r ∈ P.narrow, r.format.minNormal ≤ |y|

/-- An element of `rms_norm`, from its scale `r`. -/
def rmsOutput (x r w : Real) : RmsForm → Real
  | .scaleFirst => P.step (P.step (x * r) * w)
  | .weightFirst => P.step (P.step (x * w) * r)
  | .folded => P.step (x * P.step (r * w))

/-- An element of `layer_norm`, from its mean and its scale. -/
def layerOutput (x mean r w b : Real) : LayerForm → Real
  | .centred => P.step (P.step (P.step (P.step (x - mean) * r) * w) + b)
  | .distributed => P.step (P.step (P.step (P.step (x * r) - P.step (mean * r)) * w) + b)
  | .folded => P.step (P.step (x * P.step (r * w)) + P.step (b - P.step (mean * P.step (r * w))))
  | .fused => P.step (x * P.step (r * w) + P.step (b - mean * P.step (r * w)))

variable (x : ι → Real)

/-- The sum of a row's squares. -/
def squares (order : Bracket ι) : Real := P.sum order fun k => P.step (x k * x k)

/-- The first of two passes. -/
def mean (order : Bracket ι) : Real := P.step (P.step (P.sum order x) * P.share 1 order.indices.length)

/-- The second. -/
def deviations (order : Bracket ι) (mean : Real) : Real :=
  P.sum order fun k => P.step (P.step (x k - mean) * P.step (x k - mean))

/-- The mean of two parts of `a` and `b` elements. -/
def blend (a b : Nat) (left right : Real) : Blend → Real
  | .shift => P.acc.fl (left + P.acc.fl (P.acc.fl (right - left) * P.share b (a + b)))
  | .weigh => P.acc.fl (P.acc.fl (left * P.share a (a + b)) + P.acc.fl (right * P.share b (a + b)))

/-- The mean that a walk finds. -/
def runningMean : Walk ι → Real
  | .single k => x k
  | .block order => P.acc.fl (P.sum order x * P.share 1 order.indices.length)
  | .update earlier k => P.blend earlier.indices.length 1 (runningMean earlier) (x k) .shift
  | .merge left right blend => P.blend left.indices.length right.indices.length (runningMean left) (runningMean right) blend

/-- The sum of squared deviations that it finds. -/
def runningSquares : Walk ι → Real
  | .single _ => 0
  | .block order =>
    let mean := P.runningMean x (.block order)
    order.eval P.acc fun k => P.acc.fl (x k - mean) * P.acc.fl (x k - mean)
  | .update earlier k =>
    let before := P.acc.fl (x k - P.runningMean x earlier)
    let after := P.acc.fl (x k - P.runningMean x (.update earlier k))
    P.acc.fl (runningSquares earlier + P.acc.fl (before * after))
  | .merge left right _ =>
    let gap := P.acc.fl (P.runningMean x right - P.runningMean x left)
    let a := left.indices.length
    let b := right.indices.length
    P.acc.fl (P.acc.fl (runningSquares left + runningSquares right) +
      P.acc.fl (P.acc.fl (P.acc.fl (gap * gap) * a) * P.share b (a + b)))

end
end NormProgram
end PyBounds
