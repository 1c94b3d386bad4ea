import PyBounds.Bounds.Attention.LogAddExp
/-! After any number of correctly rounded merges by log-sum-exp: where the log-sum-exp lies, and what the splits' weights total. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type} {A : AttentionKernel} {score : ι → Real} {n : Nat} {size low high first : Real} {t left right : Splits (List ι)}

/-- The total of the factors by which the splits' outputs have been multiplied. In exact arithmetic it is one. -/
noncomputable def ringTotal (A : AttentionKernel) (score : ι → Real) : Splits (List ι) → Real
  | .one _ => 1
  | .join left right =>
    roundedExp A.sum.acc (ringLse A score left - ringLse A score (.join left right)) * ringTotal A score left +
      roundedExp A.sum.acc (ringLse A score right - ringLse A score (.join left right)) * ringTotal A score right

/-- A row of up to `n` keys, whose log-sum-exps lie between `low` and `high`, is tame. `first` is about the cost of one merge. -/
structure RingTame (r : Rounder) (n : Nat) (size low high first : Real) : Prop extends r.Ordinary where
  short : ShortLoop r n
  size_nonneg : 0 ≤ size
  low_ge : -size ≤ low
  high_le : high ≤ size
  first_ge : r.u * (size + 17 / 2) ≤ first
  few : n * (first * (1 + 2 * first)) ≤ 1 / 16
  gentle : r.u * (high - low) ≤ 1 / 4
  tiny : 16 * r.η ≤ exp (-(high - low))

/-- The splits `t` are part of such a row. -/
structure RingPart (r : Rounder) (score : ι → Real) (n : Nat) (low high : Real) (t : Splits (List ι)) : Prop where
  some : ∀ s ∈ t.all, s ≠ []
  count : t.all.flatten.length ≤ n
  scores : ∀ k ∈ t.all.flatten, r.Keeps (score k) ∧ low ≤ score k
  mass : sumExp t.all.flatten score ≤ exp (high - 2)

theorem Splits.keys_join (left right : Splits (List ι)) : (join left right).all.flatten = left.all.flatten ++ right.all.flatten :=
  List.flatten_append

theorem sumExp_append (ks ls : List ι) : sumExp (ks ++ ls) score = sumExp ks score + sumExp ls score := sumOver_append ..

theorem sumExp_nonneg (ks : List ι) (score : ι → Real) : 0 ≤ sumExp ks score := sumOver_nonneg fun _ _ => exp_nonneg _

theorem RingPart.length_pos {r : Rounder} (P : RingPart r score n low high t) : 0 < t.all.flatten.length :=
  List.length_pos_iff.2 (Splits.flatten_ne_nil P.some)

theorem RingPart.parts {r : Rounder} (P : RingPart r score n low high (.join left right)) :
    RingPart r score n low high left ∧ RingPart r score n low high right := by
  obtain ⟨some, count, scores, mass⟩ := P
  rw [Splits.keys_join] at count scores mass
  rw [sumExp_append] at mass; rw [List.length_append] at count
  have ⟨_, _⟩ := List.forall_mem_append.1 some; have ⟨_, _⟩ := List.forall_mem_append.1 scores
  have both {a b c : Real} (h : a + b ≤ c) (ha : 0 ≤ a) (hb : 0 ≤ b) : a ≤ c ∧ b ≤ c := by grind_linarith
  have ⟨_, _⟩ := both mass (sumExp_nonneg ..) (sumExp_nonneg ..)
  exact ⟨⟨‹_›, by omega, ‹_›, ‹_›⟩, ‹_›, by omega, ‹_›, ‹_›⟩

private theorem exp_le_of {x d b : Real} (h : x ≤ d) (small : d < 1) (enough : 1 ≤ b * (1 - d)) : exp x ≤ b :=
  le_trans (exp_le_exp h) (le_trans (exp_le_inv_one_sub small) ((div_le_iff (by grind_linarith)).2 enough))

namespace RingTame
variable {r : Rounder} (T : RingTame r n size low high first) {m : Nat}
include T

