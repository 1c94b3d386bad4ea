import PyBounds.Bounds.Norm.Layer
import PyBounds.Bounds.Norm.Saved
/-! The gradients of `rms_norm` and `layer_norm`, from the inputs of a backward kernel to an element of its output.

The kernel holds the row `x'`, the weights `w'` and the gradient `g'` of the output, which stand for `x`, `w` and `g`. -/
namespace PyBounds
open Std
variable {ι : Type}

/-- The exact gradient of `Σ gₖ rms_norm(x, w)ₖ` at `x i`. -/
noncomputable def exactRmsGradient (ks : List ι) (x w g : ι → Real) (eps : Real) (i : ι) : Real :=
  let r := normScale ks x 0 eps
  r * (g i * w i) - r * r * r * (1 / ks.length) * (sumOver ks fun k => g k * w k * x k) * x i

/-- The exact gradient of `Σ gₖ layer_norm(x, w, b)ₖ` at `x i`. -/
noncomputable def exactLayerGradient (ks : List ι) (x w g : ι → Real) (eps : Real) (i : ι) : Real :=
  let m := meanOver ks x
  let r := normScale ks x m eps
  r * (g i * w i - 1 / ks.length * sumOver ks fun k => g k * w k) -
    r * r * r * (1 / ks.length) * (sumOver ks fun k => g k * w k * (x k - m)) * (x i - m)

/-- The sums of a backward kernel that adds as `sum` declares. Each has a term for each `g w` that is not zero. -/
noncomputable def GradientSums.of (sum : Summation) (ks : List ι) (w g : ι → Real) (floor : Real) : GradientSums :=
  { relative := sum.scalar.relative (sumCount ks fun k => g k * w k) ks.length, floor }

/-- `dot_relative` bounds the relative error of those sums: see `summation_relative`. -/
structure GradientUnits (sum : Summation) (ks : List ι) (w' g' : ι → Real) (dot_relative dot_floor : Real) : Prop where
  relative_le : sum.scalar.relative (sumCount ks fun k => g' k * w' k) ks.length ≤ dot_relative
  floor_nonneg : 0 ≤ dot_floor
  floor_le_one : dot_floor ≤ 1

