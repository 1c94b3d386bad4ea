import Lean.Meta.Basic
import Lean.Meta.AppBuilder
import PyBounds.Export.Formula
/-! Turns ordinary Lean arithmetic into `Formula` data.

Quoting goes by the look of a term and is not trusted: `certify` has the kernel check each result. -/
namespace PyBounds.Export
open Lean Meta

/-- A scalar that formulas may mention. -/
structure Variable where
  term : Expr
  name : String
  number : Number

/-- Which kind of number has this type, if any. -/
def numberOfType? (type : Expr) : MetaM (Option Number) := do
  if type.isConstOf ``Nat then return some .count
  unless type.isFVar || type.isConst do return none
  unless (← inferType type) == mkSort 1 do return none
  return (← synthInstance? (mkApp (mkConst ``OField) type)).map fun _ => .real

/-- The scalars among `binders`. -/
def scalars (binders : Array Expr) : MetaM (Array Variable) :=
  binders.filterMapM fun term => do
    let name := (← term.fvarId!.getUserName).eraseMacroScopes.toString (escape := false)
    return (← numberOfType? (← inferType term).cleanupAnnotations).map ({ term, name, number := · })

/-- Remembers the `@[formula]` definitions that have been quoted: for each, the places and kinds of its
scalar parameters, and its body. -/
abbrev QuoteM := StateRefT (NameMap (Array (Nat × Number) × (n : Number) × Formula (.number n))) MetaM

/-- Passes `k` the scalar parameters and the body of the `@[formula]` called `name`. -/
def withDefinition {α} (name : Name) (k : Array Expr → Array Variable → Expr → QuoteM α) : QuoteM α := do
  let .defnInfo info ← getConstInfo name | throwError "`{name}` is tagged @[formula] but is not a `def`"
  forallTelescope info.type fun binders _ => do
    let parameters ← scalars binders
    for binder in binders do
      let isSetting := (← isType binder) || (← binder.fvarId!.getBinderInfo).isInstImplicit
      unless isSetting || parameters.any (·.term == binder) do
        throwError "the parameter `{binder}` of the formula `{name}` is not a number: \
          pass the real numbers and counts that it stands for"
    k binders parameters (info.value.beta binders)

private def operation? : Number → Name → Option Operation
  | _, ``HAdd.hAdd => some .add
  | _, ``HSub.hSub => some .sub
  | _, ``HMul.hMul => some .mul
  | _, ``HDiv.hDiv => some .div
  | .real, ``greater | .count, ``Max.max => some .max
  | .real, ``lesser | .count, ``Min.min => some .min
  | _, _ => none

/-- Splits `a ≤ b`, `a < b` or `a = b`, written either way round, into its relation, type and sides. -/
def comparison? (e : Expr) : Option (Relation × Expr × Expr × Expr) :=
  match_expr e with
  | LE.le type _ a b => some (.le, type, a, b)
  | GE.ge type _ a b => some (.le, type, b, a)
  | LT.lt type _ a b => some (.lt, type, a, b)
  | GT.gt type _ a b => some (.lt, type, b, a)
  | Eq type a b => some (.eq, type, a, b)
  | _ => none

private def notFormula {α} (e : Expr) : MetaM α :=
  throwError "`{e}` is not a formula. A formula is made of the theorem's real and `Nat` variables, whole \
    numerals, + - * /, `^` with a `Nat` exponent, casts from `Nat`, `abs`, `greater`, `lesser`, `max` and \
    `min` of counts, `growth`, `if a ≤ b`, and calls of `@[formula]` definitions. Tag the definition, \
    or put a variable `v` in this term's place with a hypothesis such as `{e} ≤ v`"

/-- The formula that `e` spells, over `variables`. -/
partial def quote (variables : Array Variable) (n : Number) (e : Expr) : QuoteM (Formula (.number n)) := do
  let e := e.consumeMData.headBeta
  if let .letE _ _ value body _ := e then return ← quote variables n (body.instantiate1 value)
  let peers := variables.filter (·.number == n)
  if let some index := peers.findFinIdx? (·.term == e) then return .var n peers[index].name index
  if let some value := e.rawNatLit? <|> e.nat? then return .num n value
  let .const head _ := e.getAppFn | notFormula e
  let arguments := e.getAppArgs
  -- The operands come last, after types and instances.
  let operand (m : Number) (fromEnd : Nat) : QuoteM (Formula (.number m)) := do
    if arguments.size ≤ fromEnd then notFormula e
    quote variables m arguments[arguments.size - 1 - fromEnd]!
  if let some op := operation? n head then return .binary n op (← operand n 1) (← operand n 0)
  if formulaAttribute.hasTag (← getEnv) head then
    let known ← (← get).find? head |>.getDM <| withDefinition head fun binders parameters body =>
      return (parameters.map fun p => (binders.idxOf p.term, p.number), ⟨n, ← quote parameters n body⟩)
    modify (·.insert head known)
    let (parameters, ⟨m, body⟩) := known
    let passed ← parameters.foldrM (init := Formula.nil) fun (place, number) rest =>
      return .cons number (← operand number (arguments.size - 1 - place)) rest
    if same : m = n then return .call n head.toString passed (same ▸ body) else notFormula e
  if head == ``HPow.hPow && arguments[1]!.isConstOf ``Nat then
    return .pow n (← operand n 1) (← operand .count 0)
  if head == ``ite then
    let some (.le, type, a, b) := comparison? arguments[1]!
      | throwError "write the test `{arguments[1]!}` as `a ≤ b`, the only test that a formula may make"
    let some m ← numberOfType? type | notFormula arguments[1]!
    return .ifLe m n (← quote variables m a) (← quote variables m b) (← operand n 1) (← operand n 0)
  if real : n = .real then
    let formula : Formula (.number .real) ← match head with
      | ``PyBounds.growth => pure (.growth (← operand .real 1) (← operand .count 0))
      | ``Neg.neg => .neg <$> operand .real 0
      | ``PyBounds.abs => .abs <$> operand .real 0
      | ``Nat.cast | ``NatCast.natCast => .cast <$> operand .count 0
      | _ => notFormula e
    return real ▸ formula
  else notFormula e

/-- The condition that the proposition `e` spells. -/
def quoteCondition (variables : Array Variable) (e : Expr) : QuoteM Condition := do
  let some (relation, type, a, b) := comparison? e | throwError "`{e}` is not a comparison by ≤, < or ="
  let some number ← numberOfType? type | throwError "`{e}` does not compare real numbers or counts"
  return { number, relation, left := ← quote variables number a, right := ← quote variables number b }

end PyBounds.Export
