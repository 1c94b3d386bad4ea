import PyBounds.Foundation.Sum
import PyBounds.Model.Rounder
/-! What a kernel may compute when it adds up terms.

One relation, `Accumulates`, covers every order and bracketing, rounded or fused products, matrix
units, partial sums in a narrower format, a declared depth and promotion to a wider accumulator.
`Dot` and `Sums` are its cases for products and for plain numbers. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- A matrix unit. It aligns a block of products and an accumulator to the largest exponent among
them, cuts each, adds them exactly and shortens the total. -/
structure MatrixUnit where
  /-- The most products that one block holds. -/
  blockSize : Nat
  /-- Fraction bits kept below the largest exponent. -/
  keptBits : Nat
  /-- Significand bits to which the total is cut, before any rounding to the accumulator's format. -/
  resultBits : Nat

/-- Significand bits that survive both the alignment and the shortening. -/
def MatrixUnit.precision (m : MatrixUnit) : Nat := min (m.keptBits + 1) m.resultBits

/-- Every `interval` terms, the running sum moves to a second, wider accumulator. -/
structure Promotion where
  interval : Nat
  rounder : Rounder

/-- All that is declared about how a kernel adds. -/
structure Summation where
  acc : Rounder
  unit : Option MatrixUnit := none
  /-- A format that each term passes through at most `partialRoundings` times. -/
  partials : Option Rounder := none
  partialRoundings : Nat := 1
  /-- The most additions in `acc` that a term meets. A whole block counts as one. -/
  depth : Option Nat := none
  promotion : Option Promotion := none

/-- One term of a sum. A matrix unit aligns by `size`, which exceeds `|value|` only for a product
with a subnormal operand. -/
structure Term (K : Type) [OField K] where
  value : K
  size : K
  abs_le_size : |value| ≤ size

/-- Every power of two that divides all of `xs` divides `y`: no low bits were added. -/
def Inherits (xs : List K) (y : K) : Prop := ∀ e, (∀ x ∈ xs, OnGrid e x) → OnGrid e y

namespace Summation

/-- The most terms that one addition adds to an accumulator. -/
def block (s : Summation) : Nat := s.unit.elim 1 fun m => max 1 m.blockSize

/-- The relative loss of one cut by the matrix unit. -/
def cut (s : Summation) : K := s.unit.elim 0 fun m => pow2 (1 - m.precision)

/-- The unit never aligns below this magnitude. Its own exponent floor is lower still. -/
def unitFloor (s : Summation) : K := s.unit.elim 0 fun _ => s.acc.format.minNormal

/-- The matrix unit, if any, adds `addends` with `cuts` cuts, each relative to the block's whole
`weight`. With no unit, the sum is exact. -/
structure Cuts (s : Summation) (cuts : Nat) (addends : List K) (weight y : K) : Prop where
  error : |y - sumOver addends id| ≤ cuts * (s.cut * (weight + s.unitFloor))
  grid : Inherits addends y
  /-- Nothing is lost when all the bits lie within the unit's precision. -/
  exact : ∀ e, (∀ x ∈ addends, OnGrid e x) → s.cut * weight < 2 * pow2 e →
    s.cut * s.unitFloor ≤ (pow2 e : K) → y = sumOver addends id

/-- One instruction, which takes `addends` to `y`. Either its cuts or its rounding may be absent. -/
inductive Step (s : Summation) (cuts : Nat) (addends : List K) (weight y : K) : Prop
  /-- A block of the matrix unit. -/
  | block {t : K} : s.Cuts cuts addends weight t → s.acc.Rounds t y → Step s cuts addends weight y
  /-- An addition, a multiplication or an FMA. A matrix unit may then shorten the result on
  taking it in. -/
  | plain {t : K} : s.acc.Rounds (sumOver addends id) t → s.Cuts 1 [t] (greater |t| weight) y →
      Step s cuts addends weight y

end Summation

/-- Some of the terms, with the value computed for their sum. -/
structure Subtotal (K : Type) [OField K] where
  terms : List (Term K)
  value : K

/-- A bound on the magnitude by which a matrix unit aligns a subtotal. -/
def Subtotal.weight (p : Subtotal K) : K := greater |p.value| (sumOver p.terms Term.size)

