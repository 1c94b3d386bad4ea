import PyBounds.Model.Head
/-! What a backward kernel may compute for one element of attention's gradients, from the inputs and the upstream gradients.

With `p` the probabilities, and `dP = grad · v` their gradient:

    D = Σₖ pₖ dPₖ = grad · out        dS = p (dP - D + lseGrad)
    dQ = scale Σₖ dS k        dK = scale Σ_q dS q        dMask = dS        dV = Σ_q p grad

Under a soft cap, `dS` is multiplied by its slope for dQ and dK. Each element is thus a sum of terms, each of which pairs a query
with a key that it sees. The model includes the forward pass that saved the log-sum-exp and the output. -/
namespace PyBounds
variable {ι δ κ τ : Type}

/-- The inputs behind one query's share of the gradients. -/
structure BackwardInputs (ι δ κ : Type) where
  query : δ → Real
  key : ι → δ → Real
  mask : ι → Real
  value : κ → ι → Real
  /-- The upstream gradients of the query's output and of its log-sum-exp. -/
  grad : κ → Real
  lseGrad : Real

/-- Those that decide the scores. -/
noncomputable def BackwardInputs.scoring (X : BackwardInputs ι δ κ) : AttentionInputs ι δ := ⟨X.query, X.key, X.mask, fun _ => 0⟩

/-- What all the queries have in common: the dimensions of a key, the columns of a value, the scale and the soft cap. -/
structure HeadShape (δ κ : Type) where
  dims : List δ
  columns : List κ
  scale : Real
  cap : Real

/-- A query and one `key` among the `keys` that it sees. The kernel holds the inputs `held`, which stand for `exact`. -/
structure GradientTerm (ι δ κ : Type) where
  /-- It tells apart queries whose inputs are equal. -/
  place : Nat
  keys : List ι
  key : ι
  exact : BackwardInputs ι δ κ
  held : BackwardInputs ι δ κ

/-- The input whose gradient is taken by way of the scores, with its dimension. -/
inductive Scored (δ : Type) | query (d : δ) | key (d : δ) | mask
  deriving Nonempty

/-- The slope of `softcap cap` at `x`. -/
noncomputable def capSlope (cap x : Real) : Real := if cap ≤ 0 then 1 else 1 - tanh (x / cap) * tanh (x / cap)

/-- What multiplies the whole sum. -/
noncomputable def Scored.gain (scale : Real) : Scored δ → Real
  | .query _ | .key _ => scale
  | .mask => 1

/-- What multiplies the term of key `k`. -/
noncomputable def Scored.factor (X : BackwardInputs ι δ κ) (k : ι) : Scored δ → Real
  | .query d => X.key k d
  | .key d => X.query d
  | .mask => 1

/-- The soft cap between that input and the scores. A mask is added after it. -/
noncomputable def Scored.cap (cap : Real) : Scored δ → Real
  | .query _ | .key _ => cap
  | .mask => 0

namespace HeadShape
variable (H : HeadShape δ κ) (t : GradientTerm ι δ κ) (X : BackwardInputs ι δ κ)

/-- The exact scores of the term's query. -/
noncomputable def score : ι → Real := t.exact.scoring.score H.dims H.scale H.cap

/-- The exact `p` of the term. -/
noncomputable def probability : Real := softmax t.keys (H.score t) t.key

/-- `dP` of key `k`. -/
noncomputable def probabilityGradient (k : ι) : Real := sumOver H.columns fun d => X.grad d * X.value d k

/-- `dP - D + lseGrad`, with the exact probabilities, and the values and upstream gradients of `X`. -/
noncomputable def difference : Real :=
  H.probabilityGradient X t.key - (attention t.keys (H.score t) (H.probabilityGradient X) - X.lseGrad)

/-- The slope of the soft cap on the way to `wrt`. -/
noncomputable def slope (wrt : Scored δ) : Real := capSlope (wrt.cap H.cap) (H.scale * t.exact.scoring.dot H.dims t.key)

