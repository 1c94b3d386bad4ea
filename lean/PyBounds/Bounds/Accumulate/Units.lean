import PyBounds.Bounds.Accumulate.Error
import PyBounds.Lemmas.Function
import PyBounds.Lemmas.Sequential
import PyBounds.Model.Declared
/-! A profile may have several matrix units that could take the same operands. The checker judges by one that is merged
from them, and this is sound: the merged unit admits every sum that any of them gives. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K]

/-- `coarse` has blocks as large as those of `fine`, and keeps no more bits. -/
structure MatrixUnit.Admits (coarse fine : MatrixUnit) : Prop where
  blockSize : fine.blockSize ≤ coarse.blockSize
  precision : coarse.precision ≤ fine.precision

/-- A merged unit admits both. -/
@[fact "EM-DOT"] theorem MatrixUnit.merge_admits (m n : MatrixUnit) : (m.merge n).Admits m ∧ (m.merge n).Admits n := by
  refine ⟨⟨Nat.le_max_left .., ?_⟩, ⟨Nat.le_max_right .., ?_⟩⟩ <;> unfold merge <;> split <;>
    simp only [MatrixUnit.precision] at * <;> omega

namespace Summation
variable {s : Summation} {coarse fine : MatrixUnit} {cuts : Nat} {addends : List K} {weight y : K}

private theorem Cuts.coarser (admits : coarse.Admits fine) (w0 : 0 ≤ weight)
    (h : Cuts { s with unit := fine } cuts addends weight y) : Cuts { s with unit := coarse } cuts addends weight y := by
  have cut : (cut { s with unit := fine } : K) ≤ cut { s with unit := coarse } :=
    pow2_le_pow2 (by have := admits.precision; omega)
  have f0 := unitFloor_nonneg (K := K) { s with unit := fine }
  exact ⟨le_trans h.error (mul_le_mul_left (mul_le_mul_right cut (by grind only)) (natCast_nonneg _)), h.grid,
    fun e grid narrow floor => h.exact e grid (lt_of_le_of_lt (mul_le_mul_right cut w0) narrow)
      (le_trans (mul_le_mul_right cut f0) floor)⟩

private theorem Step.coarser (admits : coarse.Admits fine) (w0 : 0 ≤ weight) :
    Step { s with unit := fine } cuts addends weight y → Step { s with unit := coarse } cuts addends weight y
  | .block cuts rounds => .block (cuts.coarser admits w0) rounds
  | .plain rounds cuts => .plain rounds (cuts.coarser admits (by clear cuts rounds; grind only [greater]))

private theorem Tree.coarser {depth passes promotions : Nat} {terms : List (Term K)} (admits : coarse.Admits fine)
    (h : Tree { s with unit := fine } depth passes promotions terms y) :
    Tree { s with unit := coarse } depth passes promotions terms y := by
  induction h with
  | term t step => exact .term t (step.coarser admits t.size_nonneg)
  | add parts _ two block chunk step ih =>
    exact .add parts ih two (by have := admits.blockSize; simp only [Summation.block, Option.elim] at *; omega) chunk
      (step.coarser admits (sumOver_nonneg fun p _ => le_trans (abs_nonneg _) p.abs_le_weight))
  | pass _ declared rounds ih => exact .pass ih declared rounds
  | promote _ _ declared rounds l r => exact .promote l r declared rounds

end Summation

/-- Whatever a matrix unit may give for a sum, so may any unit that admits it. -/
@[fact "EM-DOT"] theorem accumulates_coarser_unit {s : Summation} {coarse fine : MatrixUnit} {terms : List (Term K)} {y : K}
    (admits : coarse.Admits fine) (kernel : Accumulates { s with unit := fine } terms y) :
    Accumulates { s with unit := coarse } terms y :=
  have ⟨order, perm, reaches⟩ := kernel
  ⟨order, perm, reaches.imp id fun ⟨depth, limit, tree⟩ => ⟨depth, limit, tree.coarser admits⟩⟩

end PyBounds
