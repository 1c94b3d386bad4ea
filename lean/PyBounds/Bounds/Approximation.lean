import PyBounds.Lemmas.Function
/-! One approximation of a value that is already off: a library's call, a rounding or a change of base. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K]

/-- The error after one approximation of a result, of at most `size`, that is off by `carried`. -/
@[formula] def afterApproximation (relative absolute size carried : K) : K :=
  carried + relative * (size + carried) + absolute

theorem Approximates.carry {ρ α x x' y size carried : K} (h : Approximates ρ α x' y) (near : |x' - x| ≤ carried)
    (hsize : |x| ≤ size) : |y - x| ≤ afterApproximation ρ α size carried := by
  have := h.error_le (le_trans (abs_le_add x' x) (OrderedAdd.add_le_add hsize near))
  have := abs_sub_le y x' x; grind only [afterApproximation]

end PyBounds
