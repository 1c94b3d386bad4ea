import PyBounds.Export.Attributes
import PyBounds.Foundation.Sqrt
import PyBounds.Foundation.Sum
/-! The magnitude of a dot product from the norms of its factors, which spares a large product a second one. -/
namespace PyBounds
open Lean.Grind Std

private theorem le_square_of_sqrt_le {x bound : Real} (nonneg : 0 ≤ x) (h : sqrt x ≤ bound) : x ≤ bound * bound :=
  sqrt_mul_self nonneg ▸ mul_le_mul h h (sqrt_nonneg x) (sqrt_nonneg x)

/-- The inequality of Cauchy and Schwarz. -/
@[rule "EM-DOT"] theorem magnitude_by_norms {ι : Type} {ks : List ι} {a b : ι → Real} {row_norm column_norm : Real}
    (hrow : sqrt (sumOver ks fun k => a k * a k) ≤ row_norm) (hcolumn : sqrt (sumOver ks fun k => b k * b k) ≤ column_norm)
    (positive : 0 < row_norm ∧ 0 < column_norm) :
    (sumOver ks fun k => |a k| * |b k|) ≤ row_norm * column_norm := by
  have square (x : Real) : 0 ≤ x * x := by have := OrderedRing.sq_nonneg (a := x); grind
  have rows := mul_le_mul_left (le_square_of_sqrt_le (sumOver_nonneg fun k _ => square (a k)) hrow) (square column_norm)
  have columns := mul_le_mul_left (le_square_of_sqrt_le (sumOver_nonneg fun k _ => square (b k)) hcolumn) (square row_norm)
  have each : (sumOver ks fun k => 2 * (row_norm * column_norm) * (|a k| * |b k|)) ≤
      sumOver ks fun k => column_norm * column_norm * (a k * a k) + row_norm * row_norm * (b k * b k) := by
    refine sumOver_le_sumOver fun k _ => ?_
    clear rows columns hrow hcolumn
    have := square (column_norm * |a k| - row_norm * |b k|)
    rw [← abs_of_nonneg (square (a k)), ← abs_of_nonneg (square (b k)), abs_mul, abs_mul]
    clear square; generalize |a k| = p, |b k| = q at *; grind
  rw [sumOver_add, sumOver_mul_left, sumOver_mul_left, sumOver_mul_left] at each
  clear hrow hcolumn square
  generalize (sumOver ks fun k => |a k| * |b k|) = total, (sumOver ks fun k => a k * a k) = p,
    (sumOver ks fun k => b k * b k) = q at *
  refine Classical.byContradiction fun above => ?_
  have := mul_pos (mul_pos positive.1 positive.2) (show 0 < total - row_norm * column_norm by clear rows columns each; grind)
  grind

end PyBounds
