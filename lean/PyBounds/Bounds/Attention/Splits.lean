import PyBounds.Bounds.Attention.Programs
import PyBounds.Bounds.Softmax.Row
/-! FlashAttention over split keys, and a softmax followed by a product, meet the model `Attends`. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type} {A : AttentionKernel} {C : FlashChoices ι} {score value : ι → Real} {keys : List ι} {k : ι}

/-- Each call of `dot` adds as `s` declares. -/
def DotRoutine.Meets (dot : DotRoutine ι) (s : Summation) (leastA leastB : Real) : Prop :=
  ∀ ks a b bias, Dot s leastA leastB ks a b bias (dot ks a b bias)

/-- The kernel's routines are as accurate as `A` declares. -/
structure FlashChoices.Meet (C : FlashChoices ι) (A : AttentionKernel) : Prop where
  unit_pos : 0 < C.unit
  lag_nonneg : 0 ≤ C.lag
  lag_le : C.lag * C.unit ≤ A.lag
  rescaling : ∀ t, t ≤ 0 → A.exponential.Gives (t * C.unit) (C.rescaling t) ∧ 0 ≤ C.rescaling t ∧ C.rescaling t ≤ 1
  weight : ∀ t, ∃ e, A.exponential.Gives (t * C.unit) e ∧ Approximates A.polynomial 0 e (C.weight t)
  dot : C.dot.Meets A.sum.bare A.leastWeight A.leastValue

/-- The declared errors are not negative, and a sum may be stored once. -/
structure AttentionKernel.Sane (A : AttentionKernel) : Prop where
  lag : 0 ≤ A.lag
  polynomial : 0 ≤ A.polynomial
  earlyRelative : 0 ≤ A.earlyRelative
  earlyAbsolute : 0 ≤ A.earlyAbsolute
  divideRelative : 0 ≤ A.divideRelative
  divideAbsolute : 0 ≤ A.divideAbsolute
  partials : 0 < A.sum.partialRoundings

theorem le_largest (hk : k ∈ keys) : score k ≤ largest keys score := by
  have := gapOf_nonneg (x := score) hk; unfold gapOf at this; grind only

theorem largest_mem (score : ι → Real) (some : keys ≠ []) : ∃ k ∈ keys, largest keys score = score k :=
  have ⟨k, hk, gap⟩ := exists_largest (x := score) some
  ⟨k, hk, by unfold gapOf at gap; grind only⟩

theorem Splits.flatten_ne_nil {α : Type} {t : Splits (List α)} (some : ∀ s ∈ t.all, s ≠ []) : t.all.flatten ≠ [] := by
  induction t with
  | one s => simpa [all] using some
  | join l r ih _ => rw [all, List.flatten_append]; exact List.append_ne_nil_of_left_ne_nil (ih fun s hs => some s (by simp [all, hs])) _

private theorem FlashChoices.Meet.shrinks (M : C.Meet A) {m m' : Real} (rises : m ≤ m') :
    Shrinks A.exponential (m * C.unit) (m' * C.unit) (C.rescaling (m - m')) :=
  have ⟨gives, low, high⟩ := M.rescaling (m - m') (by grind only)
  ⟨by rwa [show m * C.unit - m' * C.unit = (m - m') * C.unit by grobner], low, high⟩

