import PyBounds.Bounds.Expansion
import PyBounds.Model.Function
/-! How many steps a term of a norm's sum of squares takes, and how steps compose. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {u v floor x y z : K}

/-- The steps in `x²`. -/
def squareSteps : Nat := 1

/-- The steps in `(x - m)²`. The rounding of the difference counts twice. -/
def deviationSteps : Nat := 3

theorem Perturbs.refl (x : K) : Perturbs 0 floor x x := ⟨le_refl _, by grind only [abs], id⟩

theorem Perturbs.widen {wider : K} (h : Perturbs u floor x y) (low : 0 ≤ floor) (more : u ≤ v)
    (higher : floor ≤ wider := by exact le_refl _) : Perturbs v wider x y :=
  ⟨le_trans h.relative_nonneg more, le_trans h.error (mul_le_mul more (Lean.Grind.OrderedAdd.add_le_add (le_refl _) higher)
    h.relative_nonneg (by have := abs_nonneg x; grind only)), h.zero⟩

/-- An exact factor scales the floor. -/
theorem Perturbs.scale {c wider : K} (h : Perturbs u floor x y) (sign : 0 ≤ c) (higher : floor * c ≤ wider) :
    Perturbs u wider (x * c) (y * c) := by
  refine ⟨h.relative_nonneg, ?_, fun zero => by have := h.zero; clear h higher sign; grind only⟩
  have := mul_le_mul_right h.error sign; have := mul_le_mul_left higher h.relative_nonneg
  rw [show y * c - x * c = (y - x) * c by grobner, abs_mul, abs_mul, abs_of_nonneg sign]; grind only

/-- A product with an inexact factor. -/
theorem Perturbs.of_factor (h : Approximates u 0 x y) (low : 0 ≤ floor) (z : K) : Perturbs u floor (z * x) (z * y) := by
  have error : |z * y - z * x| ≤ u * |z * x| := by
    have := mul_le_mul_left h.error (abs_nonneg z)
    rw [show z * y - z * x = z * (y - x) by grobner, abs_mul, abs_mul]; grind only
  refine ⟨h.relative_nonneg, by have := mul_nonneg h.relative_nonneg low; grind only, fun zero => ?_⟩
  rw [zero, abs_zero, Lean.Grind.Semiring.mul_zero] at error; clear zero; generalize z * y = p at *; grind only [abs]

theorem Perturbs.trans (first : Perturbs u floor x y) (second : Perturbs v floor y z) :
    Perturbs (compound u v) floor x z := by
  refine ⟨compound_nonneg first.relative_nonneg second.relative_nonneg, ?_, fun h => second.zero (first.zero h)⟩
  have := mul_le_mul_left (abs_le_add y x) second.relative_nonneg
  have := mul_le_mul_left first.error second.relative_nonneg
  have := first.error; have := second.error; have := abs_sub_le z y x
  clear first second; unfold compound
  generalize |x| = a, |y| = b, |y - x| = c, |z - y| = d, |z - x| = e at *; grind only

/-- A product with an inexact share. -/
theorem Perturbs.share {c c' : K} (h : Perturbs u floor x y) (share : Approximates v 0 c c' ∧ 0 ≤ c ∧ c ≤ 1) (low : 0 ≤ floor) :
    Perturbs (compound u v) floor (x * c) (y * c') :=
  (h.scale share.2.1 (by have := mul_le_mul_left share.2.2 low; grind only)).trans (.of_factor share.1 low y)

/-- Squaring doubles a rounding's relative error, and does not amplify its underflow. -/
theorem Rounder.Rounds.squared {r : Rounder} (step : r.Rounds x y) (hfloor : r.η ≤ r.u * floor) (low : 0 ≤ floor)
    (high : floor ≤ 1) (tiny : r.format.minNormal ≤ (1 : K)) : Perturbs (growth r.u 2) floor (x * x) (y * y) := by
  have u0 := le_of_lt (r.u_pos (K := K))
  refine ⟨growth_nonneg u0 2, ?_, fun h => by
    have zero : x = 0 := by clear step hfloor; grind only
    subst zero; rw [step.zero]; grind only⟩
  have expand {e : K} (h : |y - x| ≤ e) : |y * y - x * x| ≤ e * (2 * |x| + e) := by
    rw [show y * y - x * x = (y - x) * (y + x) by grind only]
    exact abs_mul_le h (by clear step hfloor tiny; grind only [abs])
  have cost := growth_nonneg u0 2
  rw [abs_mul]; rw [growth_succ, growth_succ, growth_zero] at *; unfold compound at *
  by_cases normal : r.format.minNormal ≤ |x|
  · have := expand (step.normal normal); have := mul_nonneg cost low
    clear expand step; grind only
  · have := expand (le_trans (step.subnormal (by grind only)) hfloor)
    have := mul_le_mul_left (a := 2 * |x| + r.u * floor) (b := 2 + r.u)
      (by have := mul_le_mul_left high u0; grind only) (mul_nonneg u0 low)
    have := mul_nonneg cost (mul_nonneg (abs_nonneg x) (abs_nonneg x))
    clear expand step; grind only

/-- A square that is rounded to the accumulator, and then perhaps to a narrower format. -/
@[fact "EM-NORM"] theorem square_term (product : Perturbs u floor (x * x) y) (narrowed : Perturbs v floor y z) :
    Perturbs (inSteps u v squareSteps) floor (x * x) z := by
  rw [show inSteps u v squareSteps = compound u v by rw [inSteps, squareSteps, growth_succ, growth_zero]; grind only [compound]]
  exact product.trans narrowed

/-- The square of a difference that was itself rounded so. `v` is zero where there is no narrower format. -/
@[fact "EM-NORM"] theorem deviation_term {acc narrow : Rounder} {mean wide held : K}
    (difference : acc.Rounds (x - mean) wide) (kept : (v = 0 ∧ held = wide) ∨ (v = narrow.u ∧ narrow.Rounds wide held))
    (product : Perturbs acc.u floor (held * held) y) (narrowed : Perturbs v floor y z)
    (hacc : acc.η ≤ acc.u * floor ∧ acc.format.minNormal ≤ (1 : K))
    (hnarrow : narrow.η ≤ narrow.u * floor ∧ narrow.format.minNormal ≤ (1 : K)) (low : 0 ≤ floor) (high : floor ≤ 1) :
    Perturbs (inSteps acc.u v deviationSteps) floor ((x - mean) * (x - mean)) z := by
  have second : Perturbs (growth v 2) floor (wide * wide) (held * held) := by
    obtain ⟨rfl, rfl⟩ | ⟨rfl, step⟩ := kept
    · rw [show growth (0 : K) 2 = 0 by grind only [growth]]
      exact ⟨le_refl _, by clear difference product narrowed hacc hnarrow; grind only [abs], id⟩
    · exact step.squared hnarrow.1 low high hnarrow.2
  have regroup (u v : K) : inSteps u v deviationSteps = compound (compound (growth u 2) (growth v 2)) (compound u v) := by
    simp only [inSteps, deviationSteps, growth_succ, growth_zero, compound]; grind only
  exact regroup acc.u v ▸ ((difference.squared hacc.1 low high hacc.2).trans second).trans (product.trans narrowed)

/-- The count in `square_term`, for the checker to read. -/
@[rule "EM-NORM"] theorem square_steps : (squareSteps : K) ≤ 1 := by unfold squareSteps; grind only

/-- The count in `deviation_term`, for the checker to read. -/
@[rule "EM-NORM"] theorem deviation_steps : (deviationSteps : K) ≤ 3 := by unfold deviationSteps; grind only

end PyBounds
