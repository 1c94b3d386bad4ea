import PyBounds.Lemmas.Rounder
import PyBounds.Model.Function
/-! How approximations compose, and that correct rounding meets the models of a call. -/
namespace PyBounds
open Std
variable {K : Type} [OField K]

@[witness Lipschitz] theorem lipschitz_abs : Lipschitz (abs : K → K) 1 := fun a b => by grind [abs]

namespace Approximates
variable {ρ ρ' α α' m x y z : K}

/-- A rounding is an approximation. -/
@[witness Approximates] theorem of_rounds {r : Rounder} (h : r.Rounds x y) : Approximates r.u r.η x y :=
  ⟨le_of_lt r.u_pos, le_of_lt r.η_pos, h.error⟩

theorem refl (hρ : 0 ≤ ρ) (hα : 0 ≤ α) (x : K) : Approximates ρ α x x :=
  ⟨hρ, hα, by have := mul_nonneg hρ (abs_nonneg x); rw [abs_le]; grind⟩

theorem mono (h : Approximates ρ α x y) (hρ : ρ ≤ ρ') (hα : α ≤ α') : Approximates ρ' α' x y :=
  ⟨le_trans h.relative_nonneg hρ, le_trans h.absolute_nonneg hα, by
    have := h.error; have := mul_le_mul_right hρ (abs_nonneg x); grind⟩

theorem error_le (h : Approximates ρ α x y) (hm : |x| ≤ m) : |y - x| ≤ ρ * m + α := by
  have := h.error; have := mul_le_mul_left hm h.relative_nonneg; grind

/-- One approximation after another. -/
theorem trans (h : Approximates ρ α x y) (h' : Approximates ρ' α' y z) :
    Approximates (compound ρ ρ') (α + ρ' * α + α') x z := by
  refine ⟨compound_nonneg h.relative_nonneg h'.relative_nonneg, ?_, ?_⟩
  · have := mul_nonneg h'.relative_nonneg h.absolute_nonneg
    have := h.absolute_nonneg; have := h'.absolute_nonneg; grind
  · have := h.error
    have := h'.error_le (m := |x| + (ρ * |x| + α)) (by have := abs_le_add y x; grind)
    have := abs_sub_le z y x
    unfold compound; grind

end Approximates

namespace Evaluates
variable {f : K → K} {ρ σ α m x y : K}

/-- A correctly rounded function meets the model. -/
@[witness Evaluates] theorem of_rounds {r : Rounder} {fl : K → K} (h : ∀ x, r.Rounds x (fl x)) (f : K → K) (x : K) :
    Evaluates f r.u 0 r.η x (fl (f x)) :=
  ⟨le_of_lt r.u_pos, le_refl _, le_of_lt r.η_pos, by have := (h (f x)).error; grind⟩

/-- For arguments up to `m`, the relative error is at most `ρ + σ * m`. -/
theorem approximates (h : Evaluates f ρ σ α x y) (hm : |x| ≤ m) : Approximates (ρ + σ * m) α (f x) y :=
  Approximates.mono
    ⟨by have := mul_nonneg h.slope_nonneg (abs_nonneg x); have := h.relative_nonneg; grind, h.absolute_nonneg, h.error⟩
    (by have := mul_le_mul_left hm h.slope_nonneg; grind) (le_refl _)

end Evaluates

end PyBounds
