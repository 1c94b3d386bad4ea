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

theorem u_pos (r : Rounder) : (0 : K) < r.u := pow2_pos _
theorem η_pos (r : Rounder) : (0 : K) < r.η := pow2_pos _
theorem keeps_zero (r : Rounder) : r.Keeps (0 : K) := ⟨r.format.representable_zero, fun _ => .inl rfl⟩

namespace Rounds
variable {r : Rounder} {x y : K}

/-- Not rounding at all is allowed. -/
@[witness Rounds] theorem refl (r : Rounder) (x : K) : r.Rounds x x := by
  have zero : |x - x| = 0 := by grind [abs]
  exact ⟨fun _ => zero ▸ mul_nonneg (Std.le_of_lt r.u_pos) (abs_nonneg x),
    fun _ => zero ▸ Std.le_of_lt r.η_pos, fun _ _ h => h, fun _ _ h => h, fun _ h => h⟩

/-- The standard model of rounding, with underflow. -/
theorem error (h : r.Rounds x y) : |y - x| ≤ r.u * |x| + r.η := by
  have := mul_nonneg (Std.le_of_lt r.u_pos) (abs_nonneg x)
  have := r.η_pos (K := K); have := h.normal; have := h.subnormal
  grind

/-- The standard model, with any upper bounds in place of the constants. -/
theorem error_le {u η m : K} (h : r.Rounds x y) (hu : r.u ≤ u) (hη : r.η ≤ η) (hm : |x| ≤ m) :
    |y - x| ≤ u * m + η := by
  have := h.error; have := mul_le_mul hu hm (Std.le_of_lt r.u_pos) (abs_nonneg x)
  grind

theorem exact (h : r.Rounds x y) (hx : r.Keeps x) : y = x :=
  Std.le_antisymm (h.below x hx (Std.le_refl _)) (h.above x hx (Std.le_refl _))

theorem zero (h : r.Rounds 0 y) : y = 0 := h.exact r.keeps_zero

theorem nonneg (h : r.Rounds x y) (hx : 0 ≤ x) : 0 ≤ y := h.above 0 r.keeps_zero hx

end Rounds
end Rounder
end PyBounds
