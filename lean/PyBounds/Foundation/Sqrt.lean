import PyBounds.Foundation.Log
/-! The square root and its reciprocal. -/
namespace PyBounds
open Lean.Grind Std

/-- The square root, taken to be zero below zero. -/
noncomputable def sqrt (x : Real) : Real := if 0 < x then exp (log x / 2) else 0

/-- The reciprocal square root. It means something only for a positive argument. -/
noncomputable def rsqrt (x : Real) : Real := 1 / sqrt x

theorem sqrt_pos {x : Real} (h : 0 < x) : 0 < sqrt x := by rw [sqrt, if_pos h]; exact exp_pos _
theorem sqrt_of_nonpos {x : Real} (h : x ≤ 0) : sqrt x = 0 := if_neg (by grind)
theorem sqrt_nonneg (x : Real) : 0 ≤ sqrt x := by have := @sqrt_pos x; have := @sqrt_of_nonpos x; grind

theorem sqrt_mul_self {x : Real} (h : 0 ≤ x) : sqrt x * sqrt x = x := by
  by_cases pos : 0 < x
  · rw [sqrt, if_pos pos, ← exp_add, show log x / 2 + log x / 2 = log x by grind, exp_log pos]
  · rw [sqrt_of_nonpos (by grind)]; grind

attribute [irreducible] sqrt

private theorem le_of_squares {a b : Real} (hb : 0 ≤ b) (h : a * a ≤ b * b) : a ≤ b :=
  Classical.byContradiction fun _ => by
    have := mul_pos (a := a - b) (b := a + b) (by grind) (by grind); grind

theorem sqrt_le {x b : Real} (hb : 0 ≤ b) (h : x ≤ b * b) : sqrt x ≤ b := by
  by_cases hx : 0 ≤ x
  · exact le_of_squares hb (by rwa [sqrt_mul_self hx])
  · rwa [sqrt_of_nonpos (by grind)]

theorem le_sqrt {a x : Real} (h : a * a ≤ x) : a ≤ sqrt x :=
  le_of_squares (sqrt_nonneg x) (by
    rwa [sqrt_mul_self (by have := OrderedRing.sq_nonneg (a := a); grind)])

theorem sqrt_le_sqrt {x y : Real} (h : x ≤ y) : sqrt x ≤ sqrt y := by
  by_cases hy : 0 ≤ y
  · exact sqrt_le (sqrt_nonneg y) (by rwa [sqrt_mul_self hy])
  · rw [sqrt_of_nonpos (x := x) (by grind)]; exact sqrt_nonneg y

theorem rsqrt_pos {x : Real} (h : 0 < x) : 0 < rsqrt x := div_pos (by grind) (sqrt_pos h)

theorem rsqrt_le_rsqrt {x y : Real} (hx : 0 < x) (h : x ≤ y) : rsqrt y ≤ rsqrt x :=
  div_le_div (le_refl _) (by grind) (sqrt_pos hx) (sqrt_le_sqrt h)

/-- A square root about halves a relative error. -/
theorem abs_sqrt_sub_sqrt_le {x' x ρ : Real} (hx : 0 ≤ x) (h : |x' - x| ≤ ρ * x) (hρ : 0 ≤ ρ) (small : ρ ≤ 1) :
    |sqrt x' - sqrt x| ≤ ρ / (2 - ρ) * sqrt x := by
  rw [abs_le] at h ⊢
  have t0 : 0 ≤ ρ / (2 - ρ) := div_nonneg hρ (by grind)
  have ht : ρ / (2 - ρ) * (2 - ρ) = ρ := by have : 2 - ρ ≠ 0 := by grind
                                            grind
  have tρ : ρ / (2 - ρ) ≤ ρ := (div_le_iff (by grind)).2 (by
    have := mul_nonneg hρ (b := 1 - ρ) (by grind); grind)
  generalize ρ / (2 - ρ) = t at *
  have square (c : Real) : c * sqrt x * (c * sqrt x) = c * c * x := by have := sqrt_mul_self hx; grind
  have high : 1 + ρ ≤ (1 + t) * (1 + t) := by have := mul_nonneg t0 hρ; have := mul_nonneg t0 t0; grind
  have low : (1 - t) * (1 - t) ≤ 1 - ρ := by have := mul_le_mul_left tρ t0; grind
  clear ht
  have up : sqrt x' ≤ (1 + t) * sqrt x := sqrt_le (mul_nonneg (by grind) (sqrt_nonneg x)) (by
    rw [square]; have := mul_le_mul_right high hx; clear square; grind)
  have down : (1 - t) * sqrt x ≤ sqrt x' := le_sqrt (by
    rw [square]; have := mul_le_mul_right low hx; clear square; grind)
  clear square; grind

/-- So does a reciprocal square root. -/
theorem abs_rsqrt_sub_rsqrt_le {x' x ρ : Real} (hx : 0 < x) (h : |x' - x| ≤ ρ * x) (hρ : 0 ≤ ρ) (small : ρ < 1) :
    |rsqrt x' - rsqrt x| ≤ ρ / (2 * (1 - ρ)) * rsqrt x := by
  have near := abs_sqrt_sub_sqrt_le (le_of_lt hx) h hρ (le_of_lt small)
  have s := sqrt_pos hx
  have gap : 0 < (2 * (1 - ρ)) / (2 - ρ) * sqrt x := mul_pos (div_pos (by grind) (by grind)) s
  have ne : 2 - ρ ≠ 0 ∧ 1 - ρ ≠ 0 ∧ sqrt x ≠ 0 := by clear near gap h; grind
  have low : (2 * (1 - ρ)) / (2 - ρ) * sqrt x ≤ sqrt x' := by
    rw [show (2 * (1 - ρ)) / (2 - ρ) = 1 - ρ / (2 - ρ) by clear near gap h; grind]
    have := (abs_le.1 near).1; clear near gap h; generalize ρ / (2 - ρ) = t at *; grind
  have s' := lt_of_lt_of_le gap low
  have ratio := div_le_div near (le_trans (abs_nonneg _) near) gap low
  rw [show ρ / (2 - ρ) * sqrt x / (2 * (1 - ρ) / (2 - ρ) * sqrt x) = ρ / (2 * (1 - ρ)) by
    clear near gap h low ratio; grind] at ratio
  rw [show rsqrt x' - rsqrt x = (sqrt x - sqrt x') / sqrt x' * rsqrt x by
      unfold rsqrt; have := Preorder.ne_of_gt s'; clear near gap h low ratio; grind,
    abs_mul, abs_div, abs_sub_comm, abs_of_nonneg (le_of_lt s'), abs_of_nonneg (le_of_lt (rsqrt_pos hx))]
  exact mul_le_mul_right ratio (le_of_lt (rsqrt_pos hx))

end PyBounds
