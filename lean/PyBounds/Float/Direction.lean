import PyBounds.Foundation.Floor
/-! Ways to round a number to an integer. Scaled by a unit in the last place, they round to a format. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K]

/-- `rnd` is monotone and leaves integers alone. -/
structure ValidRnd (rnd : K → Int) : Prop where
  mono {x y : K} : x ≤ y → rnd x ≤ rnd y
  intCast (n : Int) : rnd (n : K) = n

/-- `rnd` gives a nearest integer, with any rule for ties. -/
def NearestRnd (rnd : K → Int) : Prop := ∀ x, |(rnd x : K) - x| ≤ 1 / 2

theorem NearestRnd.valid {rnd : K → Int} (near : NearestRnd rnd) : ValidRnd rnd where
  mono {x y} h := by
    by_cases same : x = y
    · rw [same]; exact Int.le_refl _
    have := abs_le.1 (near x); have := abs_le.1 (near y)
    exact le_of_intCast_lt_add_one (K := K) (by grind)
  intCast n := by
    have := abs_le.1 (near n)
    exact Int.le_antisymm (le_of_intCast_lt_add_one (K := K) (by grind))
      (le_of_intCast_lt_add_one (K := K) (by grind))

/-- The same rounding, seen from the other side of zero. -/
theorem ValidRnd.mirror {rnd : K → Int} (valid : ValidRnd rnd) : ValidRnd fun x : K => -rnd (-x) where
  mono {x y} h := Int.neg_le_neg (valid.mono (by grind))
  intCast n := by rw [← Ring.intCast_neg, valid.intCast, Int.neg_neg]

/-- The rounding directions of IEEE 754. -/
inductive Direction
  | nearestEven | nearestAway | towardZero | up | down
  deriving DecidableEq

/-- Whether the direction gives a nearest value. -/
def Direction.isNearest : Direction → Bool
  | nearestEven | nearestAway => true
  | _ => false

variable [HasFloor K]

theorem ValidRnd.floor_le {rnd : K → Int} (valid : ValidRnd rnd) (x : K) : floor x ≤ rnd x :=
  valid.intCast (floor x) ▸ valid.mono (HasFloor.floor_le x)

theorem ValidRnd.le_ceil {rnd : K → Int} (valid : ValidRnd rnd) (x : K) : rnd x ≤ ceil x :=
  valid.intCast (ceil x) ▸ valid.mono (PyBounds.le_ceil x)

theorem ValidRnd.error {rnd : K → Int} (valid : ValidRnd rnd) (x : K) : |(rnd x : K) - x| ≤ 1 := by
  have := intCast_le (K := K) (valid.floor_le x); have := intCast_le (K := K) (valid.le_ceil x)
  have := lt_floor_add_one x; have := ceil_lt_add_one x
  rw [abs_le]; grind

/-- The nearest integer. Halfway between `n` and `n + 1`, it is the latter if `tieUp n`. -/
def nearest (tieUp : Int → Bool) (x : K) : Int :=
  let n := floor x
  let twice := 2 * (x - n)
  if twice < 1 then n else if 1 < twice ∨ tieUp n then n + 1 else n

theorem nearestRnd_nearest (tieUp : Int → Bool) : NearestRnd (nearest (K := K) tieUp) := fun x => by
  have := floor_le x; have := lt_floor_add_one x
  have := Ring.intCast_add (α := K) (floor x) 1
  rw [abs_le, nearest]; split
  · grind
  split <;> grind

namespace Direction

/-- Rounds to an integer in this direction. -/
def rnd : Direction → K → Int
  | nearestEven => nearest fun n => n % 2 = 1
  | nearestAway => nearest fun n => 0 ≤ n
  | towardZero => fun x => if 0 ≤ x then floor x else ceil x
  | up => ceil
  | down => floor

theorem nearestRnd {d : Direction} (h : d.isNearest) : NearestRnd (d.rnd (K := K)) := by
  cases d <;> first | contradiction | (rw [rnd]; exact nearestRnd_nearest _)

theorem validRnd : ∀ d : Direction, ValidRnd (d.rnd (K := K))
  | nearestEven | nearestAway => (nearestRnd rfl).valid
  | up => ⟨ceil_mono, ceil_intCast⟩
  | down => ⟨floor_mono, floor_intCast⟩
  | towardZero => by
    refine ⟨fun {x y} h => ?_, fun n => by simp only [rnd, floor_intCast, ceil_intCast, ite_self]⟩
    have := floor_mono h; have := ceil_mono h
    have := le_floor (n := 0) (x := y); have := ceil_le (n := 0) (x := x)
    simp only [rnd, Ring.intCast_zero] at *; grind

end Direction
end PyBounds
