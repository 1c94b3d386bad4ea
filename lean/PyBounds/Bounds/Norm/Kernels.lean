import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Accumulate.Range
import PyBounds.Bounds.Norm.Backward
import PyBounds.Bounds.Norm.Forms
import PyBounds.Bounds.Norm.Statistics
import PyBounds.Model.NormValues
/-! Kernels that round every step meet the models of the norms: two passes, Welford's update, and blocks that are merged.

Each is correctly rounded by `r`, whose steps do not underflow above `floor`. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}

/-- The constants of a kernel whose every step is rounded by `r`. -/
noncomputable def NormKernel.rounded (r : Rounder) (floor : Real) : NormKernel :=
  { sum := { acc := r }, u := r.u, v := 0, division := 0, root := r.u, floor }

/-- Such a kernel's scale, from its sum of `count` squares. -/
noncomputable def roundedScale (r : Rounder) (count : Nat) (eps total : Real) : Real :=
  r.fl (rsqrt (r.fl (r.fl (total * (1 / (count : Real))) + eps)))

/-- That scale does not underflow. -/
def NormalScale (r : Rounder) (count : Nat) (eps total : Real) : Prop :=
  r.format.minNormal ≤ |rsqrt (r.fl (r.fl (total * (1 / (count : Real))) + eps))|

private theorem steps_eq (u : Real) (n : Nat) : inSteps u 0 n = growth u n := by
  rw [inSteps, show compound u 0 = u by grind only [compound]]

private theorem plain (a : Real) : compound 0 a = a := by grind only [compound]

private theorem Perturbs.widen {ρ σ floor wider x y : Real} (h : Perturbs ρ floor x y) (low : 0 ≤ floor) (more : ρ ≤ σ)
    (higher : floor ≤ wider := by exact le_refl _) : Perturbs σ wider x y :=
  ⟨le_trans h.relative_nonneg more, le_trans h.error (mul_le_mul more (OrderedAdd.add_le_add (le_refl _) higher) h.relative_nonneg
    (by have := abs_nonneg x; grind only)), h.zero⟩

variable (r : Rounder) {floor eps : Real} (hfloor : r.η ≤ r.u * floor) (low : 0 ≤ floor) (ks : List ι) (x : ι → Real)
  (W : WelfordKernel)
include hfloor

/-- One more rounding of a polynomial that has met `n`. -/
private theorem Computes.rounded {n : Nat} {p : Expansion Real} {y : Real} (h : Computes floor (growth r.u n) p y) :
    Computes floor (growth r.u (n + 1)) p (r.fl y) := growth_succ (r.u : Real) n ▸ h.round (.of_rounds (r.rounds_fl y) hfloor)

omit hfloor in
private theorem Computes.held (n : Nat) (a : Real) : Computes floor (growth r.u n) (.of a) a :=
  .widen (.input a) (growth_nonneg (le_of_lt r.u_pos) n) ⟨rfl, rfl, le_refl _⟩

private theorem Computes.times {n : Nat} {p : Expansion Real} {y : Real} (h : Computes floor (growth r.u n) p y) (a : Real) :
    Computes floor (growth r.u (n + 1)) (p * .of a) (r.fl (y * a)) :=
  .rounded r hfloor (by have := h.multiply (.held r 0 a); rwa [← growth_add] at this)

include low

private theorem step (n : Nat) (a : Real) : Perturbs (inSteps r.u 0 (n + 1)) floor a (r.fl a) :=
  (Perturbs.of_rounds (r.rounds_fl a) hfloor).widen low (by
    rw [steps_eq]
    exact le_trans (by rw [growth_succ, growth_zero, plain]; exact le_refl _) (growth_mono (m := 0 + 1) (le_of_lt r.u_pos) (le_refl _) (by omega)))

@[witness NormKernel.Squares] theorem squares_rounded :
    (NormKernel.rounded r floor).Squares ks x (loopSum r ks fun k => r.fl (x k * x k)) :=
  ⟨_, fun _ _ => step r hfloor low 0 _, sums_loopSum ..⟩

