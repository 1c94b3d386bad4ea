import PyBounds.Bounds.Attention.Ring
import PyBounds.Bounds.Attention.Routines
import PyBounds.Bounds.Attention.Whole
/-! The kernels of `Programs.lean` meet the model `Attention`, from their inputs to their output. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}
variable {δ : Type} {c : AttentionConstants} {m : AttentionMeasures} {dots sum : Summation} {probabilities : Rounder} {j : ι}
  {dims : List δ} {exact held : AttentionInputs ι δ} {scoreDot : DotRoutine δ} {dot : DotRoutine ι}

/-- FlashAttention: in either base, with or without a soft cap, over any splits and blocks of the keys, with a maximum that may
lag, splits that are stored in `partials`, and products by any routine. `FlashChoices.rounded_meet`, `loopDot_meets` and
`unitDot_meets` give such routines. -/
@[witness Attention] theorem attention_flash {S : ScoreKernel} {A : AttentionKernel} {C : FlashChoices ι} {merges scale cap : Real}
    (t : Splits (List (List ι))) (distinct : t.all.flatten.flatten.Nodup) (some : ∀ s ∈ t.all, s ≠ [] ∧ ∀ b ∈ s, b ≠ [])
    (scores : S.AdmitsRounding A.sum.acc scale cap) (products : scoreDot.Meets S.sum S.least S.least) (routines : C.Meet A)
    (base : C.unit = 1 ∨ C.unit = log 2) (sane : A.Sane) (merges_nonneg : 0 ≤ merges) :
    Attention S A merges scale cap t.all.flatten.flatten dims held
      (flashAttention A C (foldedScore A.sum.acc scoreDot C.unit scale cap dims held) held.value t) :=
  attention_of_parts (fun _ => foldedScore_gives scores products base sane.lag dims held)
    (attends_flashAttention routines sane t distinct some) merges_nonneg

/-- The constants admit correctly rounded steps, these two routines, and normalising before the end. -/
structure AttentionConstants.AdmitRounding (c : AttentionConstants) (dots sum : Summation) (scoreDot : DotRoutine δ) (dot : DotRoutine ι) :
    Prop where
  scores : (c.scoreKernel dots).AdmitsRounding sum.acc c.scale c.cap
  products : scoreDot.Meets dots c.least_operand c.least_operand
  sums : dot.Meets sum.bare c.least_weight c.least_value
  exp_relative : c.u ≤ c.exp_relative
  exp_slope : 0 ≤ c.exp_slope
  exp_absolute : c.eta ≤ c.exp_absolute
  log_relative : c.u ≤ c.log_relative
  log_absolute : 0 ≤ c.log_absolute
  divide_relative : 0 ≤ c.divide_relative
  divide_absolute : 0 ≤ c.divide_absolute
  polynomial : 0 ≤ c.polynomial
  partials : 0 < sum.partialRoundings
  splits : 0 < c.splits
  /-- The allowance for a split's logarithm grows with the lag, and the proofs spend some of it. -/
  binades : 5 ≤ c.binades

private theorem le_greater (x y : Real) : x ≤ greater x y ∧ y ≤ greater x y := by grind only [greater]

private theorem le_after {ρ α size carried : Real} (hρ : 0 ≤ ρ) (hα : 0 ≤ α) (hc : 0 ≤ carried) :
    carried + ρ * size ≤ afterApproximation ρ α size carried := by
  have := mul_nonneg hρ hc; unfold afterApproximation; grind_linarith

private theorem le_growth_linear {u : Real} (hu : 0 ≤ u) (n : Nat) : n * u ≤ growth u n := by
  induction n with
  | zero => rw [growth_zero, Semiring.natCast_zero, Semiring.zero_mul]; exact le_refl _
  | succ n ih =>
    have := mul_nonneg (growth_nonneg hu n) hu
    rw [growth_succ, compound, Semiring.natCast_add, Semiring.natCast_one]; generalize (n : Real) = x at *; grind_linarith

