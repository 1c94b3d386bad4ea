import PyBounds.Foundation.Sigmoid
import PyBounds.Foundation.Sqrt
import PyBounds.Model.Function
/-! The ways in which kernels build activation functions out of library calls.

Each way is a constructor. Those that lose relative accuracy by cancellation need `cancels`, which the
checker sets for fast math, and inside `gelu`, whose usual formula cancels anyway. -/
namespace PyBounds

/-- What a kernel has to work with. Each function's field is the relative error of a call. -/
structure Toolkit where
  rounder : Rounder
  exp : Real
  division : Real
  /-- The absolute error of `exp` and of a division, which is their underflow. -/
  tiny : Real

namespace Toolkit
variable (k : Toolkit)

/-- `e` is computed for `exp x`. -/
def Exp (x e : Real) : Prop := 0 ≤ e ∧ Approximates k.exp k.tiny (PyBounds.exp x) e

/-- `q` is computed for `a / b`. -/
def Div (a b q : Real) : Prop := Approximates k.division k.tiny (a / b) q

/-- `p` is computed for `a * b`, perhaps as a division by `1 / b`. -/
def Mul (a b p : Real) : Prop := k.rounder.Rounds (a * b) p ∨ k.Div a (1 / b) p ∧ (a = 0 → p = 0)

/-- `s` is computed for `sigmoid x` as a quotient. -/
inductive Logistic (x : Real) : Real → Prop
  /-- `1 / (1 + exp (-x))`. -/
  | reciprocal {e d s} : k.Exp (-x) e → k.rounder.Rounds (1 + e) d → k.Div 1 d s → Logistic x s
  /-- `exp x / (1 + exp x)`. -/
  | ratio {e d s} : k.Exp x e → k.rounder.Rounds (1 + e) d → k.Div e d s → Logistic x s
  /-- The same by a reciprocal, on the side where the exponential is small. -/
  | product {e d q s} : k.Exp x e → e ≤ 2 → k.rounder.Rounds (1 + e) d → k.Div 1 d q →
      k.rounder.Rounds (e * q) s → Logistic x s
  /-- The denominator overflows, or is too large for a fast division. -/
  | vanishes : sigmoid x ≤ 2 * k.rounder.format.minNormal → Logistic x 0

/-- `t` is computed for `tanh x`, where a library's `tanh` errs by `relative` and `absolute`. -/
@[model] inductive Tanh (relative absolute : Real) (cancels : Prop) : Real → Real → Prop
  | library {x t} : Approximates relative absolute (tanh x) t → Tanh relative absolute cancels x t
  /-- `2 * sigmoid (2 * x) - 1`. -/
  | logistic {x s t} : cancels → k.Logistic (2 * x) s → k.rounder.Rounds (2 * s - 1) t → Tanh relative absolute cancels x t
  /-- `(exp (2 * x) - 1) / (exp (2 * x) + 1)`. -/
  | ratio {x e n d t} : cancels → k.Exp (2 * x) e → k.rounder.Rounds (e - 1) n → k.rounder.Rounds (1 + e) d →
      k.Div n d t → Tanh relative absolute cancels x t
  | odd {x t} : Tanh relative absolute cancels (-x) t → Tanh relative absolute cancels x (-t)

/-- `s` is computed for `sigmoid x`. `relative` and `absolute` are those of a library's `tanh`. -/
@[model] inductive Sigmoid (relative absolute : Real) (cancels : Prop) (x s : Real) : Prop
  | logistic : k.Logistic x s → Sigmoid relative absolute cancels x s
  /-- `1 - sigmoid (-x)`. -/
  | complement {c} : 0 ≤ x ∨ cancels → k.Logistic (-x) c → k.rounder.Rounds (1 - c) s → Sigmoid relative absolute cancels x s
  /-- `(1 + tanh (x / 2)) / 2`. -/
  | tanh {t} : cancels → k.Tanh relative absolute cancels (x / 2) t → k.rounder.Rounds ((1 + t) / 2) s →
      Sigmoid relative absolute cancels x s

/-- `y` is computed for `x * gate`. The second rounding is for a factor of a half, applied apart. -/
def Gated (x gate y : Real) : Prop := ∃ p, k.Mul x gate p ∧ k.rounder.Rounds p y

