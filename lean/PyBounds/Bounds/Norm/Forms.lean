import PyBounds.Bounds.Expansion
import PyBounds.Model.Normalise
/-! The arrangements that stock kernels use have the expansions that the norms' theorems ask for. -/
namespace PyBounds
open Expansion
variable {K : Type} [OField K] {ι : Type}

/-- The weight folded into the scale, and the mean into the bias. -/
@[fact "EM-NORM"] theorem layer_norm_folded (x m r w b : K) :
    of x * (of r * of w) + (of b - of m * (of r * of w)) = (of x - of m) * of r * of w + of b := by
  simp only [add_def, sub_def, mul_def, mk.injEq]; grind

/-- A gradient of the form `r h + slope * x + shift`, whose sums are taken before the mean is subtracted. -/
@[fact "EM-NORM"] theorem layer_norm_gradient_expanded (ks : List ι) (x w g : ι → K) (m r : K) (i : ι) :
    let share := of (1 / (ks.length : K))
    let total := sum ks fun k => of (g k) * of (w k)
    let slope := (total * of m - sum ks fun k => of (g k) * of (w k) * of (x k)) * of r * of r * of r * share
    of r * of (g i) * of (w i) + slope * of (x i) - (slope * of m + total * of r * share) =
      layerNormGradient ks x w g m r i := by
  simp only [layerNormGradient, sum, add_def, sub_def, mul_def, mk.injEq, Lean.Grind.Semiring.left_distrib,
    show ∀ a b c : K, a * (b - c) = a * b - a * c by grind, sumOver_add, sumOver_sub, sumOver_mul_right]
  grind

end PyBounds