/-- `s.Tree depth passes promotions terms y`: some bracketing of `terms` gives `y`, and no term meets
more than `depth` additions in `acc`, `passes` roundings to `partials` and `promotions` additions in
the wider accumulator. -/
inductive Summation.Tree (s : Summation) : Nat → Nat → Nat → List (Term K) → K → Prop
  /-- A term is rounded, or left as it is for a fused instruction. -/
  | term {depth passes promotions} (t : Term K) {y : K} :
      s.Step 1 [t.value] t.size y → Tree s depth passes promotions [t] y
  /-- Two subtotals are added, or a block of them. A chunk between promotions may also hold a bias. -/
  | add {depth passes promotions} (parts : List (Subtotal K)) {y : K} :
      (∀ p ∈ parts, Tree s depth passes promotions p.terms p.value) →
      2 ≤ parts.length → parts.length ≤ s.block + 1 →
      (∀ p ∈ s.promotion, (parts.flatMap Subtotal.terms).length ≤ p.interval + 1) →
      s.Step (parts.length - 1) (parts.map Subtotal.value) (sumOver parts Subtotal.weight) y →
      Tree s (depth + 1) passes promotions (parts.flatMap Subtotal.terms) y
  /-- A subtotal is rounded to `partials`. -/
  | pass {depth passes promotions terms} {r : Rounder} {x y : K} :
      Tree s depth passes promotions terms x → s.partials = some r → r.Rounds x y →
      Tree s depth (passes + 1) promotions terms y
  /-- Two subtotals are added in the wider accumulator. -/
  | promote {depth passes promotions left right} {p : Promotion} {x y z : K} :
      Tree s depth passes promotions left x → Tree s depth passes promotions right y →
      s.promotion = some p → p.rounder.Rounds (x + y) z →
      Tree s depth passes (promotions + 1) (left ++ right) z

namespace Summation

/-- The most roundings to `partials` that a term meets. -/
def passes (s : Summation) : Nat := s.partials.elim 0 fun _ => s.partialRoundings

/-- The most additions in the wider accumulator that a term meets, in a sum of `length` terms. -/
def promotions (s : Summation) (length : Nat) : Nat := s.promotion.elim 0 fun p => length / p.interval + 1

/-- `y` is computed from `part`, within the limits that `s` sets on a sum of `length` terms. -/
def Reaches (s : Summation) (length : Nat) (part : List (Term K)) (y : K) : Prop :=
  part = [] ∧ y = 0 ∨
    ∃ depth, (∀ limit ∈ s.depth, depth ≤ limit) ∧ s.Tree depth s.passes (s.promotions length) part y

end Summation

/-- The terms that take part in a sum. Adding zero changes nothing, so zeros are left out. -/
def nonzero (terms : List (Term K)) : List (Term K) := terms.filter fun t => 0 < |t.value|

/-- A kernel that adds as `s` declares may deliver `y` for the sum of `terms`, taken in any order. -/
@[model] def Accumulates (s : Summation) (terms : List (Term K)) (y : K) : Prop :=
  ∃ order, order.Perm (nonzero terms) ∧ s.Reaches terms.length order y

/-- Such a kernel may hold `y` on the way: it is the computed sum of some of the terms. -/
@[model] def Intermediate (s : Summation) (terms : List (Term K)) (y : K) : Prop :=
  ∃ part rest, (part ++ rest).Perm (nonzero terms) ∧ s.Reaches terms.length part y

/-- The magnitude of `x`, with a subnormal raised to `least`, the least normal number. -/
def raised (least x : K) : K := if |x| ≤ 0 then 0 else greater |x| least

/-- A number as a term. -/
def Term.plain (x : K) : Term K := ⟨x, |x|, Std.le_refl _⟩

/-- An exact product as a term. A matrix unit sees operands below `leastA` and `leastB` as that large. -/
def Term.product (leastA leastB a b : K) : Term K :=
  ⟨a * b, raised leastA a * raised leastB b, by apply abs_mul_le <;> grind [raised, greater]⟩

/-- The terms of `bias + Σ aₖbₖ`. With no bias, it is zero. -/
def dotTerms (leastA leastB : K) (ks : List ι) (a b : ι → K) (bias : K) : List (Term K) :=
  .plain bias :: ks.map fun k => .product leastA leastB (a k) (b k)

/-- The terms of `Σ xₖ`. -/
def sumTerms (ks : List ι) (x : ι → K) : List (Term K) := ks.map fun k => .plain (x k)

/-- A kernel may deliver `y` for `bias + Σ aₖbₖ`, where `a` and `b` are the operands as it multiplies
them. `leastA` and `leastB` are their formats' least normal numbers, or zero with no matrix unit. -/
@[model] def Dot (s : Summation) (leastA leastB : K) (ks : List ι) (a b : ι → K) (bias y : K) : Prop :=
  Accumulates s (dotTerms leastA leastB ks a b bias) y

/-- A kernel may deliver `y` for `Σ xₖ`, without a matrix unit. -/
@[model] def Sums (s : Summation) (ks : List ι) (x : ι → K) (y : K) : Prop :=
  Accumulates { s with unit := none } (sumTerms ks x) y

end PyBounds
