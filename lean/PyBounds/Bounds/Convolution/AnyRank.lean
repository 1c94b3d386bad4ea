import PyBounds.Bounds.Dot
import PyBounds.Lemmas.Convolution
import PyBounds.Model.ConvolutionNd
/-! Convolution in three dimensions, or any other number, and its gradients. Each element is one dot product. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- An element of a convolution along any axes, of a transposed one or of a gradient, summed in any order and any
declared arithmetic. `input_error` is how far the exact result of the kernel's operands lies from `exact`. -/
@[rule "EM-DOT", assumes "The hardware adds as its profile and the declared arithmetic say."
  "The convolution multiplies inputs by weights directly: it uses no Winograd or Fourier transform."]
theorem conv3d_any_order {s : Summation} {c : ConvNd} {result : ConvResult} {first second : List Nat → K} {at_ : List Nat}
    {terms steps roundings cuts passes promotions : Nat}
    {leastA leastB bias computed exact u eta cut unit_floor partial_u partial_eta wide_u wide_eta magnitude input_error : K}
    (kernel : Dot s leastA leastB (c.factors result first second at_) Prod.fst Prod.snd bias computed)
    (hu : s.acc.u ≤ u) (heta : s.acc.η ≤ eta) (hcut : s.cut ≤ cut) (hfloor : s.unitFloor ≤ unit_floor)
    (hpu : s.partialU ≤ partial_u) (hpeta : s.partialη ≤ partial_eta)
    (hwu : s.wideU ≤ wide_u) (hweta : s.wideη ≤ wide_eta)
    (hterms : dotCount (c.factors result first second at_) Prod.fst Prod.snd bias ≤ terms)
    (hsteps : sumSteps 1 (dotCount (c.factors result first second at_) Prod.fst Prod.snd bias) ≤ steps)
    (hroundings : s.roundings 1 (dotCount (c.factors result first second at_) Prod.fst Prod.snd bias) ≤ roundings)
    (hcuts : s.cuts 1 (dotCount (c.factors result first second at_) Prod.fst Prod.snd bias) ≤ cuts)
    (hpasses : s.passes ≤ passes)
    (hpromotions : s.widenings ((c.factors result first second at_).length + 1)
      (dotCount (c.factors result first second at_) Prod.fst Prod.snd bias) ≤ promotions)
    (hmagnitude : dotMagnitude leastA leastB (c.factors result first second at_) Prod.fst Prod.snd bias ≤ magnitude)
    (hinput : |bias + (sumOver (c.factors result first second at_) fun k => k.1 * k.2) - exact| ≤ input_error)
    (not_vacuous : roundings * u + passes * partial_u < 1) :
    |computed - exact| ≤ sumRelative u cut partial_u wide_u roundings cuts passes promotions * magnitude +
      sumAbsolute (sumRelative u cut partial_u wide_u roundings cuts passes promotions)
        eta cut unit_floor partial_eta wide_eta steps terms passes + input_error :=
  dot_any_order kernel hu heta hcut hfloor hpu hpeta hwu hweta hterms hsteps hroundings hcuts hpasses hpromotions
    hmagnitude hinput not_vacuous

end PyBounds
