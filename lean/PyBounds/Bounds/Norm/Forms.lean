import PyBounds.Bounds.Expansion
import PyBounds.Foundation.Real.Floor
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

/-- A kernel that rounds the mean square, its sum with epsilon and the inverse root meets the model, if that
root is a normal number. -/
@[witness Normalises] theorem normalises_rounded (r : Rounder) {floor eps total t : Real} (count : Nat)
    (hfloor : r.η ≤ r.u * floor) (radicand : t = r.fl (r.fl (total * (1 / (count : Real))) + eps))
    (normal : r.format.minNormal ≤ |rsqrt t|) : Normalises r.u 0 0 r.u floor count eps total (r.fl (rsqrt t)) := by
  have step (x : Real) := Perturbs.of_rounds (r.rounds_fl x) hfloor
  have u0 := Std.le_of_lt (r.u_pos (K := Real))
  have root := (r.rounds_fl (rsqrt t)).normal normal
  have fewer := growth_mono u0 (Std.le_refl _) (show 2 ≤ 3 by omega)
  have plain : compound (r.u : Real) 0 = r.u := by grind only [compound]
  refine ⟨t, radicand ▸ ?_, .direct (plain.symm ▸ ⟨u0, Std.le_refl _, by grind only⟩)⟩
  clear root normal radicand
  exact .widen (.round (.add (.round (.multiply (.input _) (.input _)) (step _))
    (.widen (.input _) (by grind only [compound]) ⟨rfl, rfl, Std.le_refl _⟩)) (step _))
    (by rw [radicandCost, inSteps, plain]; rw [growth_succ, growth_succ, growth_zero] at fewer; grind only [compound])
    ⟨rfl, rfl, Std.le_refl _⟩

end PyBounds
