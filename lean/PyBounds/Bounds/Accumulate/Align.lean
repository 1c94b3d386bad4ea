import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Model.Block
/-! Aligning and shortening, as a matrix unit does them, are cuts in the sense of the model. -/
namespace PyBounds
open Lean.Grind Radix
variable {K : Type} [OField K] [HasFloor K] {e e' : Int} {x : K}

theorem onGrid_cutTo (e : Int) (x : K) : OnGrid e (cutTo e x) := ⟨_, rfl⟩

theorem cutTo_spec (e : Int) (x : K) :
    (0 ≤ x → 0 ≤ cutTo e x ∧ cutTo e x ≤ x ∧ x < cutTo e x + pow2 e) ∧
      (x < 0 → cutTo e x ≤ 0 ∧ x ≤ cutTo e x ∧ cutTo e x < x + pow2 e) := by
  have pos := pow2_pos (K := K) e
  have sign : 0 ≤ x / pow2 e ↔ 0 ≤ x := by rw [le_div_iff pos, Semiring.zero_mul]
  have back : x / pow2 e * pow2 e = x := by clear sign; grind
  simp only [cutTo, Direction.rnd]
  generalize x / pow2 e = q at *; generalize (pow2 e : K) = d at *
  refine ⟨fun h => ?_, fun h => ?_⟩
  · rw [if_pos (sign.2 h)]
    have := mul_le_mul_right (floor_le q) (Std.le_of_lt pos)
    have := OrderedRing.mul_lt_mul_of_pos_right (lt_floor_add_one q) pos
    have := mul_le_mul_right (intCast_le (K := K) (le_floor (n := 0).2 (Ring.intCast_zero (α := K) ▸ sign.2 h)))
      (Std.le_of_lt pos)
    grind
  · rw [if_neg (by grind)]
    have := mul_le_mul_right (le_ceil q) (Std.le_of_lt pos)
    have := OrderedRing.mul_lt_mul_of_pos_right (ceil_lt_add_one q) pos
    have := mul_le_mul_right (intCast_le (K := K) (ceil_le (n := 0) (x := q).2 (by grind))) (Std.le_of_lt pos)
    grind

theorem cutTo_error (e : Int) (x : K) : |cutTo e x - x| < pow2 e := by have := cutTo_spec e x; grind [abs]
theorem abs_cutTo_le (e : Int) (x : K) : |cutTo e x| ≤ |x| := by have := cutTo_spec e x; grind [abs]

theorem cutTo_fixes (h : OnGrid e x) : cutTo e x = x := by
  have := h.add_step_le (onGrid_cutTo e x); have := (onGrid_cutTo e x).add_step_le h
  have := cutTo_error e x; grind [abs]

theorem cutTo_inherits (h : OnGrid e' x) (e : Int) : OnGrid e' (cutTo e x) := by
  by_cases le : e ≤ e'
  · rwa [cutTo_fixes (h.mono le)]
  · exact (onGrid_cutTo e x).mono (by omega)

theorem cutTo_cutTo (le : e' ≤ e) (x : K) : cutTo e (cutTo e' x) = cutTo e x := by
  have fine := onGrid_cutTo e' x; have coarse := onGrid_cutTo e x; have twice := onGrid_cutTo e (cutTo e' x)
  have := fine.add_step_le (coarse.mono le); have := (coarse.mono le).add_step_le fine
  have := coarse.add_step_le twice; have := twice.add_step_le coarse
  have := cutTo_spec e x; have := cutTo_spec e' x; have := cutTo_spec e (cutTo e' x)
  clear fine coarse twice; grind

namespace Block
variable {u : Block} {m : Nat} {xs : List K} {W : K} {E : Int}

/-- A block aligned to `E` loses at most a last place for each of `m` cuts. -/
structure Aligns (u : Block) (m : Nat) (xs : List K) (W : K) (E : Int) : Prop where
  pos : 1 ≤ m
  weight : (sumOver xs fun x => |x|) ≤ W
  lead : pow2 E ≤ W ∨ E ≤ u.acc.minExponent
  error : |sumOver xs (cutTo (E - u.unit.keptBits)) - sumOver xs id| ≤ m * pow2 (E - u.unit.keptBits)

omit [HasFloor K] in
private theorem cut_mul (u : Block) (e : Int) : (u.summation.cut : K) * pow2 e = pow2 (1 - u.unit.precision + e) :=
  (pow2_add ..).symm

private theorem Aligns.nonneg (h : u.Aligns m xs W E) : 0 ≤ W :=
  Std.le_trans (sumOver_nonneg fun _ _ => abs_nonneg _) h.weight

private theorem Aligns.place_le (h : u.Aligns m xs W E) :
    pow2 (E - u.unit.keptBits) ≤ u.summation.cut * (W + u.summation.unitFloor) := by
  have floor := u.summation.unitFloor_nonneg (K := K); have := h.nonneg
  have low : E ≤ u.acc.minExponent → (pow2 E : K) ≤ u.summation.unitFloor := pow2_le_pow2
  refine Std.le_trans ?_ (mul_le_mul_left (a := pow2 E) (by have := h.lead; grind) u.summation.cut_nonneg)
  rw [cut_mul]; exact pow2_le_pow2 (by unfold MatrixUnit.precision; omega)

