import PyBounds.Bounds.Expansion
/-! A rotary embedding: each element times a cosine, plus its partner times a signed sine.

The error is two roundings of `|x cos| + |partner sin|`, and what the operands carry in. A cosine that the kernel
computes from an angle is an operand with an error. The gradient is the same sum, with other signs. -/
namespace PyBounds
open Expansion
variable {K : Type} [OField K]

/-- `x cos + partner sin`, with or without an FMA. A primed variable is what the kernel holds. -/
@[rule "EM-ROPE"] theorem rope {u v floor x x' c c' p p' s s' y x_size x_error cos_size cos_error
      partner_size partner_error sin_size sin_error : K}
    (kernel : Computes floor (inSteps u v 2) (.of x' * .of c' + .of p' * .of s') y)
    (hx : |x' - x| ≤ x_error ∧ |x| ≤ x_size) (hc : |c' - c| ≤ cos_error ∧ |c| ≤ cos_size)
    (hp : |p' - p| ≤ partner_error ∧ |p| ≤ partner_size) (hs : |s' - s| ≤ sin_error ∧ |s| ≤ sin_size)
    (low : 0 ≤ floor) (high : floor ≤ 1) :
    |y - (x * c + p * s)| ≤
      productCarry x_size x_error cos_size cos_error + productCarry partner_size partner_error sin_size sin_error +
      expansionCost (inSteps u v 2) floor
        ((x_size + x_error) * (cos_size + cos_error) + (partner_size + partner_error) * (sin_size + sin_error))
        (greater 1 (x_size + x_error) * greater 1 (cos_size + cos_error) +
          greater 1 (partner_size + partner_error) * greater 1 (sin_size + sin_error)) :=
  (((Tracks.operand hx.1 hx.2).mul (.operand hc.1 hc.2)).add
    ((Tracks.operand hp.1 hp.2).mul (.operand hs.1 hs.2))).computed kernel low high

end PyBounds