/-- What the term gives to dQ, dK or the mask's gradient, before the gain. -/
noncomputable def contribution (wrt : Scored δ) : Real :=
  H.probability t * H.difference t X * H.slope t wrt * wrt.factor X t.key

end HeadShape

/-- `y` may stand for `exp (score - saved)`. A kernel that saved the shift and the total apart takes one
more factor. -/
@[model] def Recomputes (A : AttentionKernel) (score saved y : Real) : Prop :=
  0 ≤ A.lag ∧ ∃ w, Weight A.exponential A.lag score 1 saved w ∧ Approximates A.polynomial 0 w y

/-- All that is declared about a backward kernel, and the forward one before it. -/
structure BackwardKernel where
  scores : ScoreKernel
  forward : AttentionKernel
  (logRelative logAbsolute : Real)
  /-- What one elementwise step may lose to underflow. -/
  stepEta : Real
  /-- The format in which the output is saved. -/
  (savedU savedEta : Real)
  /-- The format in which each head's share of a sum over a group is stored. -/
  (shareU shareEta : Real)
  /-- The least normal upstream gradient, and factor of a term, as a matrix unit sees them. Without one, both are zero. -/
  (leastGrad leastFactor : Real)

namespace BackwardKernel
variable (B : BackwardKernel) (H : HeadShape δ κ) (t : GradientTerm ι δ κ)

/-- One elementwise step: it may take in a rounded constant, and be stored in the format of inner values. -/
def Step (x y : Real) : Prop := Approximates (scaling B.scores.u B.scores.innerU) B.stepEta x y

/-- The forward pass may save `y` for the log-sum-exp of the term's query. -/
def Saves (y : Real) : Prop :=
  UnmergedLse B.scores B.forward B.logRelative B.logAbsolute H.scale H.cap t.keys H.dims t.held.scoring y

/-- Either pass may use `y` as the score of key `k`. -/
def Scores (k : ι) (y : Real) : Prop :=
  B.scores.Gives B.forward.lag H.scale H.cap t.keys H.dims t.held.scoring k y

/-- `y` may stand for the probability of key `k`. One that is recomputed has `base = saved`. One that is kept from the forward pass has
that pass's shift as its `base`, and was divided by the total, which is `exp (saved - base)`. -/
def Probability (saved : Real) (k : ι) (y : Real) : Prop :=
  ∃ score base w, B.Scores H t k score ∧ base ≤ logSumExp t.keys (H.score t) + 1 ∧ Recomputes B.forward score base w ∧
    Approximates (compound B.forward.divideRelative B.scores.u) (B.forward.divideAbsolute + B.stepEta) (exp (base - saved) * w) y

/-- The same, once it is rounded to the format of the probabilities. -/
def Narrowed (saved : Real) (k : ι) (y : Real) : Prop := ∃ p, B.Probability H t saved k p ∧ B.forward.probabilities.Rounds p y

/-- `y` may stand for `dP` of key `k`. -/
def ProbabilityGradient (k : ι) (y : Real) : Prop :=
  ∃ dot, Dot B.forward.sum B.leastGrad B.forward.leastValue H.columns t.held.grad (fun d => t.held.value d k) 0 dot ∧ B.Step dot y

/-- `y` may stand for `Σ aₖ bₖ`, taken as elementwise products and a sum. -/
def AddsProducts (ks : List τ) (a b : τ → Real) (y : Real) : Prop :=
  ∃ product total, (∀ k ∈ ks, B.Step (a k * b k) (product k)) ∧ Sums B.forward.sum ks product total ∧ B.Step total y

/-- `y` may stand for `D`, taken from the saved output, as FlashAttention does. -/
def CorrectsFromOutput (y : Real) : Prop :=
  ∃ score out stored, (∀ k ∈ t.keys, B.Scores H t k (score k)) ∧ AttendsRow B.forward t.keys H.columns score t.held.value out ∧
    (∀ d ∈ H.columns, Approximates B.savedU B.savedEta (out d) (stored d)) ∧ B.AddsProducts H.columns t.held.grad stored y

