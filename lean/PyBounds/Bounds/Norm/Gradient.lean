import PyBounds.Bounds.Norm.Deviations
import PyBounds.Model.Normalise
/-! The gradients of `rms_norm` and `layer_norm` with respect to their input, in any arrangement, from the errors of
their parts. `Norm/Saved` finds those from measures of a row, and `Norm/Whole` starts from the inputs.

A primed variable is what the kernel holds, the saved mean and scale included. With `h = g w` and `d = x - mean`,
`dot` stands for `Σ h d` and `sum` for `Σ h`. Of each quantity, `size` bounds the exact value, `error` the distance
of the kernel's operands from it, and `reach` the magnitudes of its monomials. -/
namespace PyBounds
open Std Expansion
variable {K : Type} [OField K] {ι : Type} {ks : List ι} {i : ι} {x x' w w' g g' : ι → K} {count : Nat}
  {u v division sum_relative floor r r' m m' y scale scale_error x_peak w_peak g_peak h_size h_error d_size d_error
    dot_size dot_error dot_reach : K}

/-- What `r³ d dot / n` inherits from its operands. -/
@[formula] def correctionCarry (scale scale_error dot_size dot_error d_size d_error : K) (count : Nat) : K :=
  productCarry (scale * scale * scale * (1 / count) * dot_size)
    (productCarry (scale * scale * scale * (1 / count))
      (productCarry (scale * scale * scale)
        (productCarry (scale * scale) (productCarry scale scale_error scale scale_error) scale scale_error) (1 / count) 0)
      dot_size dot_error) d_size d_error

/-- `r³ d dot / n`, for magnitudes or for gains. -/
@[formula] def correction (r share dot d : K) : K := r * r * r * share * dot * d

theorem share_tracks (hcount : count = ks.length) (hi : i ∈ ks) :
    Tracks (.of (1 / (ks.length : K))) (1 / ks.length) (1 / count) 0 (1 / count) 1 := by
  have n1 := one_le_length (K := K) (List.ne_nil_of_mem hi)
  have low : (0 : K) ≤ 1 / ks.length := div_nonneg (by grind) (by grind)
  have high : (1 : K) / ks.length ≤ 1 := (div_le_iff (by grind)).2 (by grind)
  subst hcount; generalize (1 : K) / ks.length = s at *
  constructor <;> (try simp only [Expansion.of]) <;> grind [abs, greater]

/-- `r h - r³ x Σ h x / n`. -/
@[rule "EM-NORM"] theorem rms_norm_gradient
    (kernel : Computes floor (normGradientCost u v division sum_relative) (rmsNormGradient ks x' w' g' r' i) y)
    (hi : i ∈ ks) (hcount : count = ks.length) (hr : |r' - r| ≤ scale_error ∧ |r| ≤ scale)
    (hh : |g' i * w' i - g i * w i| ≤ h_error ∧ |g i * w i| ≤ h_size) (hd : |x' i - x i| ≤ d_error ∧ |x i| ≤ d_size)
    (hdot : |sumOver ks (fun k => g' k * w' k * x' k) - sumOver ks fun k => g k * w k * x k| ≤ dot_error ∧
      |sumOver ks fun k => g k * w k * x k| ≤ dot_size ∧ (sumOver ks fun k => |g' k| * |w' k| * |x' k|) ≤ dot_reach)
    (hpeak : ∀ k ∈ ks, |x' k| ≤ x_peak ∧ |w' k| ≤ w_peak ∧ |g' k| ≤ g_peak) (low : 0 ≤ floor) (high : floor ≤ 1) :
    |y - (r * (g i * w i) - r * r * r * (1 / ks.length) * (sumOver ks fun k => g k * w k * x k) * x i)| ≤
      productCarry scale scale_error h_size h_error + correctionCarry scale scale_error dot_size dot_error d_size d_error count +
      expansionCost (normGradientCost u v division sum_relative) floor
        ((scale + scale_error) * (h_size + h_error) + correction (scale + scale_error) (1 / count) dot_reach (d_size + d_error))
        (greater 1 (scale + scale_error) * (greater 1 g_peak * greater 1 w_peak) + correction (greater 1 (scale + scale_error)) 1
          (count * (greater 1 g_peak * greater 1 w_peak * greater 1 x_peak)) (greater 1 x_peak)) :=
  have R := Tracks.operand hr.1 hr.2
  have H (k) (hk : k ∈ ks) := (Tracks.held (hpeak k hk).2.2).mul (.held (hpeak k hk).2.1)
  have dot := Tracks.sum (fun k hk => (H k hk).mul (.held (hpeak k hk).1)) hcount hdot.2.1 hdot.1 hdot.2.2
  ((R.mul (.product hh.1 hh.2 (hpeak i hi).2.2 (hpeak i hi).2.1)).sub
    (((((R.mul R).mul R).mul (share_tracks hcount hi)).mul dot).mul (.of hd.1 hd.2 (hpeak i hi).1))).computed kernel low high

/-- `r (h - Σ h / n) - r³ d Σ h d / n`. -/
@[rule "EM-NORM"] theorem layer_norm_gradient {d_reach sum_size sum_error sum_reach : K}
    (kernel : Computes floor (normGradientCost u v division sum_relative) (layerNormGradient ks x' w' g' m' r' i) y)
    (hi : i ∈ ks) (hcount : count = ks.length) (hr : |r' - r| ≤ scale_error ∧ |r| ≤ scale)
    (hh : |g' i * w' i - g i * w i| ≤ h_error ∧ |g i * w i| ≤ h_size)
    (hd : |(x' i - m') - (x i - m)| ≤ d_error ∧ |x i - m| ≤ d_size ∧ |x' i| + |m'| ≤ d_reach)
    (hsum : |sumOver ks (fun k => g' k * w' k) - sumOver ks fun k => g k * w k| ≤ sum_error ∧
      |sumOver ks fun k => g k * w k| ≤ sum_size ∧ (sumOver ks fun k => |g' k| * |w' k|) ≤ sum_reach)
    (hdot : |sumOver ks (fun k => g' k * w' k * (x' k - m')) - sumOver ks fun k => g k * w k * (x k - m)| ≤ dot_error ∧
      |sumOver ks fun k => g k * w k * (x k - m)| ≤ dot_size ∧
      (sumOver ks fun k => |g' k| * |w' k| * (|x' k| + |m'|)) ≤ dot_reach)
    (hpeak : ∀ k ∈ ks, |x' k| ≤ x_peak ∧ |w' k| ≤ w_peak ∧ |g' k| ≤ g_peak) (hmean : |m'| ≤ x_peak)
    (low : 0 ≤ floor) (high : floor ≤ 1) :
    |y - (r * (g i * w i - 1 / ks.length * sumOver ks fun k => g k * w k) -
        r * r * r * (1 / ks.length) * (sumOver ks fun k => g k * w k * (x k - m)) * (x i - m))| ≤
      productCarry scale scale_error (h_size + 1 / count * sum_size) (h_error + productCarry (1 / (count : K)) 0 sum_size sum_error) +
      correctionCarry scale scale_error dot_size dot_error d_size d_error count +
      expansionCost (normGradientCost u v division sum_relative) floor
        ((scale + scale_error) * (h_size + h_error + 1 / count * sum_reach) +
          correction (scale + scale_error) (1 / count) dot_reach d_reach)
        (greater 1 (scale + scale_error) *
            (greater 1 g_peak * greater 1 w_peak + 1 * (count * (greater 1 g_peak * greater 1 w_peak))) +
          correction (greater 1 (scale + scale_error)) 1
            (count * (greater 1 g_peak * greater 1 w_peak * (greater 1 x_peak + greater 1 x_peak)))
            (greater 1 x_peak + greater 1 x_peak)) :=
  have R := Tracks.operand hr.1 hr.2
  have share := share_tracks (K := K) hcount hi
  have H (k) (hk : k ∈ ks) := (Tracks.held (hpeak k hk).2.2).mul (.held (hpeak k hk).2.1)
  have D (k) (hk : k ∈ ks) := (Tracks.held (hpeak k hk).1).sub (.held hmean)
  have sum := Tracks.sum H hcount hsum.2.1 hsum.1 hsum.2.2
  have dot := Tracks.sum (fun k hk => (H k hk).mul (D k hk)) hcount hdot.2.1 hdot.1 hdot.2.2
  ((R.mul ((Tracks.product hh.1 hh.2 (hpeak i hi).2.2 (hpeak i hi).2.1).sub (share.mul sum))).sub
    (((((R.mul R).mul R).mul share).mul dot).mul ((D i hi).standing hd.2.1 hd.1 hd.2.2))).computed kernel low high

end PyBounds
