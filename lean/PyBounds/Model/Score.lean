import PyBounds.Foundation.Sigmoid
import PyBounds.Model.Accumulate
import PyBounds.Model.Function
/-! What an attention kernel may compute on the way to one score, and from a row's total to its logarithm.

Each step multiplies by constants that are themselves rounded: the scale, its square root, `log₂ e`. So a
step is an `Approximates` with several roundings to the accumulator, and perhaps some to a narrower format
of inner values. `inner_u` is that format's roundoff, or zero if there is none. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- A product with a constant made of up to three rounded factors, then rounded, and perhaps stored. -/
@[formula] def scaling (u inner_u : K) : K := compound (growth u 4) inner_u

/-- `y` may stand for `scale * Σ qₖ keyₖ`. The scale is the product of three factors: for the query, for
the key and for their product. The product may be stored before it is scaled, as well as after. -/
@[model] def ScaledDot (s : Summation) (least u inner_u absolute scale : K) (dims : List ι) (q key : ι → K) (y : K) : Prop :=
  ∃ a b c q' key' dot, a * b * c = scale ∧
    |c| ≤ greater 1 |scale| ∧ |a * c| ≤ greater 1 |scale| ∧ |b * c| ≤ greater 1 |scale| ∧
    (∀ d ∈ dims, Approximates (scaling u inner_u) absolute (a * q d) (q' d) ∧
      Approximates (scaling u inner_u) absolute (b * key d) (key' d)) ∧
    Dot s least least dims q' key' 0 dot ∧
    Approximates (compound (scaling u inner_u) inner_u) absolute (c * dot) y

/-- `y` may stand for `cap * tanh (x / cap)`. -/
@[model] def Softcaps (u inner_u absolute tanh_relative tanh_slope tanh_absolute cap x y : Real) : Prop :=
  ∃ argument t, Approximates (scaling u inner_u) absolute (x / cap) argument ∧
    Evaluates tanh tanh_relative tanh_slope tanh_absolute argument t ∧
    Approximates (compound (scaling u inner_u) inner_u) absolute (cap * t) y

/-- `y` may act as the score `x + mask` in a row whose log-sum-exp is `top`. A fused multiply-add may
subtract a rounded copy of the running maximum `base`, which moves the score by that rounding. The theorems from
attention's inputs do not assume `base ≤ top + 1`: they prove it from `ScoreKernel.Gives`. -/
@[model] def Biases (u inner_u absolute lag top x mask y : K) : Prop :=
  ∃ scaled sum base fused, Approximates (scaling u 0) absolute mask scaled ∧
    Approximates (scaling u inner_u) absolute (x + scaled) sum ∧ sum ≤ base + lag ∧ base ≤ top + 1 ∧
    Approximates u absolute base fused ∧ y = sum + (base - fused)

/-- `y` may stand for `shift + log total`, in either base. -/
@[model] def AddsLog (u inner_u absolute log_relative log_absolute shift total y : Real) : Prop :=
  ∃ base call l, Approximates (growth u 2) absolute shift base ∧ Approximates log_relative log_absolute (log total) call ∧
    Approximates (compound (growth u 2) inner_u) absolute call l ∧ Approximates (growth u 3) absolute (base + l) y

end PyBounds
