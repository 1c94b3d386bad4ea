import PyBounds.Model.Accumulate
import PyBounds.Model.Expansion
/-! What a kernel may compute for the mean of a row and the sum of its squared deviations.

`Welford` covers Welford's update, Chan's merge of partial results, and two passes over any block, in any
order and bracketing. It yields the sum of the increments as if they were exact: rounding them and adding
them up is an ordinary sum. No case subtracts the square of the mean from the mean of the squares. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- The exact mean of `x` over `ks`. -/
def meanOver (ks : List ι) (x : ι → K) : K := sumOver ks x / ks.length

/-- The exact sum of the squared distances of `x` from `centre`. -/
def squaresAbout (ks : List ι) (x : ι → K) (centre : K) : K := sumOver ks fun k => (x k - centre) * (x k - centre)

/-- The exact sum of the squared deviations from the mean. -/
def deviations (ks : List ι) (x : ι → K) : K := squaresAbout ks x (meanOver ks x)

/-- The error of a difference times a ratio of counts, or of a mean times one: a division and two roundings. -/
@[formula] def shareCost (u division : K) : K := compound division (growth u 2)

/-- A kernel may deliver `mean` for `left * (1 - share) + right * share`. -/
@[model] inductive Blends (u division floor share left right mean : K) : Prop
  | shift {step : K} : Perturbs (shareCost u division) floor ((right - left) * share) step →
      Perturbs u floor (left + step) mean → Blends u division floor share left right mean
  | weigh {p q : K} : Perturbs (shareCost u division) floor (left * (1 - share)) p →
      Perturbs (shareCost u division) floor (right * share) q → Perturbs u floor (p + q) mean →
      Blends u division floor share left right mean

/-- A step of `r` errs by at most `u`, down to a magnitude of `floor`. -/
structure Rounder.Below (r : Rounder) (u floor : K) : Prop where
  u_le : r.u ≤ u
  eta_le : r.η ≤ u * floor

/-- So does each addition of `s`, and its roundings to `partials` compound to at most `passing`. -/
structure Summation.Below (s : Summation) (u floor passing : K) : Prop where
  acc : s.acc.Below u floor
  promotion : ∀ p ∈ s.promotion, p.rounder.Below u floor
  partials : ∀ r ∈ s.partials, r.Below r.u floor ∧ growth r.u s.partialRoundings ≤ passing

/-- `Welford u division floor passing x ks mean squares`: a kernel that reads `x` at `ks` may find `mean`, with
increments to its sum of squared deviations whose exact total is `squares`. `passing` is the relative error of
the roundings to `partials` that the sum of a block may pass through, or zero. -/
@[model] inductive Welford (u division floor passing : K) (x : ι → K) : List ι → K → K → Prop
  | single (k : ι) : Welford u division floor passing x [k] (x k) 0
  /-- Two passes over a block. Its mean is a sum in any order, then a division. -/
  | block {ks : List ι} {sum : Summation} {total mean : K} : 2 ≤ ks.length → sum.Below u floor passing → Sums sum ks x total →
      Perturbs (compound division u) floor (total / ks.length) mean →
      Welford u division floor passing x ks mean (squaresAbout ks x mean)
  /-- Welford's update, whose new mean does not pass the new value. `welford_by_walk` proves that of `old + (x - old) / n`. -/
  | update {ks : List ι} {old mean squares : K} (k : ι) : Welford u division floor passing x ks old squares →
      Blends u division floor (1 / (ks.length + 1)) old (x k) mean → 0 ≤ (x k - old) * (x k - mean) →
      Welford u division floor passing x (ks ++ [k]) mean (squares + (x k - old) * (x k - mean))
  /-- Chan's merge. -/
  | merge {ks ls : List ι} {left right mean s t : K} : Welford u division floor passing x ks left s →
      Welford u division floor passing x ls right t →
      Blends u division floor (ls.length / (ks.length + ls.length)) left right mean →
      Welford u division floor passing x (ks ++ ls) mean
        (s + t + ks.length * (ls.length / (ks.length + ls.length)) * ((right - left) * (right - left)))
  | reorder {ks order : List ι} {mean squares : K} : Welford u division floor passing x order mean squares →
      order.Perm ks → Welford u division floor passing x ks mean squares

end PyBounds
