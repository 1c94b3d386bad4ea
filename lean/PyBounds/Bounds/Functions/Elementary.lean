import PyBounds.Bounds.Functions.Steps
import PyBounds.Model.Activation
/-! The functions that a kernel gets from one call of its math library.

The kernel calls the function at `x'`, within `x_error` of `x`. Each bound is `afterApproximation` with this shift:

| Function | Shift, with `ε = x_error` |
|---|---|
| `exp`, `expm1` | `exp (x + ε) * min ε 1` |
| `exp2` | `exp2 (x + ε) * min (ε log 2) 1` |
| `log`, `log1p` | `ε / (x - ε)`, `ε / (1 + x - ε)` |
| `sqrt`, `rsqrt`, `1 / x` | the result times `ε / (2x - ε)`, `ε / (2x - 2ε)`, `ε / (|x| - ε)` |
| `sin`, `cos` | `ε`, times the Lipschitz constant |
| `erf` | `ε`, times its greatest slope within `ε` of `x` | -/
namespace PyBounds
open Lean.Grind Std
variable {relative absolute x x' y x_error magnitude peak : Real}

theorem exp_shift (hx : |x' - x| ≤ x_error) (hpeak : exp (x + x_error) ≤ peak) :
    |exp x' - exp x| ≤ peak * lesser x_error 1 := by
  have oneWay {a b : Real} (near : b - a ≤ x_error) (top : b ≤ x + x_error) : exp b - exp a ≤ peak * lesser x_error 1 := by
    have e0 := le_trans (abs_nonneg _) hx
    have high := le_trans (exp_le_exp top) hpeak
    have := exp_tangent b a; have := exp_pos a
    have := mul_le_mul_left near (exp_nonneg b); have := mul_le_mul_right high e0
    clear hx hpeak; unfold lesser; split <;> grind
  rw [abs_le] at hx ⊢
  have := @oneWay x x' (by grind) (by grind); have := @oneWay x' x (by grind) (by grind)
  clear oneWay; grind

/-- The exponential. -/
@[rule "EM-ELEM"] theorem exp_error (kernel : Approximates relative absolute (exp x') y) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |exp x| ≤ magnitude) (hpeak : exp (x + x_error) ≤ peak) :
    |y - exp x| ≤ afterApproximation relative absolute magnitude (peak * lesser x_error 1) :=
  kernel.carry (exp_shift hx hpeak) hmagnitude

/-- `exp x - 1`, by a call that does not cancel. -/
@[rule "EM-ELEM"] theorem expm1_error (kernel : Approximates relative absolute (exp x' - 1) y) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |exp x - 1| ≤ magnitude) (hpeak : exp (x + x_error) ≤ peak) :
    |y - (exp x - 1)| ≤ afterApproximation relative absolute magnitude (peak * lesser x_error 1) :=
  kernel.carry (by rw [show exp x' - 1 - (exp x - 1) = exp x' - exp x by grind]; exact exp_shift hx hpeak) hmagnitude

/-- `2 ^ x`. -/
@[rule "EM-ELEM"] theorem exp2_error {log_two : Real} (kernel : Approximates relative absolute (exp2 x') y)
    (hx : |x' - x| ≤ x_error) (hmagnitude : |exp2 x| ≤ magnitude) (hpeak : exp2 (x + x_error) ≤ peak)
    (hlog : log 2 ≤ log_two) :
    |y - exp2 x| ≤ afterApproximation relative absolute magnitude (peak * lesser (x_error * log_two) 1) := by
  refine kernel.carry (le_trans (exp_shift (x_error := x_error * log 2) (peak := peak) ?_ ?_) ?_) hmagnitude
  · rw [show x' * log 2 - x * log 2 = (x' - x) * log 2 by grind]
    exact abs_mul_le hx (by rw [abs_of_nonneg (le_of_lt log_two_pos)]; exact le_refl _)
  · rwa [← Semiring.right_distrib]
  · have := mul_le_mul_left hlog (le_trans (abs_nonneg _) hx)
    exact mul_le_mul_left (by grind [lesser]) (le_trans (exp_nonneg _) hpeak)

/-- The natural logarithm, of an argument that must be positive. -/
@[rule "EM-ELEM"] theorem log_error (kernel : Approximates relative absolute (log x') y) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |log x| ≤ magnitude) (inside : x_error < x) :
    |y - log x| ≤ afterApproximation relative absolute magnitude (x_error / (x - x_error)) :=
  kernel.carry (abs_log_sub_log_le hx inside) hmagnitude

/-- `log (1 + x)`, by a call that does not round `1 + x`. -/
@[rule "EM-ELEM"] theorem log1p_error (kernel : Approximates relative absolute (log (1 + x')) y) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |log (1 + x)| ≤ magnitude) (inside : x_error < 1 + x) :
    |y - log (1 + x)| ≤ afterApproximation relative absolute magnitude (x_error / (1 + x - x_error)) :=
  kernel.carry (abs_log_sub_log_le (by rwa [show 1 + x' - (1 + x) = x' - x by grind]) inside) hmagnitude

private theorem as_ratio (hx : |x' - x| ≤ x_error) (pos : 0 < x) : |x' - x| ≤ x_error / x * x ∧ 0 ≤ x_error / x :=
  ⟨by rwa [show x_error / x * x = x_error by grind], div_nonneg (le_trans (abs_nonneg _) hx) (le_of_lt pos)⟩

/-- The square root, of an argument that cannot be negative. -/
@[rule "EM-ELEM"] theorem sqrt_error (kernel : Approximates relative absolute (sqrt x') y) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |sqrt x| ≤ magnitude) (inside : x_error ≤ x) :
    |y - sqrt x| ≤ afterApproximation relative absolute magnitude
      (if x_error ≤ 0 then 0 else x_error / (2 * x - x_error) * magnitude) := by
  refine kernel.carry ?_ hmagnitude
  split
  · rw [show x' = x by clear hmagnitude; grind [abs]]; grind [abs]
  have pos : 0 < x := by grind
  have ⟨near, ρ0⟩ := as_ratio hx pos
  have shift := abs_sqrt_sub_sqrt_le (le_of_lt pos) near ρ0 ((div_le_iff pos).2 (by grind))
  have gap : 0 < 2 * x - x_error := by clear shift near ρ0; grind
  rw [show x_error / x / (2 - x_error / x) = x_error / (2 * x - x_error) by
    have := Preorder.ne_of_gt pos; have := Preorder.ne_of_gt gap; clear shift near ρ0 hx hmagnitude; grind] at shift
  exact le_trans shift (mul_le_mul_left (abs_le.1 hmagnitude).2 (div_nonneg (le_trans (abs_nonneg _) hx) (le_of_lt gap)))

/-- The reciprocal square root, of an argument that must be positive. -/
@[rule "EM-ELEM"] theorem rsqrt_error {root_relative division_relative : Real}
    (kernel : Rsqrt relative root_relative division_relative absolute x' y) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |rsqrt x| ≤ magnitude) (inside : x_error < x) (small : root_relative < 1) :
    |y - rsqrt x| ≤ afterApproximation (greater relative (compound (divisorLoss root_relative) division_relative)) absolute
      magnitude (x_error / (2 * (x - x_error)) * magnitude) := by
  have e0 := le_trans (abs_nonneg _) hx
  have pos : 0 < x := by grind
  refine Approximates.carry (x' := rsqrt x') ?_ ?_ hmagnitude
  · cases kernel with
    | library call => exact call.mono (by grind [greater]) (le_refl _)
    | quotient root division =>
      have s0 := sqrt_pos (x := x') (by have := (abs_le.1 hx).1; grind)
      have near := root.error
      rw [abs_of_nonneg (le_of_lt s0), Semiring.add_zero] at near
      exact ((Approximates.of_divisor 1 s0 near root.relative_nonneg small).trans division).mono
        (by grind [greater]) (by grind)
  have ⟨near, ρ0⟩ := as_ratio hx pos
  have gap : 0 < x - x_error := by clear near ρ0; grind
  have ne := And.intro (Preorder.ne_of_gt pos) (Preorder.ne_of_gt gap)
  have shift := abs_rsqrt_sub_rsqrt_le pos near ρ0 (by
    have := div_pos gap pos
    rw [show (x - x_error) / x = 1 - x_error / x by clear this near ρ0 hx hmagnitude; grind] at this
    generalize x_error / x = q at *; grind)
  rw [show x_error / x / (2 * (1 - x_error / x)) = x_error / (2 * (x - x_error)) by
    clear shift near ρ0 hx hmagnitude; grind] at shift
  exact le_trans shift (mul_le_mul_left (abs_le.1 hmagnitude).2 (div_nonneg e0 (by clear shift near ρ0; grind)))

@[witness Rsqrt] theorem rsqrt_by_division {r : Rounder} (rounds : r.Rounds (1 / sqrt x) y) : Rsqrt 0 0 r.u r.η x y :=
  .quotient (.refl (le_refl _) (le_refl _) _) (.of_rounds rounds)

/-- `1 / x`, of an argument that cannot be zero. -/
@[rule "EM-ELEM"] theorem reciprocal_error (kernel : Approximates relative absolute (1 / x') y) (hx : |x' - x| ≤ x_error)
    (inside : x_error < |x|) :
    |y - 1 / x| ≤ afterApproximation relative absolute (1 / |x|) (x_error / (|x| - x_error) * (1 / |x|)) := by
  have hmagnitude : |1 / x| ≤ 1 / |x| := by rw [abs_div, abs_of_nonneg (x := 1) (by grind)]; exact le_refl _
  refine kernel.carry ?_ hmagnitude
  have low : |x| - x_error ≤ |x'| := by have := abs_le_add x x'; rw [abs_sub_comm] at this; clear hmagnitude; grind
  have ne : x ≠ 0 ∧ x' ≠ 0 := by clear hmagnitude; grind [abs]
  rw [show 1 / x' - 1 / x = (x - x') / x' * (1 / x) by clear hx hmagnitude low inside; grind]
  refine abs_mul_le ?_ hmagnitude
  rw [abs_div, abs_sub_comm]
  exact div_le_div hx (le_trans (abs_nonneg _) hx) (by clear hmagnitude; grind) low

variable {f : Real → Real} {steepness : Real}

/-- Any function with a Lipschitz constant. -/
theorem lipschitz_error (function : Lipschitz f steepness) (kernel : Approximates relative absolute (f x') y)
    (hx : |x' - x| ≤ x_error) (hmagnitude : |f x| ≤ magnitude) :
    |y - f x| ≤ afterApproximation relative absolute magnitude (steepness * x_error) := by
  have nonneg : 0 ≤ steepness := by
    have := function 0 1; have := abs_nonneg (f 1 - f 0)
    rw [show |(1 : Real) - 0| = 1 by grind [abs]] at *; grind
  exact kernel.carry (le_trans (function x x') (mul_le_mul_left hx nonneg)) hmagnitude

/-- The sine. -/
@[rule "EM-ELEM", assumes "The slope of sin is at most 1."] theorem sin_error {sin : Real → Real}
    (function : Lipschitz sin 1) (kernel : Approximates relative absolute (sin x') y) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |sin x| ≤ magnitude) : |y - sin x| ≤ afterApproximation relative absolute magnitude x_error :=
  Semiring.one_mul x_error ▸ lipschitz_error function kernel hx hmagnitude

/-- The cosine. -/
@[rule "EM-ELEM", assumes "The slope of cos is at most 1."] theorem cos_error {cos : Real → Real}
    (function : Lipschitz cos 1) (kernel : Approximates relative absolute (cos x') y) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |cos x| ≤ magnitude) : |y - cos x| ≤ afterApproximation relative absolute magnitude x_error :=
  sin_error function kernel hx hmagnitude

theorem exp_neg_le_decay {s t : Real} (ht : 0 ≤ t) (hts : t ≤ s) : exp (-s) ≤ decay t := by
  have capped : 0 ≤ lesser t 1000000 ∧ lesser t 1000000 ≤ s := by grind [lesser]
  rw [exp_neg, decay]; generalize lesser t 1000000 = m at capped
  have power := growth_mono (u := m / 32) (v := exp (s / 32) - 1) (by grind) (by have := one_add_le_exp (s / 32); grind)
    (Nat.le_refl 32)
  have large := one_le_pow (a := 1 + m / 32) (by clear power; grind) 32
  rw [growth, growth, show 1 + (exp (s / 32) - 1) = exp (s / 32) by clear power large; grind, ← exp_nat_mul,
    show ((32 : Nat) : Real) * (s / 32) = s by clear power large; grind] at power
  generalize (1 + m / 32) ^ 32 = p at *
  exact div_le_div (le_refl _) (by grind) (by grind) (by grind)

/-- How far `erf` can move, when an argument of magnitude at least `size` is off by `error`. -/
@[formula] def erfShift {K : Type} [OField K] (steepness size error : K) : K :=
  steepness * decay (greater (size - error) 0 * greater (size - error) 0) * error

theorem ErrorFunction.shift {size : Real} (function : ErrorFunction f steepness) (hx : |x' - x| ≤ x_error)
    (hsize : size ≤ |x|) : |f x' - f x| ≤ erfShift steepness size x_error := by
  have m0 : 0 ≤ greater (size - x_error) 0 := by grind [greater]
  have nearer : greater (size - x_error) 0 ≤ greater (|x| - |x' - x|) 0 := by grind [greater]
  have s0 := function.steepness_nonneg
  exact le_trans (function.slope x x') (mul_le_mul
    (mul_le_mul_left (exp_neg_le_decay (mul_nonneg m0 m0) (mul_le_mul nearer nearer m0 m0)) s0) hx
    (mul_nonneg s0 (exp_nonneg _)) (abs_nonneg _))

/-- A ramp from -1 to 1 meets what is assumed of `erf`. -/
@[witness ErrorFunction] theorem errorFunction_ramp : ErrorFunction (fun x => greater (-1) (lesser x 1)) (exp 1) := by
  refine ⟨exp_nonneg 1, fun x => by grind [abs, greater, lesser], fun a b => ?_⟩
  by_cases flat : 1 ≤ |a| - |b - a|
  · refine le_trans ?_ (mul_nonneg (mul_nonneg (exp_nonneg _) (exp_nonneg _)) (abs_nonneg _))
    have : 1 ≤ a ∧ 1 ≤ b ∨ a ≤ -1 ∧ b ≤ -1 := by grind [abs]
    clear flat; grind [abs, greater, lesser]
  have m : 0 ≤ greater (|a| - |b - a|) 0 ∧ greater (|a| - |b - a|) 0 ≤ 1 := by grind [greater]
  generalize greater (|a| - |b - a|) 0 = t at m
  have := mul_le_mul m.2 m.2 m.1 m.1
  rw [← exp_add]
  refine le_trans ?_ (mul_le_mul_right (one_le_exp (by grind)) (abs_nonneg _))
  clear flat m this; unfold greater lesser; repeat' split
  all_goals grind [abs]

/-- The error function. -/
@[rule "EM-ELEM", assumes "erf lies within 1, and its slope at t is at most 1.13 exp(-t²)."]
theorem erf_error {erf : Real → Real} (function : ErrorFunction erf (113 / 100))
    (kernel : Approximates relative absolute (erf x') y) (hx : |x' - x| ≤ x_error) (hmagnitude : |erf x| ≤ magnitude) :
    |y - erf x| ≤ afterApproximation relative absolute magnitude (erfShift (113 / 100) |x| x_error) :=
  kernel.carry (function.shift hx (le_refl _)) hmagnitude

end PyBounds
