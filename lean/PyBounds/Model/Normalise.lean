import PyBounds.Foundation.Sqrt
import PyBounds.Model.Expansion
import PyBounds.Model.Function
/-! What a norm may compute, from the sum of its squares onward. -/
namespace PyBounds
variable {ι : Type}

/-- The relative error of dividing a sum by a count and adding epsilon. -/
@[formula] def radicandCost {K : Type} [OField K] (u v division : K) : K := compound division (inSteps u v 3)

/-- A kernel may deliver `r` for `1 / √t`. `root` and `division` are the accuracy of its library. To divide
by the square root is to multiply by such an `r`. -/
@[model] inductive InvertsRoot (u v division root t r : Real) : Prop
  | direct : Approximates (compound root v) 0 (rsqrt t) r → InvertsRoot u v division root t r
  | reciprocal {s : Real} : Approximates (compound root v) 0 (sqrt t) s →
      Approximates (compound division (inSteps u v 1)) 0 (1 / s) r → InvertsRoot u v division root t r

/-- From `total`, its sum of `count` squares, a kernel may deliver `r` for `1 / √(total / count + eps)`. -/
@[model] def Normalises (u v division root floor : Real) (count : Nat) (eps total r : Real) : Prop :=
  ∃ t, Computes floor (radicandCost u v division) (.of total * .of (1 / (count : Real)) + .of eps) t ∧
    InvertsRoot u v division root t r

variable {K : Type} [OField K]

/-- The relative error of a monomial in a norm's gradient, which meets one sum along the row, a division
and up to twelve other roundings, eight of them to a narrower format. -/
@[formula] def normGradientCost (u v division sum_relative : K) : K :=
  compound (compound sum_relative division) (compound (growth u 12) (growth v 8))

/-- `r h - r³ x Σ h x / n` with `h = g w`: the gradient of `rms_norm` at `i`, where `r` is the saved scale. -/
def rmsNormGradient (ks : List ι) (x w g : ι → K) (r : K) (i : ι) : Expansion K :=
  .of r * (.of (g i) * .of (w i)) -
    .of r * .of r * .of r * .of (1 / (ks.length : K)) * .sum ks (fun k => .of (g k) * .of (w k) * .of (x k)) * .of (x i)

/-- `r (h - Σ h / n) - r³ d Σ h d / n` with `h = g w` and `d = x - m`: the gradient of `layer_norm` at `i`,
where `m` and `r` are the saved mean and scale. -/
def layerNormGradient (ks : List ι) (x w g : ι → K) (m r : K) (i : ι) : Expansion K :=
  .of r * (.of (g i) * .of (w i) - .of (1 / (ks.length : K)) * .sum ks fun k => .of (g k) * .of (w k)) -
    .of r * .of r * .of r * .of (1 / (ks.length : K)) *
      .sum ks (fun k => .of (g k) * .of (w k) * (.of (x k) - .of m)) * (.of (x i) - .of m)

end PyBounds