private theorem le_logarithmError {u absolute relative more log_size size carried : Real} (hu : 0 ≤ u) (ha : 0 ≤ absolute)
    (hr : 0 ≤ relative) (hm : 0 ≤ more) (hl : 0 ≤ log_size) (hs : 0 ≤ size) (hc : 0 ≤ carried) :
    carried + 4 * (u * (size + log_size)) ≤ logarithmError u absolute relative more log_size size carried := by
  have two : 2 * u ≤ growth u 2 := by have := le_growth_linear hu 2; rwa [← Semiring.ofNat_eq_natCast] at this
  have g0 := growth_nonneg hu 2; have called := mul_nonneg hr hl
  have inner := le_after (size := log_size) (carried := relative * log_size + more) g0 ha (by grind_linarith)
  have := mul_le_mul_right two hs; have := mul_le_mul_right two hl; have := mul_nonneg g0 hc
  have := mul_nonneg hu hs; have := mul_nonneg hu hl
  have := mul_le_mul_right (growth_mono (n := 3) hu (le_refl _) (Nat.le_succ 2)) hs
  exact le_trans (by grind_linarith) (le_after (growth_nonneg hu 3) ha (by grind_linarith))

private theorem le_splitDrift {u absolute constant slope relative more divide log_size top gap : Real} {splits : Nat} (hu : 0 ≤ u)
    (ha : 0 ≤ absolute) (hc : 0 ≤ constant) (hs : 0 ≤ slope) (hr : 0 ≤ relative) (hm : 0 ≤ more) (hd : 0 ≤ divide) (hl : 0 ≤ log_size)
    (ht : 0 ≤ top) (hg : 0 ≤ gap) (some : 0 < splits)
    (small : splitDrift u absolute constant slope relative more divide log_size top gap splits < 1) :
    8 * (u * (top + gap + log_size)) ≤ splitDrift u absolute constant slope relative more divide log_size top gap splits := by
  simp only [splitDrift, if_neg (Nat.not_le.2 some)] at small ⊢
  have low := le_logarithmError (size := top + gap) hu ha hr hm hl (by grind_linarith) (le_refl 0)
  have := mul_nonneg hu (b := top + gap + log_size) (by clear small low; grind_linarith)
  have := mul_nonneg hu (b := top + log_size) (by clear small low; grind_linarith); have := mul_nonneg hs hg
  generalize logarithmError u absolute relative more log_size (top + gap) 0 = part at *
  replace small := lt_of_le_of_lt (le_greater ..).1 small
  refine le_trans ?_ (le_greater ..).2
  have own := le_after (size := gap) (carried := part) hs hc (by grind_linarith)
  replace own : part ≤ afterApproximation slope constant gap part + divide := by grind_linarith
  generalize afterApproximation slope constant gap part + divide = first at *
  have f0 : 0 ≤ first := by grind_linarith
  have : first ≤ driftRelative first := (le_div_iff (by grind_linarith)).2 (by have := mul_nonneg f0 f0; grind_linarith)
  have whole := le_logarithmError hu ha hr hm hl ht (driftRelative_nonneg f0 small)
  generalize logarithmError u absolute relative more log_size top _ = w at *
  have := le_after (size := gap) (carried := part + w) hs hc (by grind_linarith)
  grind_linarith

variable {ks : List ι} (admits : c.AdmitRounding dots sum scoreDot dot) (declared : AttentionDeclared c m dots sum probabilities)
  (bounded : AttentionBounded c m)
include admits declared

private theorem calls_ge : c.u ≤ c.callConstant ∧ 3 * c.u ≤ c.callSlope := by
  have u0 : 0 ≤ c.u := declared.units.u_eq ▸ le_of_lt sum.acc.u_pos
  have η0 : 0 ≤ c.eta := declared.units.eta_eq ▸ le_of_lt sum.acc.η_pos
  have slope := admits.exp_slope; have := admits.exp_relative; have := admits.exp_absolute
  have three := le_growth_linear u0 3; rw [← Semiring.ofNat_eq_natCast] at three
  have := mul_nonneg (growth_nonneg u0 3) slope
  have := mul_nonneg (a := 1 + c.exp_slope) (by grind_linarith)
    (mul_nonneg η0 (b := 2 + growth c.u 2) (by have := growth_nonneg u0 2; grind_linarith))
  unfold AttentionConstants.callConstant AttentionConstants.callSlope expConstant expSlope compound
  constructor <;> grind_linarith

include bounded