theorem steps (count : m ≤ n) : 0 ≤ r.u * size ∧ 0 ≤ first ∧ m * (first * (1 + 2 * first)) ≤ 1 / 16 ∧ m * first ≤ 1 / 16 ∧
    m * (r.u * (size + 5)) ≤ 1 / 16 ∧ m * r.u ≤ (1 / 128 : Real) := by
  have u0 := le_of_lt (r.u_pos (K := Real)); have room := mul_nonneg u0 T.size_nonneg; have le := T.first_ge
  have f0 : 0 ≤ first := by grind_linarith
  have few := le_trans (mul_le_mul_right (natCast_le count) (mul_nonneg f0 (by grind_linarith))) T.few
  have m0 := natCast_nonneg (K := Real) m
  have := mul_le_mul_left le m0; have := mul_nonneg m0 (mul_nonneg f0 f0); have := mul_nonneg m0 room; have := mul_nonneg m0 u0
  refine ⟨room, f0, few, ?_, ?_, ?_⟩ <;> grind_linarith

theorem growth_le (count : m ≤ n) : growth (first * (1 + 2 * first)) m ≤ 1 / 15 := by
  have ⟨_, f0, few, _⟩ := T.steps count
  exact le_trans (growth_le_gamma (mul_nonneg f0 (by grind_linarith)) m (by grind_linarith))
    ((div_le_iff (by grind_linarith)).2 (by grind_linarith))

end RingTame

/-- Where the log-sum-exp `lse` of `keys` lies. -/
structure RingLse (r : Rounder) (score : ι → Real) (size : Real) (keys : List ι) (lse : Real) : Prop where
  held : r.Keeps lse
  above : ∀ k ∈ keys, score k ≤ lse
  below : exp lse ≤ 8 / 5 * exp (keys.length * (r.u * (size + 5))) * sumExp keys score

private theorem below_high {x mass : Real} (h : exp x ≤ 2 * mass) (hmass : mass ≤ exp (high - 2)) : x + 1 ≤ high := by
  have := mul_le_mul_right (one_add_le_exp 1) (exp_nonneg (high - 2))
  rw [← exp_add] at this
  have := le_of_exp_le (x := x) (y := 1 + (high - 2)) (by grind_linarith); grind_linarith

private theorem doubled {r : Rounder} (T : RingTame r n size low high first) {m : Nat} (count : m ≤ n) :
    8 / 5 * exp (m * (r.u * (size + 5))) ≤ 2 := by
  have := exp_le_of (b := 16 / 15) (T.steps count).2.2.2.2.1 (by grind_linarith) (by grind_linarith); grind_linarith

theorem RingLse.within {r : Rounder} {lse : Real} (L : RingLse r score size t.all.flatten lse) (T : RingTame r n size low high first)
    (P : RingPart r score n low high t) : exp lse ≤ 2 * sumExp t.all.flatten score ∧ low ≤ lse ∧ lse ≤ high := by
  have twice := le_trans L.below (mul_le_mul_right (doubled T P.count) (sumExp_nonneg ..))
  obtain ⟨k, hk⟩ := List.exists_mem_of_length_pos P.length_pos
  exact ⟨twice, le_trans (P.scores k hk).2 (L.above k hk), by have := below_high twice P.mass; grind_linarith⟩

variable (T : RingTame A.sum.acc n size low high first)
include T

