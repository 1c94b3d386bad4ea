import PyBounds.Export.Certify
import PyBounds.Export.Hypotheses
import PyBounds.Float.Format
/-! Reads a `@[rule]` theorem as a bound, side conditions and variables, and checks its shape. -/
namespace PyBounds.Export
open Lean Meta

/-- A variable of a rule, with the hypotheses that say what it stands for. -/
structure Parameter where
  name : String
  number : Number
  meaning : String

/-- All that an evaluator needs of a rule. The formulas index `parameters`. -/
structure Rule where
  parameters : Array Parameter := #[]
  /-- The meanings of the rule's other variables, such as each term's own error. -/
  definitions : Array String := #[]
  conditions : Array Condition := #[]
  bound : Option ((n : Number) × Formula (.number n)) := none
  deriving Inhabited

instance : Nonempty Format := ⟨.float32⟩

/-- `type` has a value whatever the other variables are, so a variable of this type assumes nothing. -/
partial def inhabited (type : Expr) (depth : Nat := 8) : MetaM Bool := do
  -- Reducing would unfold `Real`.
  if type.getForallBody.consumeMData.isConstOf `PyBounds.Real then return true
  forallTelescopeReducing type (whnfType := true) fun _ type => do
    if ← isProp type then return false
    if type.getAppFn.isFVar || type.isSort then return true
    if [``OField, `PyBounds.HasFloor, ``Decidable].any type.isAppOf then return true
    if (← numberOfType? type).isSome || (← synthInstance? (← mkAppM ``Nonempty #[type])).isSome then return true
    let .const name levels := type.getAppFn | return false
    let .inductInfo info ← getConstInfo name | return false
    if depth == 0 || info.numIndices != 0 then return false
    info.ctors.anyM fun constructor => do
      forallTelescope (← inferType (mkAppN (.const constructor levels) type.getAppArgs)) fun fields _ =>
        fields.allM fun field => do inhabited (← inferType field) (depth - 1)

/-- `e` on one line. -/
def oneLine (e : Expr) : MetaM String := return (← ppExpr e).pretty (width := 100000)

/-- Splits a conclusion into its claim and, if it has one, its bound. `x ≤ f.maxFinite` has none. -/
private def splitConclusion (scalars : Array Variable) (conclusion : Expr) :
    QuoteM (Expr × Option (Number × Expr)) := do
  let some (.le, type, claim, bound) := comparison? conclusion | return (conclusion, none)
  let some number ← numberOfType? type | return (conclusion, none)
  if scalars.any (mentions bound ·.term) || (← succeeds (quote scalars number bound)) then
    return (claim, some (number, bound))
  return (conclusion, none)

private def checkNames (variables : Array Variable) : MetaM Unit :=
  for x in variables do
    unless x.name.all (fun c => c.isAlphanum || c == '_') do
      throwError "the variable `{x.name}` is in the bound or a side condition, so callers pass it by name: \
        name it with ASCII letters, digits and `_`. If callers cannot know it, state the hypotheses \
        about it as meanings of other variables"
    if variables.any fun y => y.name == x.name && y.term != x.term then
      throwError "two variables are named `{x.name}`: rename one"

/-- Reads the theorem `name` as a rule, or fails with what its author must change. If `certified`, the
kernel has accepted this rule's quotations before, and is spared the work. -/
def readRule (name : Name) (certified := false) : QuoteM Rule := do
  forallTelescope (← ruleType name) fun binders conclusion => do
    let mut hypotheses := #[]
    let mut replayed := #[]
    for binder in binders do
      let type ← inferType binder
      if ← isProp type then
        let parts ← conjuncts type
        hypotheses := hypotheses ++ parts
        if (← binder.fvarId!.getUserName) == `replay then replayed := replayed ++ parts
      else unless (← numberOfType? type).isSome || (← inhabited type) do
        throwError "the type of `{binder} : {type}` may be empty, which would hide a hypothesis. \
          State its constraints as hypotheses, or give it a `Nonempty` instance"
    let scalars ← scalars binders
    let conclusion := conclusion.cleanupAnnotations
    let (claim, bound) ← splitConclusion scalars conclusion
    let sorted ← sortHypotheses scalars hypotheses replayed claim (bound.map (·.2))
    if bound.isNone && sorted.conditions.isEmpty && !conclusion.isEq then
      throwError "the conclusion `{conclusion}` is neither `quantity ≤ formula` nor an equality, and there \
        is no side condition, so there is nothing to evaluate. Restate it, or tag it @[fact]"
    let variables := scalars.filter fun x => (sorted.conditions ++ (bound.map (·.2)).toArray).any (mentions · x.term)
    let quoted ← bound.mapM fun (n, e) => return (e, (⟨n, ← quote variables n e⟩ : (n : Number) × Formula (.number n)))
    let conditions ← sorted.conditions.mapM (quoteCondition variables)
    unless certified do certify binders variables <|
      sorted.conditions.zipWith .condition conditions ++ quoted.toArray.map fun (e, ⟨_, formula⟩) => .formula e formula
    checkNames variables
    let parameters ← variables.mapM fun x => do
      let own := (sorted.meanings.filter (·.subject == x.term)).map (·.hypothesis)
      let meaning ← if !own.isEmpty then own.mapM (oneLine ·)
        else if let some model := sorted.models.find? (mentions · x.term) then
          pure #[s!"as in the model {(← modelOf? model).get!.replacePrefix `PyBounds .anonymous}"]
        else if mentions claim x.term then pure #[s!"as in {← oneLine claim}"]
        else pure #["any value that meets the side conditions"]
      return { x with meaning := "; ".intercalate meaning.toList : Parameter }
    let others := sorted.meanings.filter fun m => !variables.any (·.term == m.subject)
    return { parameters, conditions, bound := quoted.map (·.2), definitions := ← others.mapM (oneLine ·.hypothesis) }

end PyBounds.Export
