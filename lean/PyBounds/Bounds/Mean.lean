import PyBounds.Bounds.Accumulate.Exact
import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Arithmetic
import PyBounds.Model.Reduce
/-! Means: a sum in any order, with the division before or after it. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K] {ι : Type}

/-- The error of a mean, given that of its sum. Its division errs by `ratio` of the quotient, and by
`spill` for each unit of the dividend and once more. -/
@[formula] def meanError (sum_relative sum_absolute ratio spill magnitude : K) (terms count : Nat) : K :=
  compound sum_relative ratio * (magnitude / count) + (1 + sum_relative) * (magnitude + terms) * spill +
    (1 + ratio + spill) * sum_absolute

variable {s : Summation} {ks : List ι} {x z : ι → K} {relative absolute computed exact : K}

@[witness Means] theorem means_loopSum [HasFloor K] (r : Rounder) (ks : List ι) (x : ι → K) :
    Means { acc := r } 0 0 ks x (r.fl (loopSum r ks x * r.fl (1 / (ks.length : K)))) :=
  .after (sums_loopSum r ks x) (divides_by_reciprocal ..)

private theorem abs_div_le {a m n : K} (h : |a| ≤ m) (hn : 1 ≤ n) : |a / n| ≤ m / n := by
  rw [abs_div, abs_of_nonneg (x := n) (by grind)]
  exact div_le_div h (Std.le_trans (abs_nonneg a) h) (by grind) (Std.le_refl n)

private theorem Means.error {R A c t M : K} {terms : Nat} (kernel : Means s relative absolute ks x computed)
    (divide : ∀ {a y m : K}, Divides s.acc relative absolute a ks.length y → |a| ≤ m →
      |y - a / ks.length| ≤ c * (m / ks.length) + (m + 1) * t)
    (hR : s.scalar.relative (sumCount ks x) ks.length ≤ R) (hA : s.scalar.absolute (sumCount ks x) ks.length ≤ A)
    (hM : (sumOver ks fun k => |x k|) ≤ M) (hterms : sumCount ks x ≤ terms) (some : (1 : K) ≤ ks.length)
    (c0 : 0 ≤ c) (t0 : 0 ≤ t) :
    |computed - sumOver ks x / ks.length| ≤ meanError R A c t M terms ks.length := by
  have R0 := Std.le_trans (s.scalar.relative_nonneg _ _) hR
  have A0 := Std.le_trans (s.scalar.absolute_nonneg _ _) hA
  have total := Std.le_trans (abs_sumOver_le (f := x) fun _ _ => Std.le_refl _) hM
  have M0 := Std.le_trans (abs_nonneg _) total
  have cA := mul_nonneg c0 A0; have tA := mul_nonneg t0 A0
  have w0 : (0 : K) ≤ 1 / ks.length := div_nonneg (by grind) (natCast_nonneg _)
  have w1 : (1 : K) / ks.length ≤ 1 := (div_le_iff (by grind)).2 (by grind)
  have inverse (a : K) : a / ks.length = a * (1 / ks.length) := by
    rw [Field.div_eq_mul_inv, Field.div_eq_mul_inv, Semiring.one_mul]
  unfold meanError compound
  cases kernel with
  | @after sum sums divides =>
    by_cases none : sumCount ks x = 0
    · have empty : nonzero (sumTerms ks x) = [] := List.eq_nil_of_length_eq_zero none
      have zero : sumOver ks x = 0 := by rw [← sum_sumTerms, ← sum_nonzero, empty]; rfl
      obtain ⟨order, perm, ⟨-, rfl⟩ | ⟨_, _, tree⟩⟩ := sums
      · have := mul_nonneg (compound_nonneg R0 c0) (mul_nonneg M0 w0)
        have := mul_nonneg (mul_nonneg (a := 1 + R) (b := M + terms) (by grind)
          (by have := natCast_nonneg (K := K) terms; grind)) t0
        rw [divides.zero, zero, inverse 0, inverse M, abs_le]; unfold compound at *
        clear inverse divide; generalize (1 : K) / ks.length = w at *; grind
      · have := tree.length_pos; have := perm.length_eq; unfold sumCount at none; omega
    have first := sums.error_sparse .refl hR hA hM
    have second := abs_le.1 (divide divides (m := M + (R * M + A)) (by have := abs_le_add sum (sumOver ks x); grind))
    have first := abs_le.1 (abs_div_le first some)
    have := mul_le_mul_left w1 (c := A + c * A) (by grind)
    have := mul_le_mul_right (mul_le_mul (b := 1 + R) (a := 1) (by grind)
      (natCast_le (K := K) (m := 1) (n := terms) (by omega)) (by grind) (natCast_nonneg 1)) t0
    rw [inverse (sum - _), inverse (R * M + A)] at first; rw [inverse sum, inverse (M + _)] at second
    rw [inverse M, inverse (sumOver ks x), abs_le]
    clear inverse divide; generalize (1 : K) / ks.length = w at *; grind
  | @before z divides sums =>
    have back : ks.length * (1 / (ks.length : K)) = 1 := by clear inverse divide divides; grind
    generalize (1 : K) / ks.length = w at *
    have error := sums.error_carried (x := fun k => x k * w) (live := x) (size := fun k => |x k| * w)
      (slope := c + t * ks.length) (each := t) (magnitude := M * w)
      (fun k hk => ⟨abs_mul_le (Std.le_refl _) (Std.le_of_eq (abs_of_nonneg w0)),
        by have := divide (divides k hk) (Std.le_refl _); rw [inverse, inverse] at this
           rwa [show (c + t * ks.length) * (|x k| * w) + t = c * (|x k| * w) + (|x k| + 1) * t by
             clear inverse divide divides this; grind],
        fun none => ⟨(none ▸ divides k hk).zero, by rw [none, Semiring.zero_mul]⟩⟩)
      .refl hR hA (by rw [sumOver_mul_right]; exact mul_le_mul_right hM w0)
      (by have := mul_nonneg t0 (natCast_nonneg ks.length); clear inverse divide divides; grind) t0
    rw [sumOver_mul_right, compound] at error
    rw [inverse M, inverse (sumOver ks x)]
    clear inverse divide divides
    have := mul_le_mul_left (mul_le_mul_right (natCast_le (K := K) hterms) t0) (c := 1 + R) (by grind)
    rw [show (c + t * ks.length + R + (c + t * ks.length) * R) * (M * w) =
      (R + c + R * c) * (M * w) + (1 + R) * M * t by clear error; grind] at error
    clear back; grind

