import PyBounds.Float.Round
import PyBounds.Lemmas.Function
import PyBounds.Model.Operators
/-! Addition, subtraction, multiplication, division and casts, on operands that already carry error.

A primed variable is what the kernel holds, and the plain one is what it stands for.

| Step | Carried from the operands | Added by the step |
|---|---|---|
| `x ± y` | `εx + εy` | one rounding |
| `x * y` | `|x| εy + |y| εx + εx εy` | one rounding |
| `x / y` | `(εx + |x / y| εy) / (|y| - εy)` | the division's accuracy and two roundings |
| cast | `εx` | one rounding, or the way to the nearest value of the format |

A step adds nothing if nothing is carried and the format holds its result. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {r : Rounder}

open Classical in
/-- Zero if a step must leave `x` alone, and otherwise one. -/
noncomputable def Rounder.inexact (r : Rounder) (x : K) : K := if r.Keeps x then 0 else 1

/-- The error after one rounding of a result, of at most `magnitude`, that is off by `carried`. -/
@[formula] def afterRounding (u eta inexact magnitude carried : K) : K :=
  if carried + inexact ≤ 0 then 0 else carried + greater (u * (magnitude + carried)) eta

/-- What a product inherits from the errors of its factors. -/
@[formula] def productCarry (x_magnitude x_error y_magnitude y_error : K) : K :=
  (x_magnitude + x_error) * y_error + y_magnitude * x_error

/-- What a quotient inherits from the errors of its operands. `divisor` is at most `|y|`. -/
@[formula] def quotientCarry (magnitude x_error divisor y_error : K) : K :=
  (x_error + magnitude * y_error) / (divisor - y_error)

/-- What a division adds to a quotient of at most `size`, whose dividend is at most `dividend`. -/
@[formula] def divisionCost (u eta relative absolute size dividend : K) : K :=
  compound (compound relative u) u * size + (1 + u) * (dividend + 1) * ((1 + u) * absolute + eta)

variable {u eta inexact magnitude relative absolute divisor x y x' y' z : K}
  {x_error y_error x_magnitude y_magnitude : K}

theorem Rounder.inexact_nonneg (r : Rounder) (x : K) : 0 ≤ r.inexact x := by
  unfold Rounder.inexact; split <;> grind

theorem Rounder.keeps_of_inexact (h : r.inexact x ≤ 0) : r.Keeps x := by
  unfold Rounder.inexact at h; split at h <;> grind

