import PyBounds.Float.NF
import PyBounds.Lemmas.Convolution
/-! Convolution and its gradients in NF: a kernel that rounds each product and adds in order.

Each `…Point` runs that kernel for one element, on operands that carry budgets. Each `…PointBound` is
the budget it ends with, and each `…BoundTensor` collects those in row-major order. All are proved
sound against the exact results of `Model/Convolution.lean`. -/
namespace PyBounds.NF
variable {K : Type} [OField K]

/-- Each element within `shape` is within its budget of the exact one. -/
def ApproxTensor (shape : Index) (computed : Index → Budgeted K) (exact : Index → K) : Prop :=
  ∀ i, i.Within shape → (computed i).Approx (exact i)

/-- A read that may fall outside the tensor keeps its budget. -/
@[fact "EM-DOT"] theorem approx_get_at_or_zero {shape : Index} {computed : Index → Budgeted K}
    {exact : Index → K} (h : ApproxTensor shape computed exact) (i : Index) :
    (getAtOrZero (.exact 0) shape computed i).Approx (getAtOrZero 0 shape exact i) := by
  unfold getAtOrZero; split
  next inside => exact h i inside
  next => exact Budgeted.approx_exact 0

/-- A read of the padded input keeps its budget. -/
@[fact "EM-DOT"] theorem approx_padded_input_read {c : Conv2d} {computed : Index → Budgeted K}
    {exact : Index → K} (h : ApproxTensor c.inputShape computed exact) (p : Index) :
    (c.paddedInputRead (.exact 0) computed p).Approx (c.paddedInputRead 0 exact p) := by
  unfold Conv2d.paddedInputRead
  cases c.unpad p
  · exact Budgeted.approx_exact 0
  · exact approx_get_at_or_zero h _

private theorem taps_within {c : Conv2d} {channel : Nat} (h : channel < c.groups * c.outChannels)
    {w : Index} (tap : w ∈ c.taps channel) : w.Within c.weightShape := by
  obtain ⟨_, inside, rfl⟩ := List.mem_map.1 tap
  exact ⟨h, (Index.mem_all.1 inside).2⟩

private theorem outputs_within {c : Conv2d} {channel : Nat} (h : channel < c.groups * c.outChannels)
    {o : Index} (output : o ∈ c.outputs channel) : o.Within c.outputShape := by
  obtain ⟨_, inside, rfl⟩ := List.mem_map.1 output
  exact ⟨(Index.mem_all.1 inside).1, h, (Index.mem_all.1 inside).2.2⟩

private theorem readers_within {c : Conv2d} {i : Index} {k : Index × Index} (reader : k ∈ c.readers i) :
    k.1.Within c.outputShape ∧ k.2.Within c.weightShape := by
  obtain ⟨w, weight, rest⟩ := List.mem_flatMap.1 (List.mem_filter.1 reader).1
  obtain ⟨o, output, rfl⟩ := List.mem_map.1 rest
  exact ⟨outputs_within (Index.mem_all.1 weight).1 output, Index.mem_all.1 weight⟩

/-- `bounds` has one entry for each of `positions`, and each bounds the error there. -/
def BoundsAll {ι : Type} (positions : List ι) (computed : ι → Budgeted K) (exact : ι → K)
    (bounds : List K) : Prop :=
  ∃ same : bounds.length = positions.length, ∀ n (h : n < positions.length),
    |(computed positions[n]).value - exact positions[n]| ≤ bounds[n]

private theorem boundsAll_map {ι : Type} {positions : List ι} {computed : ι → Budgeted K} {exact : ι → K}
    (h : ∀ i ∈ positions, (computed i).Approx (exact i)) :
    BoundsAll positions computed exact (positions.map fun i => (computed i).budget) :=
  ⟨List.length_map _, fun n inside => by rw [List.getElem_map]; exact h _ (List.getElem_mem inside)⟩

