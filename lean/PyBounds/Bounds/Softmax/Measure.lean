import PyBounds.Bounds.Accumulate.Error
import PyBounds.Bounds.Softmax.Row
/-! The variables `total` and `mean_gap` of the softmax rules, from the checker's own float64 pass over a row.

That pass rounds each key's gap to `gap k`, and takes `weight k` for its exponential. The exact total is at
least one, so it is enough to bound the absolute error of each weight, however far down its key is. -/
namespace PyBounds
open Std

private theorem exp_neg_mul_le {g : Real} : exp (-g) * g ≤ 1 := by
  have := mul_le_mul_left (one_add_le_exp g) (exp_nonneg (-g))
  have := exp_mul_exp_neg g; have := exp_pos (-g); grind only

private theorem exp_neg_mul_square_le {g : Real} (low : 0 ≤ g) : exp (-g) * g * g ≤ 4 := by
  have half := exp_neg_mul_le (g := g / 2)
  have := mul_le_mul half half (mul_nonneg (exp_nonneg _) (by grind only)) (mul_nonneg (exp_nonneg _) (by grind only))
  rw [show -g = -(g / 2) + -(g / 2) by grind only, exp_add]
  generalize exp (-(g / 2)) = e at *; grind only

/-- Rounding a gap takes at most the share `u * g` from its weight. -/
private theorem weight_falls {g g' u : Real} (near : g' - g ≤ u * g) : exp (-g) - exp (-g') ≤ u * (exp (-g) * g) := by
  have := exp_tangent (-g) (-g'); have := mul_le_mul_left near (exp_nonneg (-g)); grind only

private theorem weight_error {g g' w u relative absolute : Real} (low : 0 ≤ g) (u0 : 0 ≤ u) (small : u ≤ 1 / 2)
    (near : |g' - g| ≤ u * g) (call : Approximates relative absolute (exp (-g')) w) :
    |w - exp (-g)| ≤ 2 * u + relative + absolute := by
  rw [abs_le] at near
  have half : g ≤ 2 * g' := by have := mul_le_mul_right small low; grind only
  have falls := weight_falls near.2
  have rises := weight_falls (g := g') (g' := g) (u := 2 * u) (by have := mul_le_mul_left half u0; grind only)
  have := mul_le_mul_left (exp_neg_mul_le (g := g)) u0; have := mul_le_mul_left (exp_neg_mul_le (g := g')) u0
  have := abs_le.1 (call.error_le (m := 1) (by rw [abs_exp]; exact exp_le_one (by grind only)))
  rw [abs_le]; clear call near half small; grind only

private theorem weighted_gap_le {g g' w u relative absolute spread : Real} (low : 0 ≤ g) (high : g ≤ spread)
    (u0 : 0 ≤ u) (u1 : u < 1) (r1 : relative < 1) (a0 : 0 ≤ absolute) (near : |g' - g| ≤ u * g)
    (call : Approximates relative absolute (exp (-g')) w) :
    exp (-g) * g ≤ 1 / (1 - relative) * (1 / (1 - u) * (|w| * |g'|) + absolute * spread) + 4 * u := by
  rw [abs_le] at near
  have first : exp (-g) * g ≤ exp (-g') * g + 4 * u := by
    have := mul_le_mul_right (weight_falls near.2) low; have := mul_le_mul_left (exp_neg_mul_square_le low) u0
    clear call near; grind only
  have gap : g ≤ |g'| / (1 - u) := by
    rw [le_div_iff (by grind only)]; clear call first; grind only [abs]
  have weight : exp (-g') * (1 - relative) ≤ |w| + absolute := by
    have := (abs_le.1 (call.error_le (le_of_eq (abs_exp _)))).1; clear call first gap near; grind only [abs]
  have second : exp (-g') * g ≤ (|w| * (|g'| / (1 - u)) + absolute * spread) / (1 - relative) := by
    have := mul_le_mul_right weight low; have := mul_le_mul_left gap (abs_nonneg w); have := mul_le_mul_left high a0
    rw [le_div_iff (by grind only)]; clear call first gap near weight; generalize |g'| / (1 - u) = q at *; grind only
  clear call gap near weight
  simp only [Lean.Grind.Field.div_eq_mul_inv] at *
  generalize (1 - u)⁻¹ = p, (1 - relative)⁻¹ = q at *; grind only

variable {ι : Type} {ks : List ι} {x gap weight : ι → Real} {count : Nat} {u exp_relative exp_absolute : Real}
  (hcount : ks.length ≤ count) (signs : 0 ≤ u ∧ 0 ≤ exp_relative ∧ 0 ≤ exp_absolute)

private theorem gap_error (subtracts : ∀ k ∈ ks, Approximates u 0 (gapOf ks x k) (gap k)) {k : ι} (hk : k ∈ ks) :
    |gap k - gapOf ks x k| ≤ u * gapOf ks x k := by
  have := (subtracts k hk).error_le (le_of_eq (abs_of_nonneg (gapOf_nonneg hk))); clear subtracts; grind only

include hcount signs

/-- How far the checker's sum of the weights, `measured`, is from the exact total. -/
@[rule "EM-SMX"] theorem measured_total_error {s : Summation} {measured sum_relative sum_absolute : Real}
    (replay : (∀ k ∈ ks, Approximates u 0 (gapOf ks x k) (gap k)) ∧
      (∀ k ∈ ks, Approximates exp_relative exp_absolute (exp (-gap k)) (weight k)) ∧ Sums s ks weight measured)
    (hrelative : s.scalar.relative count ≤ sum_relative)
    (habsolute : s.scalar.absolute count ≤ sum_absolute) (small : u ≤ 1 / 2 ∧ 0 ≤ sum_relative ∧ sum_relative < 1) :
    |measured - shiftedTotal ks x| ≤ 1 / (1 - sum_relative) *
      (sum_relative * measured + ((1 + sum_relative) * (count * (2 * u + exp_relative + exp_absolute)) + sum_absolute)) := by
  obtain ⟨subtracts, calls, adds⟩ := replay
  have each := fun k (hk : k ∈ ks) =>
    weight_error (gapOf_nonneg hk) signs.1 small.1 (gap_error subtracts hk) (calls k hk)
  have all := mul_le_mul_right (natCast_le (K := Real) hcount) (c := 2 * u + exp_relative + exp_absolute)
    (by clear each subtracts calls; grind only)
  generalize 2 * u + exp_relative + exp_absolute = e at *
  have moved := abs_sumOver_le each
  have size := sumOver_le_sumOver (ks := ks) (f := fun k => |weight k|) (g := fun k => exp (-gapOf ks x k) + e)
    fun k hk => le_trans (abs_le_add _ (exp (-gapOf ks x k))) (Lean.Grind.OrderedAdd.add_le_add (le_of_eq (abs_exp _)) (each k hk))
  rw [sumOver_sub, sumOver_const] at moved; rw [sumOver_add, sumOver_const] at size
  clear each subtracts calls; unfold shiftedTotal
  generalize (sumOver ks fun k => exp (-gapOf ks x k)) = exact at *
  have added := adds.error hcount hrelative habsolute (show _ ≤ exact + count * e by grind only)
  have := abs_sub_le measured (sumOver ks weight) exact
  have := mul_le_mul_left (a := exact) (b := measured + |measured - exact|) (by grind only [abs]) small.2.1
  rw [show ∀ a b : Real, 1 / a * b = b / a by grind only, le_div_iff (by grind only)]
  clear size adds; grind only

/-- The mean gap, from the checker's sum of the weights times the gaps. -/
@[rule "EM-SMX"] theorem measured_mean_gap {weighted spread total : Real}
    (replay : (∀ k ∈ ks, Approximates u 0 (gapOf ks x k) (gap k)) ∧
      (∀ k ∈ ks, Approximates exp_relative exp_absolute (exp (-gap k)) (weight k)))
    (hweighted : (sumOver ks fun k => |weight k| * |gap k|) ≤ weighted) (hspread : ∀ k ∈ ks, gapOf ks x k ≤ spread)
    (htotal : total ≤ shiftedTotal ks x) (small : u < 1 ∧ exp_relative < 1 ∧ 0 ≤ spread ∧ 0 < total) :
    (sumOver ks fun k => softmax ks x k * gapOf ks x k) ≤
      (1 / (1 - exp_relative) * (1 / (1 - u) * weighted + count * (exp_absolute * spread)) + count * (4 * u)) / total := by
  obtain ⟨subtracts, calls⟩ := replay
  have sum := sumOver_le_sumOver fun k (hk : k ∈ ks) => weighted_gap_le (gapOf_nonneg hk) (hspread k hk) signs.1
    small.1 small.2.1 signs.2.2 (gap_error subtracts hk) (calls k hk)
  have low := sumOver_nonneg fun k (hk : k ∈ ks) => mul_nonneg (exp_nonneg (-gapOf ks x k)) (gapOf_nonneg (x := x) hk)
  clear subtracts calls hspread
  rw [sumOver_add, sumOver_mul_left, sumOver_add, sumOver_mul_left, sumOver_const, sumOver_const] at sum
  have positive {a : Real} (h : a < 1) : 0 ≤ 1 / (1 - a) := div_nonneg (by grind only) (by grind only)
  have longer := natCast_le (K := Real) hcount
  have most := le_trans sum (Lean.Grind.OrderedAdd.add_le_add
    (mul_le_mul_left (Lean.Grind.OrderedAdd.add_le_add (mul_le_mul_left hweighted (positive small.1))
      (mul_le_mul_right longer (mul_nonneg signs.2.2 small.2.2.1))) (positive small.2.1))
    (mul_le_mul_right longer (mul_nonneg (by grind only) signs.1)))
  refine le_trans (le_of_eq ?_) (div_le_div most (le_trans low most) small.2.2.2 htotal)
  rw [Lean.Grind.Field.div_eq_mul_inv, ← sumOver_mul_right]
  refine sumOver_congr fun k _ => ?_
  rw [softmax_eq, Lean.Grind.Field.div_eq_mul_inv]; clear most sum low positive; grind only

end PyBounds
