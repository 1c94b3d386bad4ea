import PyBounds.Bounds.Accumulate.Error
import PyBounds.Bounds.Norm.Deviations
/-! The steps from a row to its mean and its sum of squares, other than the additions themselves. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {ι : Type} {ks : List ι} {x x' e size : ι → K} {count steps : Nat}
  {u v division floor total carried : K}

/-- A mean, from a quotient that is off by `carried`. The sum and the mean may each be rounded. -/
@[rule "EM-NORM"] theorem norm_mean {quotient mean exact magnitude : K}
    (kernel : Perturbs (compound division (inSteps u v 2)) floor quotient mean)
    (hcarried : |quotient - exact| ≤ carried) (hmagnitude : |exact| ≤ magnitude) :
    |mean - exact| ≤ if magnitude + carried ≤ 0 then 0 else
      carried + compound division (inSteps u v 2) * (magnitude + carried + floor) := by
  have reach : |quotient| ≤ magnitude + carried := by have := abs_le_add quotient exact; grind
  split
  · rw [kernel.zero (by grind [abs])]; grind [abs]
  have := mul_le_mul_left reach kernel.relative_nonneg
  have := kernel.error; have := abs_sub_le mean quotient exact; grind

/-- The error of a sum whose terms, of magnitudes `total`, are off by `carried` in all. -/
@[formula] def afterSum (sum_relative sum_absolute total carried : K) : K :=
  carried + sum_relative * (total + carried) + sum_absolute

/-- A sum of squares, or of Welford's increments. Each term takes `steps` roundings and perhaps a division. -/
@[rule "EM-NORM"] theorem norm_sum {s : Summation} {term term' : ι → K} {computed sum_relative sum_absolute : K}
    (terms : ∀ k ∈ ks, Perturbs (compound division (inSteps u v steps)) floor (term k) (term' k))
    (kernel : Sums s ks term' computed) (hcount : ks.length ≤ count)
    (hrelative : s.scalar.relative count ≤ sum_relative) (habsolute : s.scalar.absolute count ≤ sum_absolute)
    (htotal : (sumOver ks fun k => |term k|) ≤ total) (signs : 0 ≤ u ∧ 0 ≤ v ∧ 0 ≤ division ∧ 0 ≤ floor) :
    |computed - sumOver ks term| ≤
      afterSum sum_relative sum_absolute total (compound division (inSteps u v steps) * (total + count * floor)) := by
  have cost : 0 ≤ compound division (inSteps u v steps) :=
    compound_nonneg signs.2.2.1 (growth_nonneg (compound_nonneg signs.1 signs.2.1) _)
  generalize compound division (inSteps u v steps) = ρ at *
  have moved : (sumOver ks fun k => ρ * (|term k| + floor)) ≤ ρ * (total + count * floor) := by
    rw [sumOver_mul_left, sumOver_add, sumOver_const]
    exact mul_le_mul_left (by have := mul_le_mul_right (natCast_le (K := K) hcount) signs.2.2.2; clear terms; grind) cost
  have first := abs_sumOver_le fun k hk => (terms k hk).error
  have size := sumOver_le_sumOver (ks := ks) (f := fun k => |term' k|) (g := fun k => |term k| + ρ * (|term k| + floor))
    fun k hk => by have := (terms k hk).error; have := abs_le_add (term' k) (term k); clear terms; grind
  rw [sumOver_sub] at first; rw [sumOver_add] at size
  have := kernel.error hcount hrelative habsolute (show _ ≤ total + ρ * (total + count * floor) by clear terms; grind)
  have := abs_sub_le computed (sumOver ks term') (sumOver ks term)
  unfold afterSum; clear terms; grind

/-- Where no term is negative and their exact sum falls short of `squares` by at most `short`, the computed sum
falls short by the error for `squares`, however much greater the terms are. -/
@[rule "EM-NORM"] theorem norm_sum_below {s : Summation} {term term' : ι → K}
    {computed sum_relative sum_absolute squares short : K}
    (terms : ∀ k ∈ ks, Perturbs (compound division (inSteps u v steps)) floor |term k| (term' k))
    (kernel : Sums s ks term' computed) (hcount : ks.length ≤ count)
    (hrelative : s.scalar.relative count ≤ sum_relative) (habsolute : s.scalar.absolute count ≤ sum_absolute)
    (hshort : squares - (sumOver ks fun k => |term k|) ≤ short) (htotal : squares ≤ total)
    (signs : 0 ≤ u ∧ 0 ≤ v ∧ 0 ≤ division ∧ 0 ≤ floor) (more : 0 ≤ short ∧ 0 ≤ sum_relative)
    (small : compound (compound division (inSteps u v steps)) sum_relative ≤ 1) :
    squares - computed ≤ short +
      afterSum sum_relative sum_absolute total (compound division (inSteps u v steps) * (total + count * floor)) := by
  have error := (abs_le.1 (norm_sum terms kernel hcount hrelative habsolute
    (le_of_eq (sumOver_congr fun k _ => abs_of_nonneg (abs_nonneg (term k)))) signs)).1
  have share := compound_nonneg (a := compound division (inSteps u v steps))
    (compound_nonneg signs.2.2.1 (growth_nonneg (compound_nonneg signs.1 signs.2.1) _)) more.2
  clear terms; generalize compound division (inSteps u v steps) = ρ at *
  have := mul_le_mul_left hshort (c := 1 - compound ρ sum_relative) (by grind)
  have := mul_le_mul_left htotal share; have := mul_nonneg share more.1
  unfold afterSum compound at *; grind

/-- The sum of a row, divided exactly by its length. A row of zeros has no error. -/
@[rule "EM-NORM"] theorem norm_average {s : Summation} {computed sum_relative sum_absolute : K} {terms : Nat}
    (kernel : Sums s ks x computed) (hterms : ks.length ≤ terms)
    (hrelative : s.scalar.relative terms ≤ sum_relative) (habsolute : s.scalar.absolute terms ≤ sum_absolute)
    (htotal : (sumOver ks fun k => |x k|) ≤ total) :
    |computed / count - sumOver ks x / count| ≤ (sum_relative * total + sum_absolute) / count := by
  rw [show computed / count - sumOver ks x / count = (computed - sumOver ks x) / count by grind, abs_div,
    abs_of_nonneg (natCast_nonneg _), Lean.Grind.Field.div_eq_mul_inv, Lean.Grind.Field.div_eq_mul_inv]
  exact mul_le_mul_right (kernel.error hterms hrelative habsolute htotal)
    (Lean.Grind.Field.IsOrdered.inv_nonneg_iff.2 (natCast_nonneg _))

/-- A second pass, about a mean that is off, can only find more than the squared deviations. -/
@[fact "EM-NORM"] theorem two_pass_below (mean : K) : deviations ks x ≤ squaresAbout ks x mean := by
  have := mul_nonneg (natCast_nonneg ks.length) (square_nonneg (mean - meanOver ks x))
  rw [squaresAbout_eq ks x mean]; grind

/-- How much more. -/
@[rule "EM-NORM"] theorem two_pass_above {mean mean_error : K} (hcount : count = ks.length)
    (hmean : |mean - meanOver ks x| ≤ mean_error) :
    squaresAbout ks x mean - deviations ks x ≤ count * mean_error ^ 2 := by
  have := mul_le_mul_left (square_le_square hmean) (natCast_nonneg ks.length)
  rw [squaresAbout_eq ks x mean, hcount]; grind

/-- How far errors in a row move its sum of squares. -/
@[rule "EM-NORM"] theorem squares_carry {first second : K} (hx : ∀ k ∈ ks, |x' k - x k| ≤ e k)
    (hfirst : (sumOver ks fun k => |x k| * e k) ≤ first) (hsecond : (sumOver ks fun k => e k * e k) ≤ second) :
    |squaresAbout ks x' 0 - squaresAbout ks x 0| ≤ 2 * first + second := by
  refine le_trans (squaresAbout_carry (size := fun k => |x k|) hx fun k _ => le_of_eq (by congr 1; grind)) ?_
  rw [sumOver_congr (g := fun k => 2 * (|x k| * e k) + e k * e k) fun _ _ => by grind, sumOver_add, sumOver_mul_left]
  clear hx; grind

/-- How far they move its squared deviations. -/
@[rule "EM-NORM"] theorem deviations_carry {first second : K} (hx : ∀ k ∈ ks, |x' k - x k| ≤ e k)
    (hfirst : (sumOver ks fun k => |x k - meanOver ks x| * e k) ≤ first) (hsecond : (sumOver ks fun k => e k * e k) ≤ second) :
    |deviations ks x' - deviations ks x| ≤ 2 * first + second := by
  refine le_trans (deviations_moved (size := fun k => |x k - meanOver ks x|) hx fun _ _ => le_refl _) ?_
  rw [sumOver_congr (g := fun k => 2 * (|x k - meanOver ks x| * e k) + e k * e k) fun _ _ => by grind, sumOver_add,
    sumOver_mul_left]
  clear hx; grind

/-- How far they move its mean. -/
@[rule "EM-NORM"] theorem mean_carry (hx : ∀ k ∈ ks, |x' k - x k| ≤ e k) (hcount : count = ks.length)
    (htotal : sumOver ks e ≤ total) : |meanOver ks x' - meanOver ks x| ≤ total / count := by
  refine le_trans (mean_moved hx) ?_
  rw [hcount, Lean.Grind.Field.div_eq_mul_inv, Lean.Grind.Field.div_eq_mul_inv]
  exact mul_le_mul_right htotal (Lean.Grind.Field.IsOrdered.inv_nonneg_iff.2 (natCast_nonneg _))

/-- The magnitude of a product, for an evaluator that rounds upward. -/
@[rule "EM-NORM"] theorem product_size (x y : K) : |x * y| ≤ |x| * |y| := le_of_eq (abs_mul x y)

end PyBounds
