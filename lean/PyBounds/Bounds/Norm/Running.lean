import PyBounds.Bounds.Norm.Forward
/-! The kernels of `Norm/Program` that use Welford's update or merge blocks meet the model of `layer_norm`, from the row to the output.

Three things need an argument. A rounded update never carries the mean past the new value. An underflow in one factor of its
increment is not amplified by the other. And the increments number at most `incrementCount`. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type} {r : Rounder} {floor a b c old new : Real}

/-! ## One update -/
namespace Rounder

private theorem Rounds.abs_le (h : r.Rounds a b) (keeps : r.Keeps c) (le : |a| ≤ |c|) : |b| ≤ |c| := by
  have neg : r.Keeps (-c) := ⟨keeps.1.neg, fun flushes => (keeps.2 flushes).imp (by grind only) (by rw [abs_neg]; exact id)⟩
  have both : r.Keeps |c| ∧ r.Keeps (-|c|) := by
    unfold abs; split <;> first | exact ⟨keeps, neg⟩ | exact ⟨neg, (AddCommGroup.neg_neg c).symm ▸ keeps⟩
  have ⟨low, high⟩ := PyBounds.abs_le.1 le
  exact PyBounds.abs_le.2 ⟨h.above _ both.2 low, h.below _ both.1 high⟩

private theorem eta_le (r : Rounder) : (r.η : Real) ≤ r.format.minNormal :=
  pow2_le_pow2 (by have := r.format.leastExponent_le; split <;> (try split) <;> omega)

/-- A subnormal difference is exact, or is flushed. -/
private theorem small_difference (ha : r.Keeps a) (hb : r.Keeps b) (small : |a - b| < r.format.minNormal) : |r.fl (a - b)| ≤ |a - b| := by
  have holds : r.format.Representable (a - b) := ⟨_, Int.le_refl _, ha.1.onGrid.sub hb.1.onGrid,
    le_trans (le_of_lt small) (pow2_le_pow2 (by unfold Format.leastExponent; omega))⟩
  unfold fl round; rw [r.format.round_fixes _ holds]; split
  · rw [Format.flush, if_pos small, abs_zero]; exact abs_nonneg _
  · exact le_refl _

/-- The step of an update is no longer than the difference that it is a share of. -/
private theorem step_le (hold : r.Keeps old) (hnew : r.Keeps new) (fine : r.u ≤ (1 / 16 : Real)) (low : 0 ≤ c) (high : c ≤ 17 / 32) :
    |r.fl (r.fl (new - old) * c)| ≤ |new - old| ∧ |r.fl (r.fl (new - old) * c)| ≤ 2 / 3 * |new - old| + r.format.minNormal := by
  have small := small_difference hnew hold
  generalize new - old = p at *
  have grows (y : Real) (normal : r.format.minNormal ≤ |y|) : |r.fl y| ≤ 17 / 16 * |y| := by
    have := (r.rounds_fl y).normal normal; have := abs_le_add (r.fl y) y; have := mul_le_mul_right fine (abs_nonneg y)
    clear small; grind only
  have product : |r.fl p * c| ≤ |r.fl p| * (17 / 32) := abs_mul_le (le_refl _) (by rwa [abs_of_nonneg low])
  have pos := r.format.minNormal_pos (K := Real)
  have := (r.rounds_fl (r.fl p * c)).abs_le (c := r.fl p) (r.keeps_round _ p)
  have := (r.rounds_fl (r.fl p * c)).abs_le (c := r.format.minNormal)
    ⟨r.format.representable_minNormal, fun _ => .inr (le_of_eq (abs_of_nonneg (le_of_lt pos)).symm)⟩
  rw [abs_of_nonneg (le_of_lt pos)] at this
  have := grows p; have := grows (r.fl p * c); have := abs_nonneg p; have := abs_nonneg (r.fl p)
  clear grows fine; grind only