/-- One split's log-sum-exp, and its error. -/
theorem ring_split {keys : List ι} (P : RingPart A.sum.acc score n low high (.one keys)) :
    RingLse A.sum.acc score size keys (ringLse A score (.one keys)) ∧
      |largest keys score + log (plainTotal A score keys) - ringLse A score (.one keys)| ≤
        A.sum.acc.u * (size + (high - low)) + 2 * A.sum.acc.η := by
  have full := P.some keys (by simp [Splits.all])
  obtain ⟨-, count, scores, mass⟩ := P
  simp only [Splits.all, List.flatten_singleton] at count scores mass
  obtain ⟨j, hj, top⟩ := largest_mem score full
  obtain ⟨held, deep⟩ := top ▸ scores j hj
  obtain ⟨l1, l2⟩ := plainTotal_within (score := score) T.one T.short count full
  have weights : sumOver keys (plainWeight A score keys) ≤ sumOver keys fun k => exp (score k - largest keys score) + 7 / 4 * A.sum.acc.u :=
    sumOver_le_sumOver fun k hk => by
      have := (abs_le.1 (roundedExp_error T.toOrdinary (t := score k - largest keys score)
        (by have := le_largest (score := score) hk; grind_linarith))).2
      unfold plainWeight; clear scores; grind_linarith
  rw [sumOver_add, sumOver_const] at weights
  have sum : exp (largest keys score) * (sumOver keys fun k => exp (score k - largest keys score)) = sumExp keys score :=
    (sumOver_mul_left ..).symm.trans (sumOver_congr fun k _ => (exp_eq_mul ..).symm)
  have ⟨_, _, _, _, _, few⟩ := T.steps count
  have ⟨room, _, _, _, step, _⟩ := T.steps (m := 1) (Nat.le_trans (List.length_pos_iff.2 full) count)
  have ⟨⟨_, _, _, small, tiny⟩, _, size0, low_ge, high_le, _, _, gentle, _⟩ := T
  have u0 := le_of_lt (A.sum.acc.u_pos (K := Real)); have η0 := A.sum.acc.η_pos (K := Real)
  have above (k) (hk : k ∈ keys) := le_largest (score := score) hk
  rw [Semiring.natCast_one, Semiring.one_mul] at step
  simp only [ringLse]; clear scores top
  generalize plainTotal A score keys = l, largest keys score = m at *
  have exact : exp (m + log l) ≤ 32 / 25 * sumExp keys score := by
    rw [exp_add, exp_log (by grind_linarith), ← sum, show ∀ a b : Real, 32 / 25 * (a * b) = a * (32 / 25 * b) by intros; grobner]
    exact mul_le_mul_left (by clear above sum; grind_linarith) (exp_nonneg _)
  have mass0 := sumExp_nonneg keys score
  have below := below_high (x := m + log l) (by clear above sum weights; grind_linarith) mass
  have log0 := log_nonneg l1; clear sum weights l2 few mass
  have logged := A.sum.acc.fl_error (x := log l) (m := high - low) (by clear above; grind_linarith) (by clear above; grind_linarith)
  have l0 := (A.sum.acc.rounds_fl _).nonneg log0
  generalize A.sum.acc.fl (log l) = g at *
  have added := A.sum.acc.fl_error (x := m + g) (m := size) (by clear above; grind_linarith) (by clear above; grind_linarith)
  have rises := (A.sum.acc.rounds_fl (m + g)).above m held (by clear above; grind_linarith)
  refine ⟨⟨A.sum.acc.keeps_round .., fun k hk => le_trans (above k hk) rises, ?_⟩, by clear above; rw [abs_le]; grind_linarith⟩
  have := mul_le_mul_left (a := high - low) (b := 2 * size) (by clear above; grind_linarith) u0
  rw [exp_eq_mul (m + log l)]
  refine le_trans (mul_le_mul exact (exp_le_of (d := 1 / 5) (b := 5 / 4) (by clear above; grind_linarith) (by grind_linarith)
    (by grind_linarith)) (exp_nonneg _) (exp_nonneg _)) ?_
  have := mul_le_mul_right (one_le_exp (mul_nonneg (natCast_nonneg keys.length) (mul_nonneg u0 (b := size + 5) (by grind_linarith)))) mass0
  clear above added logged; grind_linarith

private theorem ring_step (P : RingPart A.sum.acc score n low high (.join left right))
    (a : RingLse A.sum.acc score size left.all.flatten (ringLse A score left))
    (b : RingLse A.sum.acc score size right.all.flatten (ringLse A score right)) :
    RoundedMerge A.sum.acc size (ringLse A score left) (ringLse A score right) (ringLse A score (.join left right)) := by
  have ⟨first, deep, _⟩ := a.within T P.parts.1; have second := (b.within T P.parts.2).1
  refine roundedMerge T.toOrdinary a.held b.held (le_trans T.low_ge deep) (le_trans (below_high ?_ P.mass) T.high_le)
  rw [exp_log (by have := exp_pos (ringLse A score left); have := exp_pos (ringLse A score right); grind_linarith), Splits.keys_join,
    sumExp_append]
  grind_linarith

theorem ring_lse (P : RingPart A.sum.acc score n low high t) : RingLse A.sum.acc score size t.all.flatten (ringLse A score t) := by
  induction t with
  | one keys => simpa only [Splits.all, List.flatten_singleton] using (ring_split T P).1
  | join left right ihl ihr =>
    have a := ihl P.parts.1; have b := ihr P.parts.2; have step := ring_step T P a b
    rw [Splits.keys_join]
    refine ⟨A.sum.acc.keeps_round .., List.forall_mem_append.2 ⟨fun k hk => le_trans (a.above k hk) step.left_le,
      fun k hk => le_trans (b.above k hk) step.right_le⟩, le_trans step.exp_le ?_⟩
    have x0 := le_trans (abs_nonneg _) step.error
    have grown {ks : List ι} {lse : Real} {more : Nat} (L : RingLse A.sum.acc score size ks lse) (fewer : ks.length + 1 ≤ more) :
        exp lse * exp (A.sum.acc.u * (size + 5)) ≤ 8 / 5 * exp (more * (A.sum.acc.u * (size + 5))) * sumExp ks score := by
      have := mul_le_mul_right (exp_le_exp (mul_le_mul_right (natCast_le fewer) x0))
        (mul_nonneg (a := 8 / 5) (by grind_linarith) (sumExp_nonneg ks score))
      rw [Semiring.natCast_add, Semiring.natCast_one, Semiring.right_distrib, Semiring.one_mul, exp_add] at this
      exact le_trans (mul_le_mul_right L.below (exp_nonneg _)) (le_trans (le_of_eq (by grobner)) (le_trans this (le_of_eq (by grobner))))
    have := P.parts.1.length_pos; have := P.parts.2.length_pos
    rw [Semiring.right_distrib, sumExp_append, Semiring.left_distrib (8 / 5 * _), List.length_append]
    exact OrderedAdd.add_le_add (grown a (by omega)) (grown b (by omega))