/-- A mean, summed in any order, and divided before or after the sum. `sum_relative` and `sum_absolute`
are the error of its sum, and `input_error` is how far the exact sum of the kernel's own terms lies
from `count * exact`. -/
@[rule "EM-RED", assumes "The hardware adds and divides as its profile and the declared arithmetic say."]
theorem mean_any_order {u eta sum_relative sum_absolute magnitude input_error : K} {terms count : Nat}
    (kernel : Means s relative absolute ks x computed) (hu : s.acc.u ≤ u) (heta : s.acc.η ≤ eta)
    (hrelative : s.scalar.relative (sumCount ks x) ks.length ≤ sum_relative)
    (habsolute : s.scalar.absolute (sumCount ks x) ks.length ≤ sum_absolute)
    (hmagnitude : (sumOver ks fun k => |x k|) ≤ magnitude) (hterms : sumCount ks x ≤ terms)
    (hcount : count = ks.length) (hinput : |sumOver ks x - ks.length * exact| ≤ input_error)
    (some : 1 ≤ count) (relative_nonneg : 0 ≤ relative) (absolute_nonneg : 0 ≤ absolute) :
    |computed - exact| ≤ meanError sum_relative sum_absolute (compound (compound relative u) u)
      ((1 + u) * ((1 + u) * absolute + eta)) magnitude terms count + input_error / count := by
  subst hcount
  have some : (1 : K) ≤ ks.length := by have := natCast_le (K := K) some; grind
  have u0 := Std.le_trans (Std.le_of_lt s.acc.u_pos) hu
  have eta0 := Std.le_trans (Std.le_of_lt s.acc.η_pos) heta
  have input := abs_div_le hinput some
  rw [show (sumOver ks x - ks.length * exact) / ks.length = sumOver ks x / ks.length - exact by
    have : (ks.length : K) ≠ 0 := by grind
    generalize (ks.length : K) = n at this ⊢; clear input hinput; grind] at input
  refine Std.le_trans (abs_sub_le ..) (OrderedAdd.add_le_add (kernel.error (fun {a y m} divides hm => ?_)
    hrelative habsolute hmagnitude hterms some (compound_nonneg (compound_nonneg relative_nonneg u0) u0)
    (mul_nonneg (by grind) (by have := mul_nonneg u0 absolute_nonneg; grind))) input)
  refine Std.le_trans (divides.error_le hu heta (abs_div_le hm some) hm) (Std.le_of_eq ?_)
  unfold divisionCost; generalize m / ks.length = q; clear input hinput; grind