private theorem flash_blocks (M : C.Meet A) {all : List ι} (blocks : List (List ι)) {s : FlashState}
    (h : Tally A C.narrowed (score · * C.unit) value (fun _ => True) keys (s.m * C.unit) s.l s.o) (top : ∃ k ∈ all, s.m = score k)
    (distinct : (keys ++ blocks.flatten).Nodup) (some : ∀ b ∈ blocks, b ≠ [] ∧ b ⊆ all) :
    let s := blocks.foldl (flashStep A C score value) s
    Tally A C.narrowed (score · * C.unit) value (fun _ => True) (keys ++ blocks.flatten) (s.m * C.unit) s.l s.o ∧
      ∃ k ∈ all, s.m = score k := by
  induction blocks generalizing keys s with
  | nil => rw [List.flatten_nil, List.append_nil]; exact ⟨h, top⟩
  | cons b rest ih =>
    obtain ⟨⟨full, part⟩, others⟩ := List.forall_mem_cons.1 some
    rw [List.flatten_cons, ← List.append_assoc] at distinct ⊢
    have raised : s.m ≤ (flashStep A C score value s b).m ∧ largest b score ≤ (flashStep A C score value s b).m + C.lag := by
      have := M.lag_nonneg; simp only [flashStep]; clear ih some others top; split <;> grind only
    have unit := le_of_lt M.unit_pos
    refine ih (h.block (List.nodup_append.1 distinct).1 full (mul_le_mul_right raised.1 unit) (fun k hk => ?_) (M.shrinks raised.1)
      (fun k _ => ?_) (fun _ _ => A.probabilities.rounds_fl _) (M.dot ..) (M.dot ..)) ?_ distinct others
    · exact le_trans (mul_le_mul_right (le_trans (le_largest hk) raised.2) unit)
        (Semiring.right_distrib _ C.lag C.unit ▸ OrderedAdd.add_le_add (le_refl _) M.lag_le)
    · rw [show ∀ a b : Real, a * C.unit - b * C.unit = (a - b) * C.unit by intros; grobner]; exact M.weight _
    simp only [flashStep]; split
    · exact top
    · exact (largest_mem score full).imp fun _ h => ⟨part h.1, h.2⟩

private theorem flash_splits (M : C.Meet A) (once : 0 < A.sum.partialRoundings) (t : Splits (List (List ι)))
    (distinct : t.all.flatten.flatten.Nodup) (some : ∀ s ∈ t.all, s ≠ [] ∧ ∀ b ∈ s, b ≠ []) :
    let s := flashSplits A C score value t
    Tally A C.narrowed (score · * C.unit) value (· = A.sum.passes) t.all.flatten.flatten (s.m * C.unit) s.l s.o ∧
      ∃ k ∈ t.all.flatten.flatten, s.m = score k := by
  induction t with
  | one blocks =>
    obtain ⟨full, each⟩ := some blocks (by simp [Splits.all])
    simp only [Splits.all, List.flatten_singleton] at distinct ⊢
    have first : blocks.headD [] ∈ blocks := by cases blocks; exact absurd rfl full; simp
    have part (b) (hb : b ∈ blocks) : b ⊆ blocks.flatten := fun _ hk => List.mem_flatten.2 ⟨b, hb, hk⟩
    have ⟨tally, k, hk, top⟩ := flash_blocks (score := score) (value := value) M blocks (s := ⟨_, 0, 0⟩) .start
      ((largest_mem score (each _ first)).imp fun _ h => ⟨part _ first h.1, h.2⟩) distinct fun b hb => ⟨each b hb, part b hb⟩
    exact ⟨tally.store (List.ne_nil_of_mem hk) once, k, hk, top⟩
  | join left right ihl ihr =>
    simp only [Splits.all, List.flatten_append, List.forall_mem_append] at distinct some ⊢
    obtain ⟨a, i, hi, first⟩ := ihl (List.nodup_append.1 distinct).1 some.1
    obtain ⟨b, j, hj, second⟩ := ihr (List.nodup_append.1 distinct).2.1 some.2
    have rises (x y : Real) : x ≤ greater x y ∧ y ≤ greater x y := by unfold greater; clear ihl ihr some; grind only
    have unit := le_of_lt M.unit_pos
    refine ⟨a.join b distinct (List.ne_nil_of_mem hi) (List.ne_nil_of_mem hj) (mul_le_mul_right (rises ..).1 unit)
      (mul_le_mul_right (rises ..).2 unit) (M.shrinks (rises ..).1) (M.shrinks (rises ..).2), ?_⟩
    simp only [flashSplits, greater]; split
    · exact ⟨j, List.mem_append_right _ hj, second⟩
    · exact ⟨i, List.mem_append_left _ hi, first⟩