/-- What the theorem's allowances for normalising early come to, at the least. -/
private theorem early_ge (measured : AttentionMeasured c m ks j dims exact held) (hj : j ∈ ks) :
    (c.kernel m sum probabilities).AdmitsRounding ∧ 2 * sum.acc.η ≤ c.weightLoss m ∧ 0 ≤ lesser (c.greatestGap m) c.cutoff ∧
      8 * (sum.acc.u * (m.top_size + lesser (c.greatestGap m) c.cutoff + 3)) ≤ c.earlyDrift m := by
  have u0 := bounded.signs.u_nonneg; have η0 := sum.acc.η_pos (K := Real); have ⟨constant, slope⟩ := calls_ge admits declared
  obtain ⟨_, -, row⟩ := bounded.rates declared measured
  have gap0 : 0 ≤ lesser (c.greatestGap m) c.cutoff := by
    unfold lesser; split; exact le_trans (surprise_nonneg hj) (row.gaps j hj); exact bounded.signs.cutoff_nonneg
  have top0 := le_trans (abs_nonneg _) measured.column.top_le
  have lag : (3 : Real) ≤ lagOf c.binades := by
    have := natCast_le (K := Real) admits.binades; rw [← Semiring.ofNat_eq_natCast] at this
    unfold lagOf; generalize (c.binades : Real) = x at *; grind_linarith
  have logs := le_trans (log_nonneg (Semiring.natCast_one (α := Real) ▸ natCast_le (List.length_pos_of_mem hj))) measured.log_keys_ge
  have early := le_trans (mul_le_mul_left (mul_le_mul_left (a := m.top_size + lesser (c.greatestGap m) c.cutoff + 3) (by grind_linarith) u0)
    (by grind_linarith)) (le_splitDrift u0 (le_trans (le_of_lt η0) admits.scores.absolute_ge) (le_trans u0 constant) (by grind_linarith)
      (le_trans u0 admits.log_relative) admits.log_absolute admits.divide_relative
        (by grind_linarith) top0 gap0 admits.splits bounded.early_small)
  have least := declared.units.eta_eq ▸ admits.exp_absolute
  have loss : 2 * sum.acc.η ≤ c.weightLoss m := by
    have := mul_le_mul (K := Real) (a := 1) (b := (m.keys : Real) + 1) (by have := natCast_nonneg (K := Real) m.keys; grind_linarith)
      (mul_le_mul (one_le_pow (a := (21 / 10 : Real)) (by grind_linarith) c.binades) least (by grind_linarith) (le_of_lt η0))
      (by grind_linarith) (by grind_linarith)
    have := le_trans (exp_nonneg _) declared.tail_ge
    unfold AttentionConstants.weightLoss probabilityLoss boostOf; generalize (21 / 10 : Real) ^ c.binades = b at *; grind_linarith
  refine ⟨⟨⟨le_trans (by grind_linarith) lag, admits.polynomial, driftRelative_nonneg (le_trans ?_ early) bounded.early_small,
    le_trans (by grind_linarith) loss, admits.divide_relative, admits.divide_absolute, admits.partials⟩, rfl,
      declared.units.u_eq ▸ admits.exp_relative,
    admits.exp_slope, least, admits.scores.one⟩, loss, gap0, declared.units.u_eq ▸ early⟩
  exact mul_nonneg (by grind_linarith) (mul_nonneg u0 (by grind_linarith))

omit admits declared bounded in
private theorem le_mergesError {x cost slack floor rest u : Real} {keys : Nat} (hc : 0 ≤ cost) (hf : 0 ≤ floor) (hr : 0 ≤ rest) (hu : 0 ≤ u)
    (hs : u ≤ slack) (any : x ≤ growth cost (keys - 1)) (heavy : x ≤ (keys - 1 : Nat) * u + 65 * rest) :
    x ≤ mergesError cost slack floor rest keys := by
  have g0 := growth_nonneg hc (keys - 1); have f0 := mul_nonneg (natCast_nonneg (K := Real) (keys - 1)) hf
  have s0 := growth_nonneg (le_trans hu hs) (keys - 1)
  have linear := le_trans (le_growth_linear hu _) (growth_mono hu hs (Nat.le_refl (keys - 1)))
  refine (by intros; grind only [lesser] : ∀ x a b : Real, x ≤ a ∧ x ≤ b → x ≤ lesser a b) _ _ _ ?_
  simp only [compound, mergeSway]
  generalize growth cost (keys - 1) = g, growth slack (keys - 1) = s, ((keys - 1 : Nat) : Real) = n at *
  have := mul_nonneg g0 f0; have := mul_nonneg g0 hr
  have := mul_nonneg s0 (b := (1 + 64) * (1 + g) * (rest + n * floor)) (by grind_linarith)
  constructor <;> grind_linarith

