import Lean.Meta.Basic
import Lean.Meta.AppBuilder
import Lean.Elab.Deriving.ToExpr
import PyBounds.Export.Formula
/-! Turns ordinary Lean arithmetic into `Formula` data.

Quoting goes by the look of a term and is not trusted: `certify` has the kernel check each result. -/
namespace PyBounds.Export
open Lean Meta

deriving instance ToExpr for Number
deriving instance ToExpr for Kind
deriving instance ToExpr for Operation
deriving instance ToExpr for Relation

/-- A formula as a Lean term. -/
def Formula.term {kind : Kind} : Formula kind → Expr
  | .var n name index => mkApp3 (mkConst ``var) (toExpr n) (toExpr name) (mkRawNatLit index)
  | .num n value => mkApp2 (mkConst ``num) (toExpr n) (mkRawNatLit value)
  | .binary n op a b => mkApp4 (mkConst ``binary) (toExpr n) (toExpr op) a.term b.term
  | .pow n a b => mkApp3 (mkConst ``pow) (toExpr n) a.term b.term
  | .growth a b => mkApp2 (mkConst ``Formula.growth) a.term b.term
  | .neg a => mkApp (mkConst ``neg) a.term
  | .abs a => mkApp (mkConst ``Formula.abs) a.term
  | .cast a => mkApp (mkConst ``Formula.cast) a.term
  | .ifLe m n a b yes no => mkApp6 (mkConst ``ifLe) (toExpr m) (toExpr n) a.term b.term yes.term no.term
  | .call n name arguments body => mkApp4 (mkConst ``call) (toExpr n) (toExpr name) arguments.term body.term
  | .nil => mkConst ``nil
  | .cons n first rest => mkApp3 (mkConst ``cons) (toExpr n) first.term rest.term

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

/-- Passes `k` the scalar parameters and the body of the `@[formula]` called `name`. -/
def withDefinition {α} (name : Name) (k : Array Expr → Array Variable → Expr → MetaM α) : MetaM α := do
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
partial def quote (variables : Array Variable) (n : Number) (e : Expr) : MetaM (Formula (.number n)) := do
  let e := e.consumeMData.headBeta
  if let .letE _ _ value body _ := e then return ← quote variables n (body.instantiate1 value)
  let peers := variables.filter (·.number == n)
  if let some index := peers.findFinIdx? (·.term == e) then return .var n peers[index].name index
  if let some value := e.rawNatLit? <|> e.nat? then return .num n value
  let .const head _ := e.getAppFn | notFormula e
  let arguments := e.getAppArgs
  -- The operands come last, after types and instances.
  let operand (m : Number) (fromEnd : Nat) : MetaM (Formula (.number m)) := do
    if arguments.size ≤ fromEnd then notFormula e
    let argument := arguments[arguments.size - 1 - fromEnd]!
    unless (← numberOfType? (← inferType argument).cleanupAnnotations) == some m do notFormula e
    quote variables m argument
  if let some op := operation? n head then return .binary n op (← operand n 1) (← operand n 0)
  if formulaAttribute.hasTag (← getEnv) head then
    return ← withDefinition head fun binders parameters body => do
      unless binders.size == arguments.size do notFormula e
      let passed ← parameters.foldrM (init := Formula.nil) fun parameter rest => do
        let argument := arguments[binders.idxOf parameter.term]!
        return .cons parameter.number (← quote variables parameter.number argument) rest
      return .call n head.toString passed (← quote parameters n body)
  if head == ``HPow.hPow then return .pow n (← operand n 1) (← operand .count 0)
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
def quoteCondition (variables : Array Variable) (e : Expr) : MetaM Condition := do
  let some (relation, type, a, b) := comparison? e | throwError "`{e}` is not a comparison by ≤, < or ="
  let some number ← numberOfType? type | throwError "`{e}` does not compare real numbers or counts"
  return { number, relation, left := ← quote variables number a, right := ← quote variables number b }

/-- Has the kernel check that `quoted`, given the field, its instance and the scope of `variables`,
is the same as `original` for all values of `binders`. -/
def certify (binders : Array Expr) (variables : Array Variable) (original : Expr)
    (quoted : (field inst scope : Expr) → Expr) : MetaM Unit := do
  let terms (n : Number) := (variables.filter (·.number == n)).toList.map (·.term)
  -- Counts alone can be evaluated in any field.
  let fields := (collectFVars {} original).fvarIds.map Expr.fvar ++ original.getUsedConstants.filterMap
    fun name => if name == `PyBounds.Real then some (mkConst name) else none
  let mentioned ← fields.findM? fun type => return (← numberOfType? type) == some .real
  let field ← (terms .real).head?.elim (pure (mentioned.getD (mkConst ``Rat))) inferType
  let inst ← synthInstance (mkApp (mkConst ``OField) field)
  let scope := mkApp3 (mkConst ``Scope.mk) field
    (← mkListLit field (terms .real)) (← mkListLit (mkConst ``Nat) (terms .count))
  let proof ← mkEqRefl original
  let type ← mkForallFVars binders ((← inferType proof).appFn!.app (quoted field inst scope))
  let value ← mkLambdaFVars binders proof
  let levelParams := (collectLevelParams {} type).params.toList
  let claim := Declaration.thmDecl { name := `_quotation, levelParams, type, value }
  if let .error _ := (← getEnv).toKernelEnv.addDecl {} claim then
    throwError "the kernel does not accept the quotation of `{original}`. Use one field throughout, with \
      the arithmetic and the decidable order that `OField` gives it (no local instance, no `open Classical`)"

/-- Quotes a number, and has the kernel check the result. -/
def certifiedFormula (binders : Array Expr) (variables : Array Variable) (n : Number) (e : Expr) :
    MetaM (Formula (.number n)) := do
  let formula ← quote variables n e
  certify binders variables e fun field inst scope =>
    mkApp5 (mkConst ``Formula.eval) field inst (toExpr (Kind.number n)) formula.term scope
  return formula

/-- Quotes a side condition, and has the kernel check the result. -/
def certifiedCondition (binders : Array Expr) (variables : Array Variable) (e : Expr) : MetaM Condition := do
  let c ← quoteCondition variables e
  let term := mkApp4 (mkConst ``Condition.mk) (toExpr c.number) (toExpr c.relation) c.left.term c.right.term
  certify binders variables e fun field inst scope => mkApp4 (mkConst ``Condition.Holds) field inst scope term
  return c

end PyBounds.Export
