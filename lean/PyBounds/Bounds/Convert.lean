import PyBounds.Float.Round
import PyBounds.Lemmas.Function
import PyBounds.Model.Operators
/-! A cast to nearest moves a value no further than the nearest value of the format.

On average that is a third of the relative bound of `cast_error`, which matters in a chain of casts to
a 16-bit format. -/
namespace PyBounds
open Radix
variable {K : Type} [OField K] [HasFloor K] {f : Format}

/-- Rounding to nearest meets the model. -/
@[witness Converts] theorem converts_round (f : Format) {d : Direction} (near : d.isNearest) (x : K) :
    Converts f x (f.round d x) := by
  intro z hz
  have half : |f.round d x - x| ≤ f.ulp x / 2 := Generic.round_error_nearest (Direction.nearestRnd near) x
  by_cases zero : x = 0
  · rw [zero, f.round_zero, show (0 : K) - 0 = 0 by grind, abs_zero]; exact abs_nonneg _
  have grid (d : Direction) : OnGrid (f.fexp (binary.mag x)) (f.round d x) := ⟨_, by rw [← binary_pow]; rfl⟩
  rw [Format.ulp, Generic.ulp_of_ne_zero zero, binary_pow, abs_le] at half
  have := (grid .down).add_step_le (grid d); have := (grid d).add_step_le (grid .up)
  have := f.round_down_le x; have := f.le_round_up x
  have := f.le_round .down (x := x) hz; have := f.round_le .up (x := x) hz
  have := f.le_round d (x := x) hz; have := f.round_le d (x := x) hz
  clear grid; grind [abs]

/-- A cast to nearest of a value that carries error. The kernel may also keep more precision. -/
@[rule "EM-ELEM"] theorem cast_nearest_error {x x' z x_error distance spacing : K} (kernel : Converts f x' z)
    (hx : |x' - x| ≤ x_error) (hdistance : |f.round .nearestEven x - x| ≤ distance)
    (hspacing : ∀ t, |t| ≤ |x| + x_error → f.ulp t ≤ spacing) :
    |z - x| ≤ x_error + lesser (distance + x_error) (spacing / 2) := by
  have := kernel _ (f.representable_round .nearestEven x)
  have := kernel _ (f.representable_round .nearestEven x')
  have : |f.round .nearestEven x' - x'| ≤ f.ulp x' / 2 := Generic.round_error_nearest (Direction.nearestRnd rfl) x'
  have := hspacing x' (by have := abs_le_add x' x; grind)
  have := abs_sub_le (f.round .nearestEven x) x x'; have := abs_sub_comm x x'; have := abs_sub_le z x' x
  clear hspacing; grind [lesser]

/-- A cast to the output's own format, just before the store, changes nothing that is stored. -/
@[rule "EM-ELEM"] theorem store_after_cast (f : Format) (d : Direction) (x : K) :
    f.round d (f.round d x) = f.round d x :=
  f.round_fixes d (f.representable_round d x)

end PyBounds
