import PyBounds.Bounds.Dot
import PyBounds.Lemmas.Convolution
/-! Convolution and its gradients in any order, as cuDNN and oneDNN compute them.

Each element of the output, or of the gradient for the input or the weight, is one dot product, so
`conv2d_any_order` has the bound of `dot_any_order`. Padding costs nothing, since zeros do not count.
The bias's gradient is a plain sum, which `sum_any_order` bounds.

Winograd and FFT kernels do not meet the model: they add inputs together before they multiply. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- One element of a convolution's results, with the tensors that it is computed from. -/
inductive ConvElement (K : Type)
  | output (x weight : Index → K) (bias : Nat → K) (o : Index)
  /-- With a bias, this is a transposed convolution. -/
  | gradInput (grad weight : Index → K) (bias : Nat → K) (i : Index)
  | gradWeight (grad x : Index → K) (w : Index)

instance : Nonempty (ConvElement K) := ⟨.gradWeight (fun _ => 0) (fun _ => 0) ⟨0, 0, 0, 0⟩⟩

namespace ConvElement

/-- The element's exact value. -/
def exact (c : Conv2d) : ConvElement K → K
  | output x weight bias o => conv2d c x weight bias o
  | gradInput grad weight bias i => bias i.channel + conv2dGradInput c grad weight i
  | gradWeight grad x w => conv2dGradWeight c grad x w

/-- The pairs of numbers that a direct or an implicit-GEMM kernel multiplies for it. -/
def factors (c : Conv2d) : ConvElement K → List (K × K)
  | output x weight _ o => (c.taps o.channel).map fun w => (c.paddedInputRead 0 x (c.source o w), weight w)
  | gradInput grad weight _ i => (c.readers i).map fun k => (grad k.1, weight k.2)
  | gradWeight grad x w => (c.outputs w.outer).map fun o => (grad o, c.paddedInputRead 0 x (c.source o w))

/-- The one term that is not a product. -/
def bias : ConvElement K → K
  | output _ _ bias i | gradInput _ _ bias i => bias i.channel
  | gradWeight .. => 0

theorem exact_eq (c : Conv2d) (e : ConvElement K) :
    e.exact c = e.bias + sumOver (e.factors c) fun k => k.1 * k.2 := by
  cases e <;> simp only [exact, bias, factors, sumOver_map, conv2d, conv2dGradInput, conv2dGradWeight,
    Lean.Grind.AddCommMonoid.zero_add]

end ConvElement

/-- An element of a convolution, of a transposed one or of a gradient, with any stride, padding,
dilation and groups, summed in any order and any declared arithmetic. `e` holds the operands as the
kernel does, and `input_error` is how far their exact result lies from `exact`. -/
@[rule "EM-DOT", assumes "The hardware adds as its profile and the declared arithmetic say."
  "The convolution multiplies inputs by weights directly: it uses no Winograd or Fourier transform."]
theorem conv2d_any_order {s : Summation} {c : Conv2d} {e : ConvElement K} {terms steps roundings cuts passes promotions : Nat}
    {leastA leastB computed exact u eta cut unit_floor partial_u partial_eta wide_u wide_eta magnitude input_error : K}
    (kernel : Dot s leastA leastB (e.factors c) Prod.fst Prod.snd e.bias computed)
    (hu : s.acc.u ≤ u) (heta : s.acc.η ≤ eta) (hcut : s.cut ≤ cut) (hfloor : s.unitFloor ≤ unit_floor)
    (hpu : s.partialU ≤ partial_u) (hpeta : s.partialη ≤ partial_eta)
    (hwu : s.wideU ≤ wide_u) (hweta : s.wideη ≤ wide_eta)
    (hterms : dotCount (e.factors c) Prod.fst Prod.snd e.bias ≤ terms)
    (hsteps : sumSteps 1 (dotCount (e.factors c) Prod.fst Prod.snd e.bias) ≤ steps)
    (hroundings : s.roundings 1 (dotCount (e.factors c) Prod.fst Prod.snd e.bias) ≤ roundings)
    (hcuts : s.cuts 1 (dotCount (e.factors c) Prod.fst Prod.snd e.bias) ≤ cuts) (hpasses : s.passes ≤ passes)
    (hpromotions : s.widenings ((e.factors c).length + 1) (dotCount (e.factors c) Prod.fst Prod.snd e.bias) ≤ promotions)
    (hmagnitude : dotMagnitude leastA leastB (e.factors c) Prod.fst Prod.snd e.bias ≤ magnitude)
    (hinput : |e.exact c - exact| ≤ input_error) (not_vacuous : roundings * u + passes * partial_u < 1) :
    |computed - exact| ≤ sumRelative u cut partial_u wide_u roundings cuts passes promotions * magnitude +
      sumAbsolute (sumRelative u cut partial_u wide_u roundings cuts passes promotions)
        eta cut unit_floor partial_eta wide_eta steps terms passes + input_error :=
  dot_any_order kernel hu heta hcut hfloor hpu hpeta hwu hweta hterms hsteps hroundings hcuts hpasses hpromotions
    hmagnitude (e.exact_eq c ▸ hinput) not_vacuous

end PyBounds