/-- So the new mean lies between the old mean and the new value. -/
private theorem between (hold : r.Keeps old) (hnew : r.Keeps new) (fine : r.u ≤ (1 / 16 : Real)) (low : 0 ≤ c) (high : c ≤ 17 / 32) :
    let mean := r.fl (old + r.fl (r.fl (new - old) * c))
    old ≤ mean ∧ mean ≤ new ∨ new ≤ mean ∧ mean ≤ old := by
  have size := (step_le hold hnew fine low high).1
  have first := r.rounds_fl (new - old); have second := r.rounds_fl (r.fl (new - old) * c)
  have last := r.rounds_fl (old + r.fl (r.fl (new - old) * c))
  by_cases rises : old ≤ new
  · have := second.nonneg (mul_nonneg (first.nonneg (by clear size; grind only)) low)
    exact .inl ⟨last.above _ hold (by clear size; grind only), last.below _ hnew (by grind only [abs])⟩
  · have := second.below 0 r.keeps_zero (Semiring.zero_mul c ▸ mul_le_mul_right (first.below 0 r.keeps_zero (by clear size; grind only)) low)
    exact .inr ⟨last.above _ hnew (by grind only [abs]), last.below _ hold (by clear size; grind only)⟩

/-- Two values of a format that differ by little are both small. -/
private theorem close_values (ha : r.Keeps a) (hb : r.Keeps b) (ne : a - b ≠ 0) : r.u * |a| ≤ 2 * |a - b| ∨ r.u * |b| ≤ 2 * |a - b| := by
  have size {y : Real} {e : Int} (le : |y| ≤ pow2 (e + r.format.precision)) (grid : OnGrid e (a - b)) : r.u * |y| ≤ 2 * |a - b| := by
    have := mul_le_mul_left le (le_of_lt r.u_pos)
    have most : r.u * pow2 (e + r.format.precision) ≤ (pow2 (e + 1) : Real) := by
      rw [u, ← pow2_add]; exact pow2_le_pow2 (by split <;> omega)
    rw [pow2_succ] at most; have := grid.step_le_abs ne; grind only
  obtain ⟨e, _, ga, sa⟩ := ha.1; obtain ⟨f, _, gb, sb⟩ := hb.1
  exact (Int.le_total e f).imp (fun le => size sa (ga.sub (gb.mono le))) fun le => size sb ((ga.mono le).sub gb)

/-- If the new mean is a subnormal distance from the new value, the old mean was near it too. -/
private theorem came_from_near (hold : r.Keeps old) (hnew : r.Keeps new) (fine : r.u ≤ (1 / 16 : Real)) (low : 0 ≤ c) (high : c ≤ 17 / 32) :
    let mean := r.fl (old + r.fl (r.fl (new - old) * c))
    new - mean ≠ 0 → |new - mean| < r.format.minNormal → |new - old| ≤ 32 * r.format.minNormal := by
  have step := (step_le hold hnew fine low high).2
  generalize r.fl (r.fl (new - old) * c) = s at *
  have close := close_values (b := r.fl (old + s)) hnew (r.keeps_round _ _)
  have error := (r.rounds_fl (old + s)).error_le (le_refl _) r.eta_le (abs_le_add _ (r.fl (old + s)))
  generalize r.fl (old + s) = mean at *
  intro _ ne small; replace close := close ne
  have := mul_le_mul_left (abs_le_add mean new) (le_of_lt r.u_pos)
  have := mul_le_mul_right fine (abs_nonneg (new - mean)); have := mul_le_mul_right fine (abs_nonneg (mean - (old + s)))
  have : |new - old| ≤ |new - mean| + |mean - (old + s)| + |s| := by
    rw [show new - old = new - mean + (mean - (old + s)) + s by grobner]
    exact le_trans (abs_add ..) (OrderedAdd.add_le_add (abs_add ..) (le_refl _))
  have := abs_nonneg (new - mean)
  rw [abs_sub_comm mean new] at *; rw [abs_sub_comm (old + s)] at error
  clear ne fine; grind only

