import PyBounds.Bounds.Functions.Accuracy
import PyBounds.Bounds.Functions.Gated
/-! Activations of an exact argument, such as the checker's own.

Each of these bounds costs a few passes over a tile, where the general rule costs dozens. -/
namespace PyBounds
open Lean.Grind Std
variable {r : Rounder} {u tiny min_normal x value exp_relative division_relative : Real}

private theorem sigmoid_approximates {s : Real}
    (replay : Toolkit.Sigmoid ⟨r, exp_relative, division_relative, tiny⟩ 0 0 False x s)
    (ok : Toolkit.Usable ⟨r, exp_relative, division_relative, tiny⟩ u) (hmin : r.format.minNormal ≤ min_normal) :
    let relative := compound (logisticRelative u tiny exp_relative division_relative) u
    Approximates relative ((1 + relative) * (logisticFloor tiny min_normal + tiny)) (sigmoid x) s := by
  intro relative
  have r0 : 0 ≤ relative := compound_nonneg ok.relative_nonneg ok.u_nonneg
  have m0 : 0 ≤ min_normal := le_trans (le_of_lt (pow2_pos _)) hmin
  have t0 : 0 ≤ tiny := ok.tiny_nonneg
  refine ⟨r0, mul_nonneg (by grind) (by unfold logisticFloor; grind), ?_⟩
  have bound := ok.sigmoid (cancellation := 0) (shift := 0) (x := x) hmin replay (le_refl _) False.elim (by grind [abs]) (le_refl _)
  refine le_trans bound ?_
  clear bound r0 m0 t0
  simp only [sigmoidCall, afterApproximation, relative]
  generalize compound (logisticRelative u tiny exp_relative division_relative) u = ρ
  grind

/-- `sigmoid`, as the checker computes it. -/
@[rule "EM-ELEM"] theorem sigmoid_reference_error
    (replay : Toolkit.Sigmoid ⟨r, exp_relative, division_relative, tiny⟩ 0 0 False x value)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hmin : r.format.minNormal ≤ min_normal)
    (small : 0 ≤ exp_relative ∧ 0 ≤ division_relative ∧ exp_relative + tiny < 1 ∧ u + tiny < 1) :
    let relative := compound (logisticRelative u tiny exp_relative division_relative) u
    relative < 1 →
    |value - sigmoid x| ≤ (relative * |value| + (1 + relative) * (logisticFloor tiny min_normal + tiny)) / (1 - relative) :=
  reference_call_error (sigmoid_approximates replay ⟨hu, htiny, small.1, small.2.1, small.2.2.1, small.2.2.2⟩ hmin)

/-- `x * sigmoid x`, as the checker computes it. The `greater` keeps the bound's own evaluation clear of subnormals. -/
@[rule "EM-ELEM"] theorem silu_reference_error
    (replay : Toolkit.Silu ⟨r, exp_relative, division_relative, tiny⟩ 0 0 False x value)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hmin : r.format.minNormal ≤ min_normal)
    (small : 0 ≤ exp_relative ∧ 0 ≤ division_relative ∧ exp_relative + tiny < 1 ∧ u + tiny < 1) :
    let gate := compound (logisticRelative u tiny exp_relative division_relative) u
    let product := compound (greater u division_relative) u
    let floor := greater |x| 1 * ((1 + gate) * (logisticFloor tiny min_normal + tiny))
    compound gate product < 1 →
    |value - x * sigmoid x| ≤ if |x| ≤ 0 then 0 else
      (compound gate product * |value| + (floor + product * floor + (tiny + u * tiny + tiny))) / (1 - compound gate product) := by
  intro gate product floor short
  obtain ⟨s, call, gated⟩ := replay
  split
  · obtain rfl : x = 0 := by clear short small; grind [abs]
    rw [gated.zero]; clear short small; grind [abs]
  have near := sigmoid_approximates call ⟨hu, htiny, small.1, small.2.1, small.2.2.1, small.2.2.2⟩ hmin
  have scaled : Approximates gate floor (x * sigmoid x) (x * s) := by
    have wider : |x| ≤ greater |x| 1 := by clear short small near; grind [greater]
    refine Approximates.mono ⟨near.relative_nonneg, mul_nonneg (abs_nonneg x) near.absolute_nonneg, ?_⟩ (le_refl _)
      (mul_le_mul_right wider near.absolute_nonneg)
    rw [show x * s - x * sigmoid x = x * (s - sigmoid x) by clear short small; grind, abs_mul, abs_mul]
    refine le_trans (mul_le_mul_left near.error (abs_nonneg x)) ?_
    clear short small near wider
    generalize compound (logisticRelative u tiny exp_relative division_relative) u = ρ
    grind
  exact reference_call_error (scaled.trans (gated.approximates hu htiny)) short

