import Lean.Elab.Deriving.ToExpr
import PyBounds.Export.Quote
/-! Has the kernel check that quoted formulas evaluate to the arithmetic that they were quoted from. -/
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

/-- A piece of a theorem, with the data that should mean the same. -/
inductive Quotation
  | formula (original : Expr) {n : Number} (quoted : Formula (.number n))
  | condition (original : Expr) (quoted : Condition)

private def Quotation.original : Quotation → Expr
  | .formula original _ | .condition original _ => original

/-- The term for what the data means. -/
private def Quotation.meaning (field inst scope : Expr) : Quotation → Expr
  | @formula _ n quoted => mkApp5 (mkConst ``Formula.eval) field inst (toExpr (Kind.number n)) quoted.term scope
  | .condition _ c => mkApp4 (mkConst ``Condition.Holds) field inst scope <|
    mkApp4 (mkConst ``Condition.mk) (toExpr c.number) (toExpr c.relation) c.left.term c.right.term

/-- The field that the quotations are about. Counts alone can be evaluated in any. -/
private def fieldOf (variables : Array Variable) (quotations : Array Quotation) : MetaM Expr := do
  if let some x := variables.find? (·.number == .real) then return ← inferType x.term
  let candidates := quotations.flatMap fun q => (collectFVars {} q.original).fvarIds.map Expr.fvar ++
    (q.original.getUsedConstants.filter (· == `PyBounds.Real)).map mkConst
  return (← candidates.findM? fun type => return (← numberOfType? type) == some .real).getD (mkConst ``Rat)

/-- The kernel accepts that each quotation equals its original, for all values of `binders`. -/
private def accepted (binders : Array Expr) (variables : Array Variable) (quotations : Array Quotation) :
    MetaM Bool := do
  let terms (n : Number) := (variables.filter (·.number == n)).toList.map (·.term)
  let field ← fieldOf variables quotations
  let inst ← synthInstance (mkApp (mkConst ``OField) field)
  let scope := mkApp3 (mkConst ``Scope.mk) field
    (← mkListLit field (terms .real)) (← mkListLit (mkConst ``Nat) (terms .count))
  let (claim, proof) ← quotations.foldlM (init := (mkConst ``True, mkConst ``True.intro)) fun (claim, proof) q => do
    let refl ← mkEqRefl q.original
    let equation := (← inferType refl).appFn!.app (q.meaning field inst scope)
    return (mkAnd equation claim, mkApp4 (mkConst ``And.intro) equation claim refl proof)
  -- In one declaration, with its repeated parts shared, the kernel checks each part once.
  let (type, value) := ShareCommon.shareCommon' (← mkForallFVars binders claim, ← mkLambdaFVars binders proof)
  let levelParams := (collectLevelParams {} type).params.toList
  return ((← getEnv).toKernelEnv.addDecl {} (.thmDecl { name := `_quotation, levelParams, type, value })).isOk

/-- Fails unless the kernel accepts every quotation, over `variables`. -/
def certify (binders : Array Expr) (variables : Array Variable) (quotations : Array Quotation) : MetaM Unit := do
  if ← accepted binders variables quotations then return
  let rejected ← quotations.filterM fun q => return !(← accepted binders variables #[q])
  throwError "the kernel does not accept the quotation of {rejected.toList.map (·.original)}. Use one field \
    throughout, with the arithmetic and the decidable order that `OField` gives it (no local instance, \
    no `open Classical`)"

end PyBounds.Export