/-- The product of two rounded factors, where an underflow in the lesser is not amplified by the greater. -/
private theorem product (hfloor : r.η ≤ r.u * floor) (high : floor ≤ 1) (lesser : |b| ≤ |a|)
    (near : b ≠ 0 → |b| < r.format.minNormal → |a| ≤ 1) : Perturbs (growth r.u 3) floor (a * b) (r.fl a * r.fl b) := by
  have u0 := le_of_lt (r.u_pos (K := Real)); have low := r.floor_nonneg hfloor
  by_cases zero : b = 0
  · rw [zero, (r.rounds_fl (0 : Real)).zero, Semiring.mul_zero, Semiring.mul_zero]
    exact (Perturbs.refl 0).widen low (growth_nonneg u0 3)
  refine ⟨growth_nonneg u0 3, ?_, fun h => absurd ?_ zero⟩
  case refine_2 => have := abs_nonneg b; clear near hfloor; grind only [abs]
  have ab := mul_nonneg (abs_nonneg a) (abs_nonneg b); have uu := mul_nonneg u0 u0; have uuu := mul_nonneg uu u0
  have := mul_nonneg u0 ab; have := mul_nonneg uu ab; have := mul_nonneg uuu ab
  have uf := mul_nonneg u0 low; have uuf := mul_nonneg uu low; have := mul_nonneg uuu low
  rw [abs_mul, show growth (r.u : Real) 3 = 3 * r.u + 3 * (r.u * r.u) + r.u * r.u * r.u by unfold growth; grobner]
  by_cases normal : r.format.minNormal ≤ |b|
  · refine le_trans (product_carry ((r.rounds_fl a).normal (le_trans normal lesser)) ((r.rounds_fl b).normal normal) (le_refl _) (le_refl _)) ?_
    unfold productCarry; clear near hfloor zero; grind only
  have one := near zero (not_le.1 normal)
  refine le_trans (product_carry (Perturbs.of_rounds (r.rounds_fl a) hfloor).error (Perturbs.of_rounds (r.rounds_fl b) hfloor).error
    (le_refl _) (le_refl _)) ?_
  have := mul_le_mul_left one uf; have := mul_le_mul_left (le_trans lesser one) uf
  have := mul_le_mul_left one uuf; have := mul_le_mul_left (le_trans lesser one) uuf; have := mul_le_mul_left high uuf
  unfold productCarry; clear near hfloor zero normal; grind only

end Rounder

/-! ## A whole walk -/

/-- `total` is a sum in some bracketing of at most `n` increments, each within `cost` of its own. Those add up to `exact`. -/
private def Increments (r : Rounder) (cost floor : Real) (n : Nat) (exact total : Real) : Prop :=
  ∃ order : Bracket (Real × Real), order.indices.length ≤ n ∧ (∀ p ∈ order.indices, Perturbs cost floor |p.1| p.2) ∧
    exact = (sumOver order.indices fun p => |p.1|) ∧ total = order.eval r Prod.snd

namespace Increments
variable {cost s t : Real} {m n : Nat}

private theorem zero : Increments r cost floor 0 0 0 := ⟨.zero, .refl, nofun, rfl, rfl⟩

private theorem term (fused : Bool) (sign : 0 ≤ a) (near : Perturbs cost floor a b) :
    Increments r cost floor 1 a (if fused then b else r.fl b) :=
  ⟨.term (a, b) fused, .refl, List.forall_mem_singleton.2 ((abs_of_nonneg sign).symm ▸ near),
    by rw [Bracket.indices, sumOver_cons, sumOver_nil, Semiring.add_zero, abs_of_nonneg sign], rfl⟩

