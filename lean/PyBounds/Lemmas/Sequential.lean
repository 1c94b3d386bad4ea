import PyBounds.Float.NF
import PyBounds.Model.Sequential
/-! The leading bit of a number, and that real rounding meets the model of a sum in order. -/
namespace PyBounds
open Radix
variable {K : Type} [OField K] [HasFloor K]

theorem leading_nonneg (x : K) : 0 ≤ leading x := by
  have := pow2_nonneg (K := K) (binary.mag x - 1); grind [leading]

theorem leading_le_abs (x : K) : leading x ≤ |x| := by
  unfold leading; split
  · exact abs_nonneg x
  · rw [← binary_pow]; exact (binary.mag_spec (by grind [abs])).1

theorem leading_mono {x y : K} (h : |x| ≤ |y|) : leading x ≤ leading y := by
  by_cases zero : |x| ≤ 0
  · rw [leading, if_pos zero]; exact leading_nonneg y
  have := binary.mag_mono (by grind [abs]) h
  rw [leading, leading, if_neg zero, if_neg (by grind)]; exact pow2_le_pow2 (by omega)

theorem Format.ulp_eq_of_normal (f : Format) {x : K} (h : f.minNormal ≤ |x|) :
    f.ulp x = pow2 (1 - f.precision) * leading x := by
  have := f.minNormal_pos (K := K)
  have := binary.lt_mag (x := x) (e := f.minExponent) (by rwa [binary_pow])
  rw [ulp, Generic.ulp_of_ne_zero (by grind [abs]), leading, if_neg (by grind), binary_pow, ← pow2_add]
  congr 1; unfold fexp leastExponent; omega

namespace Rounder

namespace RoundsInPlace
variable {r : Rounder} {x y : K}

/-- Not rounding at all is allowed. -/
@[witness RoundsInPlace] theorem refl (r : Rounder) (x : K) : r.RoundsInPlace x x :=
  ⟨.refl r x, fun _ => by have := mul_nonneg (Std.le_of_lt r.u_pos) (leading_nonneg x); grind [abs]⟩

theorem error_le {u η m : K} (h : r.RoundsInPlace x y) (hu : r.u ≤ u) (hη : r.η ≤ η) (hm : leading x ≤ m) :
    |y - x| ≤ u * m + η := by
  have := mul_le_mul hu hm (Std.le_of_lt r.u_pos) (leading_nonneg x)
  have := mul_nonneg (Std.le_of_lt r.u_pos) (leading_nonneg x)
  have := r.η_pos (K := K); have := h.inPlace; have := h.subnormal
  grind

/-- The error can be measured against the result too, since rounding never crosses a power of two. -/
theorem error_le_result {u η : K} (h : r.RoundsInPlace x y) (hu : r.u ≤ u) (hη : r.η ≤ η) :
    |y - x| ≤ u * |y| + η := by
  by_cases small : |x| < r.format.minNormal
  · have := h.subnormal small; have := r.u_pos (K := K)
    have := mul_nonneg (a := u) (by grind) (abs_nonneg y); grind
  have pos := r.format.minNormal_pos (K := K); have := r.format.precision_pos
  have large := binary.lt_mag (x := x) (e := r.format.minExponent) (by rw [binary_pow]; exact Std.not_lt.1 small)
  have power : leading x = pow2 (binary.mag x - 1) := if_neg (by grind)
  have normal : r.format.minNormal ≤ leading x := power ▸ pow2_le_pow2 (by omega)
  have value : r.format.Representable (leading x) := by
    rw [power, ← binary_pow, Format.representable_iff]
    exact Generic.inFormat_pow (by unfold Format.fexp Format.leastExponent; omega)
  have := h.above _ ⟨value, fun _ => by grind [abs]⟩
  have := h.below _ ⟨value.neg, fun _ => by grind [abs]⟩
  have := leading_le_abs x
  exact h.error_le hu hη (by clear power large value; grind [abs])

end RoundsInPlace

/-- Real rounding meets the model, in each direction that `r` admits, with or without flushing. -/
@[witness RoundsInPlace] theorem roundsInPlace_round (r : Rounder) {d : Direction}
    (admits : r.directed ∨ d.isNearest) (x : K) : r.RoundsInPlace x (r.round d x) := by
  refine ⟨r.rounds_round admits x, fun normal => ?_⟩
  have := r.format.le_round d (x := x) r.format.representable_minNormal
  have := r.format.round_le d (x := x) r.format.representable_minNormal.neg
  rw [show r.round d x = r.format.round d x by grind [round, Format.flush, abs]]
  have unit := r.format.ulp_eq_of_normal normal
  cases directed : r.directed
  · have : |r.format.round d x - x| ≤ r.format.ulp x / 2 :=
      Generic.round_error_nearest (Direction.nearestRnd (by simpa [directed] using admits)) x
    rw [show 1 - (r.format.precision : Int) = -r.format.precision + 1 by omega, pow2_succ] at unit
    simp only [u, directed, Bool.false_eq_true, if_false]
    generalize (pow2 (-r.format.precision) : K) = half at *; grind
  · simp only [u, directed, if_true, ← unit]; exact Generic.round_error d.validRnd x

/-- So does rounding to a wider format than the declared one. -/
@[witness RoundsInPlace] theorem RoundsInPlace.of_refines {fine r : Rounder} {x y : K}
    (h : fine.RoundsInPlace x y) (refines : fine.Refines r) : r.RoundsInPlace x y :=
  ⟨h.toRounds.of_refines refines, fun normal =>
    Std.le_trans (h.inPlace (Std.le_trans (pow2_le_pow2 refines.2.1) normal))
      (mul_le_mul_right (pow2_le_pow2 (by have := refines.1; grind)) (leading_nonneg x))⟩

end Rounder

/-- The executable fold of rounded products in NF meets the model, in any IEEE format. -/
@[witness Rounder.InOrder] theorem inOrder_foldDot (f : Format) (a b : Nat → Budgeted K) (n : Nat) :
    Rounder.InOrder { format := f } n (fun k => (a k).value * (b k).value)
      fun k => ((f.nf).foldDot (List.range k) a b).value := fun k _ => by
  have step (k : Nat) : ((f.nf).foldDot (List.range (k + 1)) a b).value = f.round .nearestEven
      (((f.nf).foldDot (List.range k) a b).value + f.round .nearestEven ((a k).value * (b k).value)) := by
    simp only [NF.foldDot, NF.foldAddState, NF.foldAddStateFrom, List.range_succ, List.foldl_append]; rfl
  have value : f.Representable ((f.nf).foldDot (List.range k) a b).value := by
    cases k
    · exact f.representable_zero
    · rw [step]; exact f.representable_round _ _
  have rounds (x : K) := Rounder.roundsInPlace_round { format := f } (d := .nearestEven) (.inr rfl) x
  simp only [Rounder.AddsTerm, step]; split
  · rw [show (a k).value * (b k).value = 0 by grind [abs], f.round_zero, Lean.Grind.AddCommMonoid.add_zero]
    exact f.round_fixes _ value
  · exact ⟨_, rounds _, rounds _⟩

end PyBounds
