import PyBounds.Lemmas.Rounder
import PyBounds.Model.Accumulate
/-! A matrix unit never sees an operand as smaller than it is. -/
namespace PyBounds
variable {K : Type} [OField K]

theorem abs_le_raised (least x : K) : |x| ≤ raised least x := by grind [raised, greater]

end PyBounds