private theorem add : Increments r cost floor m a s → Increments r cost floor n b t → Increments r cost floor (m + n) (a + b) (r.fl (s + t))
  | ⟨left, few, each, exact, total⟩, ⟨right, few', each', exact', total'⟩ =>
    ⟨.add left right, by rw [Bracket.indices, List.length_append]; omega, List.forall_mem_append.2 ⟨each, each'⟩,
      by rw [Bracket.indices, sumOver_append, exact, exact'], by rw [total, total']; rfl⟩

private theorem bracket {exact rounded : ι → Real} (sign : ∀ k, 0 ≤ exact k) (near : ∀ k, Perturbs cost floor (exact k) (rounded k))
    (order : Bracket ι) : Increments r cost floor order.indices.length (sumOver order.indices exact) (order.eval r rounded) := by
  induction order with
  | zero => exact zero
  | term k fused => rw [Bracket.indices, sumOver_cons, sumOver_nil, Semiring.add_zero]; exact term fused (sign k) (near k)
  | add _ _ left right => rw [Bracket.indices, List.length_append, sumOver_append]; exact left.add right

end Increments

open NormProgram
variable {P : NormProgram} {A : NormKernel} {W : WelfordKernel} {ks : List ι} {x : ι → Real} {walk : Walk ι}

private theorem Walk.length_pos (proper : walk.Proper) : 0 < walk.indices.length := by
  induction walk with
  | single => exact Nat.one_pos
  | block => exact Nat.lt_of_succ_lt proper
  | update => simp [indices]
  | merge _ _ _ left => rw [indices, List.length_append]; have := left proper.1; omega

private theorem keeps_mean (held : ∀ k ∈ walk.indices, P.acc.Keeps (x k)) : P.acc.Keeps (P.runningMean x walk) := by
  cases walk with
  | single k => exact held k (.head _)
  | merge _ _ blend => cases blend <;> exact P.acc.keeps_round ..
  | _ => exact P.acc.keeps_round ..

variable (meets : P.Meets A) (runs : P.Runs A W)
include meets runs

private theorem covered : P.acc.η ≤ P.acc.u * W.floor := meets.u_eq ▸ runs.formats.acc.eta_le

private theorem rounds (y : Real) : Perturbs A.u W.floor y (P.acc.fl y) := meets.u_eq ▸ .of_rounds (P.acc.rounds_fl y) (covered meets runs)

/-- Either blend of two means. -/
@[witness Blends] theorem blends_rounded {m n : Nat} (hm : 0 < m) (hn : 0 < n) (short : P.acc.format.minNormal * ((m + n : Nat) : Real) ≤ 1)
    (left right : Real) (blend : Blend) : Blends A.u A.division W.floor (n / (m + n)) left right (P.blend m n left right blend) := by
  have low := P.acc.floor_nonneg (covered meets runs); have step := rounds meets runs
  have part {y z : Real} {k : Nat} (h : Perturbs A.u W.floor y z) (some : 0 < k) (le : k ≤ m + n) :
      Perturbs (shareCost A.u A.division) W.floor (y * (k / (m + n))) (P.acc.fl (z * P.share k (m + n))) := by
    rw [← Semiring.natCast_add]
    exact ((h.share (share_close meets some le short) low).trans (step _)).widen low (le_of_eq (by unfold shareCost growth compound; grobner))
  have same (y : Real) : Perturbs A.u W.floor y y := (Perturbs.refl y).widen low (step y).relative_nonneg
  cases blend
  · exact .shift (part (step _) hn (by omega)) (step _)
  refine .weigh ?_ (part (same _) hn (by omega)) (step _)
  rw [show (1 - n / (m + n) : Real) = m / (m + n) by
    have : (m : Real) + n ≠ 0 := by
      have := natCast_le (K := Real) (m := 1) hm; have := natCast_nonneg (K := Real) n; clear part same step short; grind only
    clear part same step short; generalize (m : Real) = a, (n : Real) = b at *; grind only]
  exact part (same _) hm (by omega)