@[witness NormKernel.RmsScale] theorem rms_scale_rounded (normal : NormalScale r ks.length eps (loopSum r ks fun k => r.fl (x k * x k))) :
    (NormKernel.rounded r floor).RmsScale ks x eps (roundedScale r ks.length eps (loopSum r ks fun k => r.fl (x k * x k))) :=
  ⟨_, squares_rounded r hfloor low ks x, normalises_rounded r _ hfloor rfl normal⟩

/-- `rms_norm`, with every step rounded. -/
@[witness RmsNorm] theorem rms_norm_rounded (w : Real) (i : ι)
    (normal : NormalScale r ks.length eps (loopSum r ks fun k => r.fl (x k * x k))) :
    RmsNorm (.rounded r floor) ks x w eps i
      (r.fl (r.fl (x i * w) * roundedScale r ks.length eps (loopSum r ks fun k => r.fl (x k * x k)))) :=
  ⟨_, rms_scale_rounded r hfloor low ks x normal, (steps_eq ..).symm ▸ ((Computes.held r 0 _).times r hfloor w).times r hfloor _⟩

@[witness NormKernel.Mean] theorem mean_rounded : (NormKernel.rounded r floor).Mean W ks x (r.fl (loopSum r ks x / ks.length)) :=
  .summed (sums_loopSum ..) (by unfold meanCost; exact (plain _).symm ▸ step r hfloor low 1 _)

/-- Two passes. Each difference is fused into its square here; `deviation_term` covers one that is rounded first. -/
@[witness NormKernel.Deviations] theorem deviations_by_two_passes :
    let mean := r.fl (loopSum r ks x / ks.length)
    (NormKernel.rounded r floor).Deviations W ks x (loopSum r ks fun k => r.fl ((x k - mean) * (x k - mean))) :=
  .twoPass (mean_rounded r hfloor low ks x W) (fun _ _ => step r hfloor low 2 _) (sums_loopSum ..)

/-- Welford's update of a rounded mean. Rounding is monotone, which keeps the new mean from passing the new value. -/
@[witness Welford] theorem welford_by_update {passing old squares : Real} (k : ι) (before : Welford r.u 0 floor passing x ks old squares) :
    let mean := r.fl (old + r.fl ((x k - old) * (1 / (ks.length + 1))))
    0 ≤ (x k - old) * (x k - mean) → Welford r.u 0 floor passing x (ks ++ [k]) mean (squares + (x k - old) * (x k - mean)) :=
  before.update k (blends_by_shift r hfloor low ..)

/-- A block of two, whose sum is rounded to a narrower format before it is halved. `welford_by_merges` joins such blocks. -/
@[witness Welford] theorem welford_by_pair (narrow : Rounder) (j k : ι) (normal : narrow.format.minNormal ≤ |x j + x k|) :
    let mean := r.fl (narrow.fl (x j + x k) / [j, k].length)
    Welford r.u 0 floor narrow.u x [j, k] mean (squaresAbout [j, k] x mean) := by
  refine .block (total := narrow.fl (x j + x k)) .refl ?_
    ((Perturbs.of_rounds (r.rounds_fl _) hfloor).widen low (le_of_eq (plain _).symm))
  simp only [sumOver_cons, sumOver_nil, Semiring.add_zero]
  have n0 := le_of_lt (narrow.u_pos (K := Real))
  exact le_trans ((narrow.rounds_fl _).normal normal) (mul_le_mul
    (le_trans (le_of_eq (plain _).symm) (compound_mono (le_refl _) n0 (growth_nonneg (le_of_lt r.u_pos) _) (le_refl _)))
    (le_trans (abs_add ..) (OrderedAdd.add_le_add (abs_le_raised ..) (abs_le_raised ..))) n0 (abs_nonneg _))

/-- The increments of any such run, rounded and added up. -/
@[witness NormKernel.Deviations] theorem deviations_by_increments {passing mean : Real} {steps : List Nat} {increment : Nat → Real}
    (run : Welford r.u 0 floor passing x ks mean (sumOver steps fun j => |increment j|)) (some : ks ≠ [])
    (few : steps.length ≤ incrementCount ks.length) :
    (NormKernel.rounded r floor).Deviations { allowed := True, floor, passing } ks x (loopSum r steps fun j => r.fl |increment j|) :=
  .welford trivial run few (fun _ _ => (step r hfloor low 4 _).widen low (le_of_eq (plain _).symm)
    (by simpa only [Semiring.mul_one] using mul_le_mul_left (one_le_length some) low)) (sums_loopSum ..)

