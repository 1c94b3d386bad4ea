import PyBounds.Foundation.Exp
import PyBounds.Lemmas.Function
/-! Errors of an exponential, measured in its exponent, where they add up instead of compounding. -/
namespace PyBounds
open Std

/-- `y` is `exp t`, up to an error of `θ` in the exponent and an absolute error of `A`. -/
def Drifts (θ A t y : Real) : Prop := Approximates (exp θ - 1) A (exp t) y

theorem compound_exp (a b : Real) : compound (exp a - 1) (exp b - 1) = exp (a + b) - 1 := by
  rw [exp_add, compound]; grind

theorem le_exp_sub_one (x : Real) : x ≤ exp x - 1 := by have := one_add_le_exp x; grind

namespace Drifts
variable {θ φ δ ρ α A B s t f y z : Real}

theorem nonneg (h : Drifts θ A t y) : 0 ≤ θ :=
  le_of_exp_le (by have := h.relative_nonneg; rw [exp_zero]; grind)

theorem error (h : Drifts θ A t y) : |y - exp t| ≤ exp (t + θ) - exp t + A := by
  have := Approximates.error h; rw [abs_exp] at this; rw [exp_add]; grind

theorem of_error (hθ : 0 ≤ θ) (hA : 0 ≤ A) (h : |y - exp t| ≤ exp (t + θ) - exp t + A) : Drifts θ A t y :=
  ⟨le_trans hθ (le_exp_sub_one θ), hA, by rw [exp_add] at h; rw [abs_exp]; grind⟩

theorem mono (h : Drifts θ A t y) (hθ : θ ≤ φ) (hA : A ≤ B) : Drifts φ B t y :=
  Approximates.mono h (by have := exp_le_exp hθ; grind) hA

theorem of_approximates (h : Approximates ρ A (exp t) y) : Drifts ρ A t y :=
  h.mono (le_exp_sub_one ρ) (le_refl _)

/-- An error in the argument. -/
theorem perturb (h : Drifts θ A s y) (near : |s - t| ≤ δ) : Drifts (δ + θ) A t y := by
  have first : Approximates (exp δ - 1) 0 (exp t) (exp s) :=
    ⟨le_trans (le_trans (abs_nonneg _) near) (le_exp_sub_one δ), le_refl _, by
      have := abs_exp_sub_exp_le_exp near; rw [abs_exp]; grind⟩
  exact (first.trans h).mono (le_of_eq (compound_exp ..)) (by grind)

/-- A rounding of the result. -/
theorem round (h : Drifts θ A t y) (step : Approximates ρ α y z) : Drifts (θ + ρ) (exp ρ * A + α) t z :=
  (Approximates.trans h (step.mono (le_exp_sub_one ρ) (le_refl _))).mono (le_of_eq (compound_exp ..)) (by grind)

theorem mul (h : Drifts θ A t y) (g : Drifts φ B s f) :
    Drifts (θ + φ) (A * (exp (s + φ) + B) + exp (t + θ) * B) (t + s) (y * f) := by
  refine of_error (by have := h.nonneg; have := g.nonneg; grind) ?_ ?_
  · have := mul_nonneg h.absolute_nonneg (b := exp (s + φ) + B)
      (by have := exp_pos (s + φ); have := g.absolute_nonneg; grind)
    have := mul_nonneg (exp_nonneg (t + θ)) g.absolute_nonneg
    grind
  have size : |f| ≤ exp (s + φ) + B := by
    have := abs_le_add f (exp s); have := g.error; have := abs_exp s; grind
  have first := abs_mul_le h.error size
  have second := abs_mul_le (le_of_eq (abs_exp t)) g.error
  have split := abs_add ((y - exp t) * f) (exp t * (f - exp s))
  rw [show (y - exp t) * f + exp t * (f - exp s) = y * f - exp t * exp s by grind] at split
  rw [show t + s + (θ + φ) = (t + θ) + (s + φ) by grind, exp_add (t + θ), exp_add t s]
  generalize exp (t + θ) = U, exp (s + φ) = V at *
  grind

/-- Multiplying by an exact exponential. -/
theorem scale (h : Drifts θ A t y) (s : Real) : Drifts θ (A * exp s) (t + s) (y * exp s) := by
  have exact : Drifts 0 0 s (exp s) := of_approximates (.refl (le_refl _) (le_refl _) _)
  exact (h.mul exact).mono (by grind) (by rw [show s + 0 = s by grind]; grind)

/-- Back to a relative error, which is linear in `θ` while `θ` stays below `limit`. -/
theorem error_le {limit : Real} (h : Drifts θ A t y) (le : θ ≤ limit) (small : limit < 1) :
    |y - exp t| ≤ θ / (1 - limit) * exp t + A := by
  have linear : exp θ - 1 ≤ θ / (1 - limit) :=
    le_trans (exp_sub_one_le (by grind)) (div_le_div (le_refl _) h.nonneg (by grind) (by grind))
  exact (Approximates.mono h linear (le_refl _)).error_le (le_of_eq (abs_exp t))

end Drifts
end PyBounds
