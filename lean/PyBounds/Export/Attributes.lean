import Lean.Attributes
/-! The tags by which a proof file tells the exporter what to write to `proofs/`. -/
namespace PyBounds.Export
open Lean

/-- `@[rule "EM-DOT"]` marks a theorem whose bound the checker evaluates, with its error model. -/
syntax (name := rule) "rule " str : attr

/-- `@[fact "EM-DOT"]` marks a theorem that is exported as a statement, with nothing to evaluate. -/
syntax (name := fact) "fact " str : attr

/-- `@[witness Model]` marks a theorem which shows that something concrete meets `Model`. -/
syntax (name := witness) "witness " ident : attr

/-- `@[assumes "…"]` records what a rule takes on trust about the world outside Lean. -/
syntax (name := assumes) "assumes " str+ : attr

initialize ruleAttribute : ParametricAttribute String ← registerParametricAttribute {
  name := `rule, descr := "a bound that the checker evaluates"
  getParam := fun _ stx => return stx[1].isStrLit?.getD "" }

initialize factAttribute : ParametricAttribute String ← registerParametricAttribute {
  name := `fact, descr := "a theorem exported as a statement"
  getParam := fun _ stx => return stx[1].isStrLit?.getD "" }

initialize witnessAttribute : ParametricAttribute Name ← registerParametricAttribute {
  name := `witness, descr := "shows that a model can be met"
  getParam := fun _ stx => resolveGlobalConstNoOverload stx[1] }

initialize assumesAttribute : ParametricAttribute (Array String) ← registerParametricAttribute {
  name := `assumes, descr := "what a rule takes on trust"
  getParam := fun _ stx => return stx[1].getArgs.filterMap Syntax.isStrLit? }

initialize modelAttribute : TagAttribute ←
  registerTagAttribute `model "a relation that says what a kernel may compute"

initialize formulaAttribute : TagAttribute ←
  registerTagAttribute `formula "a named formula that bounds may call"

end PyBounds.Export
