import PyBounds.Float.Round
/-! Rounding to nearest gives a nearest value (`Format.round_nearest`), and treats both signs alike
(`Format.round_neg`). Distinct values lie a unit in the last place apart (`Format.ulp_le_gap`). -/
namespace PyBounds
open Lean.Grind Radix
variable {K : Type} [OField K]

theorem NearestRnd.le {rnd : K → Int} (near : NearestRnd rnd) (x : K) (n : Int) :
    |(rnd x : K) - x| ≤ |(n : K) - x| := by
  have := near x
  rcases Int.lt_trichotomy n (rnd x) with apart | same | apart
  · have := intCast_add_one_le (K := K) apart; grind [abs]
  · rw [same]; exact Std.le_refl _
  · have := intCast_add_one_le (K := K) apart; grind [abs]

variable [HasFloor K]

/-- Rounding to nearest even treats both signs alike. -/
theorem Direction.nearestEven_neg (x : K) : nearestEven.rnd (-x) = -nearestEven.rnd x := by
  have lo := floor_le x; have hi := lt_floor_add_one x
  by_cases whole : x = (floor x : K)
  · rw [whole, ← Ring.intCast_neg, (validRnd _).intCast, (validRnd _).intCast]
  have cast : ((-floor x - 1 : Int) : K) = -(floor x : K) - 1 := by
    rw [Ring.intCast_sub, Ring.intCast_neg, Ring.intCast_one]
  have mirror : floor (-x) = -floor x - 1 := Int.le_antisymm
    (le_of_intCast_lt_add_one (K := K) (by have := floor_le (-x); grind)) (le_floor.2 (by grind))
  simp only [rnd, nearest, mirror, cast, decide_eq_true_eq]
  generalize (floor x : K) = below at *
  clear cast mirror; grind

/-- To nearest, the result is at least as close as any other rounding of `x`. -/
theorem Generic.round_nearest_le {β : Radix} {fexp : Int → Int} {rnd : K → Int}
    (near : NearestRnd rnd) (other : K → Int) (x : K) :
    |round β fexp rnd x - x| ≤ |round β fexp other x - x| := by
  simp only [round]
  have pos := β.pow_pos (K := K) (fexp (β.mag x))
  generalize (β.pow (fexp (β.mag x)) : K) = unit at *
  have scaled (n : Int) : |n * unit - x| = |n - x / unit| * |unit| := by rw [← abs_mul]; congr 1; grind
  rw [scaled, scaled]
  exact mul_le_mul_right (near.le _ _) (abs_nonneg _)

namespace Format
variable (f : Format)

/-- Rounding to nearest even treats both signs alike. -/
theorem round_neg (x : K) : f.round .nearestEven (-x) = -f.round .nearestEven x := by
  simp only [round, Generic.round_neg, Direction.nearestEven_neg, Int.neg_neg]

/-- No value of the format is closer to `x` than its rounding to nearest. -/
theorem round_nearest {d : Direction} (near : d.isNearest) (x : K) {z : K} (hz : f.Representable z) :
    |f.round d x - x| ≤ |z - x| := by
  have closer (other : Direction) : |f.round d x - x| ≤ |f.round other x - x| :=
    Generic.round_nearest_le (Direction.nearestRnd near) _ x
  by_cases below : z ≤ x
  · refine Std.le_trans (closer .down) ?_
    have := f.le_round .down hz below; have := f.round_down_le x
    clear closer; grind [abs]
  · refine Std.le_trans (closer .up) ?_
    have := f.round_le .up (x := x) hz (by grind); have := f.le_round_up x
    clear closer; grind [abs]

/-- Roundings of numbers that are no smaller than `m` are equal, or at least its `ulp` apart. -/
theorem ulp_le_gap (d d' : Direction) {m x y : K} (hx : |m| ≤ |x|) (hy : |m| ≤ |y|)
    (apart : f.round d x < f.round d' y) : f.round d x + f.ulp m ≤ f.round d' y := by
  by_cases zero : m = 0
  · rw [zero, ulp, Generic.ulp_zero]; grind
  have grid (d : Direction) {x : K} (h : |m| ≤ |x|) : OnGrid (f.fexp (binary.mag m)) (f.round d x) :=
    OnGrid.mono (e := f.fexp (binary.mag x)) ⟨_, by rw [← binary_pow]; rfl⟩
      (by have := binary.mag_mono zero h; unfold fexp; omega)
  rw [ulp, Generic.ulp_of_ne_zero zero, binary_pow]
  exact (grid d hx).add_step_le (grid d' hy) apart

end Format
end PyBounds
