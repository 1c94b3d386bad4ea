import PyBounds.Bounds.Accumulate.Range
import PyBounds.Bounds.Norm.Backward
import PyBounds.Bounds.Norm.Forward
import PyBounds.Model.NormValues
/-! Backward kernels that round every step meet the models of the norms' gradients, and a kernel holds each of its results. -/
namespace PyBounds
open Std Lean.Grind NormProgram
variable {ι : Type} {P : NormProgram} {A : NormKernel} {W : WelfordKernel} {ks : List ι} {x : ι → Real} {eps : Real}

section Backward
variable (meets : P.Meets A) (k : ι) (rest : List ι) (w g : ι → Real) (i : ι)
include meets

private theorem declared {p : Expansion Real} {n : Nat} {y : Real}
    (h : Computes A.floor (normGradientCost P.acc.u 0 0 (growth P.acc.u n)) p y) :
    Computes A.floor (normGradientCost A.u A.v A.division (growth A.u n)) p y := by
  have u0 (n) := growth_nonneg (u_nonneg meets) n; have zero : (0 : Real) ≤ 0 := le_refl _
  exact .widen (meets.u_eq ▸ h) (compound_mono (compound_nonneg (u0 n) zero) (compound_nonneg (u0 12) (growth_nonneg zero 8))
    (compound_mono (u0 n) zero (le_refl _) (division_nonneg meets))
    (compound_mono (u0 12) (growth_nonneg zero 8) (le_refl _) (growth_mono zero (v_nonneg meets) .refl))) ⟨rfl, rfl, le_refl _⟩

/-- The gradient of `rms_norm`, with every step rounded, after any way to its scale. -/
@[witness RmsNormBackward] theorem rms_norm_backward_rounded {scale : Real} (scales : A.RmsScale (k :: rest) x eps scale) :
    let r := P.acc
    let slope := r.fl (r.fl (r.fl (scale * scale) * scale) * (1 / ((k :: rest).length : Real)))
    let dot := foldSum r (fun k => r.fl (r.fl (g k * w k) * x k)) k rest
    RmsNormBackward A { relative := growth A.u rest.length, floor := A.floor } (k :: rest) x w g eps i
      (r.fl (r.fl (scale * r.fl (g i * w i)) - r.fl (r.fl (slope * dot) * x i))) :=
  ⟨_, scales, declared meets (rms_norm_gradient_rounded P.acc meets.acc_floor k rest x w g _ i)⟩

/-- The gradient of `layer_norm`, with every step rounded, after any way to its statistics. -/
@[witness LayerNormBackward] theorem layer_norm_backward_rounded {mean scale : Real}
    (centres : A.Mean W (k :: rest) x mean) (scales : A.LayerScale W (k :: rest) x eps scale) :
    let r := P.acc
    let share := 1 / ((k :: rest).length : Real)
    let slope := r.fl (r.fl (r.fl (scale * scale) * scale) * share)
    let total := foldSum r (fun k => r.fl (g k * w k)) k rest
    let dot := foldSum r (fun k => r.fl (r.fl (g k * w k) * r.fl (x k - mean))) k rest
    LayerNormBackward A W { relative := growth A.u rest.length, floor := A.floor } (k :: rest) x w g eps i
      (r.fl (r.fl (scale * r.fl (r.fl (g i * w i) - r.fl (share * total))) - r.fl (r.fl (slope * dot) * r.fl (x i - mean)))) :=
  ⟨_, _, centres, scales, declared meets (layer_norm_gradient_rounded P.acc meets.acc_floor k rest x w g mean scale i)⟩

end Backward

/-! A kernel holds each of its results. -/
section Values
variable {S : GradientSums} {w g : ι → Real} {weight bias y : Real} {i : ι}

@[witness NormKernel.RmsStatistic] theorem NormKernel.Squares.held : A.Squares ks x y → A.RmsStatistic ks x eps y
  | ⟨_, each, added⟩ => .squares each (Accumulates.intermediate added)

@[witness NormKernel.LayerStatistic] theorem NormKernel.Deviations.held : A.Deviations W ks x y → A.LayerStatistic W ks x eps y
  | .twoPass mean each added => .squares mean each (Accumulates.intermediate added)
  | .welford allowed run few each added => .increments allowed run few each (Accumulates.intermediate added)

@[witness RmsNormValue] theorem RmsNorm.held : RmsNorm A ks x weight eps i y → RmsNormValue A ks x weight eps i y
  | ⟨r, scales, computes⟩ => .inr ⟨r, scales, .result computes⟩

@[witness LayerNormValue] theorem LayerNorm.held : LayerNorm A W ks x weight bias eps i y → LayerNormValue A W ks x weight bias eps i y
  | ⟨mean, r, centres, scales, computes⟩ => .inr ⟨mean, r, centres, scales, .result computes⟩

@[witness RmsBackwardValue] theorem RmsNormBackward.held (hi : i ∈ ks) :
    RmsNormBackward A S ks x w g eps i y → RmsBackwardValue A S ks x w g eps y
  | ⟨r, scales, computes⟩ => .inr ⟨i, hi, r, scales, .result computes⟩

@[witness LayerBackwardValue] theorem LayerNormBackward.held (hi : i ∈ ks) :
    LayerNormBackward A W S ks x w g eps i y → LayerBackwardValue A W S ks x w g eps y
  | ⟨mean, r, centres, scales, computes⟩ => .inr ⟨i, hi, mean, r, centres, scales, .result computes⟩

end Values

end PyBounds
