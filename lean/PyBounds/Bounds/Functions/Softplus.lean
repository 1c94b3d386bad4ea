import PyBounds.Bounds.Functions.Elementary
import PyBounds.Bounds.Functions.Logistic
/-! `softplus`: the relative errors of its `exp`, its logarithm and one rounding. Rounding `1 + exp x`
adds an absolute error, and so does returning `x` itself above a threshold. -/
namespace PyBounds
open Lean.Grind Std
variable {r : Rounder} {k : Toolkit} {u tiny relative absolute threshold x x' y e l : Real}

private theorem log_of_exp (ok : k.Usable u) (call : k.Exp x e) :
    Stepwise (divisorLoss (k.exp + k.tiny)) k.tiny (softplus x) (log (1 + e)) := by
  have E0 := exp_nonneg x; have pos := one_add_exp_pos x
  have t0 := ok.tiny_nonneg; have ρ0 := ok.exp_nonneg; have small := ok.exp_small
  have c0 := divisorLoss_nonneg ok.exp_sum_nonneg small
  refine ⟨t0, c0, mul_nonneg (by grind) t0, ?_⟩
  have error := call.2.error
  have tangent := log_sub_log_le (a := 1) (by grind) pos
  have L0 := softplus_nonneg x
  rw [abs_of_nonneg L0]; rw [abs_exp] at error; rw [log_one] at tangent; unfold softplus at *
  clear call ok c0
  generalize exp x = E at *
  have room : 0 < 1 - (k.exp + k.tiny) := by clear tangent error; grind
  have gap := mul_pos room pos
  have tE := mul_nonneg t0 E0
  have below : E ≤ log (1 + E) * (1 + E) := by
    have := (le_div_iff pos).1 tangent; clear tangent error gap; grind
  clear tangent
  have low : (1 - (k.exp + k.tiny)) * (1 + E) ≤ 1 + E - (k.exp * E + k.tiny) := by clear error below; grind
  have moved := abs_log_sub_log_le (x' := 1 + e) (x := 1 + E) (e := k.exp * E + k.tiny)
    (by rwa [show 1 + e - (1 + E) = e - E by clear error below low gap; grind]) (by clear error below; grind)
  generalize log (1 + E) = L at *
  have top : k.exp * E + k.tiny ≤ ((k.exp + k.tiny) * L + k.tiny) * (1 + E) := by
    have := mul_le_mul_left below ρ0; have := mul_nonneg (mul_nonneg t0 L0) (le_of_lt pos)
    clear moved error low gap; grind
  refine le_trans moved (le_trans (div_le_div top (le_trans (le_trans (abs_nonneg _) error) top) gap low) ?_)
  have := Preorder.ne_of_gt room; have := Preorder.ne_of_gt pos
  rw [show ((k.exp + k.tiny) * L + k.tiny) * (1 + E) / ((1 - (k.exp + k.tiny)) * (1 + E)) =
    divisorLoss (k.exp + k.tiny) * L + (1 + divisorLoss (k.exp + k.tiny)) * k.tiny by
      unfold divisorLoss; clear moved error low gap top below; grind]
  exact le_refl _

private theorem log1p_of_exp {cancels : Nat} (ok : k.Usable u) (call : k.Exp x e)
    (logarithm : k.Log1p relative absolute (1 ≤ cancels) e l) :
    Stepwise (compound (divisorLoss (k.exp + k.tiny)) relative)
      (k.tiny + (if 1 ≤ cancels then divisorLoss (u + k.tiny) else 0) + absolute) (softplus x) l := by
  have w0 := divisorLoss_nonneg ok.u_sum_nonneg ok.u_small
  cases logarithm with
  | library last => exact ((log_of_exp ok call).mono (le_refl _) (by grind)).step last
  | plain allowed sum last =>
    have near := abs_log_sub_log_le_relative (by have := call.1; grind) (ok.sum_near call.1 sum) ok.u_small
    rw [if_pos allowed]
    exact (((log_of_exp ok call).step (ρ' := 0) ⟨le_refl _, w0, by
      unfold divisorLoss; generalize (u + k.tiny) / (1 - (u + k.tiny)) = w at near; grind⟩).mono
      (by grind [compound]) (le_refl _)).step last

/-- `softplus`. `cancels` is 1 if `1 + exp x` may be rounded, and otherwise 0. -/
@[rule "EM-ELEM"] theorem softplus_error {exp_relative log_relative log_absolute x_error magnitude peak skipped : Real}
    {cancels : Nat}
    (kernel : Toolkit.Softplus ⟨r, exp_relative, 0, tiny⟩ log_relative log_absolute threshold (1 ≤ cancels) x' y)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hx : |x' - x| ≤ x_error) (hmagnitude : |softplus x| ≤ magnitude)
    (hpeak : lesser (exp (x + x_error)) 1 ≤ peak) (hskipped : exp (-threshold) ≤ skipped)
    (small : 0 ≤ exp_relative ∧ 0 ≤ log_relative ∧ 0 ≤ log_absolute ∧ exp_relative + tiny < 1 ∧ u + tiny < 1) :
    let relative := compound (compound (divisorLoss (exp_relative + tiny)) log_relative) u
    |y - softplus x| ≤ afterApproximation relative ((1 + relative) *
      (tiny + (if 1 ≤ cancels then divisorLoss (u + tiny) else 0) + log_absolute + tiny +
        if threshold ≤ x + x_error then skipped else 0)) magnitude (peak * x_error) := by
  obtain ⟨ρ0, l0, a0, small⟩ := small
  have ok : Toolkit.Usable ⟨r, exp_relative, 0, tiny⟩ u := ⟨hu, htiny, ρ0, le_refl _, small.1, small.2⟩
  have t0 : 0 ≤ tiny := ok.tiny_nonneg
  have s0 := le_trans (exp_nonneg _) hskipped
  refine (Stepwise.approximates (x := softplus x') ?_).carry ?_ hmagnitude
  · cases kernel with
    | direct call logarithm =>
      exact ((log1p_of_exp ok call logarithm).skip ok.u_nonneg t0).mono (le_refl _) (by dsimp only; grind)
    | @stable e l _ positive call logarithm sum =>
      refine (((log1p_of_exp ok call logarithm).transfer (x' := softplus x') (y' := x' + l) ?_ ?_).step
        (ok.rounds sum)).mono (le_refl _) (by dsimp only; grind)
      · rw [softplus_eq x']; congr 1; grind
      · rw [abs_of_nonneg (softplus_nonneg _), abs_of_nonneg (softplus_nonneg _)]; exact softplus_le_softplus (by grind)
    | linear above =>
      refine .of_absolute ?_ (compound_nonneg (compound_nonneg (divisorLoss_nonneg ok.exp_sum_nonneg small.1) l0) ok.u_nonneg)
      have := le_trans (softplus_le_exp (-x')) (exp_le_exp (y := -threshold) (by grind))
      have := softplus_nonneg (-x'); have : 0 ≤ divisorLoss (u + tiny) := divisorLoss_nonneg ok.u_sum_nonneg small.2
      rw [softplus_eq x', if_pos (c := threshold ≤ x + x_error) (by have := (abs_le.1 hx).2; grind), abs_le]; grind
  · have := abs_softplus_sub_le x x'
    have := le_trans (abs_log1p_sub_le (exp_nonneg x) (exp_nonneg x')) (exp_shift hx (le_refl _))
    have := mul_le_mul_left (a := lesser x_error 1) (b := x_error) (by grind [lesser]) (exp_nonneg (x + x_error))
    refine le_trans ?_ (mul_le_mul_right hpeak (le_trans (abs_nonneg _) hx))
    clear hpeak; unfold softplus at *; rw [lesser.eq_1 (exp _)]; split <;> grind

/-- `log1p (exp x)` meets the model, with each call rounded by `fl`. -/
@[witness Toolkit.Softplus] theorem softplus_textbook {fl : Real → Real} (h : ∀ x, r.Rounds x (fl x)) (x : Real) :
    Toolkit.Softplus ⟨r, r.u, 0, r.η⟩ r.u r.η 20 False x (fl (log (1 + fl (exp x)))) :=
  .direct ⟨(h _).nonneg (exp_nonneg _), .of_rounds (h _)⟩ (.library (.of_rounds (h _)))

end PyBounds