theorem eq_of_abs_sub_nonpos (h : |x' - x| ≤ 0) : x' = x := by grind [abs]

/-- A rounding, such as a cast, of a value that carries error. The kernel may also skip it. -/
@[rule "EM-ELEM"] theorem cast_error (kernel : r.Rounds x' z) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hx : |x' - x| ≤ x_error) (hmagnitude : |x| ≤ magnitude) (hinexact : r.inexact x ≤ inexact) :
    |z - x| ≤ afterRounding u eta inexact magnitude x_error := by
  have := r.inexact_nonneg x; have := abs_nonneg (x' - x)
  unfold afterRounding; split
  · obtain rfl : x' = x := eq_of_abs_sub_nonpos (by grind)
    rw [kernel.exact (r.keeps_of_inexact (by grind))]; grind
  have := mul_le_mul (c := |x'|) (d := magnitude + x_error) hu (by have := abs_le_add x' x; grind)
    (le_of_lt r.u_pos) (abs_nonneg x')
  have := kernel.normal; have := kernel.subnormal; have := abs_sub_le z x' x
  grind [greater]

/-- An addition, rounded or fused into the next step. -/
@[rule "EM-ELEM"] theorem add_error (kernel : r.Rounds (x' + y') z) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error) (hmagnitude : |x + y| ≤ magnitude)
    (hinexact : r.inexact (x + y) ≤ inexact) :
    |z - (x + y)| ≤ afterRounding u eta inexact magnitude (x_error + y_error) :=
  cast_error kernel hu heta (by rw [abs_le] at hx hy ⊢; grind) hmagnitude hinexact

/-- A subtraction, rounded or fused into the next step. -/
@[rule "EM-ELEM"] theorem subtract_error (kernel : r.Rounds (x' - y') z) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error) (hmagnitude : |x - y| ≤ magnitude)
    (hinexact : r.inexact (x - y) ≤ inexact) :
    |z - (x - y)| ≤ afterRounding u eta inexact magnitude (x_error + y_error) :=
  cast_error kernel hu heta (by rw [abs_le] at hx hy ⊢; grind) hmagnitude hinexact

/-- The exact product of two values that carry error. -/
@[rule "EM-ELEM"] theorem product_carry (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error)
    (hxm : |x| ≤ x_magnitude) (hym : |y| ≤ y_magnitude) :
    |x' * y' - x * y| ≤ productCarry x_magnitude x_error y_magnitude y_error := by
  have := abs_mul_le (x := x') (a := x_magnitude + x_error) (by have := abs_le_add x' x; grind) hy
  have := abs_mul_le hym hx
  have := abs_add (x' * (y' - y)) (y * (x' - x))
  rw [show x' * y' - x * y = x' * (y' - y) + y * (x' - x) by grind, productCarry]; grind

/-- A multiplication, rounded or fused into the next step. -/
@[rule "EM-ELEM"] theorem multiply_error (kernel : r.Rounds (x' * y') z) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error) (hxm : |x| ≤ x_magnitude) (hym : |y| ≤ y_magnitude)
    (hinexact : r.inexact (x * y) ≤ inexact) :
    |z - x * y| ≤ afterRounding u eta inexact (x_magnitude * y_magnitude)
      (productCarry x_magnitude x_error y_magnitude y_error) :=
  cast_error kernel hu heta (product_carry hx hy hxm hym) (abs_mul_le hxm hym) hinexact

/-- The exact quotient of two values that carry error, where the divisor cannot be zero. -/
theorem quotient_carry (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error) (hmagnitude : |x / y| ≤ magnitude)
    (hdivisor : divisor ≤ |y|) (apart : y_error < divisor) :
    |x' / y' - x / y| ≤ quotientCarry magnitude x_error divisor y_error := by
  have low : divisor - y_error ≤ |y'| := by have := abs_le_add y y'; rw [abs_sub_comm] at this; grind
  have := abs_nonneg (y' - y); have := abs_zero (K := K)
  have : y ≠ 0 := by grind
  have : y' ≠ 0 := by grind
  have top : |(x' - x) + -(x / y * (y' - y))| ≤ x_error + magnitude * y_error := by
    have := abs_mul_le hmagnitude hy; have := abs_add (x' - x) (-(x / y * (y' - y)))
    rw [abs_neg] at this; generalize x / y = q at *; grind
  rw [show x' / y' - x / y = ((x' - x) + -(x / y * (y' - y))) / y' by clear top hx hy hmagnitude low; grind, abs_div]
  exact div_le_div top (le_trans (abs_nonneg _) top) (by grind) low

theorem Approximates.scale (h : Approximates relative absolute y z) (hx : |x| ≤ x_magnitude) :
    Approximates relative (x_magnitude * absolute) (x * y) (x * z) := by
  refine ⟨h.relative_nonneg, mul_nonneg (le_trans (abs_nonneg x) hx) h.absolute_nonneg, ?_⟩
  have := mul_le_mul_left h.error (abs_nonneg x); have := mul_le_mul_right hx h.absolute_nonneg
  rw [show x * z - x * y = x * (z - y) by grind, abs_mul, abs_mul]; grind

namespace Divides

theorem zero (h : Divides r relative absolute 0 y z) : z = 0 := by
  cases h with
  | quotient _ zero rounds => exact (zero rfl ▸ rounds).zero
  | @reciprocal _ w _ _ rounds => exact ((by grind : 0 * w = 0) ▸ rounds).zero

theorem error_le (h : Divides r relative absolute x y z) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hq : |x / y| ≤ magnitude) (hx : |x| ≤ x_magnitude) :
    |z - x / y| ≤ divisionCost u eta relative absolute magnitude x_magnitude := by
  have u0 : 0 ≤ u := le_trans (le_of_lt r.u_pos) hu
  have eta0 : 0 ≤ eta := le_trans (le_of_lt r.η_pos) heta
  have x0 := le_trans (abs_nonneg x) hx
  have step {a b : K} (h : r.Rounds a b) : Approximates u eta a b := (Approximates.of_rounds h).mono hu heta
  have u1 : 0 ≤ 1 + u := by grind
  refine Approximates.error_le ?_ hq
  cases h with
  | quotient near _ rounds =>
    refine ((near.trans (step rounds)).trans (.refl u0 (le_refl 0) z)).mono (le_refl _) ?_
    have := mul_nonneg (mul_nonneg u1 x0) (b := (1 + u) * absolute + eta)
      (by have := mul_nonneg u1 near.absolute_nonneg; grind)
    clear hq hx near rounds step; grind
  | reciprocal near first second =>
    have := ((near.trans (step first)).scale hx).trans (step second)
    rw [show x * (1 / y) = x / y by clear hq near this; grind] at this
    refine this.mono (le_refl _) ?_
    have := mul_nonneg u1 (mul_nonneg u1 near.absolute_nonneg); have := mul_nonneg u0 eta0
    clear hq hx near first second step; grind

