import PyBounds.Bounds.Approximation
import PyBounds.Model.LogSum
/-! A running `logsumexp`, in any bracketing. A join passes on the greater of its operands' errors, and adds its own. -/
namespace PyBounds
open Std Lean.Grind

/-- How far `1 + exp gap` is computed from exact, for a gap of zero or less. -/
@[formula] def logAddTotal {K : Type} [OField K] (u eta relative absolute : K) : K :=
  afterApproximation u eta 2 (relative + absolute)

/-- What one join adds, beside a share of its operands' magnitude. -/
@[formula] def logAddCost {K : Type} [OField K] (u eta relative absolute : K) : K :=
  afterApproximation u eta 1 (afterApproximation relative absolute 1
    (logAddTotal u eta relative absolute / (1 - logAddTotal u eta relative absolute))) + eta

variable {ι : Type} {r : Rounder} {ks : List ι} {x x' : ι → Real} {u eta relative absolute y : Real}

private theorem logAdd_shift {a b a' b' e : Real} (ha : |a' - a| ≤ e) (hb : |b' - b| ≤ e) :
    |log (exp a' + exp b') - log (exp a + exp b)| ≤ e := by
  have oneWay {a b a' b' : Real} (ha : a' ≤ a + e) (hb : b' ≤ b + e) : log (exp a' + exp b') ≤ log (exp a + exp b) + e := by
    have pos (s t : Real) : 0 < exp s + exp t := by have := exp_pos s; have := exp_pos t; grind only
    refine le_of_exp_le ?_
    rw [exp_add, exp_log (pos ..), exp_log (pos ..), Semiring.right_distrib, ← exp_add, ← exp_add]
    exact OrderedAdd.add_le_add (exp_le_exp ha) (exp_le_exp hb)
  rw [abs_le] at ha hb ⊢
  have := @oneWay a b a' b' (by grind only) (by grind only); have := @oneWay a' b' a b (by grind only) (by grind only)
  clear oneWay; grind only

private theorem logAdd_eq (a b : Real) :
    log (exp a + exp b) = greater a b + log (1 + exp (lesser a b - greater a b)) := by
  have pos (s t : Real) : 0 < exp s + exp t := by have := exp_pos s; have := exp_pos t; grind only
  refine exp_injective ?_
  rw [exp_add, exp_log (pos ..), exp_log (exp_zero ▸ pos 0 _), Semiring.left_distrib, ← exp_eq_mul]
  clear pos; unfold greater lesser; split <;> grind only

private theorem join_error {a b gap weight total rise size : Real} (first : r.Rounds (lesser a b - greater a b) gap)
    (call : Approximates relative absolute (exp gap) weight) (adds : r.Rounds (1 + weight) total)
    (back : Approximates relative absolute (log total) rise) (last : r.Rounds (greater a b + rise) y)
    (hu : r.u ≤ u) (heta : r.η ≤ eta) (ha : |a| ≤ size) (hb : |b| ≤ size) (small : logAddTotal u eta relative absolute < 1) :
    |y - log (exp a + exp b)| ≤ 3 * u * size + logAddCost u eta relative absolute := by
  have step {s t : Real} (h : r.Rounds s t) : Approximates u eta s t := (Approximates.of_rounds h).mono hu heta
  have ⟨sign, wide, high⟩ : lesser a b - greater a b ≤ 0 ∧ |lesser a b - greater a b| ≤ 2 * size ∧ |greater a b| ≤ size := by
    rw [abs_le] at ha hb; simp only [abs_le]; clear small step; grind only [greater, lesser]
  have unit := exp_le_one (first.below 0 r.keeps_zero sign); have pos := exp_pos gap
  have near := (step first).error_le wide
  have shift := logAdd_shift (a := 0) (a' := 0) (by have := le_trans (abs_nonneg _) near; grind only [abs]) near
  have sum : |total - (1 + exp gap)| ≤ logAddTotal u eta relative absolute := (step adds).carry
    (by have := call.error_le (m := 1) (by rwa [abs_exp]); rw [abs_le] at this ⊢; grind only) (abs_le.2 (by grind only))
  have inside := le_trans (abs_log_sub_log_le sum (by grind only))
    (div_le_div (d := 1 - logAddTotal u eta relative absolute) (le_refl _) (le_trans (abs_nonneg _) sum) (by grind only)
      (by grind only))
  have range : |log (1 + exp gap)| ≤ 1 := by
    have := log_nonneg (a := 1 + exp gap) (by grind only); have := log_le_sub_one (a := 1 + exp gap) (by grind only)
    rw [abs_le]; clear inside; grind only
  have risen := back.carry inside range
  rw [exp_zero] at shift; rw [logAdd_eq, logAddCost]
  clear inside sum near unit pos sign wide ha hb small
  generalize afterApproximation relative absolute 1 _ = c at *
  have := (step last).error_le (m := size + (1 + c)) (by rw [abs_le] at risen range high ⊢; grind only)
  unfold afterApproximation; clear step; rw [abs_le] at this risen shift ⊢; grind only

private theorem LogSums.positive (h : LogSums r relative absolute x' ks y) (x : ι → Real) :
    0 < sumOver ks fun k => exp (x k) := by
  induction h with
  | term k => have := exp_pos (x k); simp only [sumOver_cons, sumOver_nil]; grind only
  | join _ _ _ _ _ _ _ s t => rw [sumOver_append]; grind only

/-- The result of a run lies between its greatest term, and that plus the logarithm of its length. -/
@[rule "EM-RED"] theorem logSum_peak {binades : Nat} {greatest log_two : Real} {k : ι}
    (hgreatest : ∀ j ∈ k :: ks, |x j| ≤ greatest) (hbinades : (k :: ks).length.log2 + 1 ≤ binades) (hlog : log 2 ≤ log_two) :
    |logSum (k :: ks) x| ≤ greatest + binades * log_two := by
  have first := le_sumOver (f := fun j => exp (x j)) (fun _ _ => exp_nonneg _) (List.mem_cons_self (a := k) (l := ks))
  have low := log_le_log (exp_pos _) first
  have few : ((k :: ks).length : Real) ≤ exp (binades * log 2) := by
    rw [exp_nat_mul, exp_log (by grind only)]
    have := natCast_le (K := Real) (Nat.le_trans (Nat.le_of_lt Nat.lt_log2_self) (Nat.pow_le_pow_right (by decide) hbinades))
    rwa [Lean.Grind.Semiring.natCast_pow, ← Lean.Grind.Semiring.ofNat_eq_natCast 2] at this
  have all := sumOver_le_sumOver (f := fun j => exp (x j)) fun j hj => exp_le_exp (abs_le.1 (hgreatest j hj)).2
  rw [sumOver_const] at all
  have high := log_le_log (lt_of_lt_of_le (exp_pos _) first) (le_trans all (mul_le_mul_right few (exp_nonneg _)))
  rw [← exp_add, log_exp] at high; rw [log_exp] at low
  have := mul_le_mul_left hlog (natCast_nonneg binades); have := mul_nonneg (natCast_nonneg binades) (le_of_lt log_two_pos)
  have := abs_le.1 (hgreatest k List.mem_cons_self)
  rw [logSum, abs_le]; clear first few all hgreatest; grind only

/-- One prefix of `logcumsumexp`, after `n` joins. `peak` bounds the result of any run of its terms. -/
@[rule "EM-RED"] theorem logcumsumexp_error {n : Nat} {x_error peak : Real} (kernel : LogSums r relative absolute x' ks y)
    (hu : r.u ≤ u) (heta : r.η ≤ eta) (hn : ks.length - 1 ≤ n) (hx : ∀ k ∈ ks, |x' k - x k| ≤ x_error)
    (hpeak : ∀ run : List ι, run ≠ [] → run.Sublist ks → |logSum run x| ≤ peak)
    (small : logAddTotal u eta relative absolute < 1) :
    |y - logSum ks x| ≤ x_error + growth (3 * u) n * (peak + x_error + |logAddCost u eta relative absolute| / (3 * u)) := by
  have u0 : 0 < 3 * u := by have := r.u_pos (K := Real); grind only
  obtain ⟨c, c0, hc, cost⟩ : ∃ c, 0 ≤ c ∧ |logAddCost u eta relative absolute| / (3 * u) = c ∧
      logAddCost u eta relative absolute ≤ 3 * u * c :=
    ⟨_, div_nonneg (abs_nonneg _) (le_of_lt u0), rfl, by
      have := (div_le_iff u0).1 (le_refl (|logAddCost u eta relative absolute| / (3 * u)))
      have := (abs_le.1 (le_refl |logAddCost u eta relative absolute|)).2
      generalize _ / (3 * u) = q at *; clear hx hpeak; grind only⟩
  rw [hc]; clear hc
  suffices ∃ m, ks.length = m + 1 ∧ 0 ≤ peak + x_error + c ∧
      ∀ n, m ≤ n → |y - logSum ks x| ≤ x_error + growth (3 * u) n * (peak + x_error + c) from
    have ⟨m, _, _, bound⟩ := this
    bound n (by omega)
  clear hn n
  induction kernel with
  | term k =>
    have near := hx k (by simp); have top := le_trans (abs_nonneg _) (hpeak [k] (by simp) (.refl _))
    have all : 0 ≤ peak + x_error + c := by have := le_trans (abs_nonneg _) near; clear hx hpeak; grind only
    refine ⟨0, rfl, all, fun n _ => ?_⟩
    have := mul_nonneg (growth_nonneg (le_of_lt u0) n) all
    simp only [logSum, sumOver_cons, sumOver_nil, Semiring.add_zero, log_exp]; clear hx hpeak; grind only
  | @join left right a b _ _ _ _ y l r first call adds back last s t =>
    obtain ⟨i, hi, all, s⟩ := s (fun k hk => hx k (by simp [hk])) fun run ne sub =>
      hpeak run ne (sub.trans (List.sublist_append_left ..))
    obtain ⟨j, hj, -, t⟩ := t (fun k hk => hx k (by simp [hk])) fun run ne sub =>
      hpeak run ne (sub.trans (List.sublist_append_right ..))
    refine ⟨i + j + 1, by rw [List.length_append]; omega, all, fun n le => ?_⟩
    obtain ⟨n, rfl⟩ : ∃ k, n = k + 1 := ⟨n - 1, by omega⟩
    have hs := s n (by omega); have ht := t n (by omega)
    have ps := hpeak left (List.ne_nil_of_length_eq_add_one hi) (List.sublist_append_left ..)
    have pt := hpeak right (List.ne_nil_of_length_eq_add_one hj) (List.sublist_append_right ..)
    clear s t hx hpeak
    have shift := logAdd_shift hs ht
    rw [logSum, logSum, exp_log (l.positive x), exp_log (r.positive x), ← sumOver_append, ← logSum] at shift
    have own := join_error first call adds back last hu heta
      (le_trans (abs_le_add ..) (OrderedAdd.add_le_add ps hs)) (le_trans (abs_le_add ..) (OrderedAdd.add_le_add pt ht)) small
    refine le_trans (abs_sub_le ..) (le_trans (OrderedAdd.add_le_add own shift) ?_)
    rw [growth_succ, compound]; clear own shift hs ht ps pt small; grind only

/-- Joining two terms with real rounding meets the model. -/
@[witness LogSums] theorem logSums_pair (r : Rounder) {fl : Real → Real} (rounds : ∀ t, r.Rounds t (fl t)) (x : ι → Real)
    (i j : ι) : LogSums r r.u r.η x [i, j]
      (fl (greater (x i) (x j) + fl (log (fl (1 + fl (exp (fl (lesser (x i) (x j) - greater (x i) (x j))))))))) :=
  .join (left := [i]) (.term i) (.term j) (rounds _) (.of_rounds (rounds _)) (rounds _) (.of_rounds (rounds _)) (rounds _)

end PyBounds