omit admits declared in
private theorem allMerges_ge (measured : AttentionMeasured c m ks j dims exact held) (hj : j ∈ ks) (some : 0 < c.splits) {x : Real}
    (any : x ≤ growth (c.oneMerge m) (m.keys - 1)) (heavy : 0 ≤ m.rest → x ≤ (m.keys - 1 : Nat) * c.u + 65 * m.rest) :
    x ≤ c.allMerges m := by
  have u0 := bounded.signs.u_nonneg
  have rest0 : 0 ≤ m.rest := by
    have := exp_neg_surprise (score := exact.score dims c.scale c.cap) hj ▸ exp_le_one (by
      have := surprise_nonneg (score := exact.score dims c.scale c.cap) hj; grind_linarith)
    have := measured.column.rest_le; grind_linarith
  rw [AttentionConstants.allMerges, mergedError, if_neg (Nat.not_le.2 some)]
  exact le_mergesError bounded.merge_nonneg (by unfold mergeFloor; grind_linarith) rest0 u0
    (by have := mul_nonneg (natCast_nonneg c.directed) bounded.merge_nonneg; unfold mergeSlack; grind_linarith) any (heavy rest0)

/-- A softmax that normalises first, and then a product, meets the very model that `attention_from_inputs` is about. -/
@[witness Attention] theorem attention_softmax_first (measured : AttentionMeasured c m ks j dims exact held) (hj : j ∈ ks)
    (short : ShortLoop sum.acc ks.length) (narrow : probabilities.u ≤ (1 : Real)) :
    Attention (c.scoreKernel dots) (c.kernel m sum probabilities) (c.allMerges m) c.scale c.cap ks dims held
      (softmaxThenProduct (c.kernel m sum probabilities) (foldedScore sum.acc scoreDot 1 c.scale c.cap dims held) held.value dot ks) := by
  have ⟨R, loss, gap0, early⟩ := early_ge admits declared bounded measured hj
  have u0 := le_of_lt (sum.acc.u_pos (K := Real)); have small := bounded.early_small
  have := mul_nonneg u0 gap0; have := mul_nonneg u0 (le_trans (abs_nonneg _) measured.column.top_le)
  have least : 4 * sum.acc.u ≤ c.earlyDrift m := by grind_linarith
  refine attention_of_parts (fun k hk => Semiring.mul_one (foldedScore sum.acc scoreDot 1 c.scale c.cap dims held k) ▸
      foldedScore_gives admits.scores admits.products (.inl rfl) R.lag dims held hk)
    (attends_softmaxThenProduct R admits.sums short (List.ne_nil_of_mem hj) (show sum.acc.u ≤ _ by grind_linarith) narrow
      ((le_div_iff (by grind_linarith)).2 (show sum.acc.u * _ ≤ _ by
        have := mul_nonneg u0 (b := c.earlyDrift m) (by grind_linarith); grind_linarith)) loss)
    (allMerges_ge bounded measured hj admits.splits (growth_nonneg bounded.merge_nonneg _) fun _ => ?_)
  have := mul_nonneg (natCast_nonneg (m.keys - 1)) bounded.signs.u_nonneg; grind_linarith

omit admits declared bounded in
/-- A row in which merges are proved to keep to their allowance: no exact `score` lies more than `gap` below the log-sum-exp, and
nothing underflows within that gap. -/
structure TameRow (c : AttentionConstants) (m : AttentionMeasures) (r : Rounder) (ks : List ι) (score : ι → Real) (gap : Real) : Prop where
  format : r.Ordinary
  short : ShortLoop r m.keys
  gaps : ∀ k ∈ ks, logSumExp ks score - score k ≤ gap
  gap_le : gap ≤ lesser (c.greatestGap m) c.cutoff
  scores_ge : ∀ k ∈ ks, -(m.top_size + 3) ≤ score k
  scores_near : c.scoreError m + c.scoreSlope m * gap ≤ 1 / 2
  few : m.keys * c.oneMerge m ≤ 1 / 16
  underflow_slight : m.keys * r.η ≤ (r.u : Real)
  normal : r.format.minNormal ≤ exp (-(gap + 4))
  tiny : 16 * r.η ≤ exp (-(gap + 3))

