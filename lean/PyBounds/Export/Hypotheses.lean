import PyBounds.Export.Quote
import PyBounds.Export.Variables
/-! Sorts a rule's hypotheses into models, meanings and side conditions, and refuses any other.

A side condition is checked whenever the rule is used. A meaning is not: it tells the caller what to
pass for a variable. So the meanings must be ones that the caller can always meet, from the inputs alone. -/
namespace PyBounds.Export
open Lean Meta

/-- The free variable `x` occurs in `e`. -/
def mentions (e x : Expr) : Bool := e.containsFVar x.fvarId!

/-- Succeeds if `action` does. -/
def succeeds {α} (action : QuoteM α) : QuoteM Bool := try discard action; pure true catch _ => pure false

/-- The fields of `e`, if it is a conjunction or another structure of hypotheses that is not a model. -/
private def fields? (e : Expr) : MetaM (Option (Array Expr)) := do
  if let some (a, b) := e.and? then return #[a, b]
  let env ← getEnv
  let .const name levels := e.getAppFn | return none
  if !isStructure env name || modelAttribute.hasTag env name || name == ``Iff then return none
  forallTelescope (← inferType (mkAppN (.const (getStructureCtor env name).name levels) e.getAppArgs)) fun fields _ => do
    let types ← fields.mapM fun field => do inlined (← inferType field)
    if types.any fun type => fields.any (mentions type) then return none
    if types.any (·.getUsedConstants.any (modelAttribute.hasTag env)) then
      throwError "the structure `{name}` holds a model. Tag it @[model] too, or make that model a hypothesis of its own"
    return types

/-- Splits a hypothesis at `∧` and into the fields of structures, under any `∀`. -/
partial def conjuncts (e : Expr) : MetaM (Array Expr) :=
  forallTelescope e.cleanupAnnotations fun bound body => do
    let some parts ← fields? body.cleanupAnnotations | return #[e.cleanupAnnotations]
    (← parts.flatMapM conjuncts).mapM (mkForallFVars bound ·)

/-- The model that `e` applies, possibly under `∀`. -/
def modelOf? (e : Expr) : MetaM (Option Name) := do
  return e.getForallBody.consumeMData.getAppFn.constName?.filter (modelAttribute.hasTag (← getEnv))

/-- What a kernel computes in the model hypothesis `e`: the last argument, if an earlier one holds
numbers of the field. Otherwise the model only describes an input, as `OnGrid e x` does. -/
def resultOf? (e : Expr) : MetaM (Option Expr) :=
  forallTelescope e fun bound body => do
    let values ← body.getAppArgs.filterM fun argument => do
      let type ← inferType argument
      if (← isType argument) || (← isClass? type).isSome then return false
      (type.getForallBody.getAppArgs.push type.getForallBody).anyM fun part =>
        return !part.hasLooseBVars && (← numberOfType? part) == some .real
    let result := body.getAppArgs.back?.map (·.getAppFn)
    return result.filter fun x => 2 ≤ values.size && x.isFVar && !bound.contains x

/-- How a meaning places its variable against the quantity that it stands for. -/
inductive Side | above | below | equal
  deriving BEq

/-- A hypothesis that tells the caller what to pass for `subject`. -/
structure Meaning where
  hypothesis : Expr
  subject : Expr
  side : Side

/-- The ways to read `e` as a meaning. Its subject is a scalar, or an array at the indices that `e`
ranges over, and occurs nowhere else in `e`. -/
def readings (e : Expr) : MetaM (Array Meaning) :=
  forallTelescope e fun bound body => do
    let some (relation, type, a, b) := comparison? body | return #[]
    if relation == .lt || (← numberOfType? type).isNone then return #[]
    let premises ← bound.mapM inferType
    let sides := if relation == .eq then #[(a, b, Side.equal), (b, a, .equal)] else #[(b, a, .above), (a, b, .below)]
    return sides.filterMap fun (own, other, side) => do
      let subject := own.getAppFn
      guard <| subject.isFVar && !bound.contains subject && own.getAppArgs.all bound.contains
      guard <| !(premises.push other).any (mentions · subject)
      -- `∀ k, v = x k` would say that all the `x k` are equal.
      guard <| side != .equal || bound.all fun index => !mentions other index || mentions own index
      return { hypothesis := e, subject, side }

/-- A rule's hypotheses, sorted. -/
structure Hypotheses where
  models : Array Expr := #[]
  meanings : Array Meaning := #[]
  conditions : Array Expr := #[]

/-- `subject` is defined, directly or not, in terms of `target`. -/
private partial def dependsOn (meanings : Array Meaning) (subject target : Expr) : Bool :=
  subject == target || meanings.any fun m => m.subject == subject &&
    (collectFVars {} m.hypothesis).fvarIds.any fun x => .fvar x != subject && dependsOn meanings (.fvar x) target