variable {sum : Summation} {ks : List ι} {x x' w w' g g' : ι → Real} {i : ι} {count terms passes welford : Nat}
  {u v division root floor welford_floor partial_u sum_relative sum_absolute mass moved mean_size centre squares first second spread
    deviation square_relative square_absolute increment_relative increment_absolute eps least scale dot_relative dot_floor
    x_peak w_peak g_peak h_size h_error d_size x_error sum_size sum_mass sum_moved dot_size dot_mass dot_moved y : Real}

theorem GradientUnits.cost_le (h : GradientUnits sum ks w' g' dot_relative dot_floor) (units : NormUnits u v division root floor) :
    normGradientCost u v division (GradientSums.of sum ks w' g' dot_floor).relative ≤ normGradientCost u v division dot_relative :=
  have own := Summation.relative_nonneg (K := Real) sum.scalar (sumCount ks fun k => g' k * w' k) ks.length
  compound_mono (compound_nonneg own units.division_nonneg)
    (compound_nonneg (growth_nonneg units.u_nonneg _) (growth_nonneg units.v_nonneg _))
    (compound_mono own units.division_nonneg h.relative_le (le_refl _)) (le_refl _)

/-- An element of the gradient of `rms_norm`, from the inputs: with the scale of any forward kernel, sums in any order, and the
other steps in any arrangement. -/
@[rule "EM-NORM", assumes "The hardware adds as its profile and the declared arithmetic say."
  "No step of the root in the scale underflows."]
theorem rms_norm_gradient_from_inputs
    (kernel : RmsNormBackward { sum, u, v, division, root, floor } (.of sum ks w' g' dot_floor) ks x' w' g' eps i y) (hi : i ∈ ks)
    (row : RmsRow ks x x' count terms squares first second)
    (scaled : ExactScale ks x 0 eps least scale)
    (element : GradientElement (g i * w i) (g' i * w' i) (x i) (x' i - x i) h_size h_error d_size x_error)
    (dot : MeasuredSum ks (fun k => g k * w k * x k) (fun k => g' k * w' k * x' k) dot_size dot_mass dot_moved)
    (peaks : GradientPeaks ks x' w' g' x_peak w_peak g_peak)
    (adds : SumCost sum terms ks.length sum_relative sum_absolute) (units : NormUnits u v division root floor)
    (backward : GradientUnits sum ks w' g' dot_relative dot_floor) :
    let off := rmsSquaresError u v floor sum_relative sum_absolute squares first second terms
    let scale_error := scaleError u v division root floor least off off count * scale
    Radicand u v division floor eps least off off count →
    |y - exactRmsGradient ks x w g eps i| ≤
      rmsGradientBound (normGradientCost u v division dot_relative) dot_floor scale scale_error dot_size dot_mass dot_moved
        h_size h_error d_size x_error x_peak w_peak g_peak count := fun radicand =>
  have ⟨_, scales, computes⟩ := kernel
  rms_norm_gradient_from_saved (computes.widen (backward.cost_le units) ⟨rfl, rfl, le_refl _⟩) hi row.count_eq
    ⟨rms_norm_scale row adds units scaled scales radicand, scaled.scale_le⟩ element dot peaks backward.floor_nonneg backward.floor_le_one

/-- An element of the gradient of `layer_norm`, from the inputs: with the mean and the scale of any forward kernel, sums in any
order, and the other steps in any arrangement. -/
@[rule "EM-NORM", assumes "The hardware adds as its profile and the declared arithmetic say."
  "No step of the root in the scale underflows."]
theorem layer_norm_gradient_from_inputs
    (kernel : LayerNormBackward { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } (.of sum ks w' g' dot_floor)
      ks x' w' g' eps i y) (hi : i ∈ ks)
    (row : MeanRow ks x x' count terms mass moved mean_size) (variance : VarianceRow ks x x' centre squares first second x_peak spread)
    (scaled : ExactScale ks x (meanOver ks x) eps least scale)
    (element : GradientElement (g i * w i) (g' i * w' i) (x i - meanOver ks x) (x' i - x i) h_size h_error d_size x_error)
    (total : MeasuredSum ks (fun k => g k * w k) (fun k => g' k * w' k) sum_size sum_mass sum_moved)
    (dot : MeasuredSum ks (fun k => g k * w k * (x k - meanOver ks x)) (fun k => g' k * w' k * (x' k - meanOver ks x))
      dot_size dot_mass dot_moved)
    (hw : ∀ k ∈ ks, |w' k| ≤ w_peak) (hg : ∀ k ∈ ks, |g' k| ≤ g_peak)
    (adds : SumCost sum terms ks.length sum_relative sum_absolute)
    (adds_squares : SumCost sum count (count + 1) square_relative square_absolute)
    (adds_increments : SumCost sum (incrementCount count) (incrementCount count + 1) increment_relative increment_absolute)
    (units : NormUnits u v division root floor) (running : WelfordUnits u division welford_floor partial_u count welford)
    (small : VarianceUnits u v division square_relative increment_relative squares first second deviation count welford)
    (backward : GradientUnits sum ks w' g' dot_relative dot_floor) :
    let held_mean := heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute mass moved
      mean_size count welford
    let off (over : Nat) := deviationsError u v division floor welford_floor (growth partial_u passes) square_relative square_absolute
      increment_relative increment_absolute mass moved mean_size held_mean squares first second deviation x_peak spread count welford over
    let mean_error := held_mean + moved / count
    let scale_error := scaleError u v division root floor least (off 0) (off 1) count * scale
    Radicand u v division floor eps least (off 0) (off 1) count →
    |y - exactLayerGradient ks x w g eps i| ≤
      layerGradientBound (normGradientCost u v division dot_relative) dot_floor scale scale_error mean_size mean_error
        sum_size sum_mass sum_moved dot_size dot_mass dot_moved h_size h_error d_size x_error x_peak w_peak g_peak count :=
  fun radicand =>
  have ⟨_, _, mean, scales, computes⟩ := kernel
  layer_norm_gradient_from_saved (computes.widen (backward.cost_le units) ⟨rfl, rfl, le_refl _⟩) hi row.count_eq
    ⟨layer_norm_scale row adds units running variance adds_squares adds_increments small scaled scales radicand, scaled.scale_le⟩
    ⟨layer_norm_mean row adds units running mean, row.mean_le⟩ element total dot ⟨variance.peak_le, hw, hg⟩
    backward.floor_nonneg backward.floor_le_one

end PyBounds
