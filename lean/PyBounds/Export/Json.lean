import Lean.Data.Json
import PyBounds.Export.Formula
import PyBounds.Model.Rounder
/-! Formulas and format constants as JSON. -/
namespace PyBounds.Export
open Lean (Json ToJson toJson)

instance : ToJson Number := ⟨fun | .real => "real" | .count => "count"⟩

private def Operation.name : Operation → Number → String
  | .add, _ => "add"
  | .sub, .real => "sub"
  | .sub, .count => "monus"
  | .mul, _ => "mul"
  | .div, .real => "div"
  | .div, .count => "floordiv"
  | .max, _ => "max"
  | .min, _ => "min"

/-- The items of a formula's JSON array. A cast is left out: a count is written as the number it is. -/
def Formula.items {kind : Kind} : Formula kind → Array Json
  | .var _ name _ => #["var", name]
  | .num _ value => #["num", toString value]
  | .binary n op a b => #[op.name n, .arr a.items, .arr b.items]
  | .pow _ a b => #["pow", .arr a.items, .arr b.items]
  | .growth a b => #["growth", .arr a.items, .arr b.items]
  | .neg a => #["neg", .arr a.items]
  | .abs a => #["abs", .arr a.items]
  | .cast a => a.items
  | .ifLe _ _ a b yes no => #["if_le", .arr a.items, .arr b.items, .arr yes.items, .arr no.items]
  | .call _ name arguments _ => #[.str "call", .str name] ++ arguments.items
  | .nil => #[]
  | .cons _ first rest => #[.arr first.items] ++ rest.items

instance {kind : Kind} : ToJson (Formula kind) := ⟨fun formula => .arr formula.items⟩

instance : ToJson Condition where
  toJson c := .arr #[match c.relation with | .le => "le" | .lt => "lt" | .eq => "eq", toJson c.left, toJson c.right]

/-- A dyadic number as `m*2^e`, with `m` odd. -/
private def dyadic (x : Rat) : Json :=
  match x.toDyadic x.den.log2 with
  | .zero => "0*2^0"
  | .ofOdd m k _ => s!"{m}*2^{-k}"

/-- A format's constants, computed from the definitions that the theorems use. -/
def formatJson (format : Format) : Json :=
  let rounders := [false, true].flatMap fun directed => [false, true].map fun flush =>
    let r : Rounder := { format, directed, flush }
    json% { directed: $directed, flush: $flush, u: $(dyadic r.u), eta: $(dyadic r.η) }
  json% {
    precision: $(format.precision), min_exponent: $(format.minExponent), max_exponent: $(format.maxExponent),
    has_infinity: $(format.hasInfinity), min_normal: $(dyadic format.minNormal),
    min_subnormal: $(dyadic format.minSubnormal), max_finite: $(dyadic format.maxFinite), rounders: $rounders }

end PyBounds.Export