/-- Why `new` cannot join `meanings`. Bounds on one side can always be met together; bounds on both
sides, or in a circle, assume something of the inputs. -/
private def conflict? (meanings : Array Meaning) (new : Meaning) : Option MessageData :=
  match meanings.find? fun m => m.subject == new.subject && (m.side != new.side || m.side == .equal) with
  | some old => some m!"together with `{old.hypothesis}` it constrains the inputs and not only \
      `{new.subject}`. Give each a variable of its own, and compare the two in a side condition"
  | none =>
    let circular := (collectFVars {} new.hypothesis).fvarIds.any fun x =>
      .fvar x != new.subject && dependsOn meanings (.fvar x) new.subject
    if circular then some m!"it defines `{new.subject}` in a circle. State it as a side condition" else none

/-- `e` mentions the difference that `claim` bounds, or else the whole quantity. -/
private def restates (claim e : Expr) : Bool :=
  let inner := if claim.isAppOfArity ``PyBounds.abs 3 then claim.appArg! else claim
  inner.isAppOfArity ``HSub.hSub 6 &&
    let swapped := mkApp2 inner.appFn!.appFn! inner.appArg! inner.appFn!.appArg!
    inner.occurs e || swapped.occurs e

/-- `e` is `k ∈ ks`, and only says which element `claim` is about: `k` is in none of `others`. -/
private def picksElement (claim : Expr) (others : Array Expr) (e : Expr) : Bool :=
  match_expr e with
  | Membership.mem _ _ _ list k => list.isFVar && k.isFVar && mentions claim k && !others.any (mentions · k)
  | _ => false

/-- Hides each `x 0` in `e` that `claim` is not about. A recurrence is given its start, and computes the rest. -/
private def withoutStarts (claim e : Expr) : Expr :=
  e.replace fun
    | part@(.app (.fvar _) index) => if index.nat? == some 0 && !part.occurs claim then some index else none
    | _ => none

/-- Sorts `hypotheses`. `claim` is the conclusion without its `bound`. The `replayed` models describe
the checker's own computation, so it knows their results. -/
def sortHypotheses (scalars : Array Variable) (hypotheses replayed : Array Expr) (claim : Expr) (bound : Option Expr) :
    QuoteM Hypotheses := do
  let models ← hypotheses.filterM fun h => return (← modelOf? h).isSome
  let results ← (models.filter (!replayed.contains ·)).filterMapM (resultOf? ·)
  let rest := hypotheses.filter fun h => !models.contains h && !picksElement claim (results ++ bound.toArray) h
  for e in rest ++ bound.toArray do
    if let some result := results.find? (mentions (withoutStarts claim e)) then
      throwError "`{e}` mentions `{result}`, which the kernel computes (it is a model's last argument), so the \
        checker cannot know it. Derive this from the model, or make it part of the model. If the checker \
        does that computation itself, name the model's hypothesis `replay`"
    if restates claim e then
      throwError "`{e}` assumes a bound on `{claim}`, which is what the rule must prove"
  let mut conditions := #[]
  let mut undecided := #[]
  let mut described := #[]
  for h in rest do
    if !(← succeeds (quoteCondition scalars h)) then described := described.push h
    else if (← readings h).isEmpty || (scalars.filter (mentions h ·.term)).size ≤ 1 then
      conditions := conditions.push h
    else undecided := undecided.push h
  -- A scalar of the claim or of a model is an input, which the caller does not pass unless a formula has it.
  let formulas := conditions ++ bound.toArray
  let isInput (x : Expr) := (models.push claim).any (mentions · x) && !formulas.any (mentions · x)
  let (aboutInputs, checked) := undecided.partition fun h => scalars.any fun x => mentions h x.term && isInput x.term
  conditions := conditions ++ checked
  let mut meanings : Array Meaning := #[]
  for h in described ++ aboutInputs do
    let candidates := (← readings h).filter fun m =>
      m.side == .equal || !(isInput m.subject || mentions claim m.subject)
    let (passed, auxiliary) := candidates.partition fun m => (formulas ++ checked).any (mentions · m.subject)
    let candidates := passed ++ auxiliary
    if let some meaning := candidates.find? (conflict? meanings · |>.isNone) then
      meanings := meanings.push meaning
    else if aboutInputs.contains h then conditions := conditions.push h
    else if let some reason := candidates.findSome? (conflict? meanings) then
      throwError "the hypothesis `{h}` is not just a meaning: {reason}"
    else
      let reason ← try discard (quoteCondition scalars h); pure m!"" catch error => pure error.toMessageData
      throwError "nothing checks the hypothesis `{h}`. Make it one of:\n  \
        - a model: apply a relation tagged @[model], and give that a @[witness];\n  \
        - a meaning: `e ≤ v`, `v ≤ e` or `v = e`, possibly under ∀, where `v` is a bare variable that `e`, and the quantity bounded, lack;\n  \
        - a side condition, which it is not, because {reason}"
  return { models, meanings, conditions := rest.filter conditions.contains }

end PyBounds.Export
