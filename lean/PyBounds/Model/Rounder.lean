import PyBounds.Export.Attributes
import PyBounds.Float.Format
/-! What one rounding step of a kernel may do. Every other model is built from this relation. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- A format, with what is known of how a kernel rounds to it. -/
structure Rounder where
  format : Format
  /-- The direction is not fixed to nearest: either neighbour may result. -/
  directed : Bool := false
  /-- A subnormal result may become zero. -/
  flush : Bool := false

namespace Rounder

/-- The unit roundoff: the greatest relative error of a step in the normal range. -/
def u (r : Rounder) : K := pow2 (if r.directed then 1 - r.format.precision else -r.format.precision)

/-- The underflow unit: the greatest absolute error of a step below the normal range. -/
def η (r : Rounder) : K :=
  pow2 (if r.flush then r.format.minExponent
    else if r.directed then r.format.leastExponent else r.format.leastExponent - 1)

/-- The values that a step must leave alone: those of the format, less any that it may flush. -/
def Keeps (r : Rounder) (x : K) : Prop :=
  r.format.Representable x ∧ (r.flush → x = 0 ∨ r.format.minNormal ≤ |x|)

/-- A step whose exact result is `x` may deliver `y`. The step may also round to a wider format, or
not at all, so a fused kernel meets this relation too. Overflow is ruled out separately. -/
@[model] structure Rounds (r : Rounder) (x y : K) : Prop where
  normal : r.format.minNormal ≤ |x| → |y - x| ≤ r.u * |x|
  subnormal : |x| < r.format.minNormal → |y - x| ≤ r.η
  /-- Rounding never crosses a value of the format. -/
  above : ∀ z, r.Keeps z → z ≤ x → z ≤ y
  below : ∀ z, r.Keeps z → x ≤ z → y ≤ z
  /-- Rounding removes low bits and never adds any. -/
  grid : ∀ e, OnGrid e x → OnGrid e y

end Rounder
end PyBounds
