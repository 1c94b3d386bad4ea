import PyBounds.Model.Function
/-! What a kernel may compute for a division, a conversion or a product of many factors.

An addition, a subtraction or a multiplication needs no model of its own: it is one `Rounder.Rounds`
of the exact result. That relation allows no rounding at all, so it covers an FMA too. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- A kernel may deliver `z` for `x / y`. `relative` and `absolute` are the accuracy of its division
or reciprocal, and are zero where those are correctly rounded. -/
@[model] inductive Divides (r : Rounder) (relative absolute x y z : K) : Prop
  | quotient {q : K} : Approximates relative absolute (x / y) q → (x = 0 → q = 0) → r.Rounds q z →
      Divides r relative absolute x y z
  /-- The reciprocal of `y` is taken, rounded and multiplied by `x`. -/
  | reciprocal {t w : K} : Approximates relative absolute (1 / y) t → r.Rounds t w → r.Rounds (x * w) z →
      Divides r relative absolute x y z

/-- A conversion of `x` to nearest may deliver `y`: no value of `f` is closer to `x`. So may a
conversion to a wider format, or none. -/
@[model] def Converts (f : Format) (x y : K) : Prop := ∀ z, f.Representable z → |y - x| ≤ |z - x|

/-- Hardware that treats subnormal operands as zero may read `x` as `y`. -/
@[model] def Reads (least x y : K) : Prop := y = x ∨ (y = 0 ∧ |x| < least)

/-- The exact product of `f k` over the indices `k` in `ks`. -/
def prodOver (ks : List ι) (f : ι → K) : K :=
  match ks with
  | [] => 1
  | k :: rest => f k * prodOver rest f

/-- A kernel may deliver `y` for the product of `x k` over `ks`, in any order and bracketing. -/
@[model] inductive Multiplies (r : Rounder) (x : ι → K) : List ι → K → Prop
  | factor (k : ι) : Multiplies r x [k] (x k)
  | multiply {left right : List ι} {a b y : K} : Multiplies r x left a → Multiplies r x right b →
      r.Rounds (a * b) y → Multiplies r x (left ++ right) y
  | reorder {ks order : List ι} {y : K} : Multiplies r x order y → order.Perm ks → Multiplies r x ks y

/-- The six comparisons. -/
inductive Comparison
  | less | lessEqual | equal | notEqual | greaterEqual | greater

/-- The outcome of a comparison as a number: one if it holds, else zero. -/
def Comparison.outcome (c : Comparison) (x y : K) : K :=
  match c with
  | .less => if y ≤ x then 0 else 1
  | .lessEqual => if x ≤ y then 1 else 0
  | .equal => if x ≤ y ∧ y ≤ x then 1 else 0
  | .notEqual => if x ≤ y ∧ y ≤ x then 0 else 1
  | .greaterEqual => if y ≤ x then 1 else 0
  | .greater => if x ≤ y then 0 else 1

/-- A condition as a number. -/
def truth (condition : Bool) : K := if condition then 1 else 0

end PyBounds
