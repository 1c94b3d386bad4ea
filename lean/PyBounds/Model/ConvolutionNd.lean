import PyBounds.Model.Convolution
/-! The exact convolution along any number of axes, and its gradients.

A convolution is a list of links, each of which multiplies one input by one weight for one output. The sum over
all links of `grad * x * weight` is linear in each of the three, so the output and both gradients are each a sum
over the links that touch one element. A position is a list: batch or output channel, channel, then the axes. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- The positions of one product. -/
structure ConvLink where
  output : List Nat
  weight : List Nat
  input : List Nat

/-- The links along `axes`. A tap that reads padding has none. -/
def spatialLinks : List ConvAxis → List ConvLink
  | [] => [⟨[], [], []⟩]
  | a :: axes => (List.range a.out).flatMap fun o => (List.range a.kernel).flatMap fun k =>
      if a.padBefore ≤ a.reads o k ∧ a.reads o k < a.padBefore + a.size then
        (spatialLinks axes).map fun l => ⟨o :: l.output, k :: l.weight, (a.reads o k - a.padBefore) :: l.input⟩
      else []

/-- The geometry of a convolution. Channels are counted for each group. -/
structure ConvNd where
  batch : Nat
  groups : Nat := 1
  inChannels : Nat
  outChannels : Nat
  axes : List ConvAxis

/-- Every product of the convolution. -/
def ConvNd.links (c : ConvNd) : List ConvLink :=
  (List.range c.batch).flatMap fun n => (List.range (c.groups * c.outChannels)).flatMap fun o =>
    (List.range c.inChannels).flatMap fun i => (spatialLinks c.axes).map fun l =>
      ⟨n :: o :: l.output, o :: i :: l.weight, n :: (o / c.outChannels * c.inChannels + i) :: l.input⟩

/-- Which result is computed. A transposed convolution is the gradient for the input. -/
inductive ConvResult
  | output | gradInput | gradWeight

instance : Nonempty ConvResult := ⟨.output⟩

/-- The pairs that are multiplied for the element `at_` of a result. The operands are `(x, weight)` for the
output, `(grad, weight)` for the input's gradient, and `(grad, x)` for the weight's. -/
def ConvNd.factors (c : ConvNd) (result : ConvResult) (first second : List Nat → K) (at_ : List Nat) : List (K × K) :=
  match result with
  | .output => (c.links.filter (·.output = at_)).map fun l => (first l.input, second l.weight)
  | .gradInput => (c.links.filter (·.input = at_)).map fun l => (first l.output, second l.weight)
  | .gradWeight => (c.links.filter (·.weight = at_)).map fun l => (first l.output, second l.input)

end PyBounds
