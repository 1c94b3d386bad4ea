import PyBounds.Foundation.Growth
import PyBounds.Model.Rounder
/-! What one call of a math library may return.

A row of an accuracy table gives `relative`, `slope` and `absolute` for one function on one domain.
The checker picks a row whose domain holds every argument that the kernel may pass, so
rules need only `Evaluates`, which speaks of one call. Overflow is ruled out separately. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- `computed` is `exact`, up to a relative and an absolute error. The absolute error covers underflow.
With `exact = a / b`, this is also the model of a division that is not correctly rounded. -/
@[model] structure Approximates (relative absolute exact computed : K) : Prop where
  relative_nonneg : 0 ≤ relative
  absolute_nonneg : 0 ≤ absolute
  error : |computed - exact| ≤ relative * |exact| + absolute

/-- A call of `f` at `x` may return `y`. The relative error may grow with `|x|`, as it does when
`exp x` is taken as `exp2` of a rounded product. -/
@[model] structure Evaluates (f : K → K) (relative slope absolute x y : K) : Prop where
  relative_nonneg : 0 ≤ relative
  slope_nonneg : 0 ≤ slope
  absolute_nonneg : 0 ≤ absolute
  error : |y - f x| ≤ (relative + slope * |x|) * |f x| + absolute

/-- The slope of `f` never exceeds `constant`. Rules take this on trust of `sin` and `cos`. -/
@[model] def Lipschitz (f : K → K) (constant : K) : Prop := ∀ a b, |f b - f a| ≤ constant * |b - a|

end PyBounds
