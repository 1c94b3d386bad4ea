import PyBounds.Bounds.Norm
import PyBounds.Bounds.Norm.Gradient
/-! The gradients of the norms, from measures of a row and the errors of the saved mean and scale.

`h = g w`, and `d` is `x` less its mean, or `x` itself. Each bound is linear in what changes along a row: the sizes and the
errors of `h` and `d`. -/
namespace PyBounds
open Std Expansion Lean.Grind
variable {K : Type} [OField K] {ι : Type}

/-- What is measured of a sum along a row, whose terms would be `held` if they were made exactly from the kernel's operands. -/
structure MeasuredSum (ks : List ι) (exact held : ι → K) (size mass moved : K) : Prop where
  size_le : |sumOver ks exact| ≤ size
  mass_le : (sumOver ks fun k => |exact k|) ≤ mass
  moved_le : (sumOver ks fun k => |held k - exact k|) ≤ moved

/-- The greatest magnitudes that a backward kernel reads in a row. -/
structure GradientPeaks (ks : List ι) (x' w' g' : ι → K) (x_peak w_peak g_peak : K) : Prop where
  x_peak_le : ∀ k ∈ ks, |x' k| ≤ x_peak
  w_peak_le : ∀ k ∈ ks, |w' k| ≤ w_peak
  g_peak_le : ∀ k ∈ ks, |g' k| ≤ g_peak

/-- What is measured of one element. `shift` is the error in its `x`. -/
structure GradientElement (h h' d shift h_size h_error d_size x_error : K) : Prop where
  h_size_le : |h| ≤ h_size
  h_error_le : |h' - h| ≤ h_error
  d_size_le : |d| ≤ d_size
  x_error_le : |shift| ≤ x_error

/-- The error of `r h - r³ d dot / n`, without underflow. The monomials of `dot` total `dot_reach`. -/
@[formula] def gradientError (cost scale scale_error dot_size dot_error dot_reach h_size h_error d_size d_error : K) (count : Nat) : K :=
  let held := scale + scale_error
  let cube := held * held * held * (1 / count)
  let cube_error := scale_error * (held * (held + scale) + scale * scale) * (1 / count)
  let slope_error := cube * (dot_error + cost * dot_reach)
  h_size * (scale_error + cost * held) + h_error * ((1 + cost) * held) +
    d_size * (slope_error + cube_error * dot_size) + d_error * (slope_error + cube * dot_size)

/-- How far an underflow can be amplified in the gradient of `rms_norm`. -/
@[formula] def rmsGradientGain (scale_peak x_peak w_peak g_peak : K) (count : Nat) : K :=
  greater 1 scale_peak * (greater 1 g_peak * greater 1 w_peak) * (1 + count * (greater 1 scale_peak * greater 1 x_peak) ^ 2)

/-- The same for `layer_norm`. -/
@[formula] def layerGradientGain (scale_peak x_peak mean_peak w_peak g_peak : K) (count : Nat) : K :=
  greater 1 scale_peak * (greater 1 g_peak * greater 1 w_peak) *
    (1 + count + count * (greater 1 scale_peak * (greater 1 x_peak + greater 1 mean_peak)) ^ 2)

/-- The bound on the gradient of `rms_norm`. Nothing underflows where `h` is zero, and so is `x` or each term of `dot`. -/
@[formula] def rmsGradientBound (cost floor scale scale_error dot_size dot_mass dot_moved h_size h_error d_size x_error
    x_peak w_peak g_peak : K) (count : Nat) : K :=
  let underflow := underflowCost cost floor (rmsGradientGain (scale + scale_error) x_peak w_peak g_peak count)
  gradientError cost scale scale_error dot_size dot_moved (dot_mass + dot_moved) h_size h_error d_size x_error count +
    if h_size + h_error ≤ 0 then if lesser (d_size + x_error) (dot_mass + dot_moved) ≤ 0 then 0 else underflow else underflow

/-- The bound on the gradient of `layer_norm`. A kernel may multiply by `x` and by the mean apart, and `|x| + |mean|` is at most
`|d| + 2 |mean|`. Nothing underflows in a row whose every `h` is zero. -/
@[formula] def layerGradientBound (cost floor scale scale_error mean_size mean_error sum_size sum_mass sum_moved dot_size dot_mass dot_moved
    h_size h_error d_size x_error x_peak w_peak g_peak : K) (count : Nat) : K :=
  let held := scale + scale_error
  let sum_reach := sum_mass + sum_moved
  let dot_reach := dot_mass + dot_moved + (2 * mean_size + mean_error) * sum_reach
  gradientError cost scale scale_error dot_size (dot_moved + mean_error * (sum_size + sum_moved)) dot_reach
      h_size h_error d_size (x_error + mean_error) count +
    (scale_error * sum_size + held * (sum_moved + cost * (sum_reach + 2 * mean_size * (held * held * dot_reach)))) * (1 / count) +
    if sum_reach ≤ 0 then 0 else
      underflowCost cost floor (layerGradientGain held x_peak (mean_size + mean_error) w_peak g_peak count)

variable {ks : List ι} {i : ι} {x x' w w' g g' exact held : ι → K} {count : Nat}
  {u v division dot_relative dot_floor r r' m m' y scale scale_error scale_peak mean_size mean_error mean_peak x_peak w_peak g_peak
    h_size h_error d_size x_error sum_size sum_mass sum_moved dot_size dot_mass dot_moved size mass moved : K}

private theorem MeasuredSum.error (h : MeasuredSum ks exact held size mass moved) : |sumOver ks held - sumOver ks exact| ≤ moved :=
  sumOver_sub ks held exact ▸ le_trans (abs_sumOver_le fun _ _ => le_refl _) h.moved_le

private theorem MeasuredSum.reach (h : MeasuredSum ks exact held size mass moved) : (sumOver ks fun k => |held k|) ≤ mass + moved :=
  le_trans (sumOver_le_sumOver fun k _ => abs_le_add (held k) (exact k)) (by
    rw [sumOver_add]; exact OrderedAdd.add_le_add h.mass_le h.moved_le)

private theorem held_sum {p : ι → Expansion K} {value size error magnitude : ι → K} {gain : K}
    (each : ∀ k ∈ ks, Tracks (p k) (value k) (size k) (error k) (magnitude k) gain) (hcount : count = ks.length) :
    Tracks (.sum ks p) 0 |(0 : K)| |(Expansion.sum ks p).value - 0| (sumOver ks magnitude) (count * gain) :=
  .sum each hcount (le_refl _) (le_refl _) (le_refl _)

theorem rms_gradient_gain (hi : i ∈ ks) (hcount : count = ks.length) (peaks : GradientPeaks ks x' w' g' x_peak w_peak g_peak)
    (hr : |r'| ≤ scale_peak) : (rmsNormGradient ks x' w' g' r' i).gain ≤ rmsGradientGain scale_peak x_peak w_peak g_peak count :=
  have R := Tracks.held hr
  have H (k) (hk : k ∈ ks) := (Tracks.held (peaks.g_peak_le k hk)).mul (.held (peaks.w_peak_le k hk))
  have X (k) (hk : k ∈ ks) := Tracks.held (peaks.x_peak_le k hk)
  le_trans ((R.mul (H i hi)).sub (((((R.mul R).mul R).mul (share_tracks hcount hi)).mul
    (held_sum (fun k hk => (H k hk).mul (X k hk)) hcount)).mul (X i hi))).gain_le (le_of_eq (by
      clear H X; unfold rmsGradientGain; generalize (count : K) = n; grobner))

theorem layer_gradient_gain (hi : i ∈ ks) (hcount : count = ks.length) (peaks : GradientPeaks ks x' w' g' x_peak w_peak g_peak)
    (hr : |r'| ≤ scale_peak) (hm : |m'| ≤ mean_peak) :
    (layerNormGradient ks x' w' g' m' r' i).gain ≤ layerGradientGain scale_peak x_peak mean_peak w_peak g_peak count :=
  have R := Tracks.held hr
  have share := share_tracks (K := K) hcount hi
  have H (k) (hk : k ∈ ks) := (Tracks.held (peaks.g_peak_le k hk)).mul (.held (peaks.w_peak_le k hk))
  have D (k) (hk : k ∈ ks) := (Tracks.held (peaks.x_peak_le k hk)).sub (.held hm)
  le_trans ((R.mul ((H i hi).sub (share.mul (held_sum H hcount)))).sub (((((R.mul R).mul R).mul share).mul
    (held_sum (fun k hk => (H k hk).mul (D k hk)) hcount)).mul (D i hi))).gain_le (le_of_eq (by
      clear H D; unfold layerGradientGain; generalize (count : K) = n; grobner))

private theorem vanishes {a b : K} (low : 0 ≤ a) (h : a ≤ b) (zero : b ≤ 0) : a = 0 := by grind only

/-- `r h - r³ x Σ h x / n`, from a scale `r'` that is off by `scale_error`. -/
@[rule "EM-NORM"] theorem rms_norm_gradient_from_saved
    (kernel : Computes dot_floor (normGradientCost u v division dot_relative) (rmsNormGradient ks x' w' g' r' i) y)
    (hi : i ∈ ks) (hcount : count = ks.length) (hr : |r' - r| ≤ scale_error ∧ |r| ≤ scale)
    (element : GradientElement (g i * w i) (g' i * w' i) (x i) (x' i - x i) h_size h_error d_size x_error)
    (dot : MeasuredSum ks (fun k => g k * w k * x k) (fun k => g' k * w' k * x' k) dot_size dot_mass dot_moved)
    (peaks : GradientPeaks ks x' w' g' x_peak w_peak g_peak) (low : 0 ≤ dot_floor) (high : dot_floor ≤ 1) :
    |y - (r * (g i * w i) - r * r * r * (1 / ks.length) * (sumOver ks fun k => g k * w k * x k) * x i)| ≤
      rmsGradientBound (normGradientCost u v division dot_relative) dot_floor scale scale_error dot_size dot_mass dot_moved
        h_size h_error d_size x_error x_peak w_peak g_peak count := by
  generalize normGradientCost u v division dot_relative = cost at *
  have R := Tracks.operand hr.1 hr.2
  have H := Tracks.product element.h_error_le element.h_size_le (peaks.g_peak_le i hi) (peaks.w_peak_le i hi)
  have X := Tracks.of element.x_error_le element.d_size_le (peaks.x_peak_le i hi)
  have P := Tracks.sum (fun k hk => ((Tracks.held (peaks.g_peak_le k hk)).mul (.held (peaks.w_peak_le k hk))).mul
    (.held (peaks.x_peak_le k hk))) hcount dot.size_le dot.error (by simpa only [abs_mul] using dot.reach)
  have ⟨any, zero⟩ := ((R.mul H).sub (((((R.mul R).mul R).mul (share_tracks hcount hi)).mul P).mul X)).apart kernel low high
    (rms_gradient_gain hi hcount peaks R.magnitude_le)
    (error := gradientError cost scale scale_error dot_size dot_moved (dot_mass + dot_moved) h_size h_error d_size x_error count)
    (by simp only [gradientError, productCarry]; generalize 1 / (count : K) = share; clear hr; grobner)
  simp only [rmsGradientBound]
  split
  next noH =>
    split
    next neither =>
      refine zero (le_of_eq ?_)
      have h := vanishes H.magnitude_nonneg H.magnitude_le noH
      have p := vanishes P.magnitude_nonneg P.magnitude_le; have d := vanishes X.magnitude_nonneg X.magnitude_le
      clear any zero hr
      simp only [sub_def, mul_def, lesser] at h neither p ⊢
      split at neither
      · rw [h, d neither]; simp only [Semiring.mul_zero, Semiring.add_zero]
      · rw [h, p neither]; simp only [Semiring.mul_zero, Semiring.zero_mul, Semiring.add_zero]
    · exact any
  · exact any

/-- `r (h - Σ h / n) - r³ d Σ h d / n`, from a mean `m'` and a scale `r'` that are off by `mean_error` and `scale_error`. -/
@[rule "EM-NORM"] theorem layer_norm_gradient_from_saved
    (kernel : Computes dot_floor (normGradientCost u v division dot_relative) (layerNormGradient ks x' w' g' m' r' i) y)
    (hi : i ∈ ks) (hcount : count = ks.length) (hr : |r' - r| ≤ scale_error ∧ |r| ≤ scale)
    (hm : |m' - m| ≤ mean_error ∧ |m| ≤ mean_size)
    (element : GradientElement (g i * w i) (g' i * w' i) (x i - m) (x' i - x i) h_size h_error d_size x_error)
    (sum : MeasuredSum ks (fun k => g k * w k) (fun k => g' k * w' k) sum_size sum_mass sum_moved)
    (dot : MeasuredSum ks (fun k => g k * w k * (x k - m)) (fun k => g' k * w' k * (x' k - m)) dot_size dot_mass dot_moved)
    (peaks : GradientPeaks ks x' w' g' x_peak w_peak g_peak) (low : 0 ≤ dot_floor) (high : dot_floor ≤ 1) :
    |y - (r * (g i * w i - 1 / ks.length * sumOver ks fun k => g k * w k) -
        r * r * r * (1 / ks.length) * (sumOver ks fun k => g k * w k * (x k - m)) * (x i - m))| ≤
      layerGradientBound (normGradientCost u v division dot_relative) dot_floor scale scale_error mean_size mean_error
        sum_size sum_mass sum_moved dot_size dot_mass dot_moved h_size h_error d_size x_error x_peak w_peak g_peak count := by
  generalize normGradientCost u v division dot_relative = cost at *
  have R := Tracks.operand hr.1 hr.2; have M := Tracks.operand hm.1 hm.2
  have share := share_tracks (K := K) hcount hi
  have each (k) (hk : k ∈ ks) := (Tracks.held (peaks.g_peak_le k hk)).mul (.held (peaks.w_peak_le k hk))
  have H := Tracks.product element.h_error_le element.h_size_le (peaks.g_peak_le i hi) (peaks.w_peak_le i hi)
  have D := ((Tracks.of (s := d_size + mean_size) element.x_error_le (le_trans (abs_le_add (x i) m)
    (by have := element.d_size_le; have := hm.2; clear each; grind only)) (peaks.x_peak_le i hi)).sub M).resize element.d_size_le
  have mass : (sumOver ks fun k => |g' k| * |w' k|) ≤ sum_mass + sum_moved := by simpa only [abs_mul] using sum.reach
  have S := Tracks.sum each hcount sum.size_le sum.error mass
  have shifted : |sumOver ks (fun k => g' k * w' k * (x' k - m')) - sumOver ks fun k => g k * w k * (x k - m)| ≤
      dot_moved + mean_error * (sum_size + sum_moved) := by
    rw [sumOver_congr (f := fun k => g' k * w' k * (x' k - m')) (g := fun k => g' k * w' k * (x' k - m) - (m' - m) * (g' k * w' k))
      fun _ _ => by grobner, sumOver_sub, sumOver_mul_left]
    have := abs_le.1 dot.error
    have := abs_le.1 (abs_mul_le hm.1 (le_trans (abs_le_add ..) (OrderedAdd.add_le_add sum.size_le sum.error)))
    rw [abs_le]; clear each; grind only
  have reach : (sumOver ks fun k => |g' k| * |w' k| * (|x' k| + |m'|)) ≤
      dot_mass + dot_moved + (2 * mean_size + mean_error) * (sum_mass + sum_moved) := by
    refine le_trans (sumOver_le_sumOver (g := fun k => |g' k * w' k * (x' k - m)| + (2 * mean_size + mean_error) * (|g' k| * |w' k|))
      fun k _ => ?_) ?_
    · have := mul_le_mul_left (a := |x' k| + |m'|) (b := |x' k - m| + (2 * mean_size + mean_error))
        (by have := abs_le_add (x' k) m; have := abs_le_add m' m; clear each shifted mass; grind only)
        (mul_nonneg (abs_nonneg (g' k)) (abs_nonneg (w' k)))
      simp only [abs_mul]; clear each shifted mass; grind only
    · rw [sumOver_add, sumOver_mul_left]
      exact OrderedAdd.add_le_add dot.reach (mul_le_mul_left mass
        (by have := abs_nonneg m; have := abs_nonneg (m' - m); clear each shifted mass; grind only))
  have terms (k) (hk : k ∈ ks) := (each k hk).mul ((Tracks.held (peaks.x_peak_le k hk)).sub (.held M.magnitude_le))
  have P := Tracks.sum terms hcount dot.size_le shifted reach
  have ⟨any, zero⟩ := ((R.mul (H.sub (share.mul S))).sub (((((R.mul R).mul R).mul share).mul P).mul D)).apart kernel low high
    (layer_gradient_gain hi hcount peaks R.magnitude_le M.magnitude_le) rfl
  have regroup {a b c d : K} (h : d ≤ a + c) (same : a = b) : d ≤ b + c := same ▸ h
  clear each terms shifted reach hr hm
  simp only [layerGradientBound]
  split
  next noH =>
    refine regroup (zero (le_of_eq ?_)) ?_
    · have all (k) (hk : k ∈ ks) : |g' k| * |w' k| = 0 := vanishes (mul_nonneg (abs_nonneg _) (abs_nonneg _))
        (le_trans (le_sumOver (f := fun k => |g' k| * |w' k|) (fun _ _ => mul_nonneg (abs_nonneg _) (abs_nonneg _)) hk) mass) noH
      simp only [sub_def, mul_def, Expansion.sum, Expansion.of]
      rw [all i hi, sumOver_congr all, sumOver_congr (f := fun k => |g' k| * |w' k| * (|x' k| + |m'|)) (g := fun _ => 0)
        fun k hk => by rw [all k hk, Semiring.zero_mul]]
      simp only [sumOver_const, Semiring.mul_zero, Semiring.zero_mul, Semiring.add_zero]
    · clear any zero regroup mass noH; simp only [gradientError, productCarry]; generalize 1 / (count : K) = share; grobner
  · refine regroup any ?_
    clear any zero regroup mass; simp only [gradientError, productCarry]; generalize 1 / (count : K) = share; grobner

end PyBounds
