import PyBounds.Foundation.Sum
import PyBounds.Model.Weight
/-! What a kernel may compute for softmax, log-softmax and log-sum-exp.

A row is a list `ks` of live keys with logits `x`. A key masked by −∞ has a weight of exactly zero, and
is left out. Subtotals of weights are added in any order and rescaled at any time, so one relation
covers the two-pass algorithm, the online one with any blocking, and splits that are merged later. -/
namespace PyBounds
variable {ι : Type}

/-- The exact `Σ exp xₖ`. -/
noncomputable def sumExp (ks : List ι) (x : ι → Real) : Real := sumOver ks fun k => exp (x k)

/-- The exact probability of key `i`. -/
noncomputable def softmax (ks : List ι) (x : ι → Real) (i : ι) : Real := exp (x i) / sumExp ks x

/-- The exact `log Σ exp xₖ`. -/
noncomputable def logSumExp (ks : List ι) (x : ι → Real) : Real := log (sumExp ks x)

/-- The largest logit of a row. -/
noncomputable def largest (ks : List ι) (x : ι → Real) : Real :=
  match ks with
  | [] => 0
  | [k] => x k
  | k :: rest => greater (x k) (largest rest x)

/-- All that is declared about a kernel that works on rows of logits. -/
structure RowKernel extends Exponential where
  /-- A format that each inner value may pass through once. With none declared, it is `acc`. -/
  inner : Rounder
  /-- A format that partial sums may pass through. -/
  partials : Rounder
  logRelative : Real
  logAbsolute : Real
  divideRelative : Real
  divideAbsolute : Real

/-- The most steps of each kind that any one weight meets on its way into a total. -/
structure Steps where
  additions : Nat
  rescalings : Nat
  /-- Roundings to `partials`. -/
  passes : Nat

namespace RowKernel

/-- A logit or a shift may be rounded once, as it is when the kernel multiplies it by `log₂ e`. -/
def Scales (A : RowKernel) (x y : Real) : Prop := Approximates A.acc.u A.acc.η x y

/-- A change of base: a product with a rounded constant, which is then rounded. -/
def Converts (A : RowKernel) (x y : Real) : Prop := Approximates (growth A.acc.u 2) (2 * A.acc.η) x y

/-- The logit `x` may act as `score` in a row whose last shift is `shift`. It is first taken under some
running maximum `base`. The difference may be rounded to `inner`, and a fused multiply-add may subtract
a scaled `base` where the rescalings use the true one. -/
def Scores (A : RowKernel) (shift x score : Real) : Prop :=
  ∃ logit base difference fused, A.Scales x logit ∧ logit ≤ base ∧ base ≤ shift ∧
    A.inner.Rounds (logit - base) difference ∧ A.Scales base fused ∧ score = base + difference + (base - fused)

/-- `A.Total score steps ks shift s`: `s` may stand for `Σ exp (scoreₖ - shift)` over `ks`. -/
inductive Total (A : RowKernel) (score : ι → Real) : Steps → List ι → Real → Real → Prop
  /-- One weight. Only the FMA can lift a score above its shift, by the rounding error of that shift, which is taken to be at most one. -/
  | weight {steps k shift e w} : score k ≤ shift + 1 → A.Gives (score k - shift) e → A.inner.Rounds e w →
      Total A score steps [k] shift w
  | add {a r p left right shift s t y} : Total A score ⟨a, r, p⟩ left shift s →
      Total A score ⟨a, r, p⟩ right shift t → A.acc.Rounds (s + t) y →
      Total A score ⟨a + 1, r, p⟩ (left ++ right) shift y
  /-- The shift rises. A step that leaves it as it is multiplies by one, and is not counted. -/
  | rescale {a r p ks shift higher s factor y} : Total A score ⟨a, r, p⟩ ks shift s → shift ≤ higher →
      A.Gives (shift - higher) factor → A.acc.Rounds (s * factor) y → Total A score ⟨a, r + 1, p⟩ ks higher y
  | pass {a r p ks shift s y} : Total A score ⟨a, r, p⟩ ks shift s → A.partials.Rounds s y →
      Total A score ⟨a, r, p + 1⟩ ks shift y

