import PyBounds.Float.Generic
import PyBounds.Float.Grid
import PyBounds.Lemmas.Rounder
/-! Executable rounding to the IEEE formats, as the binary case of the generic theory.

`Format.round` underflows gradually and has no upper limit: `Float/Store.lean` adds overflow. It is
monotone, fixes representable values and errs by at most `u * |x| + η`. With or without flushing, and
also in a wider format than declared, it meets the relation `Rounder.Rounds`. -/
namespace PyBounds
open Lean.Grind Radix
variable {K : Type} [OField K]

namespace Format
variable (f : Format)

/-- The exponent of the last place: `precision` digits are kept, down to the least subnormal. -/
def fexp (e : Int) : Int := max (e - f.precision) f.leastExponent

theorem validExp : ValidExp f.fexp := by
  have := f.precision_pos
  constructor <;> simp only [fexp] <;> omega

/-- A subnormal number becomes zero. -/
def flush (x : K) : K := if |x| < f.minNormal then 0 else x

theorem flush_mono {x y : K} (h : x ≤ y) : f.flush x ≤ f.flush y := by
  have := f.minNormal_pos (K := K); grind [flush, abs]

variable [HasFloor K]

/-- The unit in the last place of `x`. -/
def ulp (x : K) : K := Generic.ulp binary f.fexp x

/-- `x` rounded to `f` in the direction `d`. -/
def round (d : Direction) (x : K) : K := Generic.round binary f.fexp d.rnd x

theorem representable_iff {x : K} : f.Representable x ↔ Generic.InFormat binary f.fexp x := by
  have := f.precision_pos
  by_cases zero : x = 0
  · exact zero ▸ ⟨fun _ => Generic.inFormat_zero, fun _ => f.representable_zero⟩
  constructor
  · intro ⟨e, least, ⟨m, grid⟩, size⟩
    simp only [← binary_pow] at grid size
    by_cases top : |x| = binary.pow (e + f.precision)
    · have power := Generic.inFormat_pow (K := K) (β := binary) (fexp := f.fexp) (e := e + f.precision)
        (by unfold fexp; omega)
      have : x = |x| ∨ x = -|x| := by grind [abs]
      rcases this with h | h <;> rw [h, top]
      · exact power
      · exact power.neg
    have := binary.mag_le (e := e + f.precision) zero (by grind)
    exact Generic.inFormat_of_multiple grid (by unfold fexp; omega)
  · intro ⟨m, grid⟩
    have size := (binary.mag_spec zero).2
    rw [binary_pow] at grid size
    exact ⟨_, Int.le_max_right .., ⟨m, grid⟩, Std.le_trans (Std.le_of_lt size) (pow2_le_pow2 (by omega))⟩

theorem representable_round (d : Direction) (x : K) : f.Representable (f.round d x) :=
  f.representable_iff.2 (Generic.round_inFormat f.validExp d.validRnd x)

/-- Rounding is monotone. -/
@[fact "EM-FLT"] theorem round_mono (d : Direction) {x y : K} (h : x ≤ y) : f.round d x ≤ f.round d y :=
  Generic.round_mono f.validExp d.validRnd h

/-- Rounding leaves representable values alone. -/
@[fact "EM-FLT"] theorem round_fixes (d : Direction) {x : K} (h : f.Representable x) : f.round d x = x :=
  Generic.round_fixes d.validRnd (f.representable_iff.1 h)

theorem round_zero (d : Direction) : f.round d (0 : K) = 0 := f.round_fixes d f.representable_zero
theorem round_down_le (x : K) : f.round .down x ≤ x := Generic.round_floor_le x
theorem le_round_up (x : K) : x ≤ f.round .up x := Generic.le_round_ceil x

theorem le_round (d : Direction) {x z : K} (hz : f.Representable z) (h : z ≤ x) : z ≤ f.round d x :=
  f.round_fixes d hz ▸ f.round_mono d h

theorem round_le (d : Direction) {x z : K} (hz : f.Representable z) (h : x ≤ z) : f.round d x ≤ z :=
  f.round_fixes d hz ▸ f.round_mono d h

theorem onGrid_round (d : Direction) {x : K} {e : Int} (h : OnGrid e x) : OnGrid e (f.round d x) := by
  by_cases coarse : f.fexp (binary.mag x) ≤ e
  · have ⟨m, grid⟩ := h
    rwa [round, Generic.round_fixes d.validRnd
      (Generic.inFormat_of_multiple (binary_pow (K := K) e ▸ grid) coarse)]
  exact OnGrid.mono (e := f.fexp (binary.mag x)) ⟨_, by rw [← binary_pow]; rfl⟩ (by omega)

