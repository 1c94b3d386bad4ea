import Lean.Meta.Basic
import Lean.Meta.Transform
import Lean.Meta.WHNF
import PyBounds.Export.Attributes
import PyBounds.Model.Variables
/-! Reads a rule's argument of type `Variables α` as one variable for each field of `α`. -/
namespace PyBounds.Export
open Lean Meta

/-- `e` is such a structure, spelt out in its variables. -/
private def isSpeltOut (e : Expr) : Bool := (annotation? `variables e).isSome

/-- Inlines each `let` in `e`, and each field and definition that is applied to a structure of variables. -/
def inlined (e : Expr) : MetaM Expr := do
  let e ← zetaReduce e
  if (e.find? isSpeltOut).isNone then return e
  transform e (usedLetOnly := true) (pre := fun part => do
    let arguments := part.getAppArgs
    let (.const name levels, some bundle) := (part.getAppFn, arguments.find? isSpeltOut) | return .continue
    if let some projection := (← getProjectionFnInfo? name).filter fun p => p.numParams == 0 && arguments[0]! == bundle then
      return .visit (mkAppN bundle.mdataExpr!.getAppArgs[projection.i]! (arguments.extract 1))
    let info ← getConstInfo name
    if !info.isDefinition || modelAttribute.hasTag (← getEnv) name then return .continue
    return .visit (← zetaReduce ((info.instantiateValueLevelParams! levels).beta arguments)))

private partial def spread : Expr → MetaM Expr
  | .forallE name type body info => do
    let_expr PyBounds.Variables bundle := type
      | withLocalDecl name info type fun x => do mkForallFVars #[x] (← spread (body.instantiate1 x))
    let some name := bundle.constName?.filter (isStructure (← getEnv))
      | throwError "`{type}` must name a structure with no parameters"
    let constructor := getStructureCtor (← getEnv) name
    forallTelescope constructor.type fun fields _ => do
      mkForallFVars fields (← spread (body.instantiate1 (mkAnnotation `variables (mkAppN (.const constructor.name []) fields))))
  | e => return e

/-- The statement of the rule `name`, over plain variables. It says the same, since a structure is its fields. -/
def ruleType (name : Name) : MetaM Expr := do inlined (← spread (← zetaReduce (← getConstInfo name).type))

end PyBounds.Export
