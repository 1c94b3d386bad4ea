import PyBounds.Bounds.Norm
import PyBounds.Bounds.Norm.Statistics
import PyBounds.Bounds.Sum
import PyBounds.Model.Norms
/-! `rms_norm`, from its inputs to an element of its output.

The kernel holds the row `x'` and the weight `w'`, which stand for `x` and `w`. Where they are inputs of the kernel they
are the same, and each variable named for an error is zero. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}

/-- `relative` and `absolute` bound the error of a sum of `terms` nonzero numbers among `length`. They depend on the declared
arithmetic alone: see `summation_relative` and `summation_absolute`. -/
structure SumCost (sum : Summation) (terms length : Nat) (relative absolute : Real) : Prop where
  relative_le : sum.scalar.relative terms length ≤ relative
  absolute_le : sum.scalar.absolute terms length ≤ absolute

/-- What is measured of a row for `rms_norm`. -/
structure RmsRow (ks : List ι) (x x' : ι → Real) (count terms : Nat) (squares first second : Real) : Prop where
  count_eq : count = ks.length
  /-- How many elements are not zero. -/
  terms_le : sumCount ks x' ≤ terms
  /-- The exact sum of the squares. -/
  squares_le : squaresAbout ks x 0 ≤ squares
  /-- The errors in the row move that sum by twice this in the first order, -/
  first_le : (sumOver ks fun k => |x k| * |x' k - x k|) ≤ first
  /-- and by this in the second. -/
  second_le : (sumOver ks fun k => |x' k - x k| * |x' k - x k|) ≤ second

/-- What is measured of the exact scale, `1 / √(Σ (x - centre)² / n + eps)`. -/
structure ExactScale (ks : List ι) (x : ι → Real) (centre eps least scale : Real) : Prop where
  /-- At most the radicand. -/
  least_le : least ≤ squaresAbout ks x centre / ks.length + eps
  scale_le : |normScale ks x centre eps| ≤ scale

/-- What is measured of one element and its weight. -/
structure RmsElement (x x' w w' size carried x_peak w_peak : Real) : Prop where
  /-- The size of their product, as the kernel holds them. -/
  size_le : |x' * w'| ≤ size
  /-- The error that they carry into it. -/
  carried_le : |x' * w' - x * w| ≤ carried
  x_peak_le : |x'| ≤ x_peak
  w_peak_le : |w'| ≤ w_peak

/-- How far the kernel's sum of squares may be from the exact one. `held` bounds that of the row which the kernel holds. -/
@[formula] def rmsSquaresError {K : Type} [OField K] (u v floor sum_relative sum_absolute squares first second : K) (terms : Nat) : K :=
  let held := squares + (2 * first + second)
  afterSum sum_relative sum_absolute held (squareCost u v * (held + terms * floor)) + (2 * first + second)

variable {sum : Summation} {ks : List ι} {x x' : ι → Real} {i : ι} {count terms : Nat}
  {u v division root floor sum_relative sum_absolute squares first second eps least scale total r y w w' : Real}
  (row : RmsRow ks x x' count terms squares first second) (adds : SumCost sum terms ks.length sum_relative sum_absolute)
  (units : NormUnits u v division root floor)
include row adds units

/-- The sum of a row's squares. -/
@[rule "EM-NORM"] theorem rms_norm_squares (kernel : NormKernel.Squares { sum, u, v, division, root, floor } ks x' total) :
    |total - squaresAbout ks x 0| ≤ rmsSquaresError u v floor sum_relative sum_absolute squares first second terms := by
  obtain ⟨square, each, added⟩ := kernel
  have carried := squares_carry (fun _ _ => le_refl _) row.first_le row.second_le
  have plain : squaresAbout ks x' 0 = sumOver ks fun k => x' k * x' k := sumOver_congr fun _ _ => by grobner
  have cost : 0 ≤ squareCost u v := growth_nonneg (compound_nonneg units.u_nonneg units.v_nonneg) _
  have error := Sums.error_carried (x := fun k => x' k * x' k) (size := fun k => x' k * x' k) (live := x')
    (magnitude := squares + (2 * first + second)) added
    (fun k hk => by
      have zero (h : x' k = 0) : x' k * x' k = 0 := by rw [h, Semiring.mul_zero]
      refine ⟨le_of_eq (abs_of_nonneg (square_nonneg _)), ?_, fun h => ⟨(each k hk).zero (zero h), zero h⟩⟩
      simpa only [abs_of_nonneg (square_nonneg (x' k)), Semiring.left_distrib] using (each k hk).error)
    row.terms_le adds.relative_le adds.absolute_le
    (by have := (abs_le.1 carried).2; have := row.squares_le; clear each; grind only) cost (mul_nonneg cost units.floor_nonneg)
  rw [← plain] at error
  exact le_trans (abs_sub_le ..) (OrderedAdd.add_le_add (le_trans error (le_of_eq (by
    unfold afterSum compound; generalize (terms : Real) = n; grobner))) carried)

variable (scaled : ExactScale ks x 0 eps least scale)
include scaled

/-- The scale of `rms_norm`, which a backward kernel reuses. -/
@[rule "EM-NORM"] theorem rms_norm_scale (kernel : NormKernel.RmsScale { sum, u, v, division, root, floor } ks x' eps r) :
    let off := rmsSquaresError u v floor sum_relative sum_absolute squares first second terms
    Radicand u v division floor eps least off off count →
    |r - normScale ks x 0 eps| ≤ scaleError u v division root floor least off off count * scale := fun radicand =>
  have ⟨_, squares, normalises⟩ := kernel
  have near := abs_le.1 (rms_norm_squares row adds units squares)
  norm_scale (row.count_eq ▸ normalises) row.count_eq (by have := near.1; clear near radicand; grind only) near.2
    scaled.least_le scaled.scale_le units radicand

/-- An element of `x w / √(Σ x² / n + eps)`, from the inputs: the squares are added in any order, the root is taken in any way, and
the three factors are multiplied in any order. -/
@[rule "EM-NORM", assumes "The hardware adds as its profile and the declared arithmetic say."
  "No step of the root in the scale underflows."]
theorem rms_norm_from_inputs {size carried x_peak w_peak : Real}
    (kernel : RmsNorm { sum, u, v, division, root, floor } ks x' w' eps i y)
    (element : RmsElement (x i) (x' i) w w' size carried x_peak w_peak) :
    let off := rmsSquaresError u v floor sum_relative sum_absolute squares first second terms
    Radicand u v division floor eps least off off count →
    |y - x i * w * normScale ks x 0 eps| ≤
      rmsNormBound (inSteps u v 2) floor scale (scaleError u v division root floor least off off count * scale)
        x_peak w_peak size carried := fun radicand =>
  have ⟨_, ⟨_, squares, normalises⟩, computes⟩ := kernel
  have near := abs_le.1 (rms_norm_squares row adds units squares)
  rms_norm (row.count_eq ▸ normalises) computes row.count_eq (by have := near.1; clear near radicand; grind only) near.2
    scaled.least_le scaled.scale_le element.size_le element.carried_le element.x_peak_le element.w_peak_le units radicand

end PyBounds
