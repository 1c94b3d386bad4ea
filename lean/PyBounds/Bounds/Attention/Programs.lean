import PyBounds.Bounds.Attention.Tally
import PyBounds.Model.Head
/-! Attention kernels as programs, from the query, the keys, the mask and the values to an element of the output. Every step rounds.

This file holds definitions only. `Witnesses.lean` shows that each program meets the model `Attention`. -/
namespace PyBounds
variable {ι δ α : Type}

/-- How a kernel takes `bias + Σ aₖ bₖ`: by a loop, or on a matrix unit. -/
abbrev DotRoutine (ι : Type) := List ι → (a b : ι → Real) → (bias : Real) → Real

/-- The score of key `k`, in a kernel whose scores count multiples of `unit`: of `log 2` if it works in base two, and otherwise of one.
The change of base is folded into the scale, or into the soft cap if there is one. -/
noncomputable def foldedScore (r : Rounder) (dot : DotRoutine δ) (unit scale cap : Real) (dims : List δ) (X : AttentionInputs ι δ)
    (k : ι) : Real :=
  let perUnit := r.fl (1 / unit)
  let product := dot (X.live dims) X.query (X.key k) 0
  let capped := if cap ≤ 0 then r.fl (r.fl (scale * perUnit) * product)
    else r.fl (r.fl (cap * perUnit) * r.fl (tanh (r.fl (r.fl (scale * product) / cap))))
  r.fl (capped + r.fl (perUnit * X.mask k))

/-- Splits of the keys, and the order in which they are joined. -/
inductive Splits (α : Type)
  | one (split : α)
  | join (left right : Splits α)

/-- The splits, from left to right. -/
def Splits.all : Splits α → List α
  | one split => [split]
  | join left right => left.all ++ right.all

/-- The choices that FlashAttention leaves open. -/
structure FlashChoices (ι : Type) where
  /-- What one unit of a score is worth. -/
  unit : Real
  /-- The running maximum is raised only for a score that exceeds it by more than this. -/
  lag : Real
  /-- The exponential of a difference of two maxima, and that of a score less a maximum. -/
  (rescaling weight : Real → Real)
  /-- The total is that of the weights after their rounding to the format of the probabilities. -/
  narrowed : Bool
  dot : DotRoutine ι

/-- The running maximum, the total and the weighted sum. -/
structure FlashState where
  (m l o : Real)

section
variable (A : AttentionKernel) (C : FlashChoices ι) (score value : ι → Real)

/-- FlashAttention's step over one block of keys. -/
noncomputable def flashStep (s : FlashState) (block : List ι) : FlashState :=
  let m := if largest block score ≤ s.m + C.lag then s.m else largest block score
  let factor := C.rescaling (s.m - m)
  let p k := C.weight (score k - m)
  let rounded k := A.probabilities.fl (p k)
  ⟨m, C.dot block (bif C.narrowed then rounded else p) (fun _ => 1) (factor * s.l), C.dot block rounded value (factor * s.o)⟩

/-- Each split runs those steps over its blocks, and stores its weighted sum. Splits are joined by their maxima and totals. -/
noncomputable def flashSplits : Splits (List (List ι)) → FlashState
  | .one blocks =>
    let s := blocks.foldl (flashStep A C score value) ⟨largest (blocks.headD []) score, 0, 0⟩
    { s with o := A.sum.stored s.o }
  | .join left right =>
    let a := flashSplits left; let b := flashSplits right
    let m := greater a.m b.m
    let add x y := A.sum.acc.fl (A.sum.acc.fl (C.rescaling (a.m - m) * x) + A.sum.acc.fl (C.rescaling (b.m - m) * y))
    ⟨m, add a.l b.l, add a.o b.o⟩

/-- One division ends it. -/
noncomputable def flashAttention (splits : Splits (List (List ι))) : Real :=
  A.sum.acc.fl ((flashSplits A C score value splits).o / (flashSplits A C score value splits).l)

/-- The exponential of a difference, with both correctly rounded. -/
noncomputable def roundedExp (r : Rounder) (t : Real) : Real := r.fl (exp (r.fl t))

/-- A key's weight, under the greatest score among `keys`. -/
noncomputable def plainWeight (keys : List ι) (k : ι) : Real := roundedExp A.sum.acc (score k - largest keys score)

/-- The total of those weights. -/
noncomputable def plainTotal (keys : List ι) : Real := loopDot A.sum.acc keys (plainWeight A score keys) (fun _ => 1) 0

/-- A softmax, whose probabilities are stored, and then a product. -/
noncomputable def softmaxThenProduct (dot : DotRoutine ι) (keys : List ι) : Real :=
  dot keys (fun k => A.probabilities.fl (A.sum.acc.fl (plainWeight A score keys k / plainTotal A score keys))) value 0

/-- `log (exp a + exp b)`. -/
noncomputable def roundedLogAddExp (r : Rounder) (a b : Real) : Real :=
  r.fl (greater a b + r.fl (log (r.fl (1 + roundedExp r (lesser a b - greater a b)))))

/-- Ring attention's log-sum-exp. -/
noncomputable def ringLse : Splits (List ι) → Real
  | .one keys => A.sum.acc.fl (largest keys score + A.sum.acc.fl (log (plainTotal A score keys)))
  | .join left right => roundedLogAddExp A.sum.acc (ringLse left) (ringLse right)

/-- Its output. Each split is divided by its own total and stored, and each merge weighs two outputs by their log-sum-exps. -/
noncomputable def ringAttention (dot : DotRoutine ι) : Splits (List ι) → Real
  | .one keys => A.sum.stored (A.sum.acc.fl
      (dot keys (fun k => A.probabilities.fl (plainWeight A score keys k)) value 0 / plainTotal A score keys))
  | .join left right =>
    let factor part := roundedExp A.sum.acc (ringLse A score part - ringLse A score (.join left right))
    A.sum.acc.fl (A.sum.acc.fl (factor left * ringAttention dot left) + A.sum.acc.fl (factor right * ringAttention dot right))

end
end PyBounds
