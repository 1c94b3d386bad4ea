import PyBounds.Bounds.Functions.Elementary
/-! The complementary error function, by one call that keeps its relative accuracy in the tail. -/
namespace PyBounds

/-- `1 - erf x`, by a call that does not cancel. -/
@[rule "EM-ELEM", assumes "erf lies within 1, and its slope at t is at most 1.13 exp(-t²)."]
theorem erfc_error {erf : Real → Real} {relative absolute x x' y x_error magnitude : Real}
    (function : ErrorFunction erf (113 / 100)) (kernel : Approximates relative absolute (1 - erf x') y)
    (hx : |x' - x| ≤ x_error) (hmagnitude : |1 - erf x| ≤ magnitude) :
    |y - (1 - erf x)| ≤ afterApproximation relative absolute magnitude (erfShift (113 / 100) |x| x_error) := by
  refine kernel.carry ?_ hmagnitude
  rw [show 1 - erf x' - (1 - erf x) = erf x - erf x' by grind only, abs_sub_comm]
  exact function.shift hx (Std.le_refl _)

end PyBounds
