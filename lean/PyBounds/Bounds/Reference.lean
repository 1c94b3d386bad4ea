import PyBounds.Lemmas.Rounder
/-! The two rules that the evaluator applies itself, whatever the op: one for measuring from the
float64 reference, and one for a constant that the kernel holds in its own format. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- The exact result is known only through a float64 evaluation of it, so a step's budget is the
kernel's bound plus that evaluation's. -/
@[rule "EM-FLT", assumes "The checker's float64 arithmetic is IEEE 754."]
theorem reference_error {computed reference exact kernel_bound reference_bound : K}
    (kernel : |computed - exact| ≤ kernel_bound) (checker : |reference - exact| ≤ reference_bound) :
    |computed - reference| ≤ kernel_bound + reference_bound := by
  have := abs_sub_le computed exact reference; have := abs_sub_comm exact reference
  grind

/-- A constant of a spec, such as `0.1`, may be rounded before the kernel uses it. -/
@[rule "EM-FLT"] theorem constant_error {r : Rounder} {constant held u eta : K}
    (kernel : r.Rounds constant held) (hu : r.u ≤ u) (heta : r.η ≤ eta) :
    |held - constant| ≤ u * |constant| + eta :=
  kernel.error_le hu heta (Std.le_refl _)

end PyBounds
