import PyBounds.Float.Format
import PyBounds.Foundation.Floor
/-! Whole multiples of a power of two, and which of them a format can hold. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K]

theorem pow2_nonneg (e : Int) : (0 : K) ≤ pow2 e := Std.le_of_lt (pow2_pos e)

theorem pow2_lt_pow2 {a b : Int} (h : a < b) : (pow2 a : K) < pow2 b := by
  have := pow2_le_pow2 (K := K) (Int.add_one_le_of_lt h); have := pow2_pos (K := K) a
  rw [pow2_succ] at *; grind

namespace OnGrid
variable {e e' : Int} {x y : K}

theorem zero (e : Int) : OnGrid e (0 : K) := ⟨0, by grind⟩
theorem self (e : Int) : OnGrid e (pow2 e : K) := ⟨1, by grind⟩
theorem intCast (n : Int) : OnGrid 0 (n : K) := ⟨n, by rw [pow2_zero]; grind⟩

theorem neg : OnGrid e x → OnGrid e (-x)
  | ⟨m, h⟩ => ⟨-m, by rw [Ring.intCast_neg]; grind⟩

theorem abs (h : OnGrid e x) : OnGrid e |x| := by
  unfold PyBounds.abs; split
  · exact h
  · exact h.neg

theorem add : OnGrid e x → OnGrid e y → OnGrid e (x + y)
  | ⟨m, hx⟩, ⟨n, hy⟩ => ⟨m + n, by rw [Ring.intCast_add]; grind⟩

theorem sub (hx : OnGrid e x) (hy : OnGrid e y) : OnGrid e (x - y) :=
  Ring.sub_eq_add_neg x y ▸ hx.add hy.neg

theorem mul : OnGrid e x → OnGrid e' y → OnGrid (e + e') (x * y)
  | ⟨m, hx⟩, ⟨n, hy⟩ => ⟨m * n, by rw [Ring.intCast_mul, pow2_add]; grind⟩

/-- A point of a grid is a point of every finer one. -/
theorem mono (h : OnGrid e x) (finer : e' ≤ e) : OnGrid e' x := by
  obtain ⟨m, rfl⟩ := h
  obtain ⟨k, rfl⟩ := Int.le.dest finer
  refine ⟨m * 2 ^ k, ?_⟩
  rw [pow2_add, pow2_natCast, Ring.intCast_mul, Ring.intCast_pow, show ((2 : Int) : K) = 2 by grind]
  generalize (2 : K) ^ k = p; grind

/-- Distinct points of a grid are at least a step apart. -/
theorem add_step_le : OnGrid e x → OnGrid e y → x < y → x + pow2 e ≤ y
  | ⟨m, hx⟩, ⟨n, hy⟩, h => by
    have lt : m < n := Int.not_le.1 fun le => by
      have := mul_le_mul_right (intCast_le (K := K) le) (pow2_nonneg e); grind
    have := mul_le_mul_right (intCast_add_one_le (K := K) lt) (pow2_nonneg e); grind

theorem step_le_abs (h : OnGrid e x) (ne : x ≠ 0) : pow2 e ≤ |x| := by
  have := (zero e).add_step_le h.abs (by grind [PyBounds.abs]); grind

end OnGrid

namespace Format
variable {f g : Format} {x : K}

theorem leastExponent_le (f : Format) : f.leastExponent ≤ f.minExponent := by
  have := f.precision_pos; unfold leastExponent; omega

theorem minNormal_pos (f : Format) : (0 : K) < f.minNormal := pow2_pos _

theorem representable_pow2 {e : Int} (h : f.leastExponent ≤ e) : f.Representable (pow2 e : K) :=
  ⟨e, h, .self e, by rw [abs_of_nonneg (pow2_nonneg e)]; exact pow2_le_pow2 (by omega)⟩

theorem representable_minNormal (f : Format) : f.Representable (f.minNormal : K) :=
  representable_pow2 f.leastExponent_le

namespace Representable

theorem neg : f.Representable x → f.Representable (-x)
  | ⟨e, least, grid, size⟩ => ⟨e, least, grid.neg, by rwa [abs_neg]⟩

/-- Every value is a multiple of the least positive one. -/
theorem onGrid : f.Representable x → OnGrid f.leastExponent x
  | ⟨_, least, grid, _⟩ => grid.mono least

/-- A format with more digits and a finer least step holds the same values. -/
theorem widen (digits : f.precision ≤ g.precision) (range : g.leastExponent ≤ f.leastExponent) :
    f.Representable x → g.Representable x
  | ⟨e, least, grid, size⟩ => ⟨e, by omega, grid, Std.le_trans size (pow2_le_pow2 (by omega))⟩

/-- A format that has the digits and the range of two others together holds their products. -/
theorem mul {h : Format} {y : K} (digits : f.precision + g.precision ≤ h.precision)
    (range : h.leastExponent ≤ f.leastExponent + g.leastExponent) :
    f.Representable x → g.Representable y → h.Representable (x * y)
  | ⟨a, _, gridX, sizeX⟩, ⟨b, _, gridY, sizeY⟩ => ⟨a + b, by omega, gridX.mul gridY,
    Std.le_trans (abs_mul_le sizeX sizeY) (by rw [← pow2_add]; exact pow2_le_pow2 (by omega))⟩

end Representable
end Format
end PyBounds