private theorem increment_cost {ρ floor : Real} {count : Nat} (h : Perturbs ρ floor a b) (low : 0 ≤ floor) (more : floor ≤ W.floor * count)
    (steps : Nat) (few : steps ≤ 5) (cost : ρ = growth A.u steps ∨ ρ = compound A.division (growth A.u steps)) :
    Perturbs (incrementCost A.u A.division) (W.floor * count) a b := by
  have u0 := (rounds meets runs 0).relative_nonneg; have d0 := division_nonneg meets
  have le {d : Real} (d0 : 0 ≤ d) (le : d ≤ A.division) :=
    compound_mono d0 (growth_nonneg u0 steps) le (growth_mono u0 (le_refl _) few)
  refine h.widen low ?_ more
  rw [incrementCost, inSteps, show compound A.u 0 = A.u by unfold compound; grobner]
  obtain rfl | rfl := cost
  · exact le_trans (le_of_eq (by unfold compound; grobner)) (le (le_refl 0) d0)
  · exact le d0 (le_refl _)

/-- A rounded update does not carry the mean past the new value, and its rounded increment is as the model has it. -/
private theorem update {m : Nat} (hm : 0 < m) (short : P.acc.format.minNormal * ((m + 1 : Nat) : Real) ≤ 1) (hold : P.acc.Keeps old)
    (hnew : P.acc.Keeps new) : let mean := P.blend m 1 old new .shift
    0 ≤ (new - old) * (new - mean) ∧
      Perturbs (growth A.u 3) W.floor ((new - old) * (new - mean)) (P.acc.fl (new - old) * P.acc.fl (new - mean)) := by
  obtain ⟨close, low, -⟩ := share_close meets Nat.one_pos (Nat.le_add_left 1 m) short
  have half : ((1 : Nat) / (m + 1 : Nat) : Real) ≤ 1 / 2 := by
    have := natCast_le (K := Real) (Nat.succ_le_succ hm)
    exact div_le_div (le_of_eq Semiring.natCast_one) (by grind only) (by grind only) (by clear short close low; grind only)
  have error := abs_le.1 close.error; rw [abs_of_nonneg low] at error
  have := mul_le_mul_right runs.division_le low
  have c0 : 0 ≤ P.share 1 (m + 1) := by clear short; grind only
  have c1 : P.share 1 (m + 1) ≤ 17 / 32 := by clear short; grind only
  have fine := meets.u_eq ▸ runs.u_le
  have between := Rounder.between hold hnew fine c0 c1; have near := Rounder.came_from_near hold hnew fine c0 c1
  simp only [NormProgram.blend] at between near ⊢
  clear short close low half error this c0 c1 fine
  generalize P.acc.fl (old + _) = mean at *
  refine ⟨?_, meets.u_eq ▸ Rounder.product (covered meets runs) runs.floor_le (by clear near; grind only [abs])
    fun ne small => le_trans (near ne small) (by have := runs.range; clear near between; grind only)⟩
  clear near; obtain h | h := between
  · exact mul_nonneg (by grind only) (by grind only)
  · have := mul_nonneg (a := old - new) (b := mean - new) (by grind only) (by grind only); grind only

