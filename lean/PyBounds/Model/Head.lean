import PyBounds.Model.Attention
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

/-- The kernel may form `y` for the score of key `k`: a scaled product, perhaps a soft cap, and then the mask. -/
def ScoreKernel.Forms (S : ScoreKernel) (scale cap : Real) (dims : List δ) (X : AttentionInputs ι δ) (k : ι) (y : Real) : Prop :=
  ∃ product capped mask, ScaledDot S.sum S.least S.u S.innerU S.absolute scale (X.live dims) X.query (X.key k) product ∧
    (if cap ≤ 0 then capped = product
      else Softcaps S.u S.innerU S.absolute S.tanhRelative S.tanhSlope S.tanhAbsolute cap product capped) ∧
    Approximates (scaling S.u 0) S.absolute (X.mask k) mask ∧ Approximates (scaling S.u S.innerU) S.absolute (capped + mask) y

/-- `y` may act as the score of key `k`. The running maximum `base` is at most one of the row's scores, `peak`, and lags
this one by at most `lag`. A fused multiply-add may subtract a rounded copy of it, which moves the score by that rounding. -/
@[model] def ScoreKernel.Gives (S : ScoreKernel) (lag scale cap : Real) (keys : List ι) (dims : List δ) (X : AttentionInputs ι δ) (k : ι)
    (y : Real) : Prop :=
  ∃ formed j peak base copy, S.Forms scale cap dims X k formed ∧ j ∈ keys ∧ S.Forms scale cap dims X j peak ∧
    formed ≤ base + lag ∧ base ≤ peak ∧ Approximates S.u S.absolute base copy ∧ y = formed + (base - copy)

/-- A kernel that holds the inputs `held` may deliver `y` for an element of attention. If it merges splits by their log-sum-exps, no
last division brings the `total` of its weights to one, and that may miss one by `merges`. -/
@[model] def Attention (S : ScoreKernel) (A : AttentionKernel) (merges scale cap : Real) (keys : List ι) (dims : List δ)
    (held : AttentionInputs ι δ) (y : Real) : Prop :=
  ∃ (computed : ι → Real) (divided total : Real), (∀ k ∈ keys, S.Gives A.lag scale cap keys dims held k (computed k)) ∧
    Attends A keys computed held.value divided ∧ |total - 1| ≤ merges ∧ y = divided * total

/-- A kernel may deliver `y` for the row's log-sum-exp, in one pass over the keys. `log_relative` and `log_absolute` are the
accuracy of its logarithm. -/
@[model] def UnmergedLse (S : ScoreKernel) (A : AttentionKernel) (log_relative log_absolute scale cap : Real) (keys : List ι)
    (dims : List δ) (held : AttentionInputs ι δ) (y : Real) : Prop :=
  ∃ (computed weight rounded : ι → Real) (shift total : Real),
    (∀ k ∈ keys, S.Gives A.lag scale cap keys dims held k (computed k)) ∧
    A.Weighs keys computed shift weight rounded ∧ A.Totals keys weight rounded total ∧
    AddsLog S.u S.innerU S.absolute log_relative log_absolute shift total y

/-- The same, after any merges of splits. The log-sum-exp is then too small by as much as the weights are too great. -/
@[model] def AttentionLse (S : ScoreKernel) (A : AttentionKernel) (merges log_relative log_absolute scale cap : Real)
    (keys : List ι) (dims : List δ) (held : AttentionInputs ι δ) (y : Real) : Prop :=
  ∃ unmerged total, UnmergedLse S A log_relative log_absolute scale cap keys dims held unmerged ∧
    |total - 1| ≤ merges ∧ y = unmerged - log total

end PyBounds