/-- `y` is computed for `x * sigmoid x`. -/
@[model] def Silu (relative absolute : Real) (cancels : Prop) (x y : Real) : Prop :=
  ∃ s, k.Sigmoid relative absolute cancels x s ∧ k.Gated x s y

/-- `l` is computed for `log (1 + e)`, where the logarithm called errs by `relative` and `absolute`. -/
inductive Log1p (relative absolute : Real) (cancels : Prop) (e l : Real) : Prop
  | library : Approximates relative absolute (log (1 + e)) l → Log1p relative absolute cancels e l
  | plain {d} : cancels → k.rounder.Rounds (1 + e) d → Approximates relative absolute (log d) l →
      Log1p relative absolute cancels e l

/-- `y` is computed for `softplus x`. -/
@[model] inductive Softplus (relative absolute threshold : Real) (cancels : Prop) (x : Real) : Real → Prop
  | direct {e y} : k.Exp x e → k.Log1p relative absolute cancels e y → Softplus relative absolute threshold cancels x y
  /-- `x + log1p (exp (-x))`. -/
  | stable {e l y} : 0 ≤ x → k.Exp (-x) e → k.Log1p relative absolute cancels e l → k.rounder.Rounds (x + l) y →
      Softplus relative absolute threshold cancels x y
  | linear : threshold ≤ x → Softplus relative absolute threshold cancels x x

end Toolkit

/-- `y` is computed for `1 / sqrt x`: by a library's call, or by a square root and a division. -/
@[model] inductive Rsqrt (relative root division tiny x y : Real) : Prop
  | library : Approximates relative tiny (rsqrt x) y → Rsqrt relative root division tiny x y
  /-- A square root of a nonzero number of the format never underflows. -/
  | quotient {s} : Approximates root 0 (sqrt x) s → Approximates division tiny (1 / s) y → Rsqrt relative root division tiny x y

/-- All that rules use of `erf`: it lies within one, and its slope at `t` is at most
`steepness * exp (-t²)`. For `erf` itself this is taken on trust. -/
@[model] structure ErrorFunction (erf : Real → Real) (steepness : Real) : Prop where
  steepness_nonneg : 0 ≤ steepness
  bounded : ∀ x, |erf x| ≤ 1
  slope : ∀ a b, |erf b - erf a| ≤ steepness * exp (-(greater (|a| - |b - a|) 0 * greater (|a| - |b - a|) 0)) * |b - a|

/-- `x` times the normal distribution's function. -/
noncomputable def gelu (erf : Real → Real) (x : Real) : Real := x * ((1 + erf (x * sqrt (1 / 2))) / 2)

/-- `y` is computed for `gelu x`. A library's `erf` errs by `relative` and `absolute`, and its `erfc` by
`erfc` and `k.tiny`. -/
@[model] def Toolkit.Gelu (k : Toolkit) (erf : Real → Real) (relative absolute erfc x y : Real) : Prop :=
  ∃ c z gate, k.rounder.Rounds (sqrt (1 / 2)) c ∧ k.Mul x c z ∧ k.Gated x gate y ∧
    ((∃ t t', Approximates relative absolute (erf z) t ∧ k.rounder.Rounds t t' ∧ k.rounder.Rounds ((1 + t') / 2) gate) ∨
      Approximates erfc k.tiny ((1 + erf z) / 2) gate)

/-- The argument of `tanh` in the approximation to `gelu`, where `scale` is `sqrt (2 / π)`. -/
noncomputable def geluCubic (scale x : Real) : Real := scale * (x + 44715 / 1000000 * (x * (x * x)))

/-- The approximation to `gelu` by `tanh`. -/
noncomputable def geluTanh (scale x : Real) : Real := x * ((1 + tanh (geluCubic scale x)) / 2)

/-- `y` is computed for `geluTanh scale x`. The cubic's two terms have one sign, so in whatever order it
is evaluated it errs by its roundings alone. Nine cover its constants too, with `log2 e` folded in:
the usual order needs seven (`geluCubic_stepwise`). -/
@[model] def Toolkit.GeluTanh (k : Toolkit) (relative absolute scale x y : Real) : Prop :=
  ∃ z gate, Approximates (growth k.rounder.u 9) (9 * (1 + |x|) * k.rounder.η) (geluCubic scale x) z ∧
    k.Sigmoid relative absolute True (2 * z) gate ∧ k.Gated x gate y

end PyBounds
