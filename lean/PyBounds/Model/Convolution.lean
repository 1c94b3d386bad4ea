import PyBounds.Foundation.Sum
/-! The exact two-dimensional convolution and its three gradients.

As in the deep-learning libraries, it is a cross-correlation over `(batch, channel, row, column)`, with
stride, zero padding and dilation for each axis, groups and a bias. Each result is a sum over a list of
taps, whose order is that of a sequential kernel. `Bounds/Convolution/Adjoint.lean` proves that the
gradients defined here are those of `conv2d`. -/
namespace PyBounds
variable {K : Type} [OField K] {α : Type}

/-- A position in a tensor of four axes, or the shape of one. For a weight, `outer` is the output
channel and `channel` counts within the group. For the others, `outer` is the batch. -/
structure Index where
  outer : Nat
  channel : Nat
  row : Nat
  column : Nat
  deriving DecidableEq

/-- Every position within `shape`, in row-major order. -/
def Index.all (shape : Index) : List Index :=
  (List.range shape.outer).flatMap fun n => (List.range shape.channel).flatMap fun c =>
    (List.range shape.row).flatMap fun h => (List.range shape.column).map fun w => ⟨n, c, h, w⟩

/-- The position lies within `shape`. -/
def Index.Within (i shape : Index) : Prop :=
  i.outer < shape.outer ∧ i.channel < shape.channel ∧ i.row < shape.row ∧ i.column < shape.column

instance (i shape : Index) : Decidable (i.Within shape) := by unfold Index.Within; infer_instance

/-- An element of a tensor, or `zero` outside it. -/
def getAtOrZero (zero : α) (shape : Index) (tensor : Index → α) (i : Index) : α :=
  if i.Within shape then tensor i else zero

/-- How a kernel slides along one axis. -/
structure ConvAxis where
  size : Nat
  kernel : Nat
  stride : Nat := 1
  padBefore : Nat := 0
  padAfter : Nat := padBefore
  dilation : Nat := 1

/-- The number of places at which the kernel fits. -/
def ConvAxis.out (a : ConvAxis) : Nat :=
  (a.size + a.padBefore + a.padAfter + a.stride - (a.dilation * (a.kernel - 1) + 1)) / a.stride

/-- Where, in the padded input, output `o` reads for kernel position `k`. -/
def ConvAxis.reads (a : ConvAxis) (o k : Nat) : Nat := o * a.stride + k * a.dilation

/-- The geometry of a convolution. Channels are counted for each group. -/
structure Conv2d where
  batch : Nat
  groups : Nat := 1
  inChannels : Nat
  outChannels : Nat
  rows : ConvAxis
  columns : ConvAxis

/-- The height of the output. -/
def conv2dOutH (c : Conv2d) : Nat := c.rows.out

/-- The width of the output. -/
def conv2dOutW (c : Conv2d) : Nat := c.columns.out

namespace Conv2d
variable (c : Conv2d)

/-- The shape of the input and of its gradient. -/
def inputShape : Index := ⟨c.batch, c.groups * c.inChannels, c.rows.size, c.columns.size⟩

/-- The shape of the weight and of its gradient. -/
def weightShape : Index := ⟨c.groups * c.outChannels, c.inChannels, c.rows.kernel, c.columns.kernel⟩

/-- The shape of the output and of the upstream gradient. -/
def outputShape : Index := ⟨c.batch, c.groups * c.outChannels, conv2dOutH c, conv2dOutW c⟩

/-- The position in the padded input that the weight at `w` multiplies for the output at `o`. -/
def source (o w : Index) : Index :=
  ⟨o.outer, o.channel / c.outChannels * c.inChannels + w.channel,
    c.rows.reads o.row w.row, c.columns.reads o.column w.column⟩

/-- The position in the input of a position in the padded input, unless the leading padding holds it. -/
def unpad (p : Index) : Option Index :=
  if c.rows.padBefore ≤ p.row ∧ c.columns.padBefore ≤ p.column then
    some { p with row := p.row - c.rows.padBefore, column := p.column - c.columns.padBefore }
  else none

/-- An element of the padded input. -/
def paddedInputRead (zero : α) (x : Index → α) (p : Index) : α :=
  (c.unpad p).elim zero (getAtOrZero zero c.inputShape x)

/-- The weights of one output channel, by (channel, row, column). -/
def taps (channel : Nat) : List Index :=
  (Index.all { c.weightShape with outer := 1 }).map fun w => { w with outer := channel }

/-- The outputs of one channel, by (batch, row, column). -/
def outputs (channel : Nat) : List Index :=
  (Index.all { c.outputShape with channel := 1 }).map fun o => { o with channel }

/-- Each output and weight whose product reads the input at `i`, by the weight's (output channel,
row, column). -/
def readers (i : Index) : List (Index × Index) :=
  (c.weightShape.all.flatMap fun w => (c.outputs w.outer).map (·, w)).filter fun (o, w) =>
    c.unpad (c.source o w) = some i

end Conv2d

/-- The exact convolution at the output position `o`. With no bias, pass zero. -/
def conv2d (c : Conv2d) (x weight : Index → K) (bias : Nat → K) (o : Index) : K :=
  bias o.channel + sumOver (c.taps o.channel) fun w => c.paddedInputRead 0 x (c.source o w) * weight w

/-- The exact gradient for the input at `i`. It is also the transposed convolution of `grad`. -/
def conv2dGradInput (c : Conv2d) (grad weight : Index → K) (i : Index) : K :=
  sumOver (c.readers i) fun k => grad k.1 * weight k.2

/-- The exact gradient for the weight at `w`. -/
def conv2dGradWeight (c : Conv2d) (grad x : Index → K) (w : Index) : K :=
  sumOver (c.outputs w.outer) fun o => grad o * c.paddedInputRead 0 x (c.source o w)

/-- The exact gradient for the bias of `channel`. -/
def conv2dGradBias (c : Conv2d) (grad : Index → K) (channel : Nat) : K :=
  sumOver (c.outputs channel) grad

end PyBounds
