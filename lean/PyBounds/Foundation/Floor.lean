import PyBounds.Foundation.Field
/-! Ordered fields with a floor function: all that a concrete rounding function needs. -/
namespace PyBounds
open Lean.Grind

/-- An ordered field in which every number lies between two consecutive integers. -/
class HasFloor (K : Type) [OField K] where
  /-- The greatest integer that does not exceed `x`. -/
  floor : K → Int
  floor_le (x : K) : (floor x : K) ≤ x
  lt_floor_add_one (x : K) : x < (floor x : K) + 1

export HasFloor (floor floor_le lt_floor_add_one)

instance : HasFloor Rat where
  floor := Rat.floor
  floor_le := Rat.floor_le
  lt_floor_add_one x := by have := Rat.lt_floor_add_one x; rwa [Rat.intCast_add] at this

variable {K : Type} [OField K]

theorem intCast_le {m n : Int} (h : m ≤ n) : (m : K) ≤ n := by
  obtain ⟨k, rfl⟩ := Int.le.dest h
  have := natCast_nonneg (K := K) k
  rw [Ring.intCast_add, Ring.intCast_natCast]; grind

theorem intCast_add_one_le {m n : Int} (h : m < n) : (m : K) + 1 ≤ n := by
  have := intCast_le (K := K) (Int.add_one_le_of_lt h)
  rwa [Ring.intCast_add, Ring.intCast_one] at this

/-- Integers are a whole unit apart. -/
theorem le_of_intCast_lt_add_one {m n : Int} (h : (m : K) < n + 1) : m ≤ n :=
  Int.not_lt.1 fun lt => by have := intCast_add_one_le (K := K) lt; grind

variable [HasFloor K]

/-- The least integer that is not below `x`. -/
def ceil (x : K) : Int := -floor (-x)

theorem le_ceil (x : K) : x ≤ (ceil x : K) := by
  have := floor_le (-x); rw [ceil, Ring.intCast_neg]; grind

theorem ceil_lt_add_one (x : K) : (ceil x : K) < x + 1 := by
  have := lt_floor_add_one (-x); rw [ceil, Ring.intCast_neg]; grind

theorem le_floor {n : Int} {x : K} : n ≤ floor x ↔ (n : K) ≤ x :=
  ⟨fun h => Std.le_trans (intCast_le h) (floor_le x),
    fun h => le_of_intCast_lt_add_one (Std.lt_of_le_of_lt h (lt_floor_add_one x))⟩

theorem ceil_le {n : Int} {x : K} : ceil x ≤ n ↔ x ≤ (n : K) :=
  ⟨fun h => Std.le_trans (le_ceil x) (intCast_le h),
    fun h => le_of_intCast_lt_add_one (K := K) (by have := ceil_lt_add_one x; grind)⟩

theorem floor_mono {x y : K} (h : x ≤ y) : floor x ≤ floor y := le_floor.2 (Std.le_trans (floor_le x) h)
theorem ceil_mono {x y : K} (h : x ≤ y) : ceil x ≤ ceil y := ceil_le.2 (Std.le_trans h (le_ceil y))

theorem floor_intCast (n : Int) : floor (n : K) = n :=
  Int.le_antisymm (le_of_intCast_lt_add_one (K := K) (by have := floor_le (n : K); grind))
    (le_floor.2 (Std.le_refl _))

theorem ceil_intCast (n : Int) : ceil (n : K) = n := by
  rw [ceil, ← Ring.intCast_neg, floor_intCast, Int.neg_neg]

end PyBounds
