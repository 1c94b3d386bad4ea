-- Evaluates rules exactly, with `Formula.eval` on the formulas that the exporter quotes.
open Lean Export

def exactly {n : Number} (scope : Scope Rat) (formula : Formula (.number n)) : Json :=
  match n, formula with
  | .real, formula => toString (formula.eval scope : Rat)
  | .count, formula => toString (formula.eval scope : Nat)

/-- Prints a line for each point: the bound, and the two sides of each condition. -/
def evaluateRules (file : System.FilePath) : QuoteM Unit := do
  let cases : Array (Name × Array (Array (Int × Nat))) ← IO.ofExcept (Json.parse (← IO.FS.readFile file) >>= fromJson?)
  for (name, points) in cases do
    let rule ← readRule name (certified := true)
    for point in points do
      let values (n : Number) := (rule.parameters.zip point).toList.filterMap fun (parameter, top, bottom) =>
        if parameter.number == n then some (mkRat top bottom) else none
      let scope : Scope Rat := ⟨values .real, (values .count).map (·.num.toNat)⟩
      let sides := rule.conditions.map fun c => (exactly scope c.left, exactly scope c.right)
      IO.println (toJson (rule.bound.map fun ⟨_, formula⟩ => exactly scope formula, sides)).compress
