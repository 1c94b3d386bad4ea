import PyBounds.Float.Direction
import PyBounds.Float.Radix
/-! Rounding for any radix `β`, valid exponent function `fexp` and integer rounding `rnd`, after Flocq.

Rounding errs by at most one `ulp`, or half of one to nearest (`round_error`, `round_error_nearest`).
It is monotone (`round_mono`), lands in the format (`round_inFormat`) and fixes it (`round_fixes`). -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K] [HasFloor K]

/-- `fexp e` is the exponent of the last place among numbers of magnitude `e`. It is valid when each
power of the radix above a nonzero value is a value too, and the spacing is even around zero. -/
structure ValidExp (fexp : Int → Int) : Prop where
  large {e : Int} : fexp e < e → fexp (e + 1) ≤ e
  small {e : Int} : e ≤ fexp e → fexp (fexp e + 1) ≤ fexp e
  flat {e l : Int} : e ≤ fexp e → l ≤ fexp e → fexp l = fexp e

namespace Generic
variable (β : Radix) (fexp : Int → Int) (rnd : K → Int)

/-- The unit in the last place of `x`. At zero, which never needs rounding, it is zero. -/
def ulp (x : K) : K := if |x| ≤ 0 then 0 else β.pow (fexp (β.mag x))

/-- `x` rounded by `rnd` to a whole multiple of its unit in the last place. -/
def round (x : K) : K :=
  let unit : K := β.pow (fexp (β.mag x))
  rnd (x / unit) * unit

/-- `x` is a value of the format: a whole multiple of its own unit in the last place. -/
def InFormat (x : K) : Prop := ∃ m : Int, x = m * β.pow (fexp (β.mag x))

variable {β fexp rnd}

theorem ulp_zero : ulp β fexp (0 : K) = 0 := by grind [ulp, abs_zero]

theorem ulp_of_ne_zero {x : K} (h : x ≠ 0) : ulp β fexp x = β.pow (fexp (β.mag x)) :=
  if_neg (by grind [abs])

theorem inFormat_zero : InFormat β fexp (0 : K) := ⟨0, by grind⟩

theorem InFormat.neg {x : K} : InFormat β fexp x → InFormat β fexp (-x)
  | ⟨m, h⟩ => ⟨-m, by rw [β.mag_neg, Ring.intCast_neg]; grind⟩

theorem inFormat_of_multiple {x : K} {m e : Int} (hx : x = m * β.pow e) (h : fexp (β.mag x) ≤ e) :
    InFormat β fexp x := by
  have ⟨n, hn⟩ := β.pow_eq_int_mul (K := K) h
  exact ⟨m * n, by rw [Ring.intCast_mul, Semiring.mul_assoc, ← hn, ← hx]⟩

theorem inFormat_pow {e : Int} (h : fexp (e + 1) ≤ e) : InFormat β fexp (β.pow e : K) :=
  inFormat_of_multiple (m := 1) (e := e) (by grind) (by rwa [β.mag_pow])

theorem round_neg (x : K) : round β fexp rnd (-x) = -round β fexp (fun x => -rnd (-x)) x := by
  simp only [round, β.mag_neg, Ring.intCast_neg]
  generalize (β.pow (fexp (β.mag x)) : K) = unit
  rw [show -x / unit = -(x / unit) by grind]; grind

/-- Rounding never passes below a multiple of the unit that it rounds to. -/
private theorem multiple_le_round (valid : ValidRnd rnd) {x : K} {m : Int}
    (h : m * β.pow (fexp (β.mag x)) ≤ x) : m * β.pow (fexp (β.mag x)) ≤ round β fexp rnd x := by
  have := valid.mono ((le_div_iff (β.pow_pos _)).2 h)
  rw [valid.intCast] at this
  exact mul_le_mul_right (intCast_le this) (β.pow_nonneg _)