omit admits declared bounded in
/-- Scores that err by a half move the others' weight, relative to that of key `j`, by a factor of at most four. -/
private theorem others_le {score computed : ι → Real} (hj : j ∈ ks) (near : ∀ k ∈ ks, |computed k - score k| ≤ 1 / 2) :
    (sumExp ks computed * exp (-computed j) - 1) * softmax ks score j ≤ 4 * (1 - softmax ks score j) := by
  have twice {x y : Real} (h : x - y ≤ 1 / 2) : exp x ≤ 2 * exp y := CommSemiring.mul_comm (exp y) 2 ▸ exp_eq_mul y x ▸
    mul_le_mul_left (le_trans (exp_le_exp h) (le_trans (exp_le_inv_one_sub (by grind_linarith)) (by grind only))) (exp_nonneg y)
  have others := le_sumOver (f := fun k => 2 * exp (score k) - exp (computed k))
    (fun k hk => by have := twice (abs_le.1 (near k hk)).2; grind_linarith) hj
  rw [sumOver_sub, sumOver_mul_left, ← sumExp, ← sumExp] at others
  have own := le_sumOver (f := fun k => exp (computed k)) (fun _ _ => exp_nonneg _) hj; rw [← sumExp] at own
  have both := mul_le_mul (a := sumExp ks computed - exp (computed j)) (b := 2 * (sumExp ks score - exp (score j))) (by grind_linarith)
    (twice (x := -computed j) (y := -score j) (by have := (abs_le.1 (near j hj)).1; grind_linarith)) (by grind_linarith) (exp_nonneg _)
  have pos := lt_of_lt_of_le (exp_pos _) (le_sumOver (f := fun k => exp (score k)) (fun _ _ => exp_nonneg _) hj); rw [← sumExp] at pos
  have := mul_le_mul_right both (probability_nonneg (score := score) hj)
  have a := exp_mul_exp_neg (computed j); have b := exp_mul_exp_neg (score j); have z := Field.mul_inv_cancel (Preorder.ne_of_gt pos)
  clear twice near others own both pos
  simp only [softmax, Field.div_eq_mul_inv] at this ⊢; generalize (sumExp ks score)⁻¹ = i at *
  exact le_trans (le_of_eq (by clear this; grobner)) (le_trans this (le_of_eq (by clear this; grobner)))

