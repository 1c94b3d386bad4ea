import PyBounds.Model.Rounder
/-! What follows at once from the model of one rounding. -/
namespace PyBounds
variable {K : Type} [OField K]

namespace Rounder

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
