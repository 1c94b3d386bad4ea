import PyBounds.Model.Operators
/-! What a kernel may compute for the linear recurrence `hₜ = aₜ hₜ₋₁ + bₜ`.

A list of steps has the newest first. A state that is given at the start is one more step. The steps before a
zero `a`, or before the first `b` that is not zero, add exact zeros, and are left out. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- The exact state after the steps `ks`, from zero. -/
def recurrence (ks : List ι) (a b : ι → K) : K :=
  match ks with
  | [] => 0
  | k :: earlier => a k * recurrence earlier a b + b k

/-- A run of steps acts as one, `h ↦ decay * h + state`. A kernel may join runs in any bracketing, so
sequential, chunked and parallel scans all meet this. -/
@[model] inductive Scans (r : Rounder) (a b : ι → K) : List ι → K → K → Prop
  | step (k : ι) : Scans r a b [k] (a k) (b k)
  | join {later earlier : List ι} {d₂ h₂ d₁ h₁ decay carried state : K} :
      Scans r a b later d₂ h₂ → Scans r a b earlier d₁ h₁ → r.Rounds (d₂ * d₁) decay →
      r.Rounds (d₂ * h₁) carried → r.Rounds (carried + h₂) state → Scans r a b (later ++ earlier) decay state

end PyBounds