/-- So does ring attention: any number of splits, each normalised by its own total, and merged by their log-sum-exps in any order. -/
@[witness Attention] theorem attention_ring (t : Splits (List ι)) {gap : Real} (distinct : t.all.flatten.Nodup) (some : ∀ s ∈ t.all, s ≠ [])
    (measured : AttentionMeasured c m t.all.flatten j dims exact held) (hj : j ∈ t.all.flatten)
    (tame : TameRow c m sum.acc t.all.flatten (exact.score dims c.scale c.cap) gap) :
    Attention (c.scoreKernel dots) (c.kernel m sum probabilities) (c.allMerges m) c.scale c.cap t.all.flatten dims held
      (ringAttention (c.kernel m sum probabilities) (foldedScore sum.acc scoreDot 1 c.scale c.cap dims held) held.value dot t) := by
  have ⟨R, _, _, early⟩ := early_ge admits declared bounded measured hj
  obtain ⟨_, -, row⟩ := bounded.rates declared measured
  have gives (k) (hk : k ∈ t.all.flatten) := foldedScore_gives admits.scores admits.products (.inl rfl) R.lag dims held hk
  simp only [Semiring.mul_one] at gives
  have kept (k) : sum.acc.Keeps (foldedScore sum.acc scoreDot 1 c.scale c.cap dims held k) := sum.acc.keeps_round ..
  generalize foldedScore sum.acc scoreDot 1 c.scale c.cap dims held = computed at gives kept
  have near (k) (hk : k ∈ t.all.flatten) : |computed k - exact.score dims c.scale c.cap k| ≤ 1 / 2 :=
    (by intros; grind_linarith : ∀ e s b S : Real, e - s ≤ b → s ≤ S → b + S ≤ 1 / 2 → e ≤ 1 / 2) _ _ _ _ (row.near k hk (gives k hk))
      (mul_le_mul_left (tame.gaps k hk) bounded.small.score_slope_nonneg) tame.scores_near
  have top := abs_le.1 measured.column.top_le; have rest := measured.column.rest_le; have count := measured.row.keys_le
  generalize exact.score dims c.scale c.cap = score at near top rest tame
  obtain ⟨low, low_ge, wide, low_le⟩ : ∃ low, -(m.top_size + 4) ≤ low ∧ logSumExp t.all.flatten score + 5 / 2 - low ≤ gap + 3 ∧
      ∀ k ∈ t.all.flatten, low ≤ computed k := by
    refine ⟨greater (-(m.top_size + 4)) (logSumExp t.all.flatten score - gap - 1 / 2), ?_, ?_, fun k hk => ?_⟩ <;> unfold greater <;> split
    case' refine_3.isTrue | refine_3.isFalse => have := (abs_le.1 (near k hk)).1; have := tame.gaps k hk; have := tame.scores_ge k hk
    all_goals grind_linarith
  have u0 := le_of_lt (sum.acc.u_pos (K := Real)); have top0 := le_trans (abs_nonneg _) measured.column.top_le
  have gap0 := le_trans (surprise_nonneg hj) (tame.gaps j hj)
  have sizes : 0 ≤ sum.acc.u * m.top_size ∧ 0 ≤ sum.acc.u * gap ∧ 8 * (sum.acc.u * (m.top_size + gap + 3)) ≤ c.earlyDrift m :=
    ⟨mul_nonneg u0 top0, mul_nonneg u0 gap0, by have := mul_le_mul_left tame.gap_le u0; grind_linarith⟩
  have range := mul_le_mul_left wide u0; have small := bounded.early_small
  have T : RingTame (c.kernel m sum probabilities).sum.acc m.keys (m.top_size + 4) low (logSumExp t.all.flatten score + 5 / 2) _ :=
    ⟨tame.format, tame.short, by grind_linarith, low_ge, by grind_linarith, by
      have ⟨_, _⟩ := calls_ge admits declared; have := admits.log_relative; have := admits.log_absolute
      show sum.acc.u * _ ≤ c.u * (m.top_size + 5) + c.u + 3 / 4 * (c.log_relative + 2 * c.u) + c.log_absolute + 3 / 2 * c.callConstant +
        c.callSlope
      rw [← declared.units.u_eq] at u0 ⊢; clear sizes range early; grind_linarith, tame.few, show sum.acc.u * _ ≤ _ by grind_linarith,
      le_trans tame.tiny (exp_le_exp (by grind_linarith))⟩
  have P : RingPart sum.acc computed m.keys low (logSumExp t.all.flatten score + 5 / 2) t :=
    ⟨some, count, fun k hk => ⟨kept k, low_le k hk⟩, by
    rw [show ∀ x : Real, x + 5 / 2 - 2 = x + 1 / 2 by intro; grind only, exp_add, logSumExp,
      exp_log (y := sumExp t.all.flatten score) (lt_of_lt_of_le (exp_pos _)
        (le_sumOver (f := fun k => exp (score k)) (fun _ _ => exp_nonneg _) hj)),
      sumExp, sumExp, ← sumOver_mul_right]
    exact sumOver_le_sumOver fun k hk => exp_add .. ▸ exp_le_exp (by have := (abs_le.1 (near k hk)).2; grind_linarith)⟩
  have close := ringTotal_near T P
  refine ⟨computed, _, ringTotal (c.kernel m sum probabilities) computed t, gives,
    attends_ringAttention R T (le_trans tame.normal (exp_le_exp (by grind_linarith))) admits.sums P distinct
      (by have := tame.underflow_slight; have := tame.format.eta_le; show 2 * (sum.acc.u * _ + _ * sum.acc.η) ≤ _; grind_linarith) small
        (le_refl _),
    allMerges_ge bounded measured hj admits.splits
      (le_trans (ringTotal_error T P) (growth_mono bounded.merge_nonneg (le_refl _) (by omega))) fun rest0 => ?_, ?_⟩
  · have heavy := ringTotal_heavy T P hj; have others := others_le hj near
    have merges := mul_le_mul_right (natCast_le (K := Real) (m := t.all.flatten.length) (n := m.keys - 1 + 1) (by omega)) u0
    have := mul_nonneg (natCast_nonneg (m.keys - 1)) u0
    rw [Semiring.natCast_add, Semiring.natCast_one] at merges; rw [declared.units.u_eq]
    change _ ≤ _ * sum.acc.u + _ at heavy
    generalize sumExp t.all.flatten computed * exp (-computed j) - 1 = x, ((m.keys - 1 : Nat) : Real) = n at *
    clear sizes range early wide top low_ge small
    rcases le_total (a := 1 / 65) (b := m.rest) with large | slight
    · grind_linarith
    rcases le_total (a := x) (b := 0) with none | pos
    · grind_linarith
    have := mul_le_mul_left (a := 64 / 65) (b := softmax t.all.flatten score j) (by grind_linarith) pos; grind_linarith
  rw [Field.div_eq_mul_inv, Semiring.mul_assoc, Field.inv_mul_cancel (Preorder.ne_of_gt (by have := (abs_le.1 close).1; grind_linarith)),
    Semiring.mul_one]

end PyBounds