private theorem round_le_multiple (valid : ValidRnd rnd) {x : K} {m : Int}
    (h : x ≤ m * β.pow (fexp (β.mag x))) : round β fexp rnd x ≤ m * β.pow (fexp (β.mag x)) := by
  have := valid.mono ((div_le_iff (β.pow_pos _)).2 h)
  rw [valid.intCast] at this
  exact mul_le_mul_right (intCast_le this) (β.pow_nonneg _)

/-- Rounding leaves the values of the format alone. -/
theorem round_fixes (valid : ValidRnd rnd) {x : K} : InFormat β fexp x → round β fexp rnd x = x
  | ⟨m, h⟩ => by
    have := multiple_le_round (β := β) (fexp := fexp) valid (x := x) (m := m)
    have := round_le_multiple (β := β) (fexp := fexp) valid (x := x) (m := m)
    rw [← h] at *; grind

theorem round_zero (valid : ValidRnd rnd) : round β fexp rnd (0 : K) = 0 :=
  round_fixes valid inFormat_zero

theorem round_nonneg (valid : ValidRnd rnd) {x : K} (h : 0 ≤ x) : 0 ≤ round β fexp rnd x := by
  have := multiple_le_round (β := β) (fexp := fexp) valid (x := x) (m := 0)
  rw [Ring.intCast_zero, Semiring.zero_mul] at this; exact this h

private theorem error_scaled {c : K} (h : ∀ x, |(rnd x : K) - x| ≤ c) (valid : ValidRnd rnd) (x : K) :
    |round β fexp rnd x - x| ≤ c * ulp β fexp x := by
  by_cases zero : x = 0
  · rw [zero, round_zero valid, ulp_zero]; grind [abs]
  rw [ulp_of_ne_zero zero, round]
  have pos := β.pow_pos (K := K) (fexp (β.mag x))
  generalize (β.pow (fexp (β.mag x)) : K) = unit at *
  rw [show (rnd (x / unit) : K) * unit - x = (rnd (x / unit) - x / unit) * unit by grind]
  exact abs_mul_le (h _) (by grind [abs])

/-- In any direction, rounding errs by at most a unit in the last place. -/
theorem round_error (valid : ValidRnd rnd) (x : K) : |round β fexp rnd x - x| ≤ ulp β fexp x := by
  have := error_scaled (β := β) (fexp := fexp) valid.error valid x; grind

/-- To nearest, with any tie rule, rounding errs by at most half a unit in the last place. -/
theorem round_error_nearest (near : NearestRnd rnd) (x : K) :
    |round β fexp rnd x - x| ≤ ulp β fexp x / 2 := by
  have := error_scaled (β := β) (fexp := fexp) near near.valid x; grind

private theorem round_le_pow (valid : ValidRnd rnd) {x : K} {e : Int} (pos : 0 < x)
    (above : β.mag x ≤ e) (coarse : fexp (β.mag x) ≤ e) : round β fexp rnd x ≤ β.pow e := by
  have ⟨m, hm⟩ := β.pow_eq_int_mul (K := K) coarse
  have := (β.mag_spec (x := x) (by grind)).2; have := β.pow_mono (K := K) above
  rw [hm]; exact round_le_multiple valid (by rw [← hm]; grind [abs])

private theorem pow_le_round (valid : ValidRnd rnd) {x : K} (pos : 0 < x)
    (large : fexp (β.mag x) < β.mag x) : β.pow (β.mag x - 1) ≤ round β fexp rnd x := by
  have ⟨m, hm⟩ := β.pow_eq_int_mul (K := K) (Int.le_sub_one_of_lt large)
  have := (β.mag_spec (x := x) (by grind)).1
  rw [hm]; exact multiple_le_round valid (by rw [← hm]; grind [abs])