omit low in
@[witness NormKernel.LayerScale] theorem layer_scale_rounded {total : Real} (found : (NormKernel.rounded r floor).Deviations W ks x total)
    (normal : NormalScale r ks.length eps total) :
    (NormKernel.rounded r floor).LayerScale W ks x eps (roundedScale r ks.length eps total) :=
  ⟨_, found, normalises_rounded r _ hfloor rfl normal⟩

omit low in
/-- `layer_norm`, with every step rounded, after any of these ways to its statistics. -/
@[witness LayerNorm] theorem layer_norm_rounded {mean scale : Real} (w b : Real) (i : ι)
    (centres : (NormKernel.rounded r floor).Mean W ks x mean) (scales : (NormKernel.rounded r floor).LayerScale W ks x eps scale) :
    LayerNorm (.rounded r floor) W ks x w b eps i (r.fl (r.fl (r.fl (r.fl (x i - mean) * scale) * w) + b)) :=
  ⟨_, _, centres, scales, (steps_eq ..).symm ▸ Computes.rounded r hfloor (.add
    (((Computes.rounded r hfloor (.subtract (.held r 0 _) (.held r 0 _))).times r hfloor scale).times r hfloor w) (.held r 3 b))⟩

section Backward
variable (k : ι) (rest : List ι) (w g : ι → Real) (i : ι)

/-- The gradient of `rms_norm`, with every step rounded. -/
@[witness RmsNormBackward] theorem rms_norm_backward_rounded
    (normal : NormalScale r (k :: rest).length eps (loopSum r (k :: rest) fun k => r.fl (x k * x k))) :
    let scale := roundedScale r (k :: rest).length eps (loopSum r (k :: rest) fun k => r.fl (x k * x k))
    let slope := r.fl (r.fl (r.fl (scale * scale) * scale) * (1 / ((k :: rest).length : Real)))
    let dot := foldSum r (fun k => r.fl (r.fl (g k * w k) * x k)) k rest
    RmsNormBackward (.rounded r floor) { relative := growth r.u rest.length, floor } (k :: rest) x w g eps i
      (r.fl (r.fl (scale * r.fl (g i * w i)) - r.fl (r.fl (slope * dot) * x i))) :=
  ⟨_, rms_scale_rounded r hfloor low _ x normal, rms_norm_gradient_rounded r hfloor k rest x w g _ i⟩

omit low in
/-- The gradient of `layer_norm`, with every step rounded, after any of these ways to its statistics. -/
@[witness LayerNormBackward] theorem layer_norm_backward_rounded {mean scale : Real}
    (centres : (NormKernel.rounded r floor).Mean W (k :: rest) x mean)
    (scales : (NormKernel.rounded r floor).LayerScale W (k :: rest) x eps scale) :
    let share := 1 / ((k :: rest).length : Real)
    let slope := r.fl (r.fl (r.fl (scale * scale) * scale) * share)
    let total := foldSum r (fun k => r.fl (g k * w k)) k rest
    let dot := foldSum r (fun k => r.fl (r.fl (g k * w k) * r.fl (x k - mean))) k rest
    LayerNormBackward (.rounded r floor) W { relative := growth r.u rest.length, floor } (k :: rest) x w g eps i
      (r.fl (r.fl (scale * r.fl (r.fl (g i * w i) - r.fl (share * total))) - r.fl (r.fl (slope * dot) * r.fl (x i - mean)))) :=
  ⟨_, _, centres, scales, layer_norm_gradient_rounded r hfloor k rest x w g mean scale i⟩

end Backward

/-! A kernel holds each of its results. -/
section Values
omit hfloor low
variable {A : NormKernel} {S : GradientSums} {W ks x} {w g : ι → Real} {weight bias y : Real} {i : ι}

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