/-- FlashAttention over any splits and blocks of the keys, with a maximum that may lag. -/
@[witness Attends] theorem attends_flashAttention (M : C.Meet A) (sane : A.Sane) (t : Splits (List (List ι)))
    (distinct : t.all.flatten.flatten.Nodup) (some : ∀ s ∈ t.all, s ≠ [] ∧ ∀ b ∈ s, b ≠ []) :
    Attends A t.all.flatten.flatten (score · * C.unit) value (flashAttention A C score value t) :=
  have ⟨tally, k, hk, top⟩ := flash_splits (score := score) (value := value) M sane.partials t distinct some
  tally.attends ⟨k, hk, top ▸ le_refl _⟩ (.refl sane.divideRelative sane.divideAbsolute _)
    (fun zero => by rw [zero, Field.div_eq_mul_inv, Semiring.zero_mul]) (A.sum.acc.rounds_fl _) sane.lag sane.earlyRelative
    sane.earlyAbsolute

/-! A softmax in two passes. -/

/-- A correctly rounded exponential is accurate enough for `A`, and its format holds one. -/
structure AttentionKernel.AdmitsRounding (A : AttentionKernel) : Prop extends A.Sane where
  acc : A.exponential.acc = A.sum.acc
  relative : A.sum.acc.u ≤ A.exponential.relative
  slope : 0 ≤ A.exponential.slope
  absolute : A.sum.acc.η ≤ A.exponential.absolute
  one : A.sum.acc.Keeps (1 : Real)

theorem AttentionKernel.AdmitsRounding.evaluates (R : A.AdmitsRounding) {t y : Real} (h : Approximates A.sum.acc.u A.sum.acc.η (exp t) y) :
    Evaluates exp A.exponential.relative A.exponential.slope A.exponential.absolute t y :=
  have wide := h.mono R.relative R.absolute
  ⟨wide.1, R.slope, wide.2, (wide.mono (by have := mul_nonneg R.slope (abs_nonneg t); grind only) (le_refl _)).error⟩

theorem AttentionKernel.AdmitsRounding.gives (R : A.AdmitsRounding) (t : Real) : A.exponential.Gives t (roundedExp A.sum.acc t) :=
  Exponential.gives_of_exp (R.acc ▸ A.sum.acc.rounds_fl t) (R.evaluates (.of_rounds (A.sum.acc.rounds_fl _)))

theorem roundedExp_nonneg (r : Rounder) (t : Real) : 0 ≤ roundedExp r t := (r.rounds_fl _).nonneg (exp_nonneg _)

theorem roundedExp_le_one {r : Rounder} (one : r.Keeps (1 : Real)) {t : Real} (h : t ≤ 0) : roundedExp r t ≤ 1 :=
  (r.rounds_fl _).below 1 one (exp_le_one ((r.rounds_fl _).below 0 r.keeps_zero h))

/-- A loop over `n` terms errs by at most an eighth, relatively and absolutely. -/
structure ShortLoop (r : Rounder) (n : Nat) : Prop where
  relative : Summation.relative { acc := r } n ≤ (1 / 8 : Real)
  absolute : Summation.absolute { acc := r } n ≤ (1 / 8 : Real)

private theorem loop_above {r : Rounder} (one : r.Keeps (1 : Real)) {x : ι → Real} (nonneg : ∀ k, 0 ≤ x k) (ks : List ι) :
    0 ≤ (Bracket.chain true ks).eval r x ∧ ∀ k ∈ ks, x k = 1 → 1 ≤ (Bracket.chain true ks).eval r x := by
  induction ks with
  | nil => exact ⟨le_refl _, nofun⟩
  | cons a rest ih =>
    have := nonneg a; have low := ih.1
    refine ⟨(r.rounds_fl (x a + (Bracket.chain true rest).eval r x)).nonneg (by clear ih nonneg; grind only), fun k hk top =>
      (r.rounds_fl (x a + (Bracket.chain true rest).eval r x)).above 1 one ?_⟩
    rcases List.mem_cons.1 hk with rfl | hk
    · clear ih nonneg; grind only
    · have := ih.2 k hk top; clear ih nonneg; grind only