/-- A mean is exact when its sum is, its count is a power of two, and division is correctly rounded. -/
@[rule "EM-RED"] theorem mean_exact {quantum least_quantum magnitude : K} {width off_grid count : Nat}
    (kernel : Means s relative absolute ks x computed)
    (hgrid : offGrid quantum (ks.map x) + offGrid (ks.length : K) [] ≤ off_grid) (hwidth : width ≤ s.scalar.width)
    (hleast : s.scalar.leastQuantum ≤ least_quantum) (hmagnitude : (sumOver ks fun k => |x k|) ≤ magnitude)
    (hcount : count = ks.length) (multiples : off_grid ≤ 0) (some : 1 ≤ count) (rounded : relative + absolute ≤ 0)
    (reciprocal : least_quantum * count ≤ 1) (survives : least_quantum * count ≤ quantum)
    (fits : magnitude < 2 ^ width * quantum) : computed = sumOver ks x / ks.length := by
  subst hcount
  obtain ⟨e, rfl, grid⟩ := offGrid_eq_zero (quantum := quantum) (xs := ks.map x) (by omega)
  obtain ⟨j, length, -⟩ := offGrid_eq_zero (quantum := (ks.length : K)) (xs := []) (by omega)
  rw [List.forall_mem_map] at grid
  have small := lt_pow2_of_fits hwidth hmagnitude fits
  have inverse (a : K) : a / ks.length = a * pow2 (-j) := by rw [length, Field.div_eq_mul_inv, pow2, pow2, Field.zpow_neg]
  have scaled {k : Int} (h : least_quantum * ks.length ≤ pow2 k) : s.scalar.leastQuantum ≤ (pow2 (k + -j) : K) :=
    Std.le_trans hleast (by rwa [pow2_add, ← inverse, le_div_iff (length ▸ pow2_pos j)])
  have shrink {a : K} (h : a < pow2 (s.scalar.width + e)) : a * pow2 (-j) < pow2 (s.scalar.width + (e + -j)) := by
    rw [← Int.add_assoc, pow2_add (_ + e)]; exact OrderedRing.mul_lt_mul_of_pos_right h (pow2_pos _)
  have divide {a y : K} (h : Divides s.acc relative absolute a ks.length y) (on : OnGrid e a)
      (size : |a| ≤ sumOver ks fun k => |x k|) : y = a * pow2 (-j) := by
    have one : s.acc.Keeps (1 / (ks.length : K)) := by
      rw [inverse, ← pow2_zero, ← pow2_add]
      exact Rounder.keeps_multiple (w := 0) (.self _) (Summation.le_leastQuantum (scaled (by rwa [pow2_zero]))).1
        (Nat.zero_le _) (by rw [abs_of_nonneg (pow2_nonneg _)]; exact pow2_le_pow2 (by omega))
    have quotient : s.acc.Keeps (a / ks.length) := inverse a ▸ Rounder.keeps_multiple (on.mul (.self _))
      (Summation.le_leastQuantum (scaled survives)).1 s.scalar.width_le.1
      (by rw [abs_mul, abs_of_nonneg (pow2_nonneg _)]; exact Std.le_of_lt (shrink (Std.lt_of_le_of_lt size small)))
    exact inverse a ▸ eq_of_abs_sub_nonpos (divide_exact h (inexact := 0)
      (by simp [Rounder.inexact, one, quotient, Semiring.add_zero]) (by rwa [AddCommMonoid.zero_add]))
  rw [inverse]
  cases kernel with
  | after sums divides =>
    have fine : (pow2 (e + -j) : K) ≤ pow2 e := by
      have := mul_le_mul_left (natCast_le (K := K) some) (pow2_nonneg (e + -j))
      rwa [length, ← pow2_add, Int.neg_add_cancel_right, Semiring.natCast_one, Semiring.mul_one] at this
    rw [sums.exact (Std.le_trans (scaled survives) fine) grid small] at divides
    exact divide divides (onGrid_sumOver grid) (abs_sumOver_le fun _ _ => Std.le_refl _)
  | @before z divides sums =>
    have each (k) (hk : k ∈ ks) := divide (divides k hk) (grid k hk)
      (le_sumOver (f := fun k => |x k|) (fun _ _ => abs_nonneg _) hk)
    rw [sums.exact (scaled survives) (fun k hk => each k hk ▸ (grid k hk).mul (.self _)), sumOver_congr each,
      sumOver_mul_right]
    rw [sumOver_congr (g := fun k => |x k| * pow2 (-j)) fun k hk => by
      rw [each k hk, abs_mul, abs_of_nonneg (pow2_nonneg _)], sumOver_mul_right]
    exact shrink small

end PyBounds
