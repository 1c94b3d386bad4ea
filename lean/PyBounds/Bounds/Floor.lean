import PyBounds.Export.Attributes
import PyBounds.Foundation.Floor
/-! Rounding down to an integer. It is exact in every format, so only the operand's error matters. -/
namespace PyBounds
variable {K : Type} [OField K] [HasFloor K]

/-- The kernel's result lies between `bottom` and `top`, the floors of the ends of its operand's interval. -/
@[rule "EM-ELEM"] theorem floor_error {x x' x_error bottom top centre : K} (hx : |x' - x| ≤ x_error)
    (hbottom : bottom ≤ (floor (x - x_error) : K)) (htop : (floor (x + x_error) : K) ≤ top) :
    |(floor x' : K) - centre| ≤ greater (top - centre) (centre - bottom) := by
  have := abs_le.1 hx
  have := intCast_le (K := K) (floor_mono (x := x - x_error) (y := x') (by grind))
  have := intCast_le (K := K) (floor_mono (x := x') (y := x + x_error) (by grind))
  rw [abs_le]; grind [greater]

end PyBounds
