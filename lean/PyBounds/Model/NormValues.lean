import PyBounds.Model.Norms
/-! The values that a norm's kernel holds on its way to a result. It does not overflow if its formats hold them all.

The values inside Welford's updates and merges stay in the accumulator, so they have a model of their own. -/
namespace PyBounds
variable {ι : Type} (A : NormKernel) (W : WelfordKernel) (S : GradientSums) (ks : List ι) (x : ι → Real)

/-- A kernel may hold `z` on its way to the scale of `rms_norm`: some of the squares added up, or a part of the radicand. -/
@[model] inductive NormKernel.RmsStatistic (eps z : Real) : Prop
  | squares {square : ι → Real} : (∀ k ∈ ks, Perturbs (squareCost A.u A.v) A.floor (x k * x k) (square k)) →
      Intermediate { A.sum with unit := none } (sumTerms ks square) z → RmsStatistic eps z
  | radicand {total} : A.Squares ks x total →
      Holds A.floor (radicandCost A.u A.v A.division) (.of total * .of (1 / (ks.length : Real)) + .of eps) z → RmsStatistic eps z

/-- The same for `layer_norm`, which adds up the row, and then its squared deviations or Welford's increments. -/
@[model] inductive NormKernel.LayerStatistic (eps z : Real) : Prop
  | row : Intermediate { A.sum with unit := none } (sumTerms ks x) z → LayerStatistic eps z
  | squares {mean} {square : ι → Real} : A.Mean W ks x mean →
      (∀ k ∈ ks, Perturbs (deviationCost A.u A.v) A.floor ((x k - mean) * (x k - mean)) (square k)) →
      Intermediate { A.sum with unit := none } (sumTerms ks square) z → LayerStatistic eps z
  | increments {mean} {steps : List Nat} {increment rounded : Nat → Real} : W.allowed →
      Welford A.u A.division W.floor W.passing x ks mean (sumOver steps fun j => |increment j|) →
      steps.length ≤ incrementCount ks.length →
      (∀ j ∈ steps, Perturbs (incrementCost A.u A.division) (W.floor * ks.length) |increment j| (rounded j)) →
      Intermediate { A.sum with unit := none } (sumTerms steps rounded) z → LayerStatistic eps z
  | radicand {total} : A.Deviations W ks x total →
      Holds A.floor (radicandCost A.u A.v A.division) (.of total * .of (1 / (ks.length : Real)) + .of eps) z → LayerStatistic eps z

/-- Welford's method may find `mean` for some of the row's elements. -/
@[model] def NormKernel.PartMean (mean : Real) : Prop :=
  ∃ part squares, part ≠ [] ∧ part ⊆ ks ∧ part.length ≤ ks.length ∧ Welford A.u A.division W.floor W.passing x part mean squares

/-- An update or a merge may hold `z`: the mean of a part, the gap between two such means, or its square times a count. Its other
values are shares of these. -/
@[model] inductive NormKernel.WelfordValue (z : Real) : Prop
  | mean : A.PartMean W ks x z → WelfordValue z
  | gap {left right} : A.PartMean W ks x left → A.PartMean W ks x right → Perturbs A.u W.floor (right - left) z → WelfordValue z
  | square {left right} {n : Nat} : A.PartMean W ks x left → A.PartMean W ks x right → n ≤ ks.length →
      Perturbs (incrementCost A.u A.division) (W.floor * ks.length) (n * ((right - left) * (right - left))) z → WelfordValue z

/-- A kernel that meets `RmsNorm` may hold `z`. -/
@[model] def RmsNormValue (weight eps : Real) (i : ι) (z : Real) : Prop :=
  A.RmsStatistic ks x eps z ∨ ∃ r, A.RmsScale ks x eps r ∧ Holds A.floor (inSteps A.u A.v 2) (.of (x i) * .of weight * .of r) z

/-- A kernel that meets `LayerNorm` may hold `z`. -/
@[model] def LayerNormValue (weight bias eps : Real) (i : ι) (z : Real) : Prop :=
  A.LayerStatistic W ks x eps z ∨ ∃ mean r, A.Mean W ks x mean ∧ A.LayerScale W ks x eps r ∧
    Holds A.floor (inSteps A.u A.v 4) ((.of (x i) - .of mean) * .of r * .of weight + .of bias) z

/-- A kernel that meets `RmsNormBackward` may hold `z`, on its way to some element of the row. -/
@[model] def RmsBackwardValue (w g : ι → Real) (eps z : Real) : Prop :=
  A.RmsStatistic ks x eps z ∨ ∃ i ∈ ks, ∃ r, A.RmsScale ks x eps r ∧
    Holds S.floor (normGradientCost A.u A.v A.division S.relative) (rmsNormGradient ks x w g r i) z

/-- A kernel that meets `LayerNormBackward` may hold `z`, on its way to some element of the row. -/
@[model] def LayerBackwardValue (w g : ι → Real) (eps z : Real) : Prop :=
  A.LayerStatistic W ks x eps z ∨ ∃ i ∈ ks, ∃ mean r, A.Mean W ks x mean ∧ A.LayerScale W ks x eps r ∧
    Holds S.floor (normGradientCost A.u A.v A.division S.relative) (layerNormGradient ks x w g mean r i) z

end PyBounds
