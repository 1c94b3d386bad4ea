import PyBounds.Bounds.Functions.Steps
import PyBounds.Model.Activation
/-! The cubic inside the approximation to `gelu`, evaluated step by step, errs by no more than
`Toolkit.GeluTanh` allows it. -/
namespace PyBounds
open Lean.Grind Std
variable {r : Rounder} {n : Nat} {a c c' m x y z : Real}

private theorem rounded (h : Stepwise (growth r.u n) a x y) (next : r.Rounds y z) :
    Stepwise (growth r.u (n + 1)) (a + r.η) x z := growth_succ (r.u : Real) n ▸ h.step (.of_rounds next)

private theorem scaled {ρ : Real} (h : Stepwise ρ a x y) (hc : |c| ≤ m) : Stepwise ρ (m * a) (c * x) (c * y) := by
  have m0 := le_trans (abs_nonneg c) hc
  have ⟨ρ0, floor, error⟩ := h.approximates
  refine ⟨mul_nonneg m0 h.nonneg, ρ0, by have := mul_nonneg m0 floor; clear error; grind, ?_⟩
  have := mul_le_mul_left error (abs_nonneg c); have := mul_le_mul_right hc floor
  rw [show c * y - c * x = c * (y - x) by grind, abs_mul, abs_mul]; grind

/-- A product with a rounded constant that is normal and at most one. -/
private theorem by_constant (h : Stepwise (growth r.u n) a x y) (range : r.format.minNormal ≤ c ∧ c ≤ 1)
    (constant : r.Rounds c c') (product : r.Rounds (c' * y) z) : Stepwise (growth r.u (n + 2)) (a + r.η) (c * x) z := by
  have plain := abs_of_nonneg (le_trans (le_of_lt (pow2_pos _)) range.1)
  have near : Approximates r.u 0 (c * y) (c' * y) := ⟨le_of_lt r.u_pos, le_refl _, by
    have := mul_le_mul_right (constant.normal (plain.symm ▸ range.1)) (abs_nonneg y)
    rw [show c' * y - c * y = (c' - c) * y by grind, abs_mul, abs_mul]; grind⟩
  have := (scaled h (plain.symm ▸ range.2)).step near
  rw [← growth_succ] at this
  exact (rounded this product).mono (le_refl _) (by grind)

/-- `scale * (x + 0.044715 * x³)`, with both constants and every step rounded. -/
@[fact "EM-ELEM"] theorem geluCubic_stepwise {fl : Real → Real} {scale : Real} (h : ∀ x, r.Rounds x (fl x))
    (precise : growth (r.u : Real) 9 ≤ 1) (normal : r.format.minNormal ≤ (44715 / 1000000 : Real))
    (range : r.format.minNormal ≤ scale ∧ scale ≤ 1) (x : Real) :
    Approximates (growth r.u 9) (9 * (1 + |x|) * r.η) (geluCubic scale x)
      (fl (fl scale * fl (x + fl (fl (44715 / 1000000) * fl (x * fl (x * x)))))) := by
  have start : Stepwise (growth r.u 0) 0 (x * x) (x * x) := (Approximates.refl (growth_nonneg (le_of_lt r.u_pos) 0) (le_refl _) _).stepwise
  have term := by_constant (rounded (scaled (rounded start (h _)) (le_refl |x|)) (h _)) ⟨normal, by grind⟩ (h _) (h _)
  clear start
  generalize fl (fl (44715 / 1000000) * fl (x * fl (x * x))) = t at *
  have sum := term.transfer (x' := x + 44715 / 1000000 * (x * (x * x))) (y' := x + t) (by congr 1; grind) (by
    have square : 0 ≤ x * x := by have := OrderedRing.sq_nonneg (a := x); grind
    have := @mul_nonneg _ _ x (x * x); have := @mul_nonneg _ _ (-x) (x * x)
    clear term precise normal range; grind [abs])
  have whole := (by_constant (rounded sum (h _)) range (h _) (h _)).mono
    (growth_mono (le_of_lt r.u_pos) (le_refl _) (by decide : 7 ≤ 9)) (le_refl _)
  refine whole.approximates.mono (le_refl _) (le_trans (mul_le_mul_right (b := 2) (by grind) whole.nonneg) ?_)
  have := mul_nonneg (abs_nonneg x) (le_of_lt r.η_pos); have := r.η_pos (K := Real)
  clear whole sum term precise; grind

/-- How large the cubic can be as the kernel computes it, which decides how accurate its `exp` or its `tanh` is. -/
@[rule "EM-ELEM"] theorem geluCubic_size {scale u eta size greatest_scale : Real}
    (kernel : Approximates (growth r.u 9) (9 * (1 + |x|) * r.η) (geluCubic scale x) z) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hsize : |x| ≤ size) (hscale : |scale| ≤ greatest_scale) :
    |z| ≤ (1 + growth u 9) * greatest_scale * (size + 44715 / 1000000 * (size * (size * size))) + 9 * (1 + size) * eta := by
  have cube := abs_mul_le (le_of_eq (abs_of_nonneg (x := (44715 / 1000000 : Real)) (by grind only)))
    (abs_mul_le hsize (abs_mul_le hsize hsize))
  have exact : |geluCubic scale x| ≤ _ := abs_mul_le hscale (le_trans (abs_add ..) (OrderedAdd.add_le_add hsize cube))
  have := (kernel.mono (growth_mono (le_of_lt r.u_pos) hu (Nat.le_refl 9)) (mul_le_mul (b := 9 * (1 + size))
    (by clear cube exact; grind only) heta (by have := abs_nonneg x; clear cube exact; grind only) (le_of_lt r.η_pos))).error_le exact
  have := abs_le_add z (geluCubic scale x)
  clear cube; grind only

end PyBounds
