import PyBounds
import PyBounds.Export.Main
/-! Prints each rule's meanings, and every definition under them, as Python expressions.

`Real` is not computable, so Lean cannot run a meaning itself. This reads the terms that its kernel checked, and drops their
types, instances and proofs. A constant `c` becomes `lean["c"]`, functions are curried, a structure is a dict, and
any other of the library's inductive types is a `Variant`. terms.py supplies Lean's own constants. -/
section
open Lean Meta PyBounds PyBounds.Export

/-- Gathers the constants that were met. -/
abbrev TranslateM := StateRefT (Array Name) MetaM

/-- Whether a term of this type has no value at run time. A proposition has one: true or false. -/
def isErased (type : Expr) : MetaM Bool := do
  let result := type.getForallBody.cleanupAnnotations
  return (result.isSort && !result.isProp) || (← isClass? type).isSome || (← isProp type)

def nameOf (x : Expr) : String := s!"v{x.fvarId!.name.components.getLast!}"

def quoted (x : Name) : String := (toJson (x.toString (escape := false))).compress

def constant (name : Name) : TranslateM String := do
  modify fun met => if met.contains name then met else met.push name
  return s!"lean[{quoted name}]"

mutual
partial def python (e : Expr) : TranslateM String := do
  match e.headBeta with
  | .mdata _ e => python e
  | .lit (.natVal n) => return toString n
  | .lit (.strVal s) => return s.quote
  | .letE _ _ value body _ => python (body.instantiate1 value)
  | .proj type index x => return s!"{← python x}[{quoted (getStructureFields (← getEnv) type)[index]!}]"
  | .lam name type body info => withLocalDecl name info type fun x => do
    let inner ← python (body.instantiate1 x)
    return if ← isErased type then inner else s!"(lambda {nameOf x}: {inner})"
  | e@(.forallE ..) => return s!"all({← instances e python})"
  | e => application e e.getAppFn e.getAppArgs

/-- The list of `element body`, for each way to meet the binders of `e`. One that no `k ∈ ks` follows ranges over `trials`. -/
partial def instances (e : Expr) (element : Expr → TranslateM String) : TranslateM String :=
  forallTelescope e fun binders body => do
    let types ← binders.mapM (inferType ·)
    let mut clauses := ""
    for x in binders, type in types do
      if ← isProp type then clauses := clauses ++ s!" if {← python type}"
      else
        let member := types.find? fun t => t.isAppOfArity ``Membership.mem 5 && t.appArg! == x
        clauses := clauses ++ s!" for {nameOf x} in {← member.elim (pure "trials") (python ·.appFn!.appArg!)}"
    return s!"[{← element body} for _ in [0]{clauses}]"

partial def applied (f : String) (arguments : Array Expr) : TranslateM String :=
  arguments.foldlM (init := f) fun f x => do
    if ← isErased (← inferType x) then return f
    return s!"{f}({← python x})"

partial def application (e f : Expr) (arguments : Array Expr) : TranslateM String := do
  if f.isFVar then return ← applied (nameOf f) arguments
  let .const name levels := f | applied (← python f) arguments
  let env ← getEnv
  let info ← getConstInfo name
  if name == ``ite || name == ``dite then
    return s!"({← python arguments[3]!} if {← python arguments[1]!} else {← python arguments[4]!})"
  if name == ``OfNat.ofNat then return ← python arguments[1]!
  if let some type := arguments[0]?.bind Expr.constName? then
    if (name == ``HSub.hSub && type == ``Nat) || (name == ``HDiv.hDiv && [``Nat, ``Int].contains type) then
      return ← applied (← constant (type ++ name.componentsRev.head!)) arguments
  if ← isMatcher name then return ← python ((info.instantiateValueLevelParams! levels).beta arguments)
  if isCasesOnRecursor env name then
    let major := (← getConstInfoInduct name.getPrefix).numParams + 1
    let branches ← (arguments.extract (major + 1)).toList.mapM fun branch => return s!"lambda: {← python branch}"
    return s!"cases({← python arguments[major]!}, {", ".intercalate branches})"
  if let .ctorInfo constructor := info then
    if name.getRoot == `PyBounds && !isStructure env constructor.induct then
      return ← applied s!"Variant({constructor.cidx})" arguments
    if isStructure env constructor.induct then
      if (← whnf (← inferType e)).isForall then return ← python (← etaExpand e)
      let mut fields := []
      for field in getStructureFields env constructor.induct, x in arguments.extract constructor.numParams do
        unless ← isErased (← inferType x) do fields := fields.concat s!"{quoted field}: {← python x}"
      return "{" ++ ", ".intercalate fields ++ "}"
  applied (← constant name) arguments
end

/-- The body of one of the library's definitions, or of a projection. Python supplies any other constant. -/
def body? (name : Name) : MetaM (Option Expr) := do
  let env ← getEnv
  let some (.defnInfo info) := env.find? name | return none
  if let some projection := env.getProjectionFnInfo? name then
    return if projection.fromClass then none else info.value
  unless (privateToUserName name).getRoot == `PyBounds do return none
  unless ← isRecursiveDefinition name do return info.value
  let some equation ← getUnfoldEqnFor? name | return none
  forallTelescope (← getConstInfo equation).type fun binders e => return some (← mkLambdaFVars binders e.appArg!)

/-- Each way to read a hypothesis of `rule` as a meaning. `values` lists what its subject is compared with. -/
def meanings (rule : Name) : TranslateM (Array Json) := do
  forallTelescope (← ruleType rule) fun binders _ => do
    let mut found := #[]
    for binder in binders do
      let type ← inferType binder
      unless ← isProp type do continue
      for h in ← conjuncts type do
        -- Side conditions may be long, and most compare with a numeral or a formula.
        if h.isAppOfArity ``LE.le 4 && h.appFn!.appArg!.isAppOf ``OfNat.ofNat then continue
        for reading in ← readings h do
          let free ← binders.filterM fun x => return x != reading.subject && mentions h x && !(← isErased (← inferType x))
          let values ← instances h fun body =>
            python (if body.appArg!.getAppFn == reading.subject then body.appFn!.appArg! else body.appArg!)
          let userName (x : Expr) := return (← x.fvarId!.getUserName).toString (escape := false)
          found := found.push <| json% {
            text: $(← oneLine h), subject: $(← userName reading.subject), names: $(← free.mapM (userName ·)),
            side: $(match reading.side with | .above => "above" | .below => "below" | .equal => "equal"),
            values: $(s!"lambda trials, {", ".intercalate (free.map nameOf).toList}: {values}") }
    return found

def printMeanings : TranslateM Unit := do
  let env ← getEnv
  let rules := (projectModules env []).flatMap (·.2) |>.filter (ruleAttribute.getParam? env · |>.isSome)
  let found ← rules.mapM fun rule => return (rule.toString, toJson (← meanings rule))
  let mut definitions := []
  let mut done := 0
  while done < (← get).size do
    let name := (← get)[done]!
    done := done + 1
    if let some body ← body? name then definitions := (name.toString (escape := false), toJson (← python body)) :: definitions
  IO.println (json% { rules: $(Json.mkObj found.toList), definitions: $(Json.mkObj definitions) }).compress
end

-- The exporter opens this namespace alone, so hypotheses print as they do in `proofs/`.
open PyBounds
set_option maxHeartbeats 0
set_option maxRecDepth 10000
set_option pp.maxSteps 1000000
run_meta printMeanings.run' #[``Format.all]
