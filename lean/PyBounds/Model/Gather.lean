import PyBounds.Model.Accumulate
/-! What a kernel may compute for a weighted sum that it rescales as it goes.

Attention holds two such sums for each query: the weighted values, and the weights themselves. A key's
weight in the end is the number it entered with, times every factor applied since. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- The same accumulator and matrix unit, in any order and with no other format. -/
def Summation.bare (s : Summation) : Summation := { acc := s.acc, unit := s.unit }

/-- `Gathers s leastW leastX cap weight x steps passes carry keys y`: the kernel holds `y` for `keys`,
and will yet multiply it by `carry`, so that `carry * y` stands for `Σ weightₖ xₖ`. No term has met more
than `steps` operations or `passes` roundings to `partials`, and no carry exceeds `cap`. -/
@[model] inductive Gathers (s : Summation) (leastW leastX cap : K) (weight x : ι → K) :
    Nat → Nat → K → List ι → K → Prop
  | empty {steps passes carry} : Gathers s leastW leastX cap weight x steps passes carry [] 0
  /-- `y = factor * previous + Σ entryₖ xₖ` over one block of keys, which may be empty. -/
  | block {steps passes carry factor keys previous y} (block : List ι) (entry : ι → K) :
      Gathers s leastW leastX cap weight x steps passes (carry * factor) keys previous →
      0 ≤ factor → carry * factor ≤ cap → keys ++ block ≠ [] → (∀ k ∈ block, weight k = carry * entry k) →
      Dot s.bare leastW leastX block entry x (factor * previous) y →
      Gathers s leastW leastX cap weight x (steps + (block.length + 1)) passes carry (keys ++ block) y
  /-- Two splits of the keys are added, once they have been brought to one scale. -/
  | merge {steps passes carry left right a b y} :
      Gathers s leastW leastX cap weight x steps passes carry left a →
      Gathers s leastW leastX cap weight x steps passes carry right b → left ++ right ≠ [] →
      s.acc.Rounds (a + b) y → Gathers s leastW leastX cap weight x (steps + 1) passes carry (left ++ right) y
  /-- A split is stored in `partials`. -/
  | pass {steps passes carry keys previous y} {r : Rounder} :
      Gathers s leastW leastX cap weight x steps passes carry keys previous → keys ≠ [] → s.partials = some r →
      r.Rounds previous y → Gathers s leastW leastX cap weight x steps (passes + 1) carry keys y
  /-- Fewer operations are allowed too. -/
  | fewer {steps more passes carry keys y} : Gathers s leastW leastX cap weight x steps passes carry keys y →
      steps ≤ more → Gathers s leastW leastX cap weight x more passes carry keys y

/-- The most operations that a term meets among `keys` keys: a rescaling and an addition for each key,
and those of normalising and merging splits. -/
@[formula] def gatherSteps (keys : Nat) : Nat := 2 * keys + 4

end PyBounds
