import PyBounds.Model.Accumulate
import PyBounds.Model.Softmax
/-! What a kernel may compute for one row's cross-entropy. Adding up the rows is an ordinary sum. -/
namespace PyBounds
variable {ι : Type}

/-- The exact loss of a row whose label is `target`. A share `smoothing` of the label is spread over all keys. -/
noncomputable def crossEntropy (ks : List ι) (x : ι → Real) (target : ι) (smoothing : Real) : Real :=
  logSumExp ks x - (1 - smoothing) * x target - smoothing / ks.length * sumOver ks x

/-- `value k - offset` is the kernel's log-probability of key `k`. It keeps either the
log-probabilities, or the logits and their log-sum-exp. -/
inductive RowKernel.Keeps (A : RowKernel) (steps : Steps) (ks : List ι) (x value : ι → Real) (offset : Real) : Prop
  | logProbabilities : offset = 0 → (∀ k ∈ ks, ∃ l, LogSoftmax A steps ks x k l ∧ A.inner.Rounds l (value k)) →
      Keeps A steps ks x value offset
  | logits : LogSumExp A steps ks x offset → value = x → Keeps A steps ks x value offset

/-- A kernel may deliver `y` for a row's loss. -/
@[model] inductive CrossEntropy (A : RowKernel) (steps : Steps) (adds : Summation) (ks : List ι) (x : ι → Real)
    (target : ι) (smoothing y : Real) : Prop
  | plain {l} : smoothing = 0 → LogSoftmax A steps ks x target l → A.inner.Rounds l (-y) →
      CrossEntropy A steps adds ks x target smoothing y
  /-- The values are scaled before or after they are added up. The three terms of the loss are then
  weighted and added, in any arrangement in which none meets more than six roundings. -/
  | smoothed {value offset scale sum} : 0 < smoothing → target ∈ ks → A.Keeps steps ks x value offset →
      smoothing / ks.length ≤ scale → Sums adds ks (fun k => scale * value k) sum →
      |y - (offset - (1 - smoothing) * value target - smoothing / ks.length / scale * sum)| ≤
        growth A.inner.u 6 * (|offset| + |value target| + |smoothing / ks.length / scale * sum|) + 6 * A.inner.η →
      CrossEntropy A steps adds ks x target smoothing y

end PyBounds
