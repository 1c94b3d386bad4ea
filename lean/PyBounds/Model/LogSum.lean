import PyBounds.Foundation.Log
import PyBounds.Foundation.Sum
import PyBounds.Model.Function
/-! What a kernel may compute for one prefix of `logcumsumexp`. A term of −∞ changes nothing, and is left out. -/
namespace PyBounds
variable {ι : Type}

/-- The logarithm of the sum of `exp (x k)` over `ks`. -/
noncomputable def logSum (ks : List ι) (x : ι → Real) : Real := log (sumOver ks fun k => exp (x k))

/-- A kernel joins runs of terms in any bracketing, each time as `larger + log1p (exp (smaller - larger))`.
It may call `log` in place of `log1p`. `relative` and `absolute` are the accuracy of the two calls. -/
@[model] inductive LogSums (r : Rounder) (relative absolute : Real) (x : ι → Real) : List ι → Real → Prop
  | term (k : ι) : LogSums r relative absolute x [k] (x k)
  | join {left right : List ι} {a b gap weight total rise y : Real} :
      LogSums r relative absolute x left a → LogSums r relative absolute x right b →
      r.Rounds (lesser a b - greater a b) gap → Approximates relative absolute (exp gap) weight →
      r.Rounds (1 + weight) total → Approximates relative absolute (log total) rise →
      r.Rounds (greater a b + rise) y → LogSums r relative absolute x (left ++ right) y

end PyBounds
