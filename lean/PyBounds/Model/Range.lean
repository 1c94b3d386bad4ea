import PyBounds.Model.Accumulate
import PyBounds.Model.Recurrence
import PyBounds.Model.Softmax
/-! What a kernel may hold on the way to its result.

The other models have no greatest number. If no value here passes a format's range, nothing overflows, and they apply. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- A kernel that `Multiplies` the `x k` may hold `held`: the computed product of some of them. -/
@[model] def PartialProduct (r : Rounder) (x : ι → K) (ks : List ι) (held : K) : Prop :=
  ∃ part rest, (part ++ rest).Perm ks ∧ Multiplies r x part held

/-- A kernel that `Scans` the steps `ks` may hold `held`. -/
@[model] inductive ScanValue (r : Rounder) (a b : ι → K) (ks : List ι) (held : K) : Prop
  | state {later run earlier decay} : ks = later ++ run ++ earlier → Scans r a b run decay held → ScanValue r a b ks held
  /-- This may include the oldest step's decay, which a chunked kernel applies to a state of zero. -/
  | decay {later run earlier state} : ks = later ++ run ++ earlier → Scans r a b run held state → ScanValue r a b ks held
  /-- The state of the steps `old`, carried through the steps `new`. -/
  | carried {later new old earlier d₂ h₂ d₁ h₁} : ks = later ++ (new ++ old) ++ earlier → Scans r a b new d₂ h₂ →
      Scans r a b old d₁ h₁ → r.Rounds (d₂ * h₁) held → ScanValue r a b ks held

/-- A kernel that divides by `y` may hold `held` for its reciprocal. -/
@[model] def Reciprocal (r : Rounder) (relative absolute y held : K) : Prop :=
  ∃ t, Approximates relative absolute (1 / y) t ∧ r.Rounds t held

/-- A kernel may hold `held` for `x`, which it rounds to `acc` and then to `narrow`. -/
@[model] def Narrowed (acc narrow : Rounder) (x held : K) : Prop := ∃ t, acc.Rounds x t ∧ narrow.Rounds t held

/-- A kernel that applies a factor of a half last, and so reaches `y`, may hold `held` before that. -/
@[model] def Unhalved (r : Rounder) (y held : K) : Prop := r.Rounds (held / 2) y

/-- A kernel that adds up the `x k` may hold `held`: a subtotal. It may round that, and each term, to `inner`. -/
@[model] def InnerSubtotal (s : Summation) (inner : Rounder) (ks : List ι) (x : ι → K) (held : K) : Prop :=
  ∃ term subtotal, (∀ k ∈ ks, inner.Rounds (x k) (term k)) ∧
    Intermediate { s with unit := none } (sumTerms ks term) subtotal ∧ inner.Rounds subtotal held

/-- A kernel that works on the row `ks` may hold `held`: the total of some of the keys, under the shift of some key. -/
@[model] def RowSubtotal (A : RowKernel) (steps : Steps) (ks : List ι) (x : ι → Real) (held : Real) : Prop :=
  ∃ part shift, part.Sublist ks ∧ (∃ k ∈ ks, A.Scales (x k) shift) ∧ A.Weighs steps part x shift held

/-- Such a kernel may end the row with `total`. -/
@[model] def RowTotal (A : RowKernel) (steps : Steps) (ks : List ι) (x : ι → Real) (total : Real) : Prop :=
  ∃ shift, A.Normalizes steps ks x shift total

end PyBounds