/-- The total is at least the greatest weight, which is one, and not far above the weights' exact sum. -/
theorem plainTotal_within {n : Nat} (one : A.sum.acc.Keeps (1 : Real)) (short : ShortLoop A.sum.acc n) (count : keys.length ≤ n)
    (some : keys ≠ []) : 1 ≤ plainTotal A score keys ∧ plainTotal A score keys ≤ 5 / 4 * sumOver keys (plainWeight A score keys) := by
  obtain ⟨j, hj, top⟩ := largest_mem score some
  have nonneg (k) : 0 ≤ plainWeight A score keys k := roundedExp_nonneg ..
  have heavy : plainWeight A score keys j = 1 := by
    rw [plainWeight, roundedExp, top, show score j - score j = 0 by grobner, (A.sum.acc.rounds_fl _).zero, exp_zero]
    exact (A.sum.acc.rounds_fl _).exact one
  refine ⟨(loop_above one (fun k => ?_) _).2 (.some j) (by simp [hj]) ((Semiring.mul_one _).trans heavy), ?_⟩
  · cases k; exact le_refl _; exact mul_nonneg (nonneg _) (by grind only)
  have plain {x : Real} (h : 0 ≤ x) : raised 0 x = x := by clear nonneg; grind only [raised, greater, abs]
  have error := (abs_le.1 <| (dot_loopDot A.sum.acc none 0 0 keys (plainWeight A score keys) (fun _ => 1) 0).error count short.relative
    short.absolute (le_of_eq (sumOver_congr fun k _ => by rw [plain (nonneg k), plain (by grind only), Semiring.mul_one]))).2
  simp only [Semiring.mul_one] at error
  have := heavy ▸ le_sumOver (fun k _ => nonneg k) hj
  clear nonneg plain; unfold plainTotal; grind only

/-- A rounding has a relative error or an absolute one. -/
private theorem rounding_parts (r : Rounder) (x : Real) : ∃ d a, |d| ≤ r.u ∧ |a| ≤ r.η ∧ r.fl x = x * (1 + d) + a := by
  rcases Classical.em (r.format.minNormal ≤ |x|) with normal | small
  · have pos := lt_of_lt_of_le r.format.minNormal_pos normal
    have : x ≠ 0 := fun zero => by rw [zero, abs_zero] at pos; exact lt_irrefl pos
    exact ⟨(r.fl x - x) / x, 0, abs_div (r.fl x - x) x ▸ (div_le_iff pos).2 ((r.rounds_fl x).normal normal),
      by rw [abs_zero]; exact le_of_lt r.η_pos, by clear pos normal; grind only⟩
  · exact ⟨0, r.fl x - x, by rw [abs_zero]; exact le_of_lt r.u_pos, (r.rounds_fl x).subnormal (Std.not_le.1 small), by grobner⟩

/-- Two roundings, seen in the other order. -/
private theorem commuted (r narrow : Rounder) (small : r.u ≤ (1 / 4 : Real)) (hn : narrow.u ≤ (1 : Real)) (x : Real) :
    ∃ w, Approximates narrow.u (4 / 3 * narrow.η) x w ∧ Approximates r.u (2 * r.η) w (narrow.fl (r.fl x)) := by
  obtain ⟨d, a, hd, ha, first⟩ := rounding_parts r x
  obtain ⟨e, b, he, hb, second⟩ := rounding_parts narrow (r.fl x)
  have far : 3 / 4 ≤ 1 + d := by have := (abs_le.1 hd).1; clear first second; grind only
  have η0 := le_of_lt (narrow.η_pos (K := Real))
  have over : |b / (1 + d)| ≤ 4 / 3 * narrow.η := by
    rw [abs_div, abs_of_nonneg (x := 1 + d) (by grind only)]
    exact le_trans (div_le_div hb η0 (by grind only) far) (by clear first second; grind only)
  have undo : b / (1 + d) * (1 + d) = b := by have : 1 + d ≠ 0 := (by grind only); clear first second over; grind only
  generalize b / (1 + d) = c at over undo
  refine ⟨x + e * x + c, ⟨le_of_lt narrow.u_pos, le_trans (abs_nonneg _) over, ?_⟩, le_of_lt r.u_pos,
    mul_nonneg (by grind only) (le_of_lt r.η_pos), ?_⟩
  · rw [show x + e * x + c - x = e * x + c by grobner]
    exact le_trans (abs_add ..) (OrderedAdd.add_le_add (abs_mul_le he (le_refl _)) over)
  · rw [second, first, ← undo,
      show (x * (1 + d) + a) * (1 + e) + c * (1 + d) - (x + e * x + c) = d * (x + e * x + c) + (1 + e) * a by grobner]
    exact le_trans (abs_add ..) (OrderedAdd.add_le_add (abs_mul_le hd (le_refl _))
      (abs_mul_le (by have := abs_le.1 he; clear first second undo; rw [abs_le]; grind only) ha))

