import PyBounds.Model.Softmax
/-! Kernels for softmax and its logarithms, written out from the row to the output with every step rounded.

This file holds their definitions. `Softmax/Kernels` proves that each of them meets its model. -/
namespace PyBounds
variable {ι : Type}

/-- How a kernel goes through a row.

| Arrangement | Schedule |
|---|---|
| Two passes | `key` and `add` alone, in any bracketing |
| Online, by keys or by blocks | `add (rescaled earlier) block` |
| Splits that are merged | `add (rescaled left) (rescaled right)` | -/
inductive Schedule (ι : Type)
  /-- One weight, under the current maximum. -/
  | key (k : ι)
  | add (left right : Schedule ι)
  /-- The part is added up under its own maximum, and then rescaled to the current one. -/
  | rescaled (part : Schedule ι)
  /-- The part's total is rounded to `partials`. -/
  | stored (part : Schedule ι)

/-- The keys, from left to right. -/
def Schedule.keys : Schedule ι → List ι
  | key k => [k]
  | add left right => left.keys ++ right.keys
  | rescaled part | stored part => part.keys

/-- No weight meets more steps than these. -/
def Schedule.Within : Schedule ι → Steps → Prop
  | key _, _ => True
  | add left right, ⟨a, r, p⟩ => 0 < a ∧ left.Within ⟨a - 1, r, p⟩ ∧ right.Within ⟨a - 1, r, p⟩
  | rescaled part, ⟨a, r, p⟩ => 0 < r ∧ part.Within ⟨a, r - 1, p⟩
  | stored part, ⟨a, r, p⟩ => 0 < p ∧ part.Within ⟨a, r, p - 1⟩

/-- `parts` lie in `ks`, each holds the next, and the last holds `i`: a split of the row, say, and then a block of that split. -/
def Nested (i : ι) : List (List ι) → List ι → Prop
  | [], ks => i ∈ ks
  | part :: smaller, ks => part ⊆ ks ∧ Nested i smaller part

/-- How a kernel takes `exp (x - m)`. `c` is its rounded `log₂ e`. -/
inductive Exponent
  /-- `exp (x - m)` -/
  | natural
  /-- `exp2 ((x - m) * c)` -/
  | scaleAfter
  /-- `exp2 (x * c - max (x * c))` -/
  | scaleBefore
  /-- `exp2 (fma x c (-(m * c)))` -/
  | fused

/-- How it forms a log-probability. -/
inductive Subtraction
  /-- `(x - m) - log total` -/
  | shiftFirst
  /-- `x - (m + log total)` -/
  | sumFirst

/-- A kernel's roundings, its library, and its choice of bases. -/
structure RowProgram where
  /-- The rounding of the accumulator. -/
  fl : Real → Real
  /-- That of inner values, or the identity. -/
  inner : Real → Real
  /-- That of partial sums. -/
  partials : Real → Real
  (callExp callExp2 callLog callLog2 : Real → Real)
  divide : Real → Real → Real
  exponent : Exponent
  /-- It calls `log2`, and not `log`. -/
  binaryLog : Bool

namespace RowProgram
variable (P : RowProgram)

/-- The program's roundings are those that `A` declares, and its library is as accurate. -/
structure Meets (A : RowKernel) : Prop where
  fl : ∀ t, A.acc.Rounds t (P.fl t)
  inner : ∀ t, A.inner.Rounds t (P.inner t)
  partials : ∀ t, A.partials.Rounds t (P.partials t)
  /-- A half is a normal number, and so are `log 2` and `log₂ e`. -/
  range : A.acc.format.minExponent < 0
  callExp : ∀ t, Evaluates exp A.relative A.slope A.absolute t (P.callExp t)
  callExp2 : ∀ t, Evaluates exp A.relative A.slope A.absolute (t * log 2) (P.callExp2 t)
  callLog : ∀ t, Approximates A.logRelative A.logAbsolute (log t) (P.callLog t)
  callLog2 : ∀ t, Approximates A.logRelative A.logAbsolute (log t) (P.callLog2 t * log 2)
  divide : ∀ a b, Approximates A.divideRelative A.divideAbsolute (a / b) (P.divide a b)
  divide_zero : ∀ b, P.divide 0 b = 0