private theorem walked {count : Nat} (short : P.acc.format.minNormal * (count : Real) ≤ 1) (proper : walk.Proper)
    (fits : walk.indices.length ≤ count) (held : ∀ k ∈ walk.indices, P.acc.Keeps (x k)) :
    ∃ n squares, n < incrementCount walk.indices.length ∧
      Welford A.u A.division W.floor W.passing x walk.indices (P.runningMean x walk) squares ∧
      Increments P.acc (incrementCost A.u A.division) (W.floor * count) n squares (P.runningSquares x walk) := by
  have low := P.acc.floor_nonneg (covered meets runs); have step := rounds meets runs
  have shorter {n : Nat} (le : n ≤ count) := le_trans (mul_le_mul_left (natCast_le le) (le_of_lt P.acc.format.minNormal_pos)) short
  have wider : W.floor ≤ W.floor * count := by
    simpa only [Semiring.natCast_one, Semiring.mul_one] using
      mul_le_mul_left (natCast_le (m := 1) (Nat.le_trans (Walk.length_pos proper) fits)) low
  have square (y : Real) : Perturbs (growth A.u 2) W.floor (y * y) (P.acc.fl y * P.acc.fl y) := meets.u_eq ▸
    (P.acc.rounds_fl y).squared (covered meets runs) low runs.floor_le (le_trans (P.acc.minNormal_le (covered meets runs)) runs.floor_le)
  induction walk with
  | single k => exact ⟨0, _, by simp [Walk.indices, incrementCount], .single k, .zero⟩
  | block order =>
    have two : 2 ≤ order.indices.length := proper
    have share := share_close meets Nat.one_pos (Nat.le_of_succ_le two) (shorter fits); rw [Semiring.natCast_one] at share
    refine ⟨order.indices.length, _, by simp only [Walk.indices, incrementCount]; omega, .block two runs.formats (P.sums (.refl _) x) ?_,
      .bracket (fun _ => square_nonneg _) (fun _ => increment_cost meets runs (square _) low wider 2 (by decide) (.inl rfl)) order⟩
    rw [show ∀ a n : Real, a / n = a * (1 / n) by clear shorter short square step wider share; intros; grind only]
    exact (Perturbs.of_factor share.1 low _).trans (step _)
  | update earlier k ih =>
    rw [Walk.indices, List.forall_mem_append] at held; rw [Walk.indices, List.length_append] at fits ⊢
    obtain ⟨n, _, few, run, added⟩ := ih proper (by omega) held.1
    have some := Walk.length_pos (walk := earlier) proper
    have blend := blends_rounded meets runs some Nat.one_pos (shorter fits) (P.runningMean x earlier) (x k) .shift
    rw [Semiring.natCast_one] at blend
    obtain ⟨sign, near⟩ := update meets runs some (shorter fits) (keeps_mean held.1) (held.2 k (.head _))
    exact ⟨n + 1, _, by simp only [incrementCount, List.length_singleton] at few ⊢; omega, run.update k blend sign,
      added.add (.term false sign (increment_cost meets runs near low wider 3 (by decide) (.inl rfl)))⟩
  | merge left right blend l r =>
    rw [Walk.indices, List.forall_mem_append] at held; rw [Walk.indices, List.length_append] at fits ⊢
    obtain ⟨m, _, few, first, s⟩ := l proper.1 (by omega) held.1; obtain ⟨n, _, few', second, t⟩ := r proper.2 (by omega) held.2
    have some := Walk.length_pos proper.2
    have share := share_close meets some (Nat.le_add_left ..) (shorter fits); rw [Semiring.natCast_add] at share
    have room := le_trans low wider
    have near := ((((square (P.runningMean x right - P.runningMean x left)).trans (step _)).scale (natCast_nonneg left.indices.length)
      (mul_le_mul_left (natCast_le (Nat.le_trans (Nat.le_add_right ..) fits)) low)).trans ((step _).widen low (le_refl _) wider)).share share room
    refine ⟨m + n + 1, _, by simp only [incrementCount] at few few' ⊢; omega,
      first.merge second (blends_rounded meets runs (Walk.length_pos proper.1) some (shorter fits) _ _ blend),
      (s.add t).add (.term false (mul_nonneg (mul_nonneg (natCast_nonneg _) share.2.1) (square_nonneg _)) ?_)⟩
    rw [show ∀ a s d : Real, a * s * d = d * a * s by intros; grobner]
    exact increment_cost meets runs near room (le_refl _) 4 (by decide) (.inr (by unfold growth compound; grobner))

variable (covers : P.Covers walk.indices ks) (proper : walk.Proper) (held : ∀ k ∈ ks, P.acc.Keeps (x k))
include covers proper held