/-- A softmax followed by a product. Its early division costs one rounding. -/
@[witness Attends] theorem attends_softmaxThenProduct {dot : DotRoutine ι} (R : A.AdmitsRounding)
    (meets : dot.Meets A.sum.bare A.leastWeight A.leastValue) (short : ShortLoop A.sum.acc keys.length) (some : keys ≠ [])
    (small : A.sum.acc.u ≤ (1 / 4 : Real)) (narrow : A.probabilities.u ≤ (1 : Real)) (relative : A.sum.acc.u ≤ A.earlyRelative)
    (absolute : 2 * A.sum.acc.η ≤ A.earlyAbsolute) : Attends A keys score value (softmaxThenProduct A score value dot keys) := by
  obtain ⟨j, hj, top⟩ := largest_mem score some
  obtain ⟨low, high⟩ := plainTotal_within (score := score) R.one short (Nat.le_refl _) some
  have totals : Carries A 1 A.sum.passes keys _ _ _ := .single (α := 1)
    (dot_loopDot A.sum.acc A.sum.unit _ _ keys (plainWeight A score keys) (fun _ => 1) 0) some true (by grind only) (le_refl _)
  unfold softmaxThenProduct; rw [← plainTotal] at totals; generalize plainTotal A score keys = l at *
  have room : 4 / 3 * l ≤ AttentionKernel.cap keys (plainWeight A score keys) := by unfold AttentionKernel.cap greater; grind only
  have l0 : 0 ≤ l := by grind only
  have undo (x : Real) : l * (x / l) = x ∧ l * x / l = x := by have : l ≠ 0 := (by grind only); clear high room; grind only
  have both (k) := Classical.choose_spec (commuted A.sum.acc A.probabilities small narrow (plainWeight A score keys k / l))
  have totals := totals.ends (α := 1) (weights := plainWeight A score keys) some (by grind only) (le_refl _)
    (by clear undo both; grind only)
  have weighted := (Carries.single (α := 1) (gain := 1)
    (meets keys (fun k => A.probabilities.fl (A.sum.acc.fl (plainWeight A score keys k / l))) value 0) some true (by grind only)
    (le_refl _)).ends (weights := plainWeight A score keys) some l0 (le_refl _) (by clear undo both; grind only)
  simp only [Summation.step, if_true, Semiring.one_mul] at totals weighted
  have rounding (k) := (both k).1.multiplied l0
  simp only [(undo _).1] at rounding
  refine ⟨_, plainWeight A score keys, _, l, ⟨R.lag, ⟨j, hj, le_of_eq top⟩, fun k hk =>
    ⟨_, .first ?_ (R.gives _), .refl R.polynomial (le_refl _) _⟩,
    fun k _ => (rounding k).mono (le_refl _) ?_⟩, .inl totals, _, _, _,
    fun k _ => ((both k).2.multiplied l0).mono relative ?_, weighted, .refl R.divideRelative R.divideAbsolute _,
    fun zero => by rw [zero, Field.div_eq_mul_inv, Semiring.zero_mul], by rw [(undo _).2]; exact .refl ..⟩
  all_goals clear rounding both undo
  · have := le_largest (score := score) hk; have := R.lag; grind only
  · exact le_trans (le_of_eq (by grind only)) (mul_le_mul_right room (le_of_lt A.probabilities.η_pos))
  · exact mul_le_mul (by grind only) absolute l0 (mul_nonneg (by grind only) (le_of_lt A.sum.acc.η_pos))

end PyBounds
