import PyBounds.Export.Attributes
import PyBounds.Lemmas.Convolution
/-! The gradients in `Model/Convolution.lean` are the gradients of `conv2d`.

Weigh the outputs by `grad` and add them. The total is affine in each of the input, the weight and the
bias, and `conv2d_adjoint_input` and `conv2d_adjoint_weight` give its coefficients. -/
namespace PyBounds
variable {K : Type} [OField K] {ι κ : Type}

private theorem sum_zero (ks : List ι) : (sumOver ks fun _ => (0 : K)) = 0 := by
  rw [sumOver_const]; grind

private theorem sum_swap (ks : List ι) (ls : List κ) (f : ι → κ → K) :
    (sumOver ks fun k => sumOver ls (f k)) = sumOver ls fun l => sumOver ks (f · l) := by
  induction ks with
  | nil => exact (sum_zero ls).symm
  | cons k ks ih => simp only [sumOver_cons, sumOver_add, ih]

private theorem sum_filter (ks : List ι) (keep : ι → Bool) (f : ι → K) :
    sumOver (ks.filter keep) f = sumOver ks fun k => if keep k then f k else 0 := by
  induction ks with
  | nil => rfl
  | cons k ks ih => rw [List.filter_cons]; split <;> simp [*]; grind

private theorem sum_range_pick (n j : Nat) (f : Nat → K) (others : ∀ k, k ≠ j → f k = 0) :
    sumOver (List.range n) f = if j < n then f j else 0 := by
  induction n with
  | zero => rfl
  | succ n ih => have := others n; rw [List.range_succ, sumOver_append, ih]; simp; grind

private theorem sum_all (shape : Index) (f : Index → K) :
    sumOver shape.all f = sumOver (List.range shape.outer) fun n => sumOver (List.range shape.channel) fun c =>
      sumOver (List.range shape.row) fun h => sumOver (List.range shape.column) fun w => f ⟨n, c, h, w⟩ := by
  simp only [Index.all, sumOver_flatMap, sumOver_map]

private theorem sum_all_pick (shape j : Index) (f : Index → K) :
    (sumOver shape.all fun i => if j = i then f i else 0) = getAtOrZero 0 shape f j := by
  obtain ⟨n, c, h, w⟩ := j
  rw [sum_all, sum_range_pick _ n, sum_range_pick _ c, sum_range_pick _ h, sum_range_pick _ w]
  · grind [getAtOrZero, Index.Within]
  all_goals intro k other; simp [Ne.symm other, sum_zero]

variable (c : Conv2d) (grad x weight : Index → K) (bias : Nat → K)

private theorem sum_outputs (f : Index → K) : sumOver c.outputShape.all f =
    sumOver (List.range (c.groups * c.outChannels)) fun n => sumOver (c.outputs n) f := by
  rw [sum_all, sum_swap]
  simp [Conv2d.outputs, sumOver_map, sum_all, Conv2d.outputShape, Lean.Grind.AddCommMonoid.add_zero]

private theorem sum_taps (f : Index → K) : sumOver c.weightShape.all f =
    sumOver (List.range (c.groups * c.outChannels)) fun n => sumOver (c.taps n) f := by
  simp [Conv2d.taps, sumOver_map, sum_all, Conv2d.weightShape, Lean.Grind.AddCommMonoid.add_zero]

/-- The weighted total of the outputs has `conv2dGradBias` and `conv2dGradWeight` for its
coefficients in the bias and the weight. -/
@[fact "EM-DOT"] theorem conv2d_adjoint_weight :
    (sumOver c.outputShape.all fun o => grad o * conv2d c x weight bias o) =
      (sumOver (List.range (c.groups * c.outChannels)) fun n => conv2dGradBias c grad n * bias n) +
        sumOver c.weightShape.all fun w => conv2dGradWeight c grad x w * weight w := by
  rw [sum_outputs, sum_taps, ← sumOver_add]
  refine sumOver_congr fun n _ => ?_
  have weights : (sumOver (c.taps n) fun w => conv2dGradWeight c grad x w * weight w) =
      sumOver (c.taps n) fun w => sumOver (c.outputs n) fun o =>
        grad o * (c.paddedInputRead 0 x (c.source o w) * weight w) := sumOver_congr fun w tap => by
    obtain ⟨_, _, rfl⟩ := List.mem_map.1 tap
    simp only [conv2dGradWeight, ← sumOver_mul_right, Lean.Grind.Semiring.mul_assoc]
  rw [weights, sum_swap, conv2dGradBias, ← sumOver_mul_right, ← sumOver_add]
  refine sumOver_congr fun o output => ?_
  obtain ⟨_, _, rfl⟩ := List.mem_map.1 output
  rw [sumOver_mul_left, conv2d, Lean.Grind.Semiring.left_distrib]

/-- The same total has `conv2dGradInput` for its coefficients in the input. -/
@[fact "EM-DOT"] theorem conv2d_adjoint_input :
    (sumOver c.outputShape.all fun o => grad o * conv2d c x weight bias o) =
      (sumOver (List.range (c.groups * c.outChannels)) fun n => conv2dGradBias c grad n * bias n) +
        sumOver c.inputShape.all fun i => conv2dGradInput c grad weight i * x i := by
  rw [conv2d_adjoint_weight]; congr 1
  simp only [conv2dGradInput, conv2dGradWeight, Conv2d.readers, ← sumOver_mul_right, sum_filter]
  rw [sum_swap c.inputShape.all, sumOver_flatMap]
  refine sumOver_congr fun w _ => ?_
  rw [sumOver_map]
  refine sumOver_congr fun o _ => ?_
  simp only [Conv2d.paddedInputRead]
  cases c.unpad (c.source o w) with
  | none => simp [Lean.Grind.Semiring.zero_mul, Lean.Grind.Semiring.mul_zero, sum_zero]
  | some j =>
    rw [Option.elim, ← sum_all_pick, ← sumOver_mul_left, ← sumOver_mul_right]
    exact sumOver_congr fun i _ => by grind

end PyBounds