/-- `total` may stand for `Σ exp (xₖ - shift)` over `ks`, taken in any order. -/
def Weighs (A : RowKernel) (steps : Steps) (ks : List ι) (x : ι → Real) (shift total : Real) : Prop :=
  ∃ score order s, order.Perm ks ∧ (∀ k ∈ ks, A.Scores shift (x k) (score k)) ∧
    A.Total score steps order shift s ∧ A.inner.Rounds s total

/-- The kernel may end with this `shift`, which is the row's maximum, and this `total`. -/
def Normalizes (A : RowKernel) (steps : Steps) (ks : List ι) (x : ι → Real) (shift total : Real) : Prop :=
  (∃ k ∈ ks, A.Scales (x k) shift) ∧ A.Weighs steps ks x shift total

/-- `y` may stand for `log total`. It is taken in base two or `e`, and then rounded by `r`. -/
def Logs (A : RowKernel) (r : Rounder) (total y : Real) : Prop :=
  ∃ call natural, Approximates A.logRelative A.logAbsolute (log total) call ∧ A.Converts call natural ∧
    r.Rounds natural y

/-- `y` may stand for `shift + log total`. -/
def Restores (A : RowKernel) (r : Rounder) (shift total y : Real) : Prop :=
  ∃ base l, A.Converts shift base ∧ A.Logs r total l ∧ A.Converts (base + l) y

/-- `y` may stand for `x - shift - log total`, with inner values rounded by `r`. -/
inductive Subtracts (A : RowKernel) (r : Rounder) (shift total x y : Real) : Prop
  | shiftFirst {base l d} : A.Converts shift base → A.Logs r total l → r.Rounds (x - base) d →
      A.Converts (d - l) y → Subtracts A r shift total x y
  | sumFirst {sum rounded} : A.Restores r shift total sum → r.Rounds sum rounded →
      A.Converts (x - rounded) y → Subtracts A r shift total x y

/-- `y` may stand for `weight / total`. -/
inductive Divides (A : RowKernel) (weight total y : Real) : Prop
  /-- A library that counts its error in ulps gives an exact zero exactly: see `Format.IsUlp`. -/
  | quotient : Approximates A.divideRelative A.divideAbsolute (weight / total) y → (weight = 0 → y = 0) → Divides A weight total y
  | reciprocal {r rounded} : Approximates A.divideRelative A.divideAbsolute (1 / total) r →
      A.inner.Rounds r rounded → A.acc.Rounds (weight * rounded) y → Divides A weight total y

end RowKernel

/-- A kernel may deliver `y` for the log-sum-exp of a row. -/
@[model] def LogSumExp (A : RowKernel) (steps : Steps) (ks : List ι) (x : ι → Real) (y : Real) : Prop :=
  ∃ shift total, A.Normalizes steps ks x shift total ∧ A.Restores A.inner shift total y

/-- A kernel may deliver `y` for the log-probability of key `i`. -/
@[model] def LogSoftmax (A : RowKernel) (steps : Steps) (ks : List ι) (x : ι → Real) (i : ι) (y : Real) : Prop :=
  i ∈ ks ∧ ∃ shift total, A.Normalizes steps ks x shift total ∧ A.Subtracts A.inner shift total (x i) y

/-- How a probability may be recovered from a forward pass, beside dividing a fresh weight by the total. -/
structure Recovery where
  /-- A weight that was kept is rescaled at most so often. -/
  revisits : Nat
  /-- The rounding of the values from which a log-probability is formed, such as a saved log-sum-exp. -/
  logs : Rounder
  /-- The rounding of the log-probability itself. -/
  saved : Rounder

/-- A kernel may deliver `y` for the probability of key `i`. -/
@[model] inductive Softmax (A : RowKernel) (steps : Steps) (R : Recovery) (ks : List ι) (x : ι → Real) (i : ι)
    (y : Real) : Prop
  | divide {shift total weight} : i ∈ ks → A.Normalizes steps ks x shift total →
      A.Weighs ⟨0, R.revisits, 0⟩ [i] x shift weight → A.Divides weight total y → Softmax A steps R ks x i y
  /-- The exponential of a log-probability, as backward kernels recompute it. -/
  | exponentiate {shift total l stored} : i ∈ ks → A.Normalizes steps ks x shift total →
      A.Subtracts R.logs shift total (x i) l → R.saved.Rounds l stored → A.Gives stored y → Softmax A steps R ks x i y

end PyBounds