private theorem gaussian_peak {t : Real} (t0 : 0 ≤ t) : t ≤ 23 / 50 * exp (t * t) := by
  have half : 0 ≤ 1 + t * t / 2 := by have := mul_nonneg t0 t0; grind
  have tangent := one_add_le_exp (t * t / 2)
  have large := mul_le_mul tangent tangent half half
  rw [← exp_add, show t * t / 2 + t * t / 2 = t * t by clear tangent large; grind] at large
  have := OrderedRing.sq_nonneg (a := t * t - 2 / 3); have := OrderedRing.sq_nonneg (a := t - 40 / 49)
  clear tangent half; grind

/-- However large the argument of `erf`, a relative error in it moves the result only so far. -/
private theorem ErrorFunction.flat_shift {erf : Real → Real} {steepness size relative z w : Real}
    (function : ErrorFunction erf steepness) (near : |z - w| ≤ relative * size + tiny) (hsize : size * (7 / 10) ≤ |w|)
    (r0 : 0 ≤ relative) (t0 : 0 ≤ tiny) (small : relative < 7 / 10) :
    |erf z - erf w| ≤ steepness * ((23 / 50 * relative + 7 / 10 * tiny) / (7 / 10 - relative)) := by
  refine le_trans (function.slope w z) ?_
  rw [Semiring.mul_assoc]
  refine mul_le_mul_left ?_ function.steepness_nonneg
  generalize |z - w| = d at *
  have ht : 0 ≤ greater (|w| - d) 0 ∧ |w| - d ≤ greater (|w| - d) 0 := by clear near; grind [greater]
  generalize greater (|w| - d) 0 = t at *
  have := mul_le_mul_left (show size * (7 / 10) ≤ t + d by clear near; grind) r0
  have := mul_le_mul_left (gaussian_peak ht.1) r0
  have := mul_le_mul_left (one_le_exp (mul_nonneg ht.1 ht.1)) t0
  rw [le_div_iff (by clear near; grind), exp_neg,
    show ∀ e c : Real, 1 / e * d * c = d * c / e by intro e c; simp only [Field.div_eq_mul_inv]; generalize e⁻¹ = i; grind,
    div_le_iff (exp_pos _)]
  grind

/-- How far the roundings of `x * sqrt (1 / 2)` can move `erf`, at any `x`. `relative` is their share of `|x|`. -/
@[formula] def flatErfShift {K : Type} [OField K] (relative tiny : K) : K :=
  113 / 100 * ((23 / 50 * relative + 7 / 10 * tiny) / (7 / 10 - relative))

variable {erf : Real → Real} {erf_relative erf_absolute erfc_relative magnitude y : Real}

/-- `gelu_error` for an exact argument, with the greatest shift of `erf` in place of that at `x`. -/
@[rule "EM-ELEM", assumes "erf lies within 1, and its slope at t is at most 1.13 exp(-t²)."]
theorem gelu_of_exact_argument (function : ErrorFunction erf (113 / 100))
    (kernel : Toolkit.Gelu ⟨r, 0, division_relative, tiny⟩ erf erf_relative erf_absolute erfc_relative x y)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hmagnitude : |gelu erf x| ≤ magnitude) :
    let relative := geluArgumentError u tiny division_relative 1 0 - tiny
    0 ≤ relative ∧ relative < 7 / 10 →
    |y - gelu erf x| ≤ gatedError u tiny division_relative x 0 magnitude
      (geluGateError u tiny erf_relative erf_absolute erfc_relative (gateBound x magnitude) (flatErfShift relative tiny)) := by
  intro relative small
  refine kernel.error function hu htiny (by clear small hmagnitude; grind [abs]) hmagnitude fun z near => ?_
  refine function.flat_shift (size := |x|) (le_trans near ?_) (gelu_argument_size x) small.1
    (le_trans (le_of_lt r.η_pos) htiny) small.2
  clear near small hmagnitude
  simp only [relative, geluArgumentError, afterApproximation, productCarry, abs_of_nonneg (show (0 : Real) ≤ 1 by grind)]
  grind

/-- `gelu`, as the checker computes it. -/
@[rule "EM-ELEM", assumes "erf lies within 1, and its slope at t is at most 1.13 exp(-t²)."]
theorem gelu_reference_error (function : ErrorFunction erf (113 / 100))
    (replay : Toolkit.Gelu ⟨r, 0, division_relative, tiny⟩ erf erf_relative erf_absolute 0 x value)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) :
    let relative := geluArgumentError u tiny division_relative 1 0 - tiny
    0 ≤ relative ∧ relative < 7 / 10 →
    |value - gelu erf x| ≤ gatedError u tiny division_relative x 0 |x|
      (geluGateError u tiny erf_relative erf_absolute 0 (gateBound x |x|) (flatErfShift relative tiny)) :=
  gelu_of_exact_argument function replay hu htiny (Semiring.mul_one |x| ▸ abs_mul_le (le_refl _) (gelu_gate_unit function _))

end PyBounds