/-- `y` may stand for `D`, taken from the probabilities, as the gradient of a softmax does. -/
def CorrectsFromProbabilities (y : Real) : Prop :=
  ∃ saved p dP, B.Saves H t saved ∧ (∀ k ∈ t.keys, B.Narrowed H t saved k (p k) ∧ B.ProbabilityGradient H t k (dP k)) ∧
    B.AddsProducts t.keys p dP y

/-- `y` may stand for the slope of a soft cap, `1 - (capped / cap)²`. -/
def Slope (y : Real) : Prop :=
  let S := B.scores
  ∃ product capped level square,
    ScaledDot S.sum S.least S.u S.innerU S.absolute H.scale (t.held.scoring.live H.dims) t.held.query (t.held.key t.key) product ∧
    Softcaps S.u S.innerU S.absolute S.tanhRelative S.tanhSlope S.tanhAbsolute H.cap product capped ∧
    B.Step (capped / H.cap) level ∧ B.Step (level * level) square ∧ B.Step (1 - square) y

/-- `y` may stand for the term's `dS`, times the slope on the way to `wrt`. -/
def ScoreGradient (wrt : Scored δ) (fromOutput : Bool) (y : Real) : Prop :=
  ∃ saved p dP correction shifted difference product slope, B.Saves H t saved ∧ B.Narrowed H t saved t.key p ∧
    B.ProbabilityGradient H t t.key dP ∧
    (if fromOutput then B.CorrectsFromOutput H t correction else B.CorrectsFromProbabilities H t correction) ∧
    Approximates B.scores.u B.stepEta (correction - t.held.lseGrad) shifted ∧ B.Step (dP - shifted) difference ∧
    B.Step (p * difference) product ∧ (if wrt.cap H.cap ≤ 0 then slope = 1 else B.Slope H t slope) ∧ y = product * slope

/-- `y` may stand for `gain * Σ xₜ factorₜ`. Each `x` is rounded to the format of the probabilities, before or after it is scaled.
The terms come in `parts`, one for each head of a group or one in all. Each part's sum may be stored before they are added. -/
def Contracts (gain : Real) (parts : List (List τ)) (x factor : τ → Real) (y : Real) : Prop :=
  ∃ (early late : Real) (weight : τ → Real) (share : List τ → Real), late * early = gain ∧ |late| ≤ greater 1 |gain| ∧
    (∀ t ∈ parts.flatten, ∃ scaled, B.Step (early * x t) scaled ∧ B.forward.probabilities.Rounds scaled (weight t)) ∧
    (∀ part ∈ parts, ∃ dot scaled, Dot B.forward.sum B.forward.leastWeight B.leastFactor part weight factor 0 dot ∧
      B.Step (late * dot) scaled ∧ Approximates B.shareU B.shareEta scaled (share part) ∧ (dot = 0 → share part = 0)) ∧
    Sums { acc := B.forward.sum.acc } parts share y

end BackwardKernel

/-- A kernel may deliver `y` for an element of dQ, dK or the mask's gradient, whose terms are those in `parts`. It takes every
row's `D` in the same one of the two ways. -/
@[model] def AttentionGradient (B : BackwardKernel) (H : HeadShape δ κ) (wrt : Scored δ) (parts : List (List (GradientTerm ι δ κ)))
    (y : Real) : Prop :=
  ∃ fromOutput dS, (∀ t ∈ parts.flatten, t.key ∈ t.keys ∧ B.ScoreGradient H t wrt fromOutput (dS t)) ∧
    B.Contracts (wrt.gain H.scale) parts dS (fun t => wrt.factor t.held t.key) y

/-- A kernel may deliver `y` for an element of dV in the given `column`. -/
@[model] def AttentionValueGradient (B : BackwardKernel) (H : HeadShape δ κ) (column : κ) (parts : List (List (GradientTerm ι δ κ)))
    (y : Real) : Prop :=
  ∃ p, (∀ t ∈ parts.flatten, t.key ∈ t.keys ∧ ∃ saved, B.Saves H t saved ∧ B.Probability H t saved t.key (p t)) ∧
    B.Contracts 1 parts p (fun t => t.held.grad column) y

end PyBounds
