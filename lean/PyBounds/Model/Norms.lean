import PyBounds.Model.Moments
import PyBounds.Model.Normalise
/-! What a kernel may compute for `rms_norm`, `layer_norm` and their gradients, from its inputs to an element of its output.

`ks` are the positions of one row, and `x` is that row as the kernel holds it. -/
namespace PyBounds
variable {ι : Type}

/-- All that is declared about a norm's kernel. -/
structure NormKernel where
  /-- How it adds. -/
  sum : Summation
  /-- The unit roundoff of the accumulator. -/
  u : Real
  /-- That of the narrower format for inner values that `intermediates` declares, or zero. -/
  v : Real
  /-- The relative error of a division. -/
  division : Real
  /-- That of a square root or its reciprocal. -/
  root : Real
  /-- Below this magnitude, a step may underflow: it errs by at most its relative error times `|exact| + floor`. -/
  floor : Real

/-- What is declared of a kernel that may use Welford's method, whose steps stay in the accumulator's format. -/
structure WelfordKernel where
  /-- It is false under `variance="two_pass"`. -/
  allowed : Prop
  /-- Below this magnitude, one of those steps may underflow, or a partial sum. -/
  floor : Real
  /-- The relative error of all the roundings to `partials` that a term may meet. -/
  passing : Real

/-- What is declared of the sums along a row in a backward kernel. -/
structure GradientSums where
  /-- The relative error of all the additions that a term meets. -/
  relative : Real
  /-- Below this magnitude, a step or a partial sum may underflow. -/
  floor : Real

/-- The relative error of `x²`: one step. -/
@[formula] def squareCost {K : Type} [OField K] (u v : K) : K := inSteps u v 1

/-- That of `(x - mean)²`. The rounding of the difference counts twice. -/
@[formula] def deviationCost {K : Type} [OField K] (u v : K) : K := inSteps u v 3

/-- That of a mean, from its sum: a division, and roundings of the sum and of the mean. -/
@[formula] def meanCost {K : Type} [OField K] (u v division : K) : K := compound division (inSteps u v 2)

/-- That of Welford's increment `(m' - m)² * n * share`: a difference, which counts twice, three products and a division. -/
@[formula] def incrementCost {K : Type} [OField K] (u division : K) : K := compound division (inSteps u 0 5)

/-- The most increments in a row of `count`. Each block of two or more adds a merge to its own squares. -/
@[formula] def incrementCount (count : Nat) : Nat := count + count / 2

namespace NormKernel
variable (A : NormKernel) (W : WelfordKernel) (ks : List ι) (x : ι → Real)

/-- The kernel may find `total` for `Σ xₖ²`. -/
@[model] def Squares (total : Real) : Prop :=
  ∃ square : ι → Real, (∀ k ∈ ks, Perturbs (squareCost A.u A.v) A.floor (x k * x k) (square k)) ∧ Sums A.sum ks square total

/-- The kernel may find `r` for `1 / √(Σ xₖ² / n + eps)`. -/
@[model] def RmsScale (eps r : Real) : Prop :=
  ∃ total, A.Squares ks x total ∧ Normalises A.u A.v A.division A.root A.floor ks.length eps total r

/-- The kernel may find `mean` for the mean of the row. -/
@[model] inductive Mean (mean : Real) : Prop
  | summed {total} : Sums A.sum ks x total → Perturbs (meanCost A.u A.v A.division) A.floor (total / ks.length) mean → Mean mean
  | running {found squares} : W.allowed → Welford A.u A.division W.floor W.passing x ks found squares →
      Perturbs (meanCost A.u A.v A.division) A.floor found mean → Mean mean

/-- The kernel may find `total` for the sum of the squared deviations from the mean. -/
@[model] inductive Deviations (total : Real) : Prop
  | twoPass {mean} {square : ι → Real} : A.Mean W ks x mean →
      (∀ k ∈ ks, Perturbs (deviationCost A.u A.v) A.floor ((x k - mean) * (x k - mean)) (square k)) →
      Sums A.sum ks square total → Deviations total
  /-- The increments are rounded and added up. A count among their factors can amplify an underflow. -/
  | welford {mean} {steps : List Nat} {increment rounded : Nat → Real} : W.allowed →
      Welford A.u A.division W.floor W.passing x ks mean (sumOver steps fun j => |increment j|) →
      steps.length ≤ incrementCount ks.length →
      (∀ j ∈ steps, Perturbs (incrementCost A.u A.division) (W.floor * ks.length) |increment j| (rounded j)) →
      Sums A.sum steps rounded total → Deviations total

/-- The kernel may find `r` for `1 / √(variance + eps)`. -/
@[model] def LayerScale (eps r : Real) : Prop :=
  ∃ total, A.Deviations W ks x total ∧ Normalises A.u A.v A.division A.root A.floor ks.length eps total r

end NormKernel

/-- A kernel may deliver `y` for element `i` of `rms_norm`, with the three factors multiplied in any order. -/
@[model] def RmsNorm (A : NormKernel) (ks : List ι) (x : ι → Real) (weight eps : Real) (i : ι) (y : Real) : Prop :=
  ∃ r, A.RmsScale ks x eps r ∧ Computes A.floor (inSteps A.u A.v 2) (.of (x i) * .of weight * .of r) y

/-- A kernel may deliver `y` for element `i` of `layer_norm`, in any arrangement, such as `x * r - mean * r`. -/
@[model] def LayerNorm (A : NormKernel) (W : WelfordKernel) (ks : List ι) (x : ι → Real) (weight bias eps : Real) (i : ι)
    (y : Real) : Prop :=
  ∃ mean r, A.Mean W ks x mean ∧ A.LayerScale W ks x eps r ∧
    Computes A.floor (inSteps A.u A.v 4) ((.of (x i) - .of mean) * .of r * .of weight + .of bias) y

/-- A backward kernel may deliver `y` for the gradient of `rms_norm` at `x i`, in any arrangement. `g` is the gradient of the
output. The scale is saved by any forward kernel, or is found again. -/
@[model] def RmsNormBackward (A : NormKernel) (S : GradientSums) (ks : List ι) (x w g : ι → Real) (eps : Real) (i : ι)
    (y : Real) : Prop :=
  ∃ r, A.RmsScale ks x eps r ∧
    Computes S.floor (normGradientCost A.u A.v A.division S.relative) (rmsNormGradient ks x w g r i) y

/-- The same for `layer_norm`, with a mean and a scale that are saved or found again. -/
@[model] def LayerNormBackward (A : NormKernel) (W : WelfordKernel) (S : GradientSums) (ks : List ι) (x w g : ι → Real)
    (eps : Real) (i : ι) (y : Real) : Prop :=
  ∃ mean r, A.Mean W ks x mean ∧ A.LayerScale W ks x eps r ∧
    Computes S.floor (normGradientCost A.u A.v A.division S.relative) (layerNormGradient ks x w g mean r i) y

end PyBounds