omit [HasFloor K] in
private theorem floor_le_grid (fine : u.summation.cut * u.summation.unitFloor ≤ (pow2 e : K)) :
    1 - u.unit.precision + u.acc.minExponent ≤ e :=
  Int.not_lt.1 fun lt => Std.not_le.2 (pow2_lt_pow2 lt) (cut_mul (K := K) u _ ▸ fine)

omit [HasFloor K] in
private theorem weight_lt (narrow : u.summation.cut * W < 2 * pow2 e) : W < pow2 (e + u.unit.precision) := by
  refine Std.not_le.1 fun le => Std.not_le.2 narrow (Std.le_trans ?_ (mul_le_mul_left le u.summation.cut_nonneg))
  rw [cut_mul, CommSemiring.mul_comm, ← pow2_succ]; exact pow2_le_pow2 (by omega)

/-- The alignment alone. -/
theorem Aligns.cuts (h : u.Aligns m xs W E) : u.summation.Cuts m xs W (sumOver xs (cutTo (E - u.unit.keptBits))) := by
  refine ⟨Std.le_trans h.error (mul_le_mul_left h.place_le (natCast_nonneg m)),
    fun _ grid => onGrid_sumOver fun x hx => cutTo_inherits (grid x hx) _, fun e grid narrow fine => ?_⟩
  have floor := floor_le_grid fine
  have : pow2 E ≤ W → E < e + u.unit.precision := fun le => Int.not_le.1 fun ge =>
    Std.not_le.2 (weight_lt narrow) (Std.le_trans (pow2_le_pow2 ge) le)
  have := h.lead.imp_left this
  exact sumOver_congr fun x hx => cutTo_fixes ((grid x hx).mono (by unfold MatrixUnit.precision at *; omega))

/-- Shortening the total costs no further cut: it only removes bits that the alignment kept. -/
theorem Aligns.shortened (h : u.Aligns m xs W E) {f : Format} (digits : u.unit.precision ≤ f.precision)
    (range : f.minExponent = u.acc.minExponent) :
    u.summation.Cuts m xs W (f.round .towardZero (sumOver xs (cutTo (E - u.unit.keptBits)))) := by
  have cuts := h.cuts; have error := h.error; have place := h.place_le
  have size := Std.le_trans (abs_sumOver_le (ks := xs) fun x _ => abs_cutTo_le (E - u.unit.keptBits) x) h.weight
  have grid := onGrid_sumOver (ks := xs) fun x _ => onGrid_cutTo (E - u.unit.keptBits) x
  generalize sumOver xs (cutTo (E - u.unit.keptBits)) = total at *
  refine ⟨?_, fun e on => f.onGrid_round _ (cuts.grid e on), fun e on narrow fine => ?_⟩
  · by_cases zero : total = 0
    · rw [zero, f.round_zero]; exact zero ▸ cuts.error
    have same : f.round .towardZero total = cutTo (f.fexp (binary.mag total)) total := by
      simp only [Format.round, Generic.round, cutTo, binary_pow]
    have unit : pow2 (f.fexp (binary.mag total)) ≤ u.summation.cut * (W + u.summation.unitFloor) := by
      have floor := u.summation.unitFloor_nonneg (K := K); have := h.nonneg
      rw [← binary_pow, ← Generic.ulp_of_ne_zero zero]
      by_cases normal : f.minNormal ≤ |total|
      · exact Std.le_trans (f.ulp_le_of_normal normal)
          (mul_le_mul (pow2_le_pow2 (by omega)) (by grind) (pow2_nonneg _) (abs_nonneg _))
      refine Std.le_trans (f.ulp_le_of_subnormal (Std.not_le.1 normal))
        (Std.le_trans ?_ (mul_le_mul_left (a := u.summation.unitFloor) (by grind) u.summation.cut_nonneg))
      exact Std.le_trans (pow2_le_pow2 (by unfold Format.leastExponent; omega))
        (Std.le_of_eq (cut_mul u u.acc.minExponent).symm)
    rw [same]; generalize f.fexp (binary.mag total) = last at *
    by_cases fine : last ≤ E - u.unit.keptBits
    · rw [cutTo_fixes (grid.mono fine)]; exact cuts.error
    have loss := ((cutTo_inherits grid last).sub grid).abs.add_step_le ((OnGrid.self last).mono (by omega))
      (cutTo_error last total)
    have := abs_sub_le (cutTo last total) total (sumOver xs id)
    have := mul_le_mul_left place (c := (m : K) - 1) (by have := natCast_le (K := K) h.pos; grind)
    clear same cuts grid h; grind
  · have := floor_le_grid fine
    rw [f.round_fixes _ ⟨e, by unfold Format.leastExponent; omega, cuts.grid e on,
      Std.le_trans size (Std.le_trans (Std.le_of_lt (weight_lt narrow)) (pow2_le_pow2 (by omega)))⟩]
    exact cuts.exact e on narrow fine

/-- The whole block is one step of the model. -/
theorem Aligns.step (h : u.Aligns m xs W E) :
    u.summation.Step m xs W (u.finish (sumOver xs (cutTo (E - u.unit.keptBits)))) := by
  unfold finish result; cases u.nearest
  · exact .block (h.shortened (f := { u.acc with precision := max 1 u.unit.resultBits, precision_pos := by omega })
      (Nat.le_trans (Nat.min_le_right ..) (Nat.le_max_right ..)) rfl) (.refl ..)
  · exact .block h.cuts (u.acc.rounds_round .nearestEven _)

end Block
end PyBounds
