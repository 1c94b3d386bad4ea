import PyBounds.Foundation.Exp
/-! The natural logarithm as the inverse of `exp`, and the functions of base two. -/
namespace PyBounds
open Lean.Grind Std

private theorem exists_log (y : Real) : ∃ s, 0 < y → exp s = y := by
  by_cases hy : ¬ 0 < y
  · exact ⟨0, fun h => (hy h).elim⟩
  have hy : 0 < y := by grind
  have start : exp (1 - 1 / y) ≤ y := by
    have := exp_mul_one_sub_le (1 - 1 / y)
    rw [show exp (1 - 1 / y) * (1 - (1 - 1 / y)) = exp (1 - 1 / y) / y by grind, div_le_iff hy] at this
    generalize exp (1 - 1 / y) = E at *; grind
  obtain ⟨s, upper, least⟩ := Real.complete (fun x => exp x ≤ y) ⟨_, start⟩
    ⟨y, fun x h => by have := one_add_le_exp x; clear start; grind⟩
  clear start
  refine ⟨s, fun _ => le_antisymm ?_ ?_⟩
  -- One Newton step from `s`, in either direction, would contradict its being the least bound.
  · obtain ⟨q, hq⟩ : ∃ q, exp s * q = y := ⟨y / exp s, by have := exp_ne_zero s; grind only⟩
    have tangent := exp_tangent s (s + q - 1)
    have := least (s + q - 1) fun x h => le_of_exp_le (by clear upper least; grind)
    clear upper least tangent
    have := mul_le_mul_left (a := 1) (b := q) (by grind) (exp_nonneg s); grind
  · obtain ⟨q, hq⟩ : ∃ q, q * y = exp s := ⟨exp s / y, by grind only⟩
    have step : exp (s + (1 - q)) ≤ y := by
      have := mul_le_mul_left (exp_mul_one_sub_le (1 - q)) (le_of_lt hy)
      rw [exp_add, ← hq]; clear upper least hq; grind
    have := upper _ step
    clear upper least step
    have := mul_le_mul_right (a := 1) (b := q) (by grind) (le_of_lt hy); grind

/-- The natural logarithm. It means something only for a positive argument. -/
noncomputable def log (y : Real) : Real := (exists_log y).choose

theorem exp_log {y : Real} (h : 0 < y) : exp (log y) = y := (exists_log y).choose_spec h

attribute [irreducible] log

theorem log_exp (x : Real) : log (exp x) = x := exp_injective (exp_log (exp_pos x))
theorem log_one : log 1 = 0 := exp_zero ▸ log_exp 0

theorem log_mul {a b : Real} (ha : 0 < a) (hb : 0 < b) : log (a * b) = log a + log b :=
  exp_injective (by rw [exp_add, exp_log ha, exp_log hb, exp_log (mul_pos ha hb)])

theorem log_div {a b : Real} (ha : 0 < a) (hb : 0 < b) : log (a / b) = log a - log b :=
  exp_injective (by rw [exp_sub, exp_log ha, exp_log hb, exp_log (div_pos ha hb)])

theorem log_le_log {a b : Real} (ha : 0 < a) (h : a ≤ b) : log a ≤ log b :=
  le_of_exp_le (by rwa [exp_log ha, exp_log (lt_of_lt_of_le ha h)])

theorem log_nonneg {a : Real} (h : 1 ≤ a) : 0 ≤ log a := log_one ▸ log_le_log (by grind) h

theorem log_le_sub_one {a : Real} (h : 0 < a) : log a ≤ a - 1 := by
  have := one_add_le_exp (log a); rw [exp_log h] at this; grind

/-- The logarithm lies below each of its tangents. -/
theorem log_sub_log_le {a b : Real} (ha : 0 < a) (hb : 0 < b) : log a - log b ≤ (a - b) / b := by
  rw [← log_div ha hb, show (a - b) / b = a / b - 1 by grind]; exact log_le_sub_one (div_pos ha hb)

theorem abs_log_sub_log_le {x' x e : Real} (h : |x' - x| ≤ e) (inside : e < x) :
    |log x' - log x| ≤ e / (x - e) := by
  rw [abs_le] at h ⊢
  have pos : 0 < x := by grind
  have pos' : 0 < x' := by grind
  have up := le_trans (log_sub_log_le pos' pos) (div_le_div (b := e) (d := x - e) h.2 (by grind) (by grind) (by grind))
  have down := le_trans (log_sub_log_le pos pos')
    (div_le_div (b := e) (d := x - e) (by clear up; grind) (by clear up; grind) (by clear up; grind) (by clear up; grind))
  generalize e / (x - e) = q at *; grind

/-- A relative error in the argument is an absolute error in the result. -/
theorem abs_log_sub_log_le_relative {x' x ρ : Real} (pos : 0 < x) (h : |x' - x| ≤ ρ * x) (small : ρ < 1) :
    |log x' - log x| ≤ ρ / (1 - ρ) := by
  have := mul_pos (a := 1 - ρ) (by grind) pos
  rw [show ρ / (1 - ρ) = ρ * x / (x - ρ * x) by
    have : x - ρ * x ≠ 0 := by grind
    grind]
  exact abs_log_sub_log_le h (by grind)

theorem half_le_log_two : 1 / 2 ≤ log 2 := by
  have := log_sub_log_le (a := 1) (b := 2) (by grind) (by grind); rw [log_one] at this; grind

theorem log_two_pos : 0 < log 2 := by have := half_le_log_two; grind
theorem log_two_le_one : log 2 ≤ 1 := by have := log_le_sub_one (a := 2) (by grind); grind

/-- `2 ^ x`. -/
noncomputable def exp2 (x : Real) : Real := exp (x * log 2)

/-- The logarithm to base two. -/
noncomputable def log2 (x : Real) : Real := log x / log 2

end PyBounds
