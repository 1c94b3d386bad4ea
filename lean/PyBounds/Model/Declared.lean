import PyBounds.Float.Store
import PyBounds.Model.Accumulate
import PyBounds.Model.Operators
import PyBounds.Model.Sequential
/-! From a declaration and the inputs of one sum, to what a kernel may store for it.

This is the whole model that `pybounds recheck` judges by: how operands enter the multiplier, how the terms are added,
and the store. The inputs are finite, and nothing overflows before the store. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- Every value of `g` is one of `f`. -/
def Format.holds (f g : Format) : Bool :=
  g.precision ≤ f.precision && f.leastExponent ≤ g.leastExponent && (g.maxFinite : Rat) ≤ f.maxFinite

/-- A declared arithmetic, with the facts of its profile. -/
structure Declaration where
  acc : Format
  operands : Option Format := none
  partials : Option Format := none
  partialRoundings : Nat := 1
  depth : Option Nat := none
  promoteEvery : Option Nat := none
  sequential : Bool := false
  directed : Bool := false
  ftz : Bool := false
  /-- The matrix units, each with the formats of its operands. -/
  units : List (List Format × MatrixUnit) := []
  /-- Products of these formats flush, even without `ftz`. -/
  flushedProducts : List Format := []

/-- One unit that admits whatever either of two does. -/
def MatrixUnit.merge (m n : MatrixUnit) : MatrixUnit :=
  { (if m.precision ≤ n.precision then m else n) with blockSize := max m.blockSize n.blockSize }

/-- How an input reaches the adder or the multiplier. -/
structure Reading (K : Type) where
  /-- Smaller magnitudes may be read as zero. -/
  flushBelow : K
  /-- It may then be cut to fewer bits. -/
  cut : Option Rounder
  /-- A matrix unit aligns a smaller magnitude as if it were this large. -/
  least : K

/-- The kernel may hold `y` for the input `x`. -/
def Reading.Gives (r : Reading K) (x y : K) : Prop :=
  ∃ read, Reads r.flushBelow x read ∧ match r.cut with | none => y = read | some cut => cut.Rounds read y

/-- All that a declaration says about one sum. -/
structure Adder (K : Type) where
  summation : Summation
  /-- The terms are added one by one, from the first. -/
  sequential : Bool
  left : Reading K
  right : Reading K
  /-- For a term that is not a product, such as a bias. -/
  number : Reading K

namespace Declaration
variable (d : Declaration)

/-- The format in which an operand of format `own` enters a product. An integer has no format of its own. -/
def entering (own : Option Format) : Option Format :=
  d.operands.elim own fun cut => if own.any cut.holds then own else some cut

/-- How products of operands in `formats` are added, or plain numbers if there are none. -/
def summation (formats : List Format) : Summation :=
  let flush := d.ftz || formats.any fun f => d.flushedProducts.any (·.name == f.name)
  let rounder (format : Format) : Rounder := { format, directed := d.directed, flush }
  let double := d.acc.name == Format.float64.name
  let usable := d.units.filter fun (taken, _) => formats.all fun f => taken.any (·.holds f)
  { acc := rounder d.acc
    unit := if formats.isEmpty || double then none else usable.foldl (fun all (_, m) => some (all.elim m (·.merge m))) none
    partials := d.partials.map rounder
    partialRoundings := d.partialRoundings
    depth := d.depth
    promotion := d.promoteEvery.map (⟨·, rounder (if double then d.acc else .float32)⟩) }

/-- A kernel that flushes may read the subnormals of its accumulator, or of any of `formats`, as zero. -/
def flushBelow (s : Summation) (formats : List Format) : K :=
  if s.acc.flush then formats.foldl (fun least f => greater least f.minNormal) s.acc.format.minNormal else 0

/-- A factor is cut to `operands` in any direction, or else converted to the accumulator's format if it is wider. -/
def factor (s : Summation) (own : Option Format) : Reading K where
  flushBelow := flushBelow s (own.toList ++ (d.entering own).toList)
  cut := match d.operands.filter fun cut => !own.any cut.holds with
    | some format => some { format, directed := true, flush := s.acc.flush }
    | none => if d.acc.holds (own.getD .float64) then none else some s.acc
  least := if s.unit.isSome then (d.entering own).elim 0 Format.minNormal else 0

/-- For a sum of numbers of format `number`, and of products of the two formats in `factors`, if it has any. -/
def adder (factors : List (Option Format)) (number : Option Format) : Adder K :=
  let s := d.summation (factors.filterMap d.entering)
  { summation := s, sequential := d.sequential
    left := d.factor s (factors.getD 0 none), right := d.factor s (factors.getD 1 none)
    number := ⟨flushBelow s number.toList, none, 0⟩ }

end Declaration

/-- One term of an exact sum, as the inputs give it. -/
inductive Summand (K : Type)
  | number (x : K)
  | product (a b : K)

/-- The kernel may hold these terms for these summands. -/
inductive Adder.Holds (A : Adder K) : List (Summand K) → List (Term K) → Prop
  | nil : Holds A [] []
  | number {x y xs ts} : A.number.Gives x y → Holds A xs ts → Holds A (.number x :: xs) (.plain y :: ts)
  | product {a b a' b' xs ts} : A.left.Gives a a' → A.right.Gives b b' → Holds A xs ts →
      Holds A (.product a b :: xs) (.product A.left.least A.right.least a' b' :: ts)

variable [HasFloor K]

/-- Adding `terms` one by one takes the accumulator from `before` to `after`. -/
def Rounder.InTurn (r : Rounder) (before : K) (terms : List (Term K)) (after : K) : Prop :=
  match terms with
  | [] => after = before
  | t :: rest => ∃ next, r.AddsTerm before t.value next ∧ r.InTurn next rest after

/-- The kernel may reach `y` for the sum of `summands`. -/
def Adder.Reaches (A : Adder K) (summands : List (Summand K)) (y : K) : Prop :=
  ∃ terms, A.Holds summands terms ∧ Accumulates A.summation terms y ∧ (A.sequential → A.summation.acc.InTurn 0 terms y)

/-- The kernel's last rounding, into its output. -/
structure Output where
  /-- An integer output has none, and holds the sum as it is. -/
  format : Option Format
  directed : Bool := false
  flush : Bool := false
  /-- An overflow may leave the greatest number. -/
  saturates : Bool := false

/-- Any rounding gives one of the two neighbours. -/
def Output.directions (o : Output) : List Direction := if o.directed then [.down, .up] else [.nearestEven]

/-- The output may hold `stored` for `y`. -/
def Output.Stores (o : Output) (y : K) (stored : Stored K) : Prop :=
  match o.format with
  | none => stored = .finite y
  | some f => (∃ d ∈ o.directions, ∃ saturate ∈ [false, o.saturates], stored = f.store d saturate y) ∨
      (o.flush ∧ |y| < f.minNormal ∧ stored = .finite 0)

/-- A kernel that computes as declared may leave `stored` in its output, for the sum of `summands`. -/
@[model] def Delivers (A : Adder K) (o : Output) (summands : List (Summand K)) (stored : Stored K) : Prop :=
  ∃ y, A.Reaches summands y ∧ o.Stores y stored

end PyBounds
