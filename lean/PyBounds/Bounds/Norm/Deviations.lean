import PyBounds.Bounds.Expansion
import PyBounds.Lemmas.Accumulate
import PyBounds.Model.Moments
/-! Means and squared deviations in exact arithmetic: how they split, and how they move with the row. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {ι : Type} {ks ls : List ι} {x x' e : ι → K}

theorem square_nonneg (a : K) : 0 ≤ a * a := by
  have := Lean.Grind.OrderedRing.sq_nonneg (a := a); grind

theorem square_le_square {a b : K} (h : |a| ≤ b) : a * a ≤ b * b :=
  (abs_le.1 (abs_mul_le h h)).2

theorem one_le_length (h : ks ≠ []) : (1 : K) ≤ ks.length := by
  have := natCast_le (K := K) (List.length_pos_iff.2 h); grind

theorem length_mul_meanOver (ks : List ι) (x : ι → K) : ks.length * meanOver ks x = sumOver ks x := by
  by_cases h : ks = []
  · subst h; simp only [sumOver_nil, List.length_nil]; grind
  have : (ks.length : K) ≠ 0 := by have := one_le_length (K := K) h; grind
  unfold meanOver; grind

theorem meanOver_single (k : ι) (x : ι → K) : meanOver [k] x = x k := by
  have := length_mul_meanOver [k] x; simp only [sumOver_cons, sumOver_nil, List.length_singleton] at this; grind

theorem meanOver_perm (h : ks.Perm ls) (x : ι → K) : meanOver ks x = meanOver ls x := by
  rw [meanOver, meanOver, sumOver_perm h, h.length_eq]

theorem deviations_perm (h : ks.Perm ls) (x : ι → K) : deviations ks x = deviations ls x := by
  unfold deviations squaresAbout; rw [meanOver_perm h, sumOver_perm h]

theorem squaresAbout_nonneg (ks : List ι) (x : ι → K) (z : K) : 0 ≤ squaresAbout ks x z :=
  sumOver_nonneg fun _ _ => square_nonneg _

theorem sumOver_sub_const (ks : List ι) (x : ι → K) (z : K) :
    (sumOver ks fun k => x k - z) = ks.length * (meanOver ks x - z) := by
  rw [sumOver_sub, sumOver_const, ← length_mul_meanOver]; grind

/-- Squares about any other centre are greater, by the square of its distance from the mean. -/
theorem squaresAbout_eq (ks : List ι) (x : ι → K) (z : K) :
    squaresAbout ks x z = deviations ks x + ks.length * ((z - meanOver ks x) * (z - meanOver ks x)) := by
  have expand (z : K) :
      squaresAbout ks x z = sumOver ks (fun k => x k * x k) - 2 * z * sumOver ks x + ks.length * (z * z) := by
    unfold squaresAbout; induction ks <;> simp <;> grind
  rw [deviations, expand, expand, ← length_mul_meanOver ks x]; clear expand; grind

theorem deviations_single (k : ι) (x : ι → K) : deviations [k] x = 0 := by
  simp only [deviations, squaresAbout, meanOver_single, sumOver_cons, sumOver_nil]; grind

theorem length_mul_abs_mean_le (ks : List ι) (x : ι → K) (z : K) :
    ks.length * |meanOver ks x - z| ≤ sumOver ks fun k => |x k - z| := by
  have := abs_sumOver_le (ks := ks) (f := fun k => x k - z) fun _ _ => le_refl _
  rwa [sumOver_sub_const, abs_mul, abs_of_nonneg (natCast_nonneg _)] at this

section Append
variable {share : K} (h : ks ≠ []) (hshare : share * (ks.length + ls.length) = ls.length)
include h hshare

theorem meanOver_append (x : ι → K) : meanOver (ks ++ ls) x = meanOver ks x * (1 - share) + meanOver ls x * share := by
  have := length_mul_meanOver (ks ++ ls) x
  rw [sumOver_append, ← length_mul_meanOver ks, ← length_mul_meanOver ls, List.length_append,
    Lean.Grind.Semiring.natCast_add] at this
  have : (ks.length : K) + ls.length ≠ 0 := by
    have := one_le_length (K := K) h; have := natCast_nonneg (K := K) ls.length; grind
  generalize (ks.length : K) = a, (ls.length : K) = b at *; grind

theorem deviations_append (x : ι → K) : deviations (ks ++ ls) x = deviations ks x + deviations ls x +
    ks.length * share * ((meanOver ls x - meanOver ks x) * (meanOver ls x - meanOver ks x)) := by
  have : deviations (ks ++ ls) x = squaresAbout ks x (meanOver (ks ++ ls) x) + squaresAbout ls x (meanOver (ks ++ ls) x) :=
    sumOver_append ..
  rw [this, squaresAbout_eq, squaresAbout_eq, meanOver_append h hshare]
  clear this; generalize (ks.length : K) = a, (ls.length : K) = b at *; grind

end Append

variable {size : ι → K}

/-- The mean moves no further than the elements do on average. -/
theorem mean_moved (hx : ∀ k ∈ ks, |x' k - x k| ≤ e k) :
    |meanOver ks x' - meanOver ks x| ≤ sumOver ks e / ks.length := by
  rw [meanOver, meanOver, show sumOver ks x' / ks.length - sumOver ks x / ks.length
    = (sumOver ks x' - sumOver ks x) / ks.length by grind, abs_div, ← sumOver_sub, abs_of_nonneg (natCast_nonneg _),
    Lean.Grind.Field.div_eq_mul_inv, Lean.Grind.Field.div_eq_mul_inv]
  exact mul_le_mul_right (abs_sumOver_le hx) (Lean.Grind.Field.IsOrdered.inv_nonneg_iff.2 (natCast_nonneg _))

/-- How far errors in the elements move their squares about a fixed centre. -/
theorem squaresAbout_carry {z : K} (hx : ∀ k ∈ ks, |x' k - x k| ≤ e k) (hsize : ∀ k ∈ ks, |x k - z| ≤ size k) :
    |squaresAbout ks x' z - squaresAbout ks x z| ≤ sumOver ks fun k => (2 * size k + e k) * e k := by
  rw [squaresAbout, squaresAbout, ← sumOver_sub]
  refine abs_sumOver_le fun k hk => ?_
  have moved : |(x' k - z) - (x k - z)| ≤ e k := by rw [show x' k - z - (x k - z) = x' k - x k by grind]; exact hx k hk
  exact le_trans (product_carry moved moved (hsize k hk) (hsize k hk)) (by clear hx hsize moved; grind [productCarry])

/-- And their squared deviations, although the mean moves too. -/
theorem deviations_moved (hx : ∀ k ∈ ks, |x' k - x k| ≤ e k) (hsize : ∀ k ∈ ks, |x k - meanOver ks x| ≤ size k) :
    |deviations ks x' - deviations ks x| ≤ sumOver ks fun k => (2 * size k + e k) * e k := by
  have up := (abs_le.1 (squaresAbout_carry hx hsize)).2
  rw [squaresAbout_eq, ← deviations] at up
  have := mul_nonneg (natCast_nonneg ks.length) (square_nonneg (meanOver ks x - meanOver ks x'))
  have down : (sumOver ks fun k => (x k - meanOver ks x) * (x k - meanOver ks x)
        + 2 * (meanOver ks x - meanOver ks x') * (x k - meanOver ks x)) ≤
      sumOver ks fun k => (x' k - meanOver ks x') * (x' k - meanOver ks x') + (2 * size k + e k) * e k :=
    sumOver_le_sumOver fun k hk => by
      have := (abs_le.1 (abs_mul_le (hsize k hk) (hx k hk))).1
      have := square_nonneg (e k); have := square_nonneg (x' k - x k + meanOver ks x - meanOver ks x')
      clear hx hsize up; grind
  rw [sumOver_add, sumOver_add, sumOver_mul_left, sumOver_sub_const] at down
  change deviations ks x + _ ≤ deviations ks x' + _ at down
  rw [abs_le]; clear hx hsize; grind

end PyBounds