theorem ring_merge (P : RingPart A.sum.acc score n low high (.join left right)) :
    RoundedMerge A.sum.acc size (ringLse A score left) (ringLse A score right) (ringLse A score (.join left right)) :=
  ring_step T P (ring_lse T P.parts.1) (ring_lse T P.parts.2)

private theorem ring_factors (P : RingPart A.sum.acc score n low high (.join left right)) :
    |roundedExp A.sum.acc (ringLse A score left - ringLse A score (.join left right)) +
      roundedExp A.sum.acc (ringLse A score right - ringLse A score (.join left right)) - 1| ≤ first * (1 + 2 * first) :=
  (ring_merge T P).factors T.toOrdinary T.first_ge (by
    have := (T.steps (m := 1) (Nat.le_trans P.length_pos P.count)).2.2.2.1; rw [Semiring.natCast_one] at this; grind_linarith)

omit T in
private theorem mixed {α β x y c X Y : Real} (α0 : 0 ≤ α) (β0 : 0 ≤ β) (sum : |α + β - 1| ≤ c) (hx : |x - 1| ≤ X) (hy : |y - 1| ≤ Y) :
    |α * x + β * y - 1| ≤ α * X + β * Y + c := by
  rw [show α * x + β * y - 1 = α * (x - 1) + β * (y - 1) + (α + β - 1) by grobner]
  exact le_trans (abs_add ..) (OrderedAdd.add_le_add (le_trans (abs_add ..) (OrderedAdd.add_le_add
    (abs_mul_le (le_of_eq (abs_of_nonneg α0)) hx) (abs_mul_le (le_of_eq (abs_of_nonneg β0)) hy))) sum)

/-- Each merge costs the total no more than its two factors miss one by. -/
theorem ringTotal_error (P : RingPart A.sum.acc score n low high t) :
    |ringTotal A score t - 1| ≤ growth (first * (1 + 2 * first)) (t.all.flatten.length - 1) := by
  have c0 : 0 ≤ first * (1 + 2 * first) := have f0 := (T.steps (Nat.le_refl _)).2.1; mul_nonneg f0 (by grind_linarith)
  induction t with
  | one keys => rw [ringTotal, show (1 : Real) - 1 = 0 by grobner, abs_zero]; exact growth_nonneg c0 _
  | join left right ihl ihr =>
    have := P.parts.1.length_pos; have := P.parts.2.length_pos
    obtain ⟨m, count⟩ : ∃ m, left.all.flatten.length + right.all.flatten.length - 1 = m + 1 :=
      ⟨_, (Nat.succ_pred_eq_of_pos (by omega)).symm⟩
    have sum := ring_factors T P
    rw [Splits.keys_join, List.length_append, count, growth_succ, ringTotal]
    refine le_trans (mixed (roundedExp_nonneg ..) (roundedExp_nonneg ..) sum
      (le_trans (ihl P.parts.1) (growth_mono (n := m) c0 (le_refl _) (by omega)))
      (le_trans (ihr P.parts.2) (growth_mono (n := m) c0 (le_refl _) (by omega)))) ?_
    have := mul_le_mul_right (abs_le.1 sum).2 (growth_nonneg c0 m)
    clear ihl ihr sum count; unfold compound; generalize first * (1 + 2 * first) = c at *; grind_linarith

theorem ringTotal_near (P : RingPart A.sum.acc score n low high t) : |ringTotal A score t - 1| ≤ 1 / 15 :=
  le_trans (ringTotal_error T P) (T.growth_le (Nat.le_trans (Nat.sub_le ..) P.count))