variable [HasFloor K] (nf : NF K) (c : Conv2d)

section definitions
variable (grad x weight : Index → Budgeted K) (bias : Nat → Budgeted K)

/-- Folds the products over (channel, row, column), then adds the bias. -/
def conv2dPoint (o : Index) : Budgeted K :=
  nf.add (nf.foldDot (c.taps o.channel) (fun w => c.paddedInputRead (.exact 0) x (c.source o w)) weight)
    (bias o.channel)

/-- The budget of one output. -/
def conv2dPointBound (o : Index) : K := (nf.conv2dPoint c x weight bias o).budget

/-- The budgets of all outputs. -/
def conv2dBoundTensor : List K := c.outputShape.all.map (nf.conv2dPointBound c x weight bias)

/-- Folds the products over the weight's (output channel, row, column). -/
def conv2dGradInputPoint (i : Index) : Budgeted K := nf.foldDot (c.readers i) (grad ·.1) (weight ·.2)

/-- The budget of one element of the input's gradient. -/
def conv2dGradInputPointBound (i : Index) : K := (nf.conv2dGradInputPoint c grad weight i).budget

/-- The budgets of the input's gradient. -/
def conv2dGradInputBoundTensor : List K := c.inputShape.all.map (nf.conv2dGradInputPointBound c grad weight)

/-- Folds the products over the output's (batch, row, column). -/
def conv2dGradWeightPoint (w : Index) : Budgeted K :=
  nf.foldDot (c.outputs w.outer) grad fun o => c.paddedInputRead (.exact 0) x (c.source o w)

/-- The budget of one element of the weight's gradient. -/
def conv2dGradWeightPointBound (w : Index) : K := (nf.conv2dGradWeightPoint c grad x w).budget

/-- The budgets of the weight's gradient. -/
def conv2dGradWeightBoundTensor : List K := c.weightShape.all.map (nf.conv2dGradWeightPointBound c grad x)

/-- Folds the upstream gradient over (batch, row, column). -/
def conv2dGradBiasPoint (channel : Nat) : Budgeted K := nf.foldAddState (c.outputs channel) grad

/-- The budget of one element of the bias's gradient. -/
def conv2dGradBiasPointBound (channel : Nat) : K := (nf.conv2dGradBiasPoint c grad channel).budget

/-- The budgets of the bias's gradient. -/
def conv2dGradBiasBoundTensor : List K :=
  (List.range (c.groups * c.outChannels)).map (nf.conv2dGradBiasPointBound c grad)

end definitions

variable {grad' x' weight' : Index → Budgeted K} {bias' : Nat → Budgeted K}
  {grad x weight : Index → K} {bias : Nat → K}

