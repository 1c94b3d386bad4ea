import PyBounds.Model.Attention
import PyBounds.Model.Merged
import PyBounds.Model.Score
/-! What a kernel may compute for one element of attention or for a row's log-sum-exp, from the query, the keys, the mask and the values.

`keys` are those that the query sees: a boolean mask, a causal edge or a window leaves the others out. -/
namespace PyBounds
variable {ι δ : Type}

/-- The inputs behind one element of the output. -/
structure AttentionInputs (ι δ : Type) where
  query : δ → Real
  key : ι → δ → Real
  /-- What is added to each key's score. -/
  mask : ι → Real
  /-- One column of the values. -/
  value : ι → Real

/-- `cap * tanh (x / cap)`, or `x` where there is no cap. -/
noncomputable def softcap (cap x : Real) : Real := if cap ≤ 0 then x else cap * tanh (x / cap)

namespace AttentionInputs
variable (X : AttentionInputs ι δ) (dims : List δ)

/-- The exact product of the query with key `k`. -/
noncomputable def dot (k : ι) : Real := sumOver dims fun d => X.query d * X.key k d

/-- The exact score of key `k`. -/
noncomputable def score (scale cap : Real) (k : ι) : Real := softcap cap (scale * X.dot dims k) + X.mask k

/-- The dimensions in which the query is not zero. The others add nothing, and round nothing. -/
noncomputable def live : List δ := dims.filter fun d => 0 < |X.query d|

end AttentionInputs

/-- All that is declared about how a kernel forms its scores. -/
structure ScoreKernel where
  sum : Summation
  /-- The least normal operand, as a matrix unit sees it, or zero. -/
  least : Real
  u : Real
  /-- The unit roundoff of a narrower format for inner values, or zero. -/
  innerU : Real
  /-- What one step may lose to underflow. -/
  absolute : Real
  tanhRelative : Real
  tanhSlope : Real
  tanhAbsolute : Real

/-- The kernel may use `y` as the score of key `k`, in a row whose log-sum-exp is `top`. -/
@[model] def ScoreKernel.Gives (S : ScoreKernel) (lag scale cap top : Real) (dims : List δ) (X : AttentionInputs ι δ) (k : ι)
    (y : Real) : Prop :=
  ∃ product capped, ScaledDot S.sum S.least S.u S.innerU S.absolute scale (X.live dims) X.query (X.key k) product ∧
    (if cap ≤ 0 then capped = product
      else Softcaps S.u S.innerU S.absolute S.tanhRelative S.tanhSlope S.tanhAbsolute cap product capped) ∧
    Biases S.u S.innerU S.absolute lag top capped (X.mask k) y

/-- Whether a kernel may merge splits by their log-sum-exps, and what each merge may cost. -/
structure Merging where
  allowed : Prop
  cost : Real
  slack : Real
  floor : Real

/-- A kernel that holds the inputs `held` may deliver `y` for attention with the exact scores `score`. Those only say how large
its running maximum can be, and how much each merge weighs. -/
@[model] def Attention (S : ScoreKernel) (A : AttentionKernel) (M : Merging) (scale cap : Real) (keys : List ι) (dims : List δ)
    (score : ι → Real) (held : AttentionInputs ι δ) (y : Real) : Prop :=
  ∃ (computed : ι → Real) (divided total : Real),
    (∀ k ∈ keys, S.Gives A.lag scale cap (logSumExp keys score) dims held k (computed k)) ∧
    Attends A keys computed held.value divided ∧
    (total = 1 ∨ M.allowed ∧ Merged M.cost M.slack M.floor (softmax keys score) keys total) ∧ y = divided * total

/-- Such a kernel may deliver `y` for the row's log-sum-exp, in one pass over the keys. `log_relative` and `log_absolute` are the
accuracy of its logarithm. -/
@[model] def UnmergedLse (S : ScoreKernel) (A : AttentionKernel) (log_relative log_absolute scale cap : Real) (keys : List ι)
    (dims : List δ) (score : ι → Real) (held : AttentionInputs ι δ) (y : Real) : Prop :=
  ∃ (computed weight rounded : ι → Real) (shift total : Real),
    (∀ k ∈ keys, S.Gives A.lag scale cap (logSumExp keys score) dims held k (computed k)) ∧
    A.Weighs keys computed shift weight rounded ∧ A.Totals keys weight rounded total ∧
    AddsLog S.u S.innerU S.absolute log_relative log_absolute shift total y

/-- The same, after any merges of splits. The log-sum-exp is then too small by as much as the weights are too great. -/
@[model] def AttentionLse (S : ScoreKernel) (A : AttentionKernel) (M : Merging) (log_relative log_absolute scale cap : Real)
    (keys : List ι) (dims : List δ) (score : ι → Real) (held : AttentionInputs ι δ) (y : Real) : Prop :=
  ∃ unmerged total, UnmergedLse S A log_relative log_absolute scale cap keys dims score held unmerged ∧
    (total = 1 ∨ M.allowed ∧ Merged M.cost M.slack M.floor (softmax keys score) keys total) ∧ y = unmerged - log total

end PyBounds
