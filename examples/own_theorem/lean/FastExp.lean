import PyBounds.Bounds.Softmax.Drift
import PyBounds.Float.Round
import PyBounds.Foundation.Real.Floor
/-! A cheap exponential: the polynomial `(1 + x / 2ᵏ) ^ 2ᵏ`, by squaring `k` times. -/
namespace FastExp
open PyBounds Std

/-- The kernel may hold `y` after it has squared `1 + x / 2ᵏ` so many times. Each step errs by `u`, and none underflows. -/
@[model] inductive Squares (u : Real) (k : Nat) (x : Real) : Nat → Real → Prop
  | start {y} : Approximates u 0 (1 + x / 2 ^ k) y → Squares u k x 0 y
  | square {n y z} : Squares u k x n y → Approximates u 0 (y * y) z → Squares u k x (n + 1) z

private theorem rounded (r : Rounder) {y : Real} (normal : r.format.minNormal ≤ |y|) : Approximates r.u 0 y (r.fl y) :=
  ⟨le_of_lt r.u_pos, le_refl _, by have := (r.rounds_fl y).normal normal; grind only⟩

/-- Real rounding meets the model, at the start -/
@[witness Squares] theorem starts (r : Rounder) (k : Nat) (x : Real) (normal : r.format.minNormal ≤ |1 + x / 2 ^ k|) :
    Squares r.u k x 0 (r.fl (1 + x / 2 ^ k)) := .start (rounded r normal)

/-- and at each squaring. -/
@[witness Squares] theorem squares (r : Rounder) {k n : Nat} {x y : Real} (before : Squares r.u k x n y)
    (normal : r.format.minNormal ≤ |y * y|) : Squares r.u k x (n + 1) (r.fl (y * y)) := .square before (rounded r normal)

/-- Each squaring doubles the error in the exponent, and adds a rounding. -/
private theorem drifts {u x t y : Real} {k n : Nat} (kernel : Squares u k x n y) (ht : x / 2 ^ k = t) (inside : -1 ≤ t) :
    Drifts (2 ^ n * (t * t + 2 * u) - u) 0 (2 ^ n * t) y := by
  induction kernel with
  | start step =>
    have tangent : Approximates (t * t) 0 (exp t) (1 + t) := ⟨by have := Lean.Grind.OrderedRing.sq_nonneg (a := t); grind, le_refl _, by
      have := mul_le_mul_left (exp_mul_one_sub_le t) (c := 1 + t) (by grind only)
      have := one_add_le_exp t; rw [abs_exp, abs_le]; grind only⟩
    rw [Lean.Grind.Semiring.pow_zero, Lean.Grind.Semiring.one_mul t]
    exact ((Drifts.of_approximates tangent).round (ht ▸ step)).mono (by grind only) (by grind only)
  | @square n _ _ _ step ih =>
    rw [Lean.Grind.Semiring.pow_succ]; generalize (2 : Real) ^ n = p at *
    rw [show p * 2 * t = p * t + p * t by grind only]
    exact ((ih.mul ih).round step).mono (by grind only) (by grind only)

/-- The error of the cheap exponential. Up to 64, nothing underflows or overflows in float32. -/
@[rule "EM-FAST", assumes "The kernel squares in a format with the range of float32."]
theorem error {u x y x_size size : Real} {k : Nat} (kernel : Squares u k x k y) (hx : |x| ≤ x_size) (hsize : exp x ≤ size)
    (_range : x_size ≤ 64) (inside : x_size ≤ 2 ^ k) (hu : 0 ≤ u) :
    let drift := x_size * x_size / 2 ^ k + 2 ^ k * (2 * u)
    drift < 1 → |y - exp x| ≤ drift / (1 - drift) * size := by
  intro drift small
  have pos : (0 : Real) < 2 ^ k := lt_of_lt_of_le (by grind only) (one_le_pow (by grind only) k)
  have found := drifts kernel rfl ((le_div_iff pos).2 (by have := abs_le.1 hx; generalize (2 : Real) ^ k = p at *; grind only))
  have square := div_le_div (abs_le.1 (abs_mul_le hx hx)).2 (le_trans (abs_nonneg _) (abs_mul_le hx hx)) pos (le_refl _)
  have same {p : Real} (h : 0 < p) : p * (x / p) = x ∧ p * (x / p * (x / p) + 2 * u) = x * x / p + p * (2 * u) := by
    have : p ≠ 0 := by grind only
    clear found square small; grind only
  rw [(same pos).1, (same pos).2] at found
  have fewer (a : Real) : a - u ≤ a := by clear found square small same; grind only
  have found := found.mono (φ := drift) (le_trans (fewer _) (Lean.Grind.OrderedAdd.add_le_add square (le_refl _))) (le_refl _)
  exact le_trans (found.error_le (le_refl _) small) (by
    rw [Lean.Grind.Semiring.add_zero]
    exact mul_le_mul_left hsize (div_nonneg found.nonneg (by clear square same fewer; grind only)))

end FastExp