/-- Any walk meets the model of Welford's method. The row is held in the accumulator's format. -/
@[witness Welford] theorem welford_by_walk : ∃ squares, Welford A.u A.division W.floor W.passing x ks (P.runningMean x walk) squares :=
  have ⟨_, _, _, run, _⟩ := walked meets runs covers.short proper (Nat.le_of_eq covers.perm.length_eq) fun k hk => held k (covers.perm.subset hk)
  ⟨_, run.reorder covers.perm⟩

/-- And so does its sum of squared deviations. -/
@[witness NormKernel.Deviations] theorem deviations_by_increments : A.Deviations W ks x (P.runningSquares x walk) := by
  obtain ⟨n, _, few, run, order, length, each, rfl, total⟩ :=
    walked meets runs covers.short proper (Nat.le_of_eq covers.perm.length_eq) fun k hk => held k (covers.perm.subset hk)
  have added := order.sums (s := { acc := P.acc, partials := P.partials }) Prod.snd (.refl _) rfl nofun
  rw [← total, ← meets.sum_eq] at added; rw [covers.perm.length_eq] at few
  generalize order.indices = pairs at *
  have numbered : (List.range pairs.length).map (pairs.getD · (0, 0)) = pairs := List.ext_getElem (by simp) (by simp +contextual)
  rw [← numbered] at run each added
  rw [sumOver_map] at run; rw [List.forall_mem_map] at each
  exact .welford runs.allowed (run.reorder covers.perm) (by rw [List.length_range]; omega) each
    (by simpa only [Sums, sumTerms, List.map_map, Function.comp_def] using added)

/-- `layer_norm` by Welford's update, by merged blocks, or by any mixture of the two, from the row to the output. -/
@[witness LayerNorm] theorem layer_norm_by_walk {eps : Real} {root : Root} (w b : Real) (i : ι) (form : LayerForm) :
    let mean := P.step (P.runningMean x walk)
    let t := P.radicand ks.length eps (P.runningSquares x walk)
    P.NormalRoot t root → LayerNorm A W ks x w b eps i (P.layerOutput (x i) mean (P.scale t root) w b form) := fun normal =>
  have ⟨_, run⟩ := welford_by_walk meets runs covers proper held
  layer_output meets (mean_kept meets runs.allowed run)
    ⟨_, deviations_by_increments meets runs covers proper held, normalises_rounded meets covers normal⟩ ..

-- The hypotheses can be met: here by float32 that flushes, with partial sums in bfloat16.
example (divide : Real → Real → Real) (callSqrt callRsqrt : Real → Real) (root floor : Real) :
    let acc : Rounder := { format := .float32, flush := true }
    let partials : Rounder := { format := .bfloat16 }
    Runs { acc, partials, divide, callSqrt, callRsqrt } { sum := { acc, partials }, u := acc.u, v := 0, division := acc.u, root, floor }
      { allowed := True, floor := pow2 (-102), passing := growth partials.u 1 } := by
  have small {e : Int} (le : e ≤ -5) : (pow2 e : Real) ≤ 1 / 32 := by
    have := pow2_le_pow2 (K := Real) (a := e + (5 : Nat)) (b := 0) (by omega)
    rw [pow2_add, pow2_natCast, pow2_zero] at this; grind only
  have fits {a b c : Int} (le : a ≤ b + c) : (pow2 a : Real) ≤ pow2 b * pow2 c := pow2_add (K := Real) b c ▸ pow2_le_pow2 le
  have fine : (pow2 (-24) : Real) ≤ 1 / 16 := le_trans (small (by decide)) (by grind only)
  exact ⟨trivial, ⟨⟨le_refl _, fits (a := -126) (b := -24) (by decide)⟩, nofun, by rintro _ ⟨⟩; exact ⟨⟨le_refl _, fits (by decide)⟩, le_refl _⟩⟩,
    le_trans (small (by decide)) (by grind only), fine, fine, small (e := -126) (by decide)⟩

end PyBounds
