import PyBounds.Foundation.Log
import PyBounds.Model.Function
/-! What a kernel may compute for one key's weight, `exp (score - shift)`.

The kernel takes the exponential under some shift. Each time that it raises the shift, it multiplies by
the exponential of the difference. Shifts are any real numbers, so a kernel that keeps its scores in
base two is described by dividing its scores and shifts by `log₂ e`. -/
namespace PyBounds

/-- How a kernel takes exponentials: the format of their arguments, and a row of an accuracy table. -/
structure Exponential where
  acc : Rounder
  relative : Real
  slope : Real
  absolute : Real

/-- `y` may be computed for `exp t`, where `t` is a difference. The kernel rounds `t`, multiplies by its
value of `log₂ e`, rounds again and raises two to the result. Calling `exp` itself is the case in which
the constant and the product are exact. -/
@[model] def Exponential.Gives (E : Exponential) (t y : Real) : Prop :=
  ∃ difference log2e power, E.acc.Rounds t difference ∧ |log2e * log 2 - 1| ≤ E.acc.u ∧
    E.acc.Rounds (difference * log2e) power ∧ Evaluates exp E.relative E.slope E.absolute (power * log 2) y

/-- `Weight E lag score rescalings shift w`: `w` may stand for `exp (score - shift)` after at most
`rescalings` changes of shift. The score exceeds its first shift by at most `lag`. The products are
exact here: their rounding belongs to the sum that holds the weight. A step that leaves the shift as it
is multiplies by one, and is not counted. -/
@[model] inductive Weight (E : Exponential) (lag score : Real) : Nat → Real → Real → Prop
  | first {rescalings shift w} : score ≤ shift + lag → E.Gives (score - shift) w →
      Weight E lag score rescalings shift w
  | rescale {rescalings shift higher w factor} : Weight E lag score rescalings shift w → shift ≤ higher →
      E.Gives (shift - higher) factor → Weight E lag score (rescalings + 1) higher (w * factor)

end PyBounds