theorem ulp_le_of_normal {x : K} (h : f.minNormal ≤ |x|) : f.ulp x ≤ pow2 (1 - f.precision) * |x| := by
  have ne : x ≠ 0 := by have := f.minNormal_pos (K := K); grind [abs]
  have := binary.lt_mag (x := x) (e := f.minExponent) (by rwa [binary_pow])
  have last : f.fexp (binary.mag x) = (1 - f.precision) + (binary.mag x - 1) := by
    unfold fexp leastExponent; omega
  rw [ulp, Generic.ulp_of_ne_zero ne, last, pow_add, binary_pow]
  exact mul_le_mul_left (binary.mag_spec ne).1 (pow2_nonneg _)

theorem ulp_le_of_subnormal {x : K} (h : |x| < f.minNormal) : f.ulp x ≤ f.minSubnormal := by
  by_cases zero : x = 0
  · rw [zero, ulp, Generic.ulp_zero]; exact pow2_nonneg _
  have := binary.mag_le (e := f.minExponent) zero (by rwa [binary_pow])
  rw [ulp, Generic.ulp_of_ne_zero zero, binary_pow]
  exact pow2_le_pow2 (by unfold fexp leastExponent; omega)

/-- Rounding with gradual underflow meets the model of a step. -/
theorem rounds_round (d : Direction) (x : K) :
    Rounder.Rounds { format := f, directed := !d.isNearest } x (f.round d x) := by
  have any : |f.round d x - x| ≤ f.ulp x := Generic.round_error d.validRnd x
  have near (h : d.isNearest) : |f.round d x - x| ≤ f.ulp x / 2 :=
    Generic.round_error_nearest (Direction.nearestRnd h) x
  refine ⟨fun h => ?_, fun h => ?_, fun _ hz => f.le_round d hz.1, fun _ hz => f.round_le d hz.1,
    fun _ => f.onGrid_round d⟩
  · have whole := f.ulp_le_of_normal h
    cases hd : d.isNearest
    · exact Std.le_trans any whole
    rw [show 1 - (f.precision : Int) = -f.precision + 1 by omega, pow2_succ] at whole
    show _ ≤ pow2 (-f.precision) * |x|
    generalize (pow2 (-f.precision) : K) = u at *; grind
  · have := f.ulp_le_of_subnormal h
    have half := pow2_succ (K := K) (f.leastExponent - 1)
    rw [Int.sub_add_cancel] at half
    cases hd : d.isNearest <;> simp [Rounder.η] <;> grind [minSubnormal]

/-- Rounding errs by at most `u * |x| + η`, where both constants double for a directed rounding. -/
@[fact "EM-FLT"] theorem round_error (d : Direction) (x : K) :
    let r : Rounder := { format := f, directed := !d.isNearest }
    |f.round d x - x| ≤ r.u * |x| + r.η :=
  (f.rounds_round d x).error

end Format

namespace Rounder

/-- Each step of `fine` is also a step of `r`: it has as many digits and as much range, and it
truncates or flushes only where `r` does, or below what `r` can resolve. -/
def Refines (fine r : Rounder) : Prop :=
  r.format.precision + (if fine.directed ∧ ¬ r.directed then 1 else 0) ≤ fine.format.precision ∧
    fine.format.minExponent ≤ r.format.minExponent ∧
    (fine.flush → r.flush ∨ fine.format.minExponent < r.format.leastExponent)

instance (fine r : Rounder) : Decidable (fine.Refines r) := by unfold Refines; infer_instance

theorem u_mul_minNormal_le (r : Rounder) : (r.u : K) * r.format.minNormal ≤ r.η := by
  have := r.format.precision_pos
  rw [u, Format.minNormal, ← pow2_add]
  exact pow2_le_pow2 (by grind [Format.leastExponent])

namespace Rounds
variable {r fine : Rounder} {x y : K}