/-- The part `heavy`, which holds the key `j`, takes in another. -/
private theorem ring_take {heavy light : Splits (List ι)} {j : ι} {X : Real} (P : RingPart A.sum.acc score n low high (.join heavy light))
    (hj : j ∈ heavy.all.flatten) (ih : |ringTotal A score heavy - 1| ≤ X) :
    |ringTotal A score (.join heavy light) - 1| ≤ X + A.sum.acc.u + 16 * (sumExp light.all.flatten score * exp (-score j)) := by
  have ⟨twice, deep, _⟩ := (ring_lse T P.parts.2).within T P.parts.2
  have share := mul_le_mul twice (exp_le_exp (x := -ringLse A score heavy) (y := -score j)
    (by have := (ring_lse T P.parts.1).above j hj; grind_linarith)) (exp_nonneg _) (exp_nonneg _)
  rw [← exp_add, ← Ring.sub_eq_add_neg] at share
  have u0 := A.sum.acc.u_pos (K := Real); have X0 := le_trans (abs_nonneg _) ih
  rcases le_total (a := ringLse A score heavy) (b := ringLse A score light) with le | le
  · have := one_le_exp (x := ringLse A score light - ringLse A score heavy) (by grind_linarith)
    exact le_trans (ringTotal_near T P) (by grind_linarith)
  have step := ring_merge T P
  have ⟨small, large⟩ := step.light_factors T.toOrdinary le (by have := ((ring_lse T P).within T P).2.2; grind_linarith) T.gentle T.tiny
  have one := roundedExp_le_one (t := ringLse A score heavy - ringLse A score (.join heavy light)) T.one
    (by have := step.left_le; grind_linarith)
  have β0 := roundedExp_nonneg A.sum.acc (ringLse A score light - ringLse A score (.join heavy light))
  have := mul_le_mul_right one X0
  rw [ringTotal]
  refine le_trans (mixed (c := A.sum.acc.u + 7 * exp (ringLse A score light - ringLse A score heavy)) (roundedExp_nonneg ..) β0
    (by rw [abs_le]; grind_linarith) ih (ringTotal_near T P.parts.2)) (by grind_linarith)

/-- Where key `j` has nearly all the weight, each merge costs one rounding, and a multiple of the weight that it takes in. -/
theorem ringTotal_heavy {j : ι} (P : RingPart A.sum.acc score n low high t) (hj : j ∈ t.all.flatten) :
    |ringTotal A score t - 1| ≤ (t.all.flatten.length - 1) * A.sum.acc.u + 16 * (sumExp t.all.flatten score * exp (-score j) - 1) := by
  have u0 := le_of_lt (A.sum.acc.u_pos (K := Real))
  have once {t : Splits (List ι)} (P : RingPart A.sum.acc score n low high t) := mul_le_mul_right (natCast_le (K := Real) P.length_pos) u0
  induction t with
  | one keys =>
    have := once P; have := mul_le_mul_right (le_sumOver (f := fun k => exp (score k)) (fun _ _ => exp_nonneg _) hj) (exp_nonneg (-score j))
    rw [exp_mul_exp_neg, ← sumExp] at this
    rw [ringTotal, show (1 : Real) - 1 = 0 by grobner, abs_zero]; clear once; grind_linarith
  | join left right ihl ihr =>
    have := once P.parts.1; have := once P.parts.2; clear once
    rw [Splits.keys_join] at hj ⊢; rw [sumExp_append, List.length_append, Semiring.natCast_add]
    rcases List.mem_append.1 hj with hj | hj
    · exact le_trans (ring_take T P hj (ihl P.parts.1 hj)) (by clear ihl ihr; grind_linarith)
    have perm : (Splits.join right left).all.Perm (Splits.join left right).all := List.perm_append_comm
    have swapped : RingPart A.sum.acc score n low high (.join right left) := ⟨fun s hs => P.some s (perm.subset hs),
      perm.flatten.length_eq ▸ P.count, fun k hk => P.scores k (perm.flatten.subset hk),
        le_trans (le_of_eq (sumOver_perm perm.flatten _)) P.mass⟩
    rw [show ringTotal A score (.join left right) = ringTotal A score (.join right left) by
      simp only [ringTotal, ringLse, roundedLogAddExp_comm _ (ringLse A score left)]; exact AddCommMonoid.add_comm ..]
    exact le_trans (ring_take T swapped hj (ihr P.parts.2 hj)) (by clear ihl ihr perm; grind_linarith)

end PyBounds