end Divides

/-- A division, or a multiplication by the reciprocal. The divisor's interval must not hold zero. -/
@[rule "EM-ELEM"] theorem divide_error (kernel : Divides r relative absolute x' y' z) (hu : r.u ≤ u)
    (heta : r.η ≤ eta) (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error) (hmagnitude : |x / y| ≤ magnitude)
    (hxm : |x| ≤ x_magnitude) (hdivisor : divisor ≤ |y|) (apart : y_error < divisor) :
    |z - x / y| ≤ if x_magnitude + x_error ≤ 0 then 0 else
      quotientCarry magnitude x_error divisor y_error + divisionCost u eta relative absolute
        (magnitude + quotientCarry magnitude x_error divisor y_error) (x_magnitude + x_error) := by
  have carry := quotient_carry hx hy hmagnitude hdivisor apart
  generalize quotientCarry magnitude x_error divisor y_error = c at *
  split
  · obtain ⟨rfl, rfl⟩ : x = 0 ∧ x' = 0 := by clear hmagnitude hy carry hdivisor; grind [abs]
    rw [kernel.zero, show (0 : K) - 0 / y = 0 by grind, abs_zero]; exact le_refl _
  have := kernel.error_le (magnitude := magnitude + c) (x_magnitude := x_magnitude + x_error) hu heta
    (by have := abs_le_add (x' / y') (x / y); generalize x' / y' = p, x / y = q at *; grind)
    (by have := abs_le_add x' x; clear hmagnitude carry; grind)
  have := abs_sub_le z (x' / y') (x / y)
  generalize x' / y' = p, x / y = q at *; grind

/-- A correctly rounded division is exact if the format holds both the reciprocal and the quotient,
as it does for a power of two. -/
@[rule "EM-ELEM"] theorem divide_exact (kernel : Divides r relative absolute x y z)
    (hinexact : r.inexact (1 / y) + r.inexact (x / y) ≤ inexact) (exact : inexact + relative + absolute ≤ 0) :
    |z - x / y| ≤ 0 := by
  have := r.inexact_nonneg (1 / y); have := r.inexact_nonneg (x / y)
  have facts {a b : K} (h : Approximates relative absolute a b) : b = a ∧ r.Keeps (1 / y) ∧ r.Keeps (x / y) := by
    have := h.relative_nonneg; have := h.absolute_nonneg
    generalize 1 / y = w, x / y = q at *
    obtain ⟨rfl, rfl⟩ : relative = 0 ∧ absolute = 0 := by grind
    exact ⟨eq_of_abs_sub_nonpos (by have := h.error; grind), r.keeps_of_inexact (by grind), r.keeps_of_inexact (by grind)⟩
  suffices z = x / y by rw [this]; generalize x / y = q; grind [abs]
  cases kernel with
  | quotient near _ rounds => obtain ⟨rfl, _, keeps⟩ := facts near; exact rounds.exact keeps
  | reciprocal near first second =>
    obtain ⟨rfl, inverse, keeps⟩ := facts near
    rw [first.exact inverse, show x * (1 / y) = x / y by clear facts; grind] at second
    exact second.exact keeps

/-- An operand that may be read as zero, if it is below `least`. -/
@[rule "EM-ELEM"] theorem read_error {least : K} (kernel : Reads least x' z) (hx : |x' - x| ≤ x_error)
    (hmagnitude : magnitude = |x|) :
    |z - x| ≤ if least + x_error ≤ magnitude then x_error else greater x_error magnitude := by
  unfold Reads at kernel; grind [abs, greater]

@[witness Reads] theorem reads_flush (f : Format) (x : K) : Reads f.minNormal x (f.flush x) := by
  grind [Reads, Format.flush]

variable [HasFloor K]

/-- Rounding a reciprocal and then a product meets the model. -/
@[witness Divides] theorem divides_by_reciprocal (r : Rounder) (x y : K) :
    Divides r 0 0 x y (r.fl (x * r.fl (1 / y))) :=
  .reciprocal (.refl (le_refl _) (le_refl _) _) (r.rounds_fl _) (r.rounds_fl _)

end PyBounds
