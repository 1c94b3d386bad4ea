import PyBounds.Foundation.Growth
import PyBounds.Foundation.Sum
/-! What it costs an attention kernel to merge splits by their log-sum-exps, any number of times.

Ring attention holds a normalised output and a log-sum-exp, and takes in each further split by

    merged = logaddexp (lse, lse')      out = out * exp (lse - merged) + out' * exp (lse' - merged)

The two factors should add up to one. They miss it, chiefly by the rounding of `merged`, and no division at the end
makes up for that. So the result is that of a kernel which does divide, times the `total` of all the weights.

The models `Attention` and `AttentionLse` take only the bound on that total which these formulas give. `attention_ring` proves it of
correctly rounded merges, and `attention_merges` derives it from the cost of each merge. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- How far the two factors of a merge may miss one, in a row whose log-sum-exp is at most `top_size`.

`merged` is rounded once, at up to five below the row's log-sum-exp. Before that come a rounding of `1 + exp`, and a
logarithm of at most `3 / 4` with a change of base. The three exponentials weigh `3 / 2` together, and so much of their
error as grows with the argument weighs one. -/
@[formula] def mergeCost (u exp_constant exp_slope log_relative log_absolute top_size : K) : K :=
  let first := u * (top_size + 5) + u + 3 / 4 * (log_relative + 2 * u) + log_absolute + 3 / 2 * exp_constant + exp_slope
  first * (1 + 2 * first)

/-- What a merge may lose among keys that lie further below the row's log-sum-exp than that. -/
@[formula] def mergeFloor (u : K) : K := u / 256

/-- What even the merge of a negligible split may cost. Rounding to nearest leaves the log-sum-exp where it was.
`directed` is one if the kernel may round in another direction, and otherwise zero. -/
@[formula] def mergeSlack (u cost : K) (directed : Nat) : K := u + directed * cost

/-- A light split moves the factors by at most so many times its own share. The logarithm and each rounding to nearest
can at most double what they are given, since leaving it out would be as near. -/
@[formula] def mergeSway : K := 64

/-- `Merged cost slack floor p keys total`: once `keys` are merged, in any order and any bracketing, their weights
may add up to `total`, where their probabilities `p` would give the exact sum. -/
@[model] inductive Merged (cost slack floor : K) (p : ι → K) : List ι → K → Prop
  /-- A split that was divided by its own total. -/
  | split {keys : List ι} : keys ≠ [] → Merged cost slack floor p keys (sumOver keys p)
  | merge {left right : List ι} {a b total : K} : Merged cost slack floor p left a → Merged cost slack floor p right b →
      |total - (a + b)| ≤ cost * (|a| + |b|) + floor →
      |total - (a + b)| ≤ mergeSway * lesser |a| |b| + slack * (|a| + |b|) →
      Merged cost slack floor p (left ++ right) total
  | reorder {keys order : List ι} {total : K} : Merged cost slack floor p order total → order.Perm keys →
      Merged cost slack floor p keys total

end PyBounds