/-- A kernel may round to a wider format than it declares. -/
theorem of_refines (h : fine.Rounds x y) (refines : fine.Refines r) : r.Rounds x y := by
  obtain ⟨digits, range, flush⟩ := refines
  have := r.format.precision_pos; have := fine.format.precision_pos
  have hu : (fine.u : K) ≤ r.u := pow2_le_pow2 (by grind)
  have hη : (fine.η : K) ≤ r.η := pow2_le_pow2 (by grind [Format.leastExponent])
  have least : (fine.format.minNormal : K) ≤ r.format.minNormal := pow2_le_pow2 range
  have normal (hx : fine.format.minNormal ≤ |x|) : |y - x| ≤ r.u * |x| :=
    Std.le_trans (h.normal hx) (mul_le_mul_right hu (abs_nonneg x))
  have keeps (z : K) (hz : r.Keeps z) : fine.Keeps z := by
    refine ⟨hz.1.widen (by omega) (by unfold Format.leastExponent; omega), fun flushes => ?_⟩
    rcases flush flushes with also | below
    · exact (hz.2 also).imp id (Std.le_trans least)
    · exact Classical.or_iff_not_imp_left.2 fun ne =>
        Std.le_trans (pow2_le_pow2 (Int.le_of_lt below)) (hz.1.onGrid.step_le_abs ne)
  refine ⟨fun hx => normal (Std.le_trans least hx), fun hx => ?_,
    fun z hz => h.above z (keeps z hz), fun z hz => h.below z (keeps z hz), h.grid⟩
  by_cases small : |x| < fine.format.minNormal
  · exact Std.le_trans (h.subnormal small) hη
  exact Std.le_trans (normal (Std.not_lt.1 small))
    (Std.le_trans (mul_le_mul_left (Std.le_of_lt hx) (Std.le_of_lt r.u_pos)) r.u_mul_minNormal_le)

/-- A step that may flush can do so to any subnormal number, whatever that would have rounded to. -/
theorem to_zero (flushes : r.flush) (small : |x| < r.format.minNormal) : r.Rounds x 0 := by
  have outside (z : K) (hz : r.Keeps z) := hz.2 flushes
  have : (r.η : K) = r.format.minNormal := by simp [η, flushes, Format.minNormal]
  refine ⟨by grind, by grind [abs], fun z hz => ?_, fun z hz => ?_, fun e _ => .zero e⟩ <;>
    have := outside z hz <;> clear outside <;> grind [abs]

/-- A step that may flush can do so after it rounds. -/
theorem flush (h : r.Rounds x y) (flushes : r.flush) : r.Rounds x (r.format.flush y) := by
  unfold Format.flush; split
  next small =>
    have pos := r.format.minNormal_pos (K := K)
    have least := r.format.representable_minNormal (K := K)
    have := h.above _ ⟨least, fun _ => by grind [abs]⟩
    have := h.below _ ⟨least.neg, fun _ => by grind [abs]⟩
    exact to_zero flushes (by grind [abs])
  next => exact h

end Rounds

variable [HasFloor K]

/-- Rounds to the format of `r` in the direction `d`, then flushes if `r` does. -/
def round (r : Rounder) (d : Direction) (x : K) : K :=
  if r.flush then r.format.flush (r.format.round d x) else r.format.round d x

/-- The usual step for `r`: to nearest even, or toward zero where `r` fixes no direction. -/
def fl (r : Rounder) (x : K) : K := r.round (if r.directed then .towardZero else .nearestEven) x

theorem round_mono (r : Rounder) (d : Direction) {x y : K} (h : x ≤ y) : r.round d x ≤ r.round d y := by
  unfold round; split
  · exact r.format.flush_mono (r.format.round_mono d h)
  · exact r.format.round_mono d h

/-- Real rounding meets the model, in each direction that `r` admits, with or without flushing. -/
@[witness Rounds] theorem rounds_round (r : Rounder) {d : Direction} (admits : r.directed ∨ d.isNearest)
    (x : K) : r.Rounds x (r.round d x) := by
  have gradual : r.Rounds x (r.format.round d x) :=
    (r.format.rounds_round d x).of_refines (by grind [Refines])
  unfold round; split
  next flushes => exact gradual.flush flushes
  next => exact gradual

/-- The function `fl` with `∀ x, r.Rounds x (fl x)` that the witnesses of other models ask for. -/
@[witness Rounds] theorem rounds_fl (r : Rounder) (x : K) : r.Rounds x (r.fl x) :=
  r.rounds_round (by cases r.directed <;> simp [Direction.isNearest]) x

/-- So does real rounding to a wider format than the declared one. -/
@[witness Rounds] theorem rounds_wider {fine r : Rounder} (refines : fine.Refines r) (x : K) :
    r.Rounds x (fine.fl x) :=
  (fine.rounds_fl x).of_refines refines

example : Refines { format := .float32, directed := true, flush := true } { format := .float16 } := by decide
example : Format.float16.round .nearestEven (2049 : Rat) = 2048 := by decide +kernel
example : Format.float16.round .nearestEven (2051 : Rat) = 2052 := by decide +kernel
example : Format.e4m3fn.round .towardZero (-1 / 100 : Rat) = -5 / 512 := by decide +kernel

end Rounder
end PyBounds
