import PyBounds.Export.Attributes
import PyBounds.Foundation.Field
/-! Central differences, as `gradcheck` uses them.

`f` is the exact objective as a function of one element of one input, and `low` and `high` are the two
points that were really reached. The kernel's forward pass gives the quotient `numeric`, and its
backward pass gives `analytic`. Their distance is bounded in two ways:

* If `f` has degree two or less and the points are symmetric, the exact quotient is the derivative.
* Otherwise the checker evaluates both the quotient and the derivative from the spec, and so knows their gap. -/
namespace PyBounds
variable {K : Type} [OField K] {f g : K → K} {x low high slope slope' : K}

/-- The difference quotient of `f` between two points. -/
def differenceQuotient (f : K → K) (low high : K) : K := (f high - f low) / (high - low)

/-- `f` is a polynomial of degree two or less, whose derivative at `x` is `slope`. -/
@[model] def Quadratic (f : K → K) (slope x : K) : Prop :=
  ∃ curvature, ∀ t, f t = f x + slope * (t - x) + curvature * ((t - x) * (t - x))

@[witness Quadratic] theorem quadratic_polynomial (a b c x : K) :
    Quadratic (fun t => a + b * t + c * (t * t)) (b + 2 * c * x) x := ⟨c, fun _ => by grind⟩

/-- The checker finds a spec's degree by these three rules: sums, -/
theorem Quadratic.add (hf : Quadratic f slope x) (hg : Quadratic g slope' x) :
    Quadratic (fun t => f t + g t) (slope + slope') x :=
  have ⟨c, hf⟩ := hf; have ⟨d, hg⟩ := hg
  ⟨c + d, fun t => by have p := hf t; have q := hg t; clear hf hg; grind⟩

/-- constant factors, -/
theorem Quadratic.scale (hf : Quadratic f slope x) (w : K) : Quadratic (fun t => w * f t) (w * slope) x :=
  have ⟨c, hf⟩ := hf; ⟨w * c, fun t => by have p := hf t; clear hf; grind⟩

/-- and products of two terms of degree one. -/
theorem quadratic_product (a b c d x : K) :
    Quadratic (fun t => (a + b * t) * (c + d * t)) (b * (c + d * x) + (a + b * x) * d) x := ⟨b * d, fun _ => by grind⟩

/-- For degree two or less, the difference quotient is the derivative at the midpoint of its two points. -/
@[fact "EM-ELEM"] theorem differenceQuotient_quadratic (h : Quadratic f slope ((low + high) / 2)) (apart : low < high) :
    differenceQuotient f low high = slope := by
  obtain ⟨c, h⟩ := h
  have : high - low ≠ 0 := by clear h; grind
  rw [differenceQuotient, h high, h low]; clear h apart; grind

variable {analytic numeric backward_error forward_error : K}

/-- With exactly symmetric points and degree two or less, only rounding separates the two gradients.
The checker knows each exact value only to within the budget that it also gives the kernel, hence the 2. -/
@[rule "EM-ELEM"] theorem gradcheck_quadratic {gradient quotient : K} (degree : Quadratic f slope ((low + high) / 2))
    (hanalytic : |analytic - gradient| ≤ backward_error) (hslope : |slope - gradient| ≤ backward_error)
    (hnumeric : |numeric - quotient| ≤ forward_error) (hquotient : |differenceQuotient f low high - quotient| ≤ forward_error)
    (apart : low < high) : |analytic - numeric| ≤ 2 * (backward_error + forward_error) := by
  rw [differenceQuotient_quadratic degree apart] at hquotient
  rw [abs_le] at *; grind

/-- For any function and any two points. `gradient` and `quotient` are the spec's own, in float64. -/
@[rule "EM-ELEM"] theorem gradcheck_error {gradient quotient : K} (hanalytic : |analytic - gradient| ≤ backward_error)
    (hnumeric : |numeric - quotient| ≤ forward_error) :
    |analytic - numeric| ≤ backward_error + |quotient - gradient| + forward_error := by
  have := abs_sub_le analytic gradient numeric; have := abs_sub_le gradient quotient numeric
  have := abs_sub_comm gradient quotient; have := abs_sub_comm quotient numeric
  grind

end PyBounds
