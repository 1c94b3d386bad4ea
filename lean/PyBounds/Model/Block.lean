import PyBounds.Float.Round
import PyBounds.Model.Accumulate
/-! A matrix unit, bit for bit, as NVIDIA's are known to work.

In one block the products are exact and keep the sum of their operands' exponents. With `E` the largest
exponent among them and the accumulator, each addend is cut toward zero to a multiple of
`2 ^ (E - keptBits)`. They are added exactly, and the total is cut or rounded to the result's format. -/
namespace PyBounds
variable {K : Type} [OField K] [HasFloor K] {ι : Type}

/-- `x`, cut toward zero to a multiple of `2 ^ e`. -/
def cutTo (e : Int) (x : K) : K := Direction.towardZero.rnd (x / pow2 e) * pow2 e

/-- The exponent of `x` in `f`. A subnormal has the least normal exponent. -/
def Format.exponent (f : Format) (x : K) : Int := max (Radix.binary.mag x - 1) f.minExponent

/-- One instruction of a matrix unit. -/
structure Block where
  unit : MatrixUnit
  acc : Format
  /-- The block never aligns to a lower exponent. -/
  floor : Int
  /-- The total is rounded to nearest in `acc`, and not cut to `unit.resultBits` bits. -/
  nearest : Bool := false

/-- A number that enters a block, with the exponent by which it is aligned. -/
structure Addend (K : Type) where
  value : K
  exponent : Int

namespace Block
variable (u : Block)

/-- What the unit promises, as a declared arithmetic. -/
def summation : Summation := { acc := { format := u.acc }, unit := u.unit }

/-- The format of a block's result. -/
def result : Format :=
  if u.nearest then u.acc else { u.acc with precision := max 1 u.unit.resultBits, precision_pos := by omega }

/-- The total of a block, in the format of its result. -/
def finish (total : K) : K := u.result.round (if u.nearest then .nearestEven else .towardZero) total

/-- The exponent to which the addends are aligned. -/
def lead (addends : List (Addend K)) : Int := addends.foldr (fun x e => max x.exponent e) u.floor

/-- The result of one block. -/
def add (addends : List (Addend K)) : K :=
  u.finish (sumOver addends fun x => cutTo (u.lead addends - u.unit.keptBits) x.value)

/-- The accumulator as an addend. A zero takes no part in the alignment. -/
def carry (c : K) : Addend K := ⟨c, if |c| ≤ 0 then u.floor else u.acc.exponent c⟩

/-- A product of values of `fa` and `fb` as an addend. -/
def product (fa fb : Format) (a b : K) : Addend K := ⟨a * b, max (fa.exponent a + fb.exponent b) u.floor⟩

/-- Adds one block of products to the accumulator `c`. A zero product takes no part. -/
def step (fa fb : Format) (a b : ι → K) (c : K) (ks : List ι) : K :=
  u.add (u.carry c :: (ks.filter fun k => 0 < |a k * b k|).map fun k => u.product fa fb (a k) (b k))

/-- `bias + Σ aₖbₖ` by a chain of blocks. The bias is first cut to the bits that any block keeps of it. -/
def dot (fa fb : Format) (blocks : List (List ι)) (a b : ι → K) (bias : K) : K :=
  blocks.foldl (u.step fa fb a b) (u.add [u.carry bias])

/-- The result has no more bits than the alignment keeps, and the floor lies among the subnormals. -/
def Valid : Prop :=
  0 < u.unit.resultBits ∧ u.result.precision ≤ u.unit.keptBits + 1 ∧ u.floor ≤ u.acc.minExponent

instance : Decidable u.Valid := by unfold Valid; infer_instance

end Block
end PyBounds