/-- The FMA leaves the rounding error of `m * c` in the exponent. With a maximum of `m`, that error is at most one. -/
def Moderate (A : RowKernel) (m : Real) : Prop := P.exponent = .fused → A.acc.u * |m| + A.acc.η ≤ 1

noncomputable section

/-- The rounded `log₂ e`. -/
def log2e : Real := P.fl (1 / log 2)

/-- The rounded `log 2`. -/
def ln2 : Real := P.fl (log 2)

/-- A logit as the kernel compares and subtracts it. -/
def held (t : Real) : Real := match P.exponent with
  | .scaleBefore => P.fl (t * P.log2e)
  | _ => t

/-- The exponential of `t`. -/
def power (t : Real) : Real := match P.exponent with
  | .natural => P.callExp (P.fl t)
  | _ => P.callExp2 (P.fl (P.fl t * P.log2e))

/-- The exponential of a difference of held logits. -/
def factor (difference : Real) : Real := match P.exponent with
  | .scaleBefore => P.callExp2 (P.fl difference)
  | _ => P.power difference

/-- The weight of the held logit `z`, under the maximum `m`. -/
def weight (z m : Real) : Real := P.inner <| match P.exponent with
  | .scaleBefore => P.factor (z - m)
  | .fused => P.callExp2 (P.fl (z * P.log2e - P.fl (m * P.log2e)))
  | _ => P.power (P.inner (z - m))

variable (x : ι → Real)

/-- The largest held logit among `ks`. -/
def top (ks : List ι) : Real := largest ks fun k => P.held (x k)

/-- The total of a part's weights, under the maximum `m`. -/
def subtotal : Schedule ι → Real → Real
  | .key k, m => P.weight (P.held (x k)) m
  | .add left right, m => P.fl (subtotal left m + subtotal right m)
  | .rescaled part, m => P.fl (subtotal part (P.top x part.keys) * P.factor (P.top x part.keys - m))
  | .stored part, m => P.partials (subtotal part m)

/-- The weight of key `i` under the maximum of `ks`. It is taken under that of the last of `parts`, kept, and rescaled for each.
With no parts it is taken afresh. -/
def kept (i : ι) : List (List ι) → List ι → Real
  | [], ks => P.weight (P.held (x i)) (P.top x ks)
  | part :: smaller, ks => P.fl (kept i smaller part * P.factor (P.top x part - P.top x ks))

variable (row : Schedule ι)

/-- The row's total. -/
def total : Real := P.inner (P.subtotal x row (P.top x row.keys))

/-- The row's maximum, in base `e`. -/
def maximum : Real := match P.exponent with
  | .scaleBefore => P.fl (P.top x row.keys / P.log2e)
  | _ => P.top x row.keys

/-- The logarithm of the total. Here and below, `keep` rounds inner values. -/
def logTotal (keep : Real → Real) : Real :=
  keep (if P.binaryLog then P.fl (P.callLog2 (P.total x row) * P.ln2) else P.callLog (P.total x row))

/-- The log-sum-exp. A kernel that works in base two throughout changes base last. -/
def logSumExp (keep : Real → Real) : Real := match P.exponent, P.binaryLog with
  | .scaleBefore, true => P.fl (P.fl (P.top x row.keys + P.callLog2 (P.total x row)) * P.ln2)
  | _, _ => P.fl (P.maximum x row + P.logTotal x row keep)

/-- The log-probability of key `i`. -/
def logProbability (keep : Real → Real) (i : ι) : Subtraction → Real
  | .shiftFirst => P.fl (keep (x i - P.maximum x row) - P.logTotal x row keep)
  | .sumFirst => P.fl (x i - keep (P.logSumExp x row keep))

end
end RowProgram
end PyBounds
