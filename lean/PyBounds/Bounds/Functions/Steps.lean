import PyBounds.Bounds.Approximation
/-! How the errors of a function's steps add up.

Every rule for an elementwise function has the shape `afterApproximation`: the function moves because its
argument is off, and is then computed with a relative and an absolute error. -/
namespace PyBounds
open Std
variable {K : Type} [OField K]

/-- The relative error of a quotient whose divisor errs by `t`. It means something only for `t < 1`. -/
@[formula] def divisorLoss (t : K) : K := t / (1 - t)

variable {ρ ρ' α α' a a' t shift magnitude x x' y z : K}

theorem Rounder.Rounds.approximates {r : Rounder} (h : r.Rounds x y) (hu : r.u ≤ ρ) (heta : r.η ≤ α) :
    Approximates ρ α x y := (Approximates.of_rounds h).mono hu heta

theorem divisorLoss_nonneg (h0 : 0 ≤ t) (h1 : t < 1) : 0 ≤ divisorLoss t := div_nonneg h0 (by grind)

theorem le_divisorLoss (h0 : 0 ≤ t) (h1 : t < 1) : t ≤ divisorLoss t :=
  (le_div_iff (by grind)).2 (by have := mul_nonneg h0 h0; grind)

/-- Dividing by `y` in place of `x`. -/
theorem Approximates.of_divisor (n : K) (pos : 0 < x) (near : |y - x| ≤ t * x) (h0 : 0 ≤ t) (h1 : t < 1) :
    Approximates (divisorLoss t) 0 (n / x) (n / y) := by
  refine ⟨divisorLoss_nonneg h0 h1, le_refl _, ?_⟩
  have gap := mul_pos (a := 1 - t) (by grind) pos
  have low : (1 - t) * x ≤ y := by have := (abs_le.1 near).1; grind
  have y0 := lt_of_lt_of_le gap low
  have ratio := div_le_div near (mul_nonneg h0 (le_of_lt pos)) gap low
  have ne : x ≠ 0 ∧ y ≠ 0 ∧ 1 - t ≠ 0 := by clear near gap low ratio; grind
  rw [show t * x / ((1 - t) * x) = divisorLoss t by unfold divisorLoss; clear near gap low ratio; grind] at ratio
  rw [show n / y - n / x = (x - y) / y * (n / x) by clear near gap low ratio; grind, abs_mul, abs_div (x - y),
    abs_sub_comm, abs_of_nonneg (le_of_lt y0), Lean.Grind.Semiring.add_zero]
  exact mul_le_mul_right ratio (abs_nonneg _)

/-- `Approximates`, in the form in which absolute errors simply add from step to step. -/
structure Stepwise (ρ a x y : K) : Prop where
  nonneg : 0 ≤ a
  approximates : Approximates ρ ((1 + ρ) * a) x y

theorem Approximates.stepwise (h : Approximates ρ α x y) : Stepwise ρ α x y :=
  ⟨h.absolute_nonneg, h.mono (le_refl _) (by have := mul_nonneg h.relative_nonneg h.absolute_nonneg; grind)⟩

namespace Stepwise

theorem relative_nonneg (h : Stepwise ρ a x y) : 0 ≤ ρ := h.approximates.relative_nonneg

theorem mono (h : Stepwise ρ a x y) (hρ : ρ ≤ ρ') (ha : a ≤ a') : Stepwise ρ' a' x y :=
  ⟨le_trans h.nonneg ha, h.approximates.mono hρ
    (mul_le_mul (by grind) ha (by have := h.relative_nonneg; grind) h.nonneg)⟩

theorem step (h : Stepwise ρ a x y) (next : Approximates ρ' α y z) : Stepwise (compound ρ ρ') (a + α) x z := by
  refine ⟨by have := h.nonneg; have := next.absolute_nonneg; grind, (h.approximates.trans next).mono (le_refl _) ?_⟩
  have := mul_nonneg (compound_nonneg h.relative_nonneg next.relative_nonneg) next.absolute_nonneg
  unfold compound at *; grind

/-- A step that the kernel leaves out. -/
theorem skip (h : Stepwise ρ a x y) (hρ : 0 ≤ ρ') (hα : 0 ≤ α) : Stepwise (compound ρ ρ') (a + α) x y :=
  h.step (.refl hρ hα y)

/-- The same error, on a result that is no smaller. -/
theorem transfer {y' : K} (h : Stepwise ρ a x y) (same : |y' - x'| = |y - x|) (larger : |x| ≤ |x'|) : Stepwise ρ a x' y' :=
  ⟨h.nonneg, h.relative_nonneg, h.approximates.absolute_nonneg, same ▸ h.approximates.error_le larger⟩

theorem of_absolute (h : |y - x| ≤ a) (hρ : 0 ≤ ρ) : Stepwise ρ a x y :=
  Approximates.stepwise ⟨hρ, le_trans (abs_nonneg _) h, by have := mul_nonneg hρ (abs_nonneg x); grind⟩

theorem error_le (h : Stepwise ρ a x y) (unit : |x| ≤ 1) : |y - x| ≤ ρ + (1 + ρ) * a := by
  have := h.approximates.error_le unit; grind

end Stepwise

/-- An upper bound on `exp (-t)` for `t ≥ 0`, in plain arithmetic that float64 can hold. -/
@[formula] def decay (t : K) : K := 1 / (1 + lesser t 1000000 / 32) ^ 32

end PyBounds
