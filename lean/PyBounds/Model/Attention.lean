import PyBounds.Model.Gather
import PyBounds.Model.Softmax
/-! What a kernel may compute for one element of attention: one query, and one column of the values.

`keys` are the keys that the query sees. A key that is masked out has a weight of exactly zero, leaves the
running maximum alone, and is left out. `Attends` covers FlashAttention's recurrence with any blocks
(`Bounds/Attention/Recurrence.lean` proves so), keys that are split and merged, and a softmax followed by
a product. Nothing limits the probabilities: they may be as peaked or as small as they like. -/
namespace PyBounds
variable {ι : Type}

/-- The exact result: the mean of the values, weighted by the softmax of the scores. -/
noncomputable def attention (keys : List ι) (score value : ι → Real) : Real :=
  sumOver keys fun k => softmax keys score k * value k

/-- All that is declared about an attention kernel. -/
structure AttentionKernel where
  sum : Summation
  exponential : Exponential
  /-- How far a score may exceed the running maximum, if the kernel is slow to raise it. -/
  lag : Real
  /-- The further relative error of a key's own exponential, if a short polynomial stands in for it. -/
  polynomial : Real
  /-- The format that weights are rounded to before they meet the values. -/
  probabilities : Rounder
  /-- The least normal weight and value, as a matrix unit sees them. Without one, both are zero. -/
  leastWeight : Real
  leastValue : Real
  /-- The error of normalising before the end, as a split of the keys or a separate softmax does. -/
  earlyRelative : Real
  earlyAbsolute : Real
  divideRelative : Real
  divideAbsolute : Real

namespace AttentionKernel

/-- The most that a sum may yet be multiplied by. Rescaling shrinks it. A sum that was normalised early
counts as multiplied by the total again, so that every kernel ends with one division. -/
noncomputable def cap (keys : List ι) (weight : ι → Real) : Real := 2 * greater 1 (sumOver keys weight)

/-- The kernel may hold `y` for `Σ entryₖ xₖ` at the end. -/
def Ends (A : AttentionKernel) (keys : List ι) (weight entry x : ι → Real) (y : Real) : Prop :=
  ∃ order, order.Perm keys ∧ Gathers A.sum A.leastWeight A.leastValue (cap keys weight) entry x
    (gatherSteps keys.length) A.sum.passes 1 order y

/-- `weight k` may stand for `exp (score k - shift)`, and `rounded k` for the same once the exponential
was rounded to `probabilities`. The last shift does not exceed the greatest score. -/
structure Weighs (A : AttentionKernel) (keys : List ι) (score : ι → Real) (shift : Real)
    (weight rounded : ι → Real) : Prop where
  lag_nonneg : 0 ≤ A.lag
  shift_le : ∃ k ∈ keys, shift ≤ score k
  weights : ∀ k ∈ keys, ∃ w, Weight A.exponential A.lag (score k) keys.length shift w ∧
    Approximates A.polynomial 0 w (weight k)
  rounding : ∀ k ∈ keys, Approximates A.probabilities.u (cap keys weight * A.probabilities.η) (weight k) (rounded k)

/-- The denominator sums the weights, before or after their rounding. -/
def Totals (A : AttentionKernel) (keys : List ι) (weight rounded : ι → Real) (total : Real) : Prop :=
  A.Ends keys weight weight (fun _ => 1) total ∨ A.Ends keys weight rounded (fun _ => 1) total

/-- With these weights and this total, the kernel may deliver `y` for one column of values. -/
def Finishes (A : AttentionKernel) (keys : List ι) (weight rounded : ι → Real) (total : Real) (value : ι → Real)
    (y : Real) : Prop :=
  ∃ entry weighted quotient,
    (∀ k ∈ keys, Approximates A.earlyRelative (cap keys weight * A.earlyAbsolute) (rounded k) (entry k)) ∧
    A.Ends keys weight entry value weighted ∧
    Approximates A.divideRelative A.divideAbsolute (weighted / total) quotient ∧ (weighted = 0 → quotient = 0) ∧
    A.sum.acc.Rounds quotient y

end AttentionKernel

/-- A kernel may deliver `y` for `attention keys score value`, where `score` and `value` are as it holds them. -/
@[model] def Attends (A : AttentionKernel) (keys : List ι) (score value : ι → Real) (y : Real) : Prop :=
  ∃ shift weight rounded total, A.Weighs keys score shift weight rounded ∧ A.Totals keys weight rounded total ∧
    A.Finishes keys weight rounded total value y

/-- A kernel may deliver `y` for a whole row of the output, whose `columns` share one set of weights. -/
@[model] def AttendsRow {κ : Type} (A : AttentionKernel) (keys : List ι) (columns : List κ) (score : ι → Real)
    (value : κ → ι → Real) (y : κ → Real) : Prop :=
  ∃ shift weight rounded total, A.Weighs keys score shift weight rounded ∧ A.Totals keys weight rounded total ∧
    ∀ d ∈ columns, A.Finishes keys weight rounded total (value d) (y d)

/-- A kernel may reach `y` for the row's log-sum-exp, before the logarithm and the addition err. -/
@[model] def AttendsTotal (A : AttentionKernel) (keys : List ι) (score : ι → Real) (y : Real) : Prop :=
  ∃ shift weight rounded total,
    A.Weighs keys score shift weight rounded ∧ A.Totals keys weight rounded total ∧ y = shift + log total

end PyBounds
