import PyBounds.Foundation.Real.Interest
/-! The exponential. `exp_add` and `one_add_le_exp` determine it, and everything else follows from them. -/
namespace PyBounds
open Lean.Grind Std

/-- The one function with `exp (a + b) = exp a * exp b` and `1 + x ≤ exp x`. -/
noncomputable def exp : Real → Real := Real.exists_exp.choose

theorem exp_add (a b : Real) : exp (a + b) = exp a * exp b := Real.exists_exp.choose_spec.1 a b
theorem one_add_le_exp (x : Real) : 1 + x ≤ exp x := Real.exists_exp.choose_spec.2 x

attribute [irreducible] exp

theorem exp_zero : exp 0 = 1 := by
  have h := exp_add 0 0
  have := one_add_le_exp 0
  rw [show (0 : Real) + 0 = 0 by grind] at h
  have : exp 0 ≠ 0 := by grind
  grind

theorem exp_mul_exp_neg (x : Real) : exp x * exp (-x) = 1 := by
  rw [← exp_add, show x + -x = 0 by grind, exp_zero]

theorem exp_pos (x : Real) : 0 < exp x := by
  have h := exp_add (x / 2) (x / 2)
  rw [show x / 2 + x / 2 = x by grind] at h
  have := OrderedRing.sq_nonneg (a := exp (x / 2))
  have := exp_mul_exp_neg x
  have : exp x ≠ 0 := by grind
  grind

theorem exp_nonneg (x : Real) : 0 ≤ exp x := le_of_lt (exp_pos x)
theorem exp_ne_zero (x : Real) : exp x ≠ 0 := Preorder.ne_of_gt (exp_pos x)
theorem abs_exp (x : Real) : |exp x| = exp x := abs_of_nonneg (exp_nonneg x)
theorem exp_neg (x : Real) : exp (-x) = 1 / exp x := by have := exp_mul_exp_neg x; grind

theorem exp_eq_mul (x y : Real) : exp y = exp x * exp (y - x) := by
  rw [← exp_add]; congr 1; grind

theorem exp_sub (a b : Real) : exp (a - b) = exp a / exp b := by
  have := exp_eq_mul b a; have := exp_ne_zero b; grind

theorem exp_nat_mul (n : Nat) (x : Real) : exp (n * x) = exp x ^ n := by
  induction n with
  | zero => rw [show ((0 : Nat) : Real) * x = 0 by grind, exp_zero, Semiring.pow_zero]
  | succ n ih => rw [Semiring.pow_succ, ← ih, ← exp_add]; congr 1; clear ih; grind

/-- The exponential lies above each of its tangents. -/
theorem exp_tangent (x y : Real) : exp x * (1 + (y - x)) ≤ exp y :=
  exp_eq_mul x y ▸ mul_le_mul_left (one_add_le_exp _) (exp_nonneg x)

theorem exp_lt_exp {x y : Real} (h : x < y) : exp x < exp y := by
  have := exp_tangent x y; have := mul_pos (exp_pos x) (b := y - x) (by grind); grind

theorem exp_le_exp {x y : Real} (h : x ≤ y) : exp x ≤ exp y := by
  have := exp_tangent x y; have := mul_nonneg (exp_nonneg x) (b := y - x) (by grind); grind

theorem le_of_exp_le {x y : Real} (h : exp x ≤ exp y) : x ≤ y := by
  have := @exp_lt_exp y x; grind

theorem exp_injective {x y : Real} (h : exp x = exp y) : x = y :=
  le_antisymm (le_of_exp_le (by grind)) (le_of_exp_le (by grind))

theorem exp_le_one {x : Real} (h : x ≤ 0) : exp x ≤ 1 := exp_zero ▸ exp_le_exp h
theorem one_le_exp {x : Real} (h : 0 ≤ x) : 1 ≤ exp x := exp_zero ▸ exp_le_exp h

theorem exp_mul_one_sub_le (d : Real) : exp d * (1 - d) ≤ 1 := by
  have := exp_tangent d 0; rw [exp_zero] at this; grind

theorem exp_le_inv_one_sub {d : Real} (h : d < 1) : exp d ≤ 1 / (1 - d) :=
  (le_div_iff (by grind)).2 (exp_mul_one_sub_le d)

theorem exp_sub_one_le {d : Real} (h : d < 1) : exp d - 1 ≤ d / (1 - d) := by
  have := exp_mul_one_sub_le d; rw [le_div_iff (by grind)]; grind

theorem abs_exp_sub_one_le_exp {d e : Real} (h : |d| ≤ e) : |exp d - 1| ≤ exp e - 1 := by
  rw [abs_le] at h ⊢
  have := exp_le_exp h.2; have := one_add_le_exp d; have := one_add_le_exp e; grind

/-- An absolute error in the argument is a relative error in the result. -/
theorem abs_exp_sub_one_le {d e : Real} (h : |d| ≤ e) (small : e < 1) : |exp d - 1| ≤ e / (1 - e) :=
  le_trans (abs_exp_sub_one_le_exp h) (exp_sub_one_le small)

theorem abs_exp_sub_exp_le_exp {x' x e : Real} (h : |x' - x| ≤ e) :
    |exp x' - exp x| ≤ exp x * (exp e - 1) := by
  rw [show exp x' - exp x = exp x * (exp (x' - x) - 1) by have := exp_eq_mul x x'; grind, abs_mul, abs_exp]
  exact mul_le_mul_left (abs_exp_sub_one_le_exp h) (exp_nonneg x)

end PyBounds
