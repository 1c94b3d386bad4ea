import PyBounds.Foundation.Floor
import PyBounds.Foundation.Real
/-! The reals have a floor, so the concrete rounding functions apply to them. -/
namespace PyBounds

noncomputable instance Real.hasFloor : HasFloor Real where
  floor x := x.exists_floor.choose
  floor_le x := x.exists_floor.choose_spec.1
  lt_floor_add_one x := x.exists_floor.choose_spec.2

end PyBounds