/-- `conv2dPointBound` bounds the distance from the exact convolution. -/
@[fact "EM-DOT"] theorem approx_conv2d_point (hx : ApproxTensor c.inputShape x' x)
    (hw : ApproxTensor c.weightShape weight' weight)
    (hb : ∀ n < c.groups * c.outChannels, (bias' n).Approx (bias n)) {o : Index}
    (inside : o.Within c.outputShape) :
    |(nf.conv2dPoint c x' weight' bias' o).value - conv2d c x weight bias o| ≤
      nf.conv2dPointBound c x' weight' bias' o := by
  rw [conv2d, Lean.Grind.AddCommMonoid.add_comm]
  exact nf.approx_add (nf.approx_fold_dot (fun _ _ => approx_padded_input_read hx _)
    fun w tap => hw w (taps_within inside.2.1 tap)) (hb _ inside.2.1)

/-- `conv2dBoundTensor` bounds every output. -/
@[fact "EM-DOT"] theorem approx_conv2d_tensor (hx : ApproxTensor c.inputShape x' x)
    (hw : ApproxTensor c.weightShape weight' weight)
    (hb : ∀ n < c.groups * c.outChannels, (bias' n).Approx (bias n)) :
    BoundsAll c.outputShape.all (nf.conv2dPoint c x' weight' bias') (conv2d c x weight bias)
      (nf.conv2dBoundTensor c x' weight' bias') :=
  boundsAll_map fun _ h => nf.approx_conv2d_point c hx hw hb (Index.mem_all.1 h)

/-- `conv2dGradInputPointBound` bounds the distance from the exact gradient. -/
@[fact "EM-DOT"] theorem approx_conv2d_grad_input_point (hg : ApproxTensor c.outputShape grad' grad)
    (hw : ApproxTensor c.weightShape weight' weight) (i : Index) :
    |(nf.conv2dGradInputPoint c grad' weight' i).value - conv2dGradInput c grad weight i| ≤
      nf.conv2dGradInputPointBound c grad' weight' i :=
  nf.approx_fold_dot (fun _ h => hg _ (readers_within h).1) fun _ h => hw _ (readers_within h).2

/-- `conv2dGradInputBoundTensor` bounds every element. -/
@[fact "EM-DOT"] theorem approx_conv2d_grad_input_tensor (hg : ApproxTensor c.outputShape grad' grad)
    (hw : ApproxTensor c.weightShape weight' weight) :
    BoundsAll c.inputShape.all (nf.conv2dGradInputPoint c grad' weight') (conv2dGradInput c grad weight)
      (nf.conv2dGradInputBoundTensor c grad' weight') :=
  boundsAll_map fun i _ => nf.approx_conv2d_grad_input_point c hg hw i

/-- `conv2dGradWeightPointBound` bounds the distance from the exact gradient. -/
@[fact "EM-DOT"] theorem approx_conv2d_grad_weight_point (hg : ApproxTensor c.outputShape grad' grad)
    (hx : ApproxTensor c.inputShape x' x) {w : Index} (inside : w.Within c.weightShape) :
    |(nf.conv2dGradWeightPoint c grad' x' w).value - conv2dGradWeight c grad x w| ≤
      nf.conv2dGradWeightPointBound c grad' x' w :=
  nf.approx_fold_dot (fun o h => hg o (outputs_within inside.1 h)) fun _ _ => approx_padded_input_read hx _

/-- `conv2dGradWeightBoundTensor` bounds every element. -/
@[fact "EM-DOT"] theorem approx_conv2d_grad_weight_tensor (hg : ApproxTensor c.outputShape grad' grad)
    (hx : ApproxTensor c.inputShape x' x) :
    BoundsAll c.weightShape.all (nf.conv2dGradWeightPoint c grad' x') (conv2dGradWeight c grad x)
      (nf.conv2dGradWeightBoundTensor c grad' x') :=
  boundsAll_map fun _ h => nf.approx_conv2d_grad_weight_point c hg hx (Index.mem_all.1 h)

/-- `conv2dGradBiasPointBound` bounds the distance from the exact gradient. -/
@[fact "EM-RED"] theorem approx_conv2d_grad_bias_point (hg : ApproxTensor c.outputShape grad' grad)
    {channel : Nat} (inside : channel < c.groups * c.outChannels) :
    |(nf.conv2dGradBiasPoint c grad' channel).value - conv2dGradBias c grad channel| ≤
      nf.conv2dGradBiasPointBound c grad' channel :=
  nf.approx_fold_add fun o h => hg o (outputs_within inside h)

/-- `conv2dGradBiasBoundTensor` bounds every element. -/
@[fact "EM-RED"] theorem approx_conv2d_grad_bias_tensor (hg : ApproxTensor c.outputShape grad' grad) :
    BoundsAll (List.range (c.groups * c.outChannels)) (nf.conv2dGradBiasPoint c grad')
      (conv2dGradBias c grad) (nf.conv2dGradBiasBoundTensor c grad') :=
  boundsAll_map fun _ h => nf.approx_conv2d_grad_bias_point c hg (List.mem_range.1 h)

end PyBounds.NF
