import Lean.PrettyPrinter
import Lean.Util.CollectAxioms
import PyBounds.Export.Definitions
import PyBounds.Export.Json
import PyBounds.Export.Rule
/-! The exporter. It reads the built environment, never the source text, and prints as one line of JSON
all that `pybounds export` writes to `proofs/`, or the reasons why nothing may be written. -/
namespace PyBounds.Export
open Lean Meta

/-- The axioms of Lean's own logic. -/
def allowedAxioms : List Name := [``propext, ``Classical.choice, ``Quot.sound]

/-- The loaded modules of the library and of the project under `roots`, with their declarations. -/
def projectModules (env : Environment) (roots : List String) : Array (Name × Array Name) :=
  (env.header.moduleNames.zip env.header.moduleData).filterMap fun (module, data) =>
    if module.getRoot == `PyBounds || roots.contains module.getRoot.toString then some (module, data.constNames) else none

private def checkAxioms (name : Name) : MetaM Unit := do
  let some used := (← collectAxioms name).find? (!allowedAxioms.contains ·) | return
  if used == ``sorryAx then throwError "it depends on `sorry`: finish the proof"
  throwError "it depends on the axiom `{used}`, and only {allowedAxioms} are allowed. Prove an axiom or \
    make it a model, and use `decide +kernel` in place of `native_decide` or `bv_decide`"

private def modelsIn (env : Environment) (e : Expr) : Array Name :=
  (e.getUsedConstants.filter (modelAttribute.hasTag env)).qsort Name.lt

/-- The models that the hypotheses of a theorem mention. -/
private def assumedModels (env : Environment) : Expr → Array Name
  | .forallE _ hypothesis rest _ => modelsIn env hypothesis ++ assumedModels env rest
  | .letE _ _ _ rest _ | .mdata _ rest => assumedModels env rest
  | _ => #[]

/-- `statement` concludes `model`, possibly under `∀` and `∃` and among other conclusions. -/
private partial def concludes (model : Name) (statement : Expr) : Bool :=
  match statement with
  | .forallE _ _ rest _ | .lam _ _ rest _ | .letE _ _ _ rest _ | .mdata _ rest => concludes model rest
  | e => e.isAppOf model || ((e.isAppOf ``And || e.isAppOf ``Exists) && e.getAppArgs.any (concludes model))

/-- The models that have a witness which assumes only models that are themselves witnessed. -/
private def witnessed (env : Environment) (witnesses : Array (Name × ConstantInfo)) : Array Name :=
  witnesses.size.repeat (a := #[]) fun known => witnesses.filterMap fun (model, witness) =>
    if concludes model witness.type && (assumedModels env witness.type).all known.contains then some model
    else none

private def checkWitnessed (met : Array Name) (info : ConstantInfo) : MetaM Unit := do
  if let some model := (assumedModels (← getEnv) info.type).find? (!met.contains ·) then
    throwError "nothing shows that the model `{model}` can be met. Prove that something concrete meets it, \
      assuming only models that have witnesses, and tag that theorem @[witness {model}]"

private def doc (name : Name) : MetaM String :=
  return ((← findDocString? (← getEnv) name).getD "").trimAscii.toString

private def signature (name : Name) : MetaM String := return (← PrettyPrinter.ppSignature name).fmt.pretty 100

private def definition (name : Name) : MetaM String := do
  let parts ← match ← getConstInfo name with
    | .inductInfo info => info.ctors.mapM fun constructor => return "| " ++ (← signature constructor)
    | .defnInfo info => lambdaTelescope info.value fun _ body => return [":= " ++ (← ppExpr body).pretty 100]
    | _ => throwError "a @[model] must be a `def`, a `structure` or an `inductive`"
  return "\n".intercalate ((← signature name) :: parts)

private def formulaJson (name : Name) (certified : Bool) : QuoteM Json :=
  withDefinition name fun binders parameters body => do
    let some number ← numberOfType? (← inferType body) | throwError "a @[formula] must be a real number or a count"
    let listed := parameters.map fun p => json% { name: $(p.name), type: $(p.number) }
    if parameters.any fun p => parameters.any fun q => p.name == q.name && p.term != q.term then
      throwError "give each parameter a name of its own"
    let quoted ← quote parameters number body
    unless certified do certify binders parameters #[.formula body quoted]
    return json% { doc: $(← doc name), parameters: $listed, body: $quoted }

private def theoremJson (module name : Name) (kind : String) (rule : Rule) : MetaM Json := do
  let env ← getEnv
  let .thmInfo info ← getConstInfo name | throwError "only a `theorem` can be a @[{kind}]"
  let variables := rule.parameters.map fun p => json% { name: $(p.name), type: $(p.number), meaning: $(p.meaning) }
  return json% {
    kind: $kind, doc: $(← doc name), "module": $module, statement: $(← signature name),
    axioms: $((← collectAxioms name).qsort Name.lt), assumes: $((assumesAttribute.getParam? env name).getD #[]),
    models: $(modelsIn env info.type), variables: $variables, definitions: $(rule.definitions),
    conditions: $(rule.conditions), bound: $(rule.bound.map fun ⟨_, formula⟩ => toJson formula) }

/-- One entry of one artifact. -/
private structure Entry where
  file : String
  name : String
  value : Json
  deriving ToJson

/-- Checks one declaration, and gives what its tags export. -/
private def entries (witnesses : Array (Name × ConstantInfo)) (met : Array Name) (module name : Name)
    (own certified : Bool) : QuoteM (Array Entry) := do
  let env ← getEnv
  let info ← getConstInfo name
  let entry (file : String) (value : Json) : Array Entry := #[{ file, name := name.toString, value }]
  -- A project that imports the library keeps a copy of its formulas and models, and not of its theorems.
  unless own || formulaAttribute.hasTag env name || modelAttribute.hasTag env name do return #[]
  unless info.isUnsafe do checkAxioms name
  if let some model := witnessAttribute.getParam? env name then
    unless info.isTheorem && concludes model info.type do
      throwError "a @[witness {model}] must be a theorem that concludes `{model} …`"
  if let some errorModel := ruleAttribute.getParam? env name then
    let rule ← readRule name certified
    checkWitnessed met info
    return entry errorModel (← theoremJson module name "rule" rule)
  if let some errorModel := factAttribute.getParam? env name then
    checkWitnessed met info
    return entry errorModel (← theoremJson module name "fact" {})
  if formulaAttribute.hasTag env name then return entry "formulas" (← formulaJson name certified)
  if modelAttribute.hasTag env name then
    let shown := ((witnesses.filter (·.1 == name)).map (·.2.name)).qsort Name.lt
    return entry "models" (json% {
      doc: $(← doc name), "module": $module, definition: $(← definition name), witnesses: $shown })
  return #[]

/-- Prints the project's modules, the artifacts' entries and every problem found. The project's modules lie under
`roots`, and the quotations in the `certified` ones have passed the kernel before. -/
def printProofs (roots certified : List String) : QuoteM Unit := do
  let env ← getEnv
  let modules := projectModules env roots
  let witnesses := modules.flatMap fun (_, names) => names.filterMap fun name =>
    return (← witnessAttribute.getParam? env name, ← env.find? name)
  let met := witnessed env witnesses
  let mut all : Array Entry := Format.all.toArray.map fun f => { file := "formats", name := f.name, value := formatJson f }
  let mut problems : Array Json := #[]
  for (module, names) in modules do
    let own := roots.contains module.getRoot.toString
    for name in names do
      try all := all ++ (← entries witnesses met module name own (!own || certified.contains module.toString))
      catch error =>
        let line := (← findDeclarationRanges? name).map (·.selectionRange.pos.line)
        let message := (← error.toMessageData.format).pretty (width := 100000)
        problems := problems.push (json% { "module": $module, line: $line, name: $name, message: $message })
  let exported := (all.filter (·.file != "formats")).map (·.name.toName)
  for (name, value) in ← definitions (modules.map (·.1)) exported do
    all := all.push { file := "definitions", name := name.toString, value }
  IO.println (json% { modules: $(modules.map (·.1)), entries: $all, problems: $problems }).compress

end PyBounds.Export
