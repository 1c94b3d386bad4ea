import Lean.CoreM
import Lean.Data.Json
import Lean.DeclarationRange
import Lean.ProjFns
/-! The definitions that each exported statement rests on, so that `pybounds explain` can show their source. -/
namespace PyBounds.Export
open Lean

/-- The module of `name`, if it is one of `modules`. The field's operations and the construction of the reals are left out. -/
private def moduleOf? (env : Environment) (modules : Array Name) (name : Name) : Option Name := do
  let module := env.header.moduleNames[(← env.getModuleIdxFor? name).toNat]!
  guard <| modules.contains module && module != `PyBounds.Foundation.Field && !(`PyBounds.Foundation.Real).isPrefixOf module
  return module

/-- The constants that a declaration's meaning depends on. A proof adds nothing to that of a theorem. -/
private def mentioned : ConstantInfo → Array Name
  | .defnInfo info => info.type.getUsedConstants ++ info.value.getUsedConstants
  | .inductInfo info => info.type.getUsedConstants ++ info.ctors.toArray
  | .ctorInfo info => info.type.getUsedConstants
  | info => info.type.getUsedConstants

/-- The definitions with a source of their own that `name` uses, seen through fields, constructors and what Lean generates. -/
private partial def uses (modules : Array Name) (name : Name) : StateT NameSet CoreM (Array Name) := do
  let env ← getEnv
  (mentioned (← getConstInfo name)).flatMapM fun used => do
    if (← get).contains used || (moduleOf? env modules used).isNone then return #[]
    modify (·.insert used)
    let info ← getConstInfo used
    if info.isTheorem then return #[]
    let written := !info.isCtor && !env.isProjectionFn used && !isAuxRecursor env used && !(info matches .recInfo _) &&
      !used.isInternalDetail && (← findDeclarationRanges? used).isSome
    if written then return #[used] else uses modules used

/-- For each of `exported`, and all that it rests on: its module, its lines, and the definitions that it uses. -/
def definitions (modules exported : Array Name) : CoreM (Array (Name × Json)) := do
  let env ← getEnv
  let mut found : NameMap Json := {}
  let mut pending := exported
  while let some name := pending.back? do
    pending := pending.pop
    if found.contains name then continue
    let (some module, some ranges) := (moduleOf? env modules name, ← findDeclarationRanges? name) | continue
    let used ← (uses modules name).run' (NameSet.empty.insert name)
    found := found.insert name (json% {
      "module": $module, lines: [$(ranges.range.pos.line), $(ranges.range.endPos.line)], uses: $used })
    pending := pending ++ used
  return found.toArray

end PyBounds.Export