private theorem round_mono_pos (exp : ValidExp fexp) (valid : ValidRnd rnd) {x y : K} (pos : 0 < x)
    (h : x ≤ y) : round β fexp rnd x ≤ round β fexp rnd y := by
  have mags := β.mag_mono (x := x) (y := y) (by grind) (by grind [abs])
  by_cases same : fexp (β.mag x) = fexp (β.mag y)
  · simp only [round, same]
    exact mul_le_mul_right (intCast_le (valid.mono
      (div_le_div h (by grind) (β.pow_pos _) (Std.le_refl _)))) (β.pow_nonneg _)
  -- Otherwise a power of the radix lies between the two results.
  have := exp.flat (e := β.mag y) (l := β.mag x); have := exp.flat (e := β.mag x) (l := β.mag y)
  have : β.mag x ≠ β.mag y := fun eq => same (eq ▸ rfl)
  exact Std.le_trans (round_le_pow (e := β.mag y - 1) valid pos (by omega) (by omega))
    (pow_le_round valid (by grind) (by omega))

/-- Rounding is monotone. -/
theorem round_mono (exp : ValidExp fexp) (valid : ValidRnd rnd) {x y : K} (h : x ≤ y) :
    round β fexp rnd x ≤ round β fexp rnd y := by
  by_cases pos : 0 < x
  · exact round_mono_pos exp valid pos h
  have hx := round_neg (β := β) (fexp := fexp) (rnd := rnd) (-x)
  have hy := round_neg (β := β) (fexp := fexp) (rnd := rnd) (-y)
  rw [AddCommGroup.neg_neg] at hx hy
  by_cases neg : y < 0
  · have := round_mono_pos (β := β) exp valid.mirror (x := -y) (y := -x) (by grind) (by grind)
    grind
  have := round_nonneg (β := β) (fexp := fexp) valid.mirror (x := -x) (by grind)
  have := round_nonneg (β := β) (fexp := fexp) valid (x := y) (by grind)
  grind

private theorem round_inFormat_pos (exp : ValidExp fexp) (valid : ValidRnd rnd) {x : K} (pos : 0 < x) :
    InFormat β fexp (round β fexp rnd x) := by
  have nonneg := round_nonneg (β := β) (fexp := fexp) valid (Std.le_of_lt pos)
  have abs := abs_of_nonneg nonneg
  by_cases zero : round β fexp rnd x = 0
  · exact zero ▸ inFormat_zero
  -- The result is the power `β ^ e` that bounds it, or it has the same last place as `x`.
  have cases (e : Int) (above : β.mag x ≤ e) (coarse : fexp (β.mag x) ≤ e) (top : fexp (e + 1) ≤ e)
      (below : β.mag (round β fexp rnd x) ≤ e → fexp (β.mag (round β fexp rnd x)) = fexp (β.mag x)) :
      InFormat β fexp (round β fexp rnd x) := by
    by_cases eq : round β fexp rnd x = β.pow e
    · exact eq ▸ inFormat_pow top
    have := round_le_pow valid pos above coarse
    exact inFormat_of_multiple rfl (Int.le_of_eq (below (β.mag_le zero (by grind))))
  by_cases large : fexp (β.mag x) < β.mag x
  · have := β.lt_mag (abs.symm ▸ pow_le_round valid pos large)
    exact cases (β.mag x) (by omega) (by omega) (exp.large large) fun _ => congrArg fexp (by omega)
  · exact cases (fexp (β.mag x)) (by omega) (by omega) (exp.small (by omega)) (exp.flat (by omega))

/-- Rounding gives a value of the format. -/
theorem round_inFormat (exp : ValidExp fexp) (valid : ValidRnd rnd) (x : K) :
    InFormat β fexp (round β fexp rnd x) := by
  by_cases zero : x = 0
  · rw [zero, round_zero valid]; exact inFormat_zero
  by_cases pos : 0 < x
  · exact round_inFormat_pos exp valid pos
  rw [← AddCommGroup.neg_neg x, round_neg]
  exact (round_inFormat_pos exp valid.mirror (by grind)).neg

theorem round_floor_le (x : K) : round β fexp floor x ≤ x :=
  (le_div_iff (β.pow_pos _)).1 (floor_le _)

theorem le_round_ceil (x : K) : x ≤ round β fexp ceil x :=
  (div_le_iff (β.pow_pos _)).1 (le_ceil _)

end Generic
end PyBounds
