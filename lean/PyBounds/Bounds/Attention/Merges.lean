import PyBounds.Bounds.Attention.Weights
import PyBounds.Bounds.Convert
import PyBounds.Foundation.Real.Floor
import PyBounds.Model.Merged
/-! Splits that are merged by their log-sum-exps scale a whole row by one factor.

With `n` keys it is within about `n u (|lse| + 25)` of one. Where one key has nearly all the weight, it is within
`n u` and a multiple of the weight of the rest. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type}

/-- How far the weights of `keys` keys may total from one. `rest` is the probability of all but the heaviest. -/
@[formula] def mergesError (cost slack floor rest : K) (keys : Nat) : K :=
  let merges := keys - 1
  lesser (compound (growth cost merges) (merges * floor))
    (compound (growth slack merges) ((1 + mergeSway) * (1 + growth cost merges) * (rest + merges * floor)))

private theorem sum_nonneg {a b : K} (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ a + b := by grind only

namespace Merged
variable {cost slack floor total : K} {p : ι → K} {ks : List ι}

private theorem length_pos (h : Merged cost slack floor p ks total) : 0 < ks.length := by
  induction h with
  | split some => exact List.length_pos_iff.2 some
  | merge _ _ _ _ l _ => rw [List.length_append]; omega
  | reorder _ perm ih => exact perm.length_eq ▸ ih

/-- Each of two parts keeps its own growth, and one more step joins them. -/
private theorem joined {c A B U V W : K} {m n : Nat} (hc : 0 ≤ c) (hA : 0 ≤ A) (hB : 0 ≤ B) (hf : 0 ≤ floor)
    (hU : U ≤ (1 + c) ^ m * A) (hV : V ≤ (1 + c) ^ n * B) (hW : W ≤ (1 + c) * (U + V) + floor) :
    W ≤ (1 + c) ^ (m + n + 1) * (A + B + floor) := by
  have one : 1 ≤ 1 + c := by grind only
  have l := mul_le_mul_right (pow_le_pow one (Nat.le_add_right m n)) hA
  have r := mul_le_mul_right (pow_le_pow one (Nat.le_add_left n m)) hB
  have last := mul_le_mul_right (one_le_pow one (m + n + 1)) hf
  have := mul_le_mul_left (OrderedAdd.add_le_add (le_trans hU l) (le_trans hV r)) (c := 1 + c) (by grind only)
  rw [Semiring.pow_succ] at last ⊢
  clear hU hV l r; generalize (1 + c) ^ (m + n) = g at *; grind only

private theorem counted {l r : List ι} (hl : 0 < l.length) (hr : 0 < r.length) :
    (l ++ r).length - 1 = (l.length - 1) + (r.length - 1) + 1 := by rw [List.length_append]; omega

private theorem padded (hf : 0 ≤ floor) {P : K} (hP : 0 ≤ P) (n : Nat) : 0 ≤ P + n * floor := by
  have := mul_nonneg (natCast_nonneg n) hf; grind only

private theorem unmerged {c P Q : K} (hc : 0 ≤ c) (hP : 0 ≤ P) (hQ : P ≤ Q) (n : Nat) : P + |P - P| ≤ (1 + c) ^ n * Q := by
  have := mul_le_mul_right (one_le_pow (a := 1 + c) (by grind only) n) (le_trans hP hQ)
  generalize (1 + c) ^ n = g at *; grind only [abs]

private theorem any_weights (h : Merged cost slack floor p ks total) (hc : 0 ≤ cost) (hf : 0 ≤ floor) (hp : ∀ k, 0 ≤ p k) :
    sumOver ks p + |total - sumOver ks p| ≤ (1 + cost) ^ (ks.length - 1) * (sumOver ks p + (ks.length - 1 : Nat) * floor) := by
  have mass (l : List ι) : 0 ≤ sumOver l p := sumOver_nonneg fun k _ => hp k
  induction h with
  | @split keys => exact unmerged hc (mass _) (by have := mul_nonneg (natCast_nonneg (keys.length - 1)) hf; grind only) _
  | @merge left right a b total l r step _ ihl ihr =>
    rw [counted l.length_pos r.length_pos, sumOver_append, Semiring.natCast_add, Semiring.natCast_add, Semiring.natCast_one]
    refine le_trans (joined hc (padded hf (mass _) _) (padded hf (mass _) _) hf ihl ihr ?_) (le_of_eq (congrArg _ (by grobner)))
    have hl := abs_le_add a (sumOver left p); have hr := abs_le_add b (sumOver right p)
    rw [abs_of_nonneg (mass _)] at hl hr
    have := mul_le_mul_left (OrderedAdd.add_le_add hl hr) hc
    have := abs_sub_le total (a + b) (sumOver left p + sumOver right p)
    have parts := abs_add (a - sumOver left p) (b - sumOver right p)
    rw [show ∀ x y : K, a - x + (b - y) = a + b - (x + y) by intros; grobner] at parts
    clear ihl ihr mass hp; grind only
  | reorder _ perm ih => rwa [← sumOver_perm perm, ← perm.length_eq]

private theorem one_heavy {j : ι} {n : Nat} (h : Merged cost slack floor p ks total) (hc : 0 ≤ cost) (hs : 0 ≤ slack)
    (hf : 0 ≤ floor) (hp : ∀ k, 0 ≤ p k) (hj : j ∈ ks) (hn : ks.length - 1 ≤ n) :
    sumOver ks p + |total - sumOver ks p| ≤ (1 + slack) ^ (ks.length - 1) *
      (p j + (1 + mergeSway) * (1 + cost) ^ n * (sumOver ks p - p j + (ks.length - 1 : Nat) * floor)) := by
  have mass (l : List ι) : 0 ≤ sumOver l p := sumOver_nonneg fun k _ => hp k
  have others {l : List ι} (h : j ∈ l) : 0 ≤ sumOver l p - p j := by have := le_sumOver (fun k _ => hp k) h; grind only
  have g1 := one_le_pow (a := 1 + cost) (by grind only) n
  have C1 : 1 ≤ (1 + mergeSway) * (1 + cost) ^ n := by unfold mergeSway; generalize (1 + cost) ^ n = g at *; grind only
  have C0 : 0 ≤ (1 + mergeSway) * (1 + cost) ^ n := le_trans (by grind only) C1
  -- The part with the heavy key takes in a light one, which `any_weights` bounds.
  have take {heavy light : List ι} {a b total : K} {m : Nat} (r : Merged cost slack floor p light b) (hj : j ∈ heavy)
      (short : light.length - 1 ≤ n) (step : |total - (a + b)| ≤ mergeSway * |b| + slack * (|a| + |b|))
      (ih : sumOver heavy p + |a - sumOver heavy p| ≤
        (1 + slack) ^ m * (p j + (1 + mergeSway) * (1 + cost) ^ n * (sumOver heavy p - p j + m * floor))) :
      sumOver heavy p + sumOver light p + |total - (sumOver heavy p + sumOver light p)| ≤
        (1 + slack) ^ (m + (light.length - 1) + 1) * (p j + (1 + mergeSway) * (1 + cost) ^ n *
          (sumOver heavy p + sumOver light p - p j + (m + (light.length - 1) + 1 : Nat) * floor)) := by
    have B0 := padded hf (mass light) (light.length - 1)
    have own := le_trans (r.any_weights hc hf hp) (mul_le_mul_right (pow_le_pow (by grind only) short) B0)
    have own := mul_le_mul_left own (c := 1 + mergeSway) (by grind only [mergeSway])
    rw [← Semiring.mul_assoc] at own
    generalize (1 + mergeSway) * (1 + cost) ^ n = C, light.length - 1 = k at *
    have more := mul_le_mul_right (one_le_pow (a := 1 + slack) (by grind only) k) (mul_nonneg C0 B0)
    rw [Semiring.one_mul] at more
    refine le_trans (joined hs (by have := mul_nonneg C0 (padded hf (others hj) m); have := hp j; grind only)
      (mul_nonneg C0 B0) (mul_nonneg C0 hf) ih (le_trans own more) ?_)
      (le_of_eq (congrArg _ (by rw [Semiring.natCast_add, Semiring.natCast_add, Semiring.natCast_one]; grobner)))
    have hl := abs_le_add a (sumOver heavy p); have hr := abs_le_add b (sumOver light p)
    rw [abs_of_nonneg (mass _)] at hl hr
    have := mul_le_mul_left (OrderedAdd.add_le_add hl hr) hs
    have := mul_nonneg hs (le_trans (abs_nonneg b) hr); have := mul_nonneg C0 hf
    have := abs_sub_le total (a + b) (sumOver heavy p + sumOver light p)
    have parts := abs_add (a - sumOver heavy p) (b - sumOver light p)
    rw [show ∀ x y : K, a - x + (b - y) = a + b - (x + y) by intros; grobner] at parts
    clear ih own more mass hp others g1; unfold mergeSway at *; grind only
  induction h with
  | @split keys =>
    have := mul_le_mul_right C1 (padded hf (others hj) (keys.length - 1))
    have := mul_nonneg (natCast_nonneg (keys.length - 1)) hf
    exact unmerged hs (mass _) (by clear take others mass; generalize (1 + mergeSway) * (1 + cost) ^ n = C at *; grind only) _
  | @merge left right a b total l r _ step ihl ihr =>
    rw [counted l.length_pos r.length_pos] at hn ⊢; rw [sumOver_append]
    rcases List.mem_append.1 hj with hj | hj
    · exact take r hj (by omega) (by clear take ihl ihr others mass; unfold mergeSway at *; grind only [lesser]) (ihl hj (by omega))
    · rw [AddCommMonoid.add_comm (sumOver left p), Nat.add_comm (left.length - 1)]
      exact take l hj (by omega) (by
        rw [AddCommMonoid.add_comm b]; clear take ihl ihr others mass; unfold mergeSway at *; grind only [lesser]) (ihr hj (by omega))
  | reorder _ perm ih => rw [← sumOver_perm perm, ← perm.length_eq]; exact ih (perm.mem_iff.2 hj) (perm.length_eq ▸ hn)

theorem error {j : ι} {keys : Nat} {rest : K} (h : Merged cost slack floor p ks total) (hp : ∀ k, 0 ≤ p k)
    (one : sumOver ks p = 1) (hj : j ∈ ks) (hkeys : ks.length ≤ keys) (hrest : 1 - p j ≤ rest) (hc : 0 ≤ cost)
    (hs : 0 ≤ slack) (hf : 0 ≤ floor) : |total - 1| ≤ mergesError cost slack floor rest keys := by
  have short : ks.length - 1 ≤ keys - 1 := by omega
  have floors := mul_le_mul_right (natCast_le (K := K) short) hf
  have f0 := mul_nonneg (natCast_nonneg (K := K) (ks.length - 1)) hf
  have heavy := le_sumOver (fun k _ => hp k) hj
  have widen {c A B : K} (hc : 0 ≤ c) (hA : 0 ≤ A) (hB : A ≤ 1 + B)
      (h : 1 + |total - 1| ≤ (1 + c) ^ (ks.length - 1) * A) : |total - 1| ≤ compound (growth c (keys - 1)) B := by
    have c1 : 1 ≤ 1 + c := by grind only
    have := le_trans h (mul_le_mul (pow_le_pow c1 short) hB (le_trans (by grind only) (one_le_pow c1 _)) hA)
    clear h; unfold compound growth; generalize (1 + c) ^ (keys - 1) = g at *; grind only
  have first := h.any_weights hc hf hp; have second := h.one_heavy hc hs hf hp hj short
  rw [one] at first second heavy
  simp only [mergesError, lesser]; split
  · exact widen hc (by clear first second widen; grind only) (by clear first second widen; grind only) first
  rw [show 1 + growth cost (keys - 1) = (1 + cost) ^ (keys - 1) by unfold growth; generalize (1 + cost) ^ (keys - 1) = g; grobner]
  have C0 : 0 ≤ (1 + mergeSway) * (1 + cost) ^ (keys - 1) :=
    mul_nonneg (by unfold mergeSway; grind only) (le_trans (by grind only) (one_le_pow (by grind only) _))
  generalize (1 + mergeSway) * (1 + cost) ^ (keys - 1) = C at *
  have low := mul_nonneg C0 (b := 1 - p j + (ks.length - 1 : Nat) * floor) (by clear first second widen; grind only)
  exact widen hs (sum_nonneg (hp j) low)
    (OrderedAdd.add_le_add heavy (mul_le_mul_left (OrderedAdd.add_le_add hrest floors) C0)) second

end Merged

variable {ks : List ι} {score : ι → Real} {j : ι} {keys directed : Nat}
  {u cost total unmerged exact carried size rest : Real}

private theorem Merged.row (h : Merged cost (mergeSlack u cost directed) (mergeFloor u) (softmax ks score) ks total)
    (hj : j ∈ ks) (hkeys : ks.length ≤ keys) (hrest : 1 - softmax ks score j ≤ rest) (hu : 0 ≤ u) (hc : 0 ≤ cost) :
    |total - 1| ≤ mergesError cost (mergeSlack u cost directed) (mergeFloor u) rest keys :=
  h.error (fun _ => div_nonneg (exp_nonneg _) (sumOver_nonneg fun _ _ => exp_nonneg _)) (sum_probabilities hj) hj hkeys
    hrest hc (sum_nonneg hu (mul_nonneg (natCast_nonneg _) hc)) (by unfold mergeFloor; grind only)

/-- How far the weights of a row may total from one, after any number of merges by log-sum-exp. Key `j` is any one of
the row, and the heaviest gives the best bound. -/
@[rule "EM-ATT", assumes "Merging a light split by log-sum-exp errs by at most 64 times its share, and one rounding."]
theorem attention_merges (before after : List ι) (j : ι) {eta relative slope absolute log_relative log_absolute top_size : Real} :
    let ks := before ++ j :: after
    let cost := mergeCost u (expConstant u eta relative slope absolute) (expSlope u slope) log_relative log_absolute top_size
    Merged cost (mergeSlack u cost directed) (mergeFloor u) (softmax ks score) ks total →
    |logSumExp ks score| ≤ top_size → ks.length ≤ keys → 1 - softmax ks score j ≤ rest → 0 ≤ u → 0 ≤ cost →
    |total - 1| ≤ mergesError cost (mergeSlack u cost directed) (mergeFloor u) rest keys :=
  fun kernel _ => kernel.row (by simp)

/-- The output of such a kernel. `unmerged` is that of one which divides by the total, and `off` comes from
`attention_merges`. -/
@[rule "EM-ATT"] theorem attention_merged_output {off : Real} (hoff : |total - 1| ≤ off)
    (hcarried : |unmerged - exact| ≤ carried) (hsize : |exact| ≤ size) :
    |unmerged * total - exact| ≤ carried + off * (size + carried) := by
  have := abs_mul_le hoff (le_trans (abs_le_add unmerged exact) (OrderedAdd.add_le_add hsize hcarried))
  rw [show unmerged * total - exact = unmerged - exact + (total - 1) * unmerged by grobner]
  exact le_trans (abs_add ..) (OrderedAdd.add_le_add hcarried this)

/-- Its log-sum-exp, which is too small by as much as the weights are too great. -/
@[rule "EM-ATT"] theorem attention_merged_total {off : Real} (hoff : |total - 1| ≤ off)
    (hcarried : |unmerged - exact| ≤ carried) (small : off < 1) :
    |unmerged - log total - exact| ≤ carried + driftRelative off := by
  have := abs_le.1 (abs_log_sub_log_le hoff small); have := abs_le.1 hcarried; have := log_one
  unfold driftRelative; generalize off / (1 - off) = d at *; rw [abs_le]; grind only

/-- A merge whose log-sum-exp is rounded to nearest meets the model, however many came before it. `high` is the
log-sum-exp that the kernel holds for the heavier part. -/
@[witness Merged] theorem merged_by_rounded_logaddexp (f : Format) {p : ι → Real} {left right : List ι}
    {slack floor a b high reach : Real} (l : Merged cost slack floor p left a) (r : Merged cost slack floor p right b)
    (light : 0 < b ∧ b ≤ a) (held : f.Representable high) (signs : 0 ≤ slack ∧ 0 ≤ floor) :
    let exact := high + log (1 + b / a)
    let merged := f.round .nearestEven exact
    |merged - exact| ≤ reach → reach ≤ 1 / 2 → driftRelative reach ≤ cost →
    Merged cost slack floor p (left ++ right) ((a + b) * exp (exact - merged)) := by
  intro exact merged near small enough
  have a0 : 0 < a := by grind only
  have t0 := div_pos light.1 a0
  have share : a * (b / a) = b := by have := Preorder.ne_of_gt a0; clear near enough; grind only
  have nearest : |merged - exact| ≤ b / a := le_trans (converts_round f rfl exact high held) (by
    have := log_nonneg (a := 1 + b / a) (by grind only); have := log_le_sub_one (a := 1 + b / a) (by grind only)
    rw [abs_le]; simp only [exact]; generalize b / a = t at *; grind only)
  rw [abs_sub_comm] at near nearest
  have first := le_trans (abs_exp_sub_one_le near (by grind only)) enough
  have second : |exp (exact - merged) - 1| ≤ 2 * (b / a) :=
    le_trans (abs_exp_sub_one_le (le_refl _) (by clear first enough share; grind only))
      (le_trans (div_le_div (d := 1 / 2) nearest (le_of_lt t0) (by grind only) (by clear first enough share; grind only))
        (by generalize b / a = t; grind only))
  have ab : 0 ≤ a + b := by grind only
  have split : |(a + b) * exp (exact - merged) - (a + b)| = (a + b) * |exp (exact - merged) - 1| := by
    rw [show ∀ x y : Real, x * y - x = x * (y - 1) by intros; grobner, abs_mul, abs_of_nonneg ab]
  have first := mul_le_mul_left first ab; have second := mul_le_mul_left second ab
  have := mul_le_mul_right light.2 (le_of_lt t0); have := mul_nonneg signs.1 ab
  clear near nearest enough
  refine .merge l r ?_ ?_ <;> rw [split, abs_of_nonneg (le_of_lt a0), abs_of_nonneg (le_of_lt light.1)] <;> clear split <;>
    generalize |exp (exact - merged) - 1| = e, b / a = t at * <;> (try unfold mergeSway) <;> grind only [lesser]

/-- A row that is not split has nothing to merge. -/
@[witness Merged] theorem merged_whole {slack floor : Real} (p : ι → Real) (k : ι) :
    Merged cost slack floor p (k :: ks) (sumOver (k :: ks) p) := .split nofun

end PyBounds
