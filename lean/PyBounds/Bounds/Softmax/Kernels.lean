import PyBounds.Bounds.Softmax.Program
import PyBounds.Bounds.Softmax.Row
import PyBounds.Float.Grid
import PyBounds.Lemmas.Weight
import PyBounds.Model.CrossEntropy
import PyBounds.Model.Range
/-! Every kernel of `Softmax/Program` meets the row models: in any schedule, in either base, and with any roundings and library
that are as declared. The witnesses are at the end. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type} {A : RowKernel} {P : RowProgram} {x : ι → Real} {ks ls : List ι} {steps : Steps} {ρ α a b m t : Real}

private theorem Approximates.scale {c : Real} (h : Approximates ρ α a b) (low : 0 ≤ c) (high : c ≤ 1) :
    Approximates ρ α (a * c) (b * c) := by
  refine ⟨h.relative_nonneg, h.absolute_nonneg, ?_⟩
  have := mul_le_mul_right h.error low; have := mul_le_mul_left high h.absolute_nonneg
  rw [show b * c - a * c = (b - a) * c by grobner, abs_mul, abs_mul, abs_of_nonneg low]; grind only

private theorem Approximates.times (h : Approximates ρ 0 a b) (c : Real) : Approximates ρ 0 (c * a) (c * b) := by
  refine ⟨h.relative_nonneg, le_refl _, ?_⟩
  have := mul_le_mul_left h.error (abs_nonneg c)
  rw [show c * b - c * a = c * (b - a) by grobner, abs_mul, abs_mul]; grind only

/-! ## Changes of base -/
namespace RowKernel

private theorem scales (t : Real) : A.Scales t t := .refl (le_of_lt A.acc.u_pos) (le_of_lt A.acc.η_pos) t

private theorem growth_two (u : Real) : growth u 2 = compound u u := by grind only [growth, compound]

private theorem converts_close (h : Approximates A.acc.u 0 a b) (next : Approximates A.acc.u A.acc.η b t) : A.Converts a t :=
  (h.trans next).mono (le_of_eq (growth_two _).symm) (by have := A.acc.η_pos (K := Real); grind only)

private theorem converts (h : A.acc.Rounds a b) : A.Converts a b :=
  converts_close (.refl (le_of_lt A.acc.u_pos) (le_refl _) _) (.of_rounds h)

/-- A second rounding errs relatively or underflows, and not both. -/
private theorem converts_twice (h : Approximates A.acc.u A.acc.η a b) (next : A.acc.Rounds b t) : A.Converts a t := by
  have u0 := le_of_lt (A.acc.u_pos (K := Real)); have η0 := le_of_lt (A.acc.η_pos (K := Real))
  have u1 : A.acc.u ≤ (1 : Real) := pow2_zero (K := Real) ▸ pow2_le_pow2 (by have := A.acc.format.precision_pos; split <;> omega)
  by_cases normal : A.acc.format.minNormal ≤ |b|
  · exact (h.trans (α' := 0) ⟨u0, le_refl _, by rw [Semiring.add_zero]; exact next.normal normal⟩).mono
      (le_of_eq (growth_two _).symm) (by have := mul_le_mul_right u1 η0; grind only)
  · exact (h.trans (ρ' := 0) ⟨le_refl _, η0, by
      rw [Semiring.zero_mul, AddCommMonoid.zero_add]; exact next.subnormal (not_le.1 normal)⟩).mono
      (growth_two A.acc.u ▸ compound_mono u0 (le_refl _) (le_refl _) u0) (by grind only)

private theorem Total.congr {score other : ι → Real} {s : Real} (h : A.Total score steps ks m s) (same : ∀ k ∈ ks, score k = other k) :
    A.Total other steps ks m s := by
  induction h with
  | weight below gives rounds => rw [List.forall_mem_singleton] at same; rw [same] at below gives; exact .weight below gives rounds
  | add _ _ rounds l r => rw [List.forall_mem_append] at same; exact .add (l same.1) (r same.2) rounds
  | rescale _ higher gives rounds ih => exact .rescale (ih same) higher gives rounds
  | pass _ rounds ih => exact .pass (ih same) rounds

end RowKernel

namespace RowProgram
open RowKernel

/-- A held logit, as the model sees it: in base `e`. -/
private noncomputable def natural (P : RowProgram) (z : Real) : Real := match P.exponent with
  | .scaleBefore => z / P.log2e
  | _ => z

private theorem le_top {k : ι} (hk : k ∈ ks) : P.held (x k) ≤ P.top x ks := by
  have := gapOf_nonneg (x := fun k => P.held (x k)) hk; unfold gapOf at this; unfold top; grind only

private theorem top_mem (some : ks ≠ []) : ∃ k ∈ ks, P.held (x k) = P.top x ks :=
  have ⟨k, hk, same⟩ := exists_largest (x := fun k => P.held (x k)) some
  ⟨k, hk, by unfold gapOf at same; unfold top; grind only⟩

private theorem top_le (some : ks ≠ []) (each : ∀ k ∈ ks, P.held (x k) ≤ m) : P.top x ks ≤ m :=
  have ⟨k, hk, same⟩ := top_mem (P := P) (x := x) some; same ▸ each k hk

private theorem moderate_top (some : ks ≠ []) (each : ∀ k ∈ ks, P.Moderate A (x k)) : P.Moderate A (P.top x ks) := fun fused => by
  obtain ⟨k, hk, same⟩ := top_mem (P := P) (x := x) some
  rw [← same, held, fused]; exact each k hk fused

private theorem keys_ne_nil (row : Schedule ι) : row.keys ≠ [] := by induction row <;> simp [Schedule.keys, *]

private theorem nested_mem {i : ι} {parts : List (List ι)} (h : Nested i parts ks) : i ∈ ks := by
  induction parts generalizing ks with
  | nil => exact h
  | cons _ _ ih => exact h.1 (ih h.2)

variable (meets : P.Meets A)
include meets

private theorem constants : 1 ≤ P.log2e ∧ |P.log2e * log 2 - 1| ≤ A.acc.u ∧
    0 ≤ P.ln2 ∧ P.ln2 ≤ 1 ∧ Approximates A.acc.u 0 (log 2) P.ln2 := by
  have pos := log_two_pos; have low := half_le_log_two; have high := log_two_le_one
  have half : A.acc.format.minNormal ≤ (1 / 2 : Real) := by
    have := pow2_le_pow2 (K := Real) (Int.add_one_le_of_lt meets.range); rw [pow2_succ, pow2_zero] at this
    unfold Format.minNormal; grind only
  have one : A.acc.Keeps (1 : Real) := ⟨pow2_zero (K := Real) ▸ Format.representable_pow2 (by
    have := A.acc.format.leastExponent_le; have := meets.range; omega), fun _ => .inr (by grind only [abs])⟩
  have large : 1 ≤ 1 / log 2 := (le_div_iff pos).2 (by grind only)
  have close (t : Real) (h : 1 / 2 ≤ t) : Approximates A.acc.u 0 t (P.fl t) := ⟨le_of_lt A.acc.u_pos, le_refl _, by
    rw [Semiring.add_zero]; exact (meets.fl t).normal (by clear large low high; grind only [abs])⟩
  refine ⟨(meets.fl _).above 1 one large, ?_, (meets.fl _).nonneg (le_of_lt pos), (meets.fl _).below 1 one high, close _ low⟩
  have := ((close (1 / log 2) (by grind only)).times (log 2)).error
  rwa [show log 2 * (1 / log 2) = 1 by have := Preorder.ne_of_gt pos; clear close this; grind only, CommSemiring.mul_comm (log 2),
    abs_of_nonneg (x := 1) (by grind only), Semiring.mul_one, Semiring.add_zero] at this

private theorem unscaled (z : Real) : z / P.log2e * P.log2e = z := by
  have : P.log2e ≠ 0 := by have := (constants meets).1; grind only
  grind only

private theorem scales_rounded (t : Real) : A.Scales t (P.fl (t * P.log2e) / P.log2e) := by
  have large := (constants meets).1
  have := (Approximates.of_rounds (meets.fl (t * P.log2e))).scale (c := 1 / P.log2e) (div_nonneg (by grind only) (by grind only))
    ((div_le_iff (by grind only)).2 (by grind only))
  rwa [show t * P.log2e * (1 / P.log2e) = t by have := unscaled meets t; clear large; grind only,
    show ∀ a b : Real, a * (1 / b) = a / b by intros; grind only] at this

private theorem scales_held (t : Real) : A.Scales t (natural P (P.held t)) := by
  unfold natural held; cases P.exponent <;> first | exact scales_rounded meets t | exact scales t

private theorem natural_mono (h : a ≤ b) : natural P a ≤ natural P b := by
  unfold natural; split
  · exact (le_div_iff (by have := (constants meets).1; grind only)).2 ((unscaled meets a).symm ▸ h)
  · exact h

/-! ## Weights and totals -/

private theorem gives_binary (same : t * P.log2e = a) : A.Gives t (P.callExp2 (P.fl a)) :=
  ⟨t, P.log2e, _, .refl _ _, (constants meets).2.1, same ▸ meets.fl _, meets.callExp2 _⟩

private theorem gives_power (t : Real) : A.Gives t (P.power t) := by
  unfold power; split
  · exact Exponential.gives_of_exp (meets.fl t) (meets.callExp _)
  · exact ⟨_, P.log2e, _, meets.fl t, (constants meets).2.1, meets.fl _, meets.callExp2 _⟩

private theorem gives_factor (a b : Real) : A.Gives (natural P a - natural P b) (P.factor (a - b)) := by
  unfold natural factor; cases P.exponent
  case scaleBefore => exact gives_binary meets (by have := unscaled meets a; have := unscaled meets b; grind only)
  all_goals exact gives_power meets _

omit meets in
/-- `s` stands for the total of `ks` under the held maximum `m`. -/
private def Reaches (P : RowProgram) (A : RowKernel) (x : ι → Real) (steps : Steps) (ks : List ι) (m s : Real) : Prop :=
  ∃ score, (∀ k ∈ ks, A.Scores (natural P m) (x k) (score k)) ∧ A.Total score steps ks (natural P m) s

private theorem reaches_weight {k : ι} (below : P.held (x k) ≤ m) (moderate : P.Moderate A m) :
    Reaches P A x steps [k] m (P.weight (P.held (x k)) m) := by
  have low := natural_mono meets below
  have finish {difference fused e : Real} (rounds : A.inner.Rounds (natural P (P.held (x k)) - natural P m) difference)
      (product : A.Scales (natural P m) fused) (lift : natural P m - fused ≤ 1) (gives : A.Gives (difference + (natural P m - fused)) e) :
      Reaches P A x steps [k] m (P.inner e) :=
    ⟨fun _ => natural P m + difference + (natural P m - fused),
      List.forall_mem_singleton.2 ⟨_, _, _, _, scales_held meets _, low, le_refl _, rounds, product, rfl⟩,
      .weight (by have := rounds.below 0 A.inner.keeps_zero (by grind only); grind only)
        (cast (congrArg (A.Gives · e) (by grobner)) gives) (meets.inner _)⟩
  have plain {difference e : Real} (rounds : A.inner.Rounds (natural P (P.held (x k)) - natural P m) difference)
      (gives : A.Gives difference e) : Reaches P A x steps [k] m (P.inner e) :=
    finish rounds (scales _) (by clear finish; grind only) (by rwa [AddCommGroup.sub_self, Semiring.add_zero])
  unfold weight; cases way : P.exponent
  case scaleBefore => exact plain (.refl _ _) (gives_factor meets ..)
  case fused =>
    have product := scales_rounded meets m
    simp only [natural, held, way] at finish ⊢
    refine finish (.refl _ _) product ?_ (gives_binary meets ?_) <;> clear finish plain
    · have := (abs_le.1 (Approximates.error product)).1; have := moderate way; grind only
    · have := unscaled meets (P.fl (m * P.log2e)); grind only
  all_goals exact plain (by simp only [natural, way]; exact meets.inner _) (gives_power meets _)

private theorem Reaches.rescale {n r p : Nat} {s : Real} (h : Reaches P A x ⟨n, r, p⟩ ks a s) (higher : a ≤ b) :
    Reaches P A x ⟨n, r + 1, p⟩ ks b (P.fl (s * P.factor (a - b))) :=
  have ⟨score, scores, total⟩ := h
  have rises := natural_mono meets higher
  ⟨score, fun k hk => have ⟨_, _, _, _, scaled, low, high, rest⟩ := scores k hk; ⟨_, _, _, _, scaled, low, le_trans high rises, rest⟩,
    .rescale total rises (gives_factor meets ..) (meets.fl _)⟩

private theorem reaches_subtotal (part : Schedule ι) (within : part.Within steps) (distinct : part.keys.Nodup)
    (each : ∀ k ∈ part.keys, P.Moderate A (x k)) (below : ∀ k ∈ part.keys, P.held (x k) ≤ m) (moderate : P.Moderate A m) :
    Reaches P A x steps part.keys m (P.subtotal x part m) := by
  induction part generalizing steps m with
  | key k => exact reaches_weight meets (below k (.head _)) moderate
  | add left right l r =>
    obtain ⟨_ | n, _, _⟩ := steps; cases within.1
    rw [Schedule.keys, List.forall_mem_append] at each below
    have ⟨first, second, apart⟩ := List.nodup_append.1 distinct
    obtain ⟨one, scores, total⟩ := l within.2.1 first each.1 below.1 moderate
    obtain ⟨other, more, rest⟩ := r within.2.2 second each.2 below.2 moderate
    classical
    have off (k) (hk : k ∈ right.keys) : k ∉ left.keys := fun h => apart k h k hk rfl
    exact ⟨fun k => if k ∈ left.keys then one k else other k,
      List.forall_mem_append.2 ⟨fun k hk => by simpa only [if_pos hk] using scores k hk,
        fun k hk => by simpa only [if_neg (off k hk)] using more k hk⟩,
      .add (total.congr fun k hk => (if_pos hk).symm) (rest.congr fun k hk => (if_neg (off k hk)).symm) (meets.fl _)⟩
  | rescaled part ih =>
    obtain ⟨_, _ | r, _⟩ := steps; cases within.1
    exact (ih within.2 distinct each (fun _ => le_top) (moderate_top (keys_ne_nil _) each)).rescale meets (top_le (keys_ne_nil _) below)
  | stored part ih =>
    obtain ⟨_, _, _ | p⟩ := steps; cases within.1
    obtain ⟨score, scores, total⟩ := ih within.2 distinct each below moderate
    exact ⟨score, scores, .pass total (meets.partials _)⟩

private theorem reaches_kept {i : ι} {parts : List (List ι)} {revisits : Nat} (nested : Nested i parts ks) (few : parts.length ≤ revisits)
    (each : ∀ k ∈ ks, P.Moderate A (x k)) : Reaches P A x ⟨0, revisits, 0⟩ [i] (P.top x ks) (P.kept x i parts ks) := by
  induction parts generalizing ks revisits with
  | nil => exact reaches_weight meets (le_top nested) (moderate_top (List.ne_nil_of_mem nested) each)
  | cons part smaller ih =>
    obtain _ | revisits := revisits; cases few
    exact (ih nested.2 (Nat.le_of_succ_le_succ few) fun k hk => each k (nested.1 hk)).rescale meets
      (top_le (List.ne_nil_of_mem (nested_mem nested.2)) fun k hk => le_top (nested.1 hk))

/-! ## Logarithms -/

variable {row : Schedule ι} {r : Rounder} {keep : Real → Real}

private theorem converts_maximum : A.Converts (natural P (P.top x row.keys)) (P.maximum x row) := by
  unfold natural maximum; cases P.exponent <;> first | exact converts (meets.fl _) | exact converts (.refl _ _)

private theorem logs (keeps : ∀ t, r.Rounds t (keep t)) : A.Logs r (P.total x row) (P.logTotal x row keep) := by
  unfold logTotal; split
  · exact ⟨_, _, meets.callLog2 _, converts_close ((constants meets).2.2.2.2.times _) (.of_rounds (meets.fl _)), keeps _⟩
  · exact ⟨_, _, meets.callLog _, converts (.refl _ _), keeps _⟩

private theorem restores (keeps : ∀ t, r.Rounds t (keep t)) :
    A.Restores r (natural P (P.top x row.keys)) (P.total x row) (P.logSumExp x row keep) := by
  unfold logSumExp; split
  next way _ =>
    obtain ⟨_, close, low, high, ln2⟩ := constants meets
    simp only [natural, way]; generalize P.top x row.keys = m
    have back := (Approximates.mk (relative := A.acc.u) (exact := 1) (computed := P.log2e * log 2) (le_of_lt A.acc.u_pos) (le_refl 0)
      (by rwa [abs_of_nonneg (x := 1) (by clear close; grind only), Semiring.mul_one, Semiring.add_zero])).times (m / P.log2e)
    rw [Semiring.mul_one, ← Semiring.mul_assoc, unscaled meets] at back
    refine ⟨_, _, converts_close back ((ln2.times m).mono (le_refl _) (le_of_lt A.acc.η_pos)),
      ⟨_, _, meets.callLog2 _, converts_close (ln2.times _) (scales _), .refl _ _⟩, ?_⟩
    rw [← Semiring.right_distrib]
    exact converts_twice ((Approximates.of_rounds (meets.fl _)).scale low high) (meets.fl _)
  next => exact ⟨_, _, converts_maximum meets, logs meets keeps, converts (meets.fl _)⟩

private theorem subtracts (keeps : ∀ t, r.Rounds t (keep t)) (i : ι) :
    ∀ form, A.Subtracts r (natural P (P.top x row.keys)) (P.total x row) (x i) (P.logProbability x row keep i form)
  | .shiftFirst => .shiftFirst (converts_maximum meets) (logs meets keeps) (keeps _) (converts (meets.fl _))
  | .sumFirst => .sumFirst (restores meets keeps) (keeps _) (converts (meets.fl _))

end RowProgram

/-! ## The witnesses -/

/-- The schedule `row` takes each key of `ks` once, within `steps`. -/
structure RowProgram.Covers (P : RowProgram) (A : RowKernel) (row : Schedule ι) (steps : Steps) (ks : List ι) (x : ι → Real) : Prop where
  perm : row.keys.Perm ks
  distinct : row.keys.Nodup
  within : row.Within steps
  /-- This asks something only of the FMA. -/
  moderate : ∀ k ∈ row.keys, P.Moderate A (x k)

open RowProgram
variable {row : Schedule ι} (meets : P.Meets A) (covers : P.Covers A row steps ks x)
include meets covers

private theorem normalizes : A.Normalizes steps ks x (natural P (P.top x row.keys)) (P.total x row) :=
  have ⟨k, hk, same⟩ := top_mem (P := P) (x := x) (keys_ne_nil row)
  have ⟨score, scores, total⟩ := reaches_subtotal meets row covers.within covers.distinct covers.moderate (fun _ => le_top)
    (moderate_top (keys_ne_nil row) covers.moderate)
  ⟨⟨k, covers.perm.subset hk, same ▸ scales_held meets _⟩, score, _, _, covers.perm,
    fun k hk => scores k (covers.perm.symm.subset hk), total, meets.inner _⟩

/-- The row's total. -/
@[witness RowTotal] theorem online_total : RowTotal A steps ks x (P.total x row) := ⟨_, normalizes meets covers⟩

/-- The log-sum-exp. -/
@[witness LogSumExp] theorem online_logSumExp : LogSumExp A steps ks x (P.logSumExp x row P.inner) :=
  ⟨_, _, normalizes meets covers, restores meets meets.inner⟩

/-- A log-probability, in either form. -/
@[witness LogSoftmax] theorem online_logSoftmax {i : ι} (hi : i ∈ ks) (form : Subtraction) :
    LogSoftmax A steps ks x i (P.logProbability x row P.inner i form) :=
  ⟨hi, _, _, normalizes meets covers, subtracts meets meets.inner i form⟩

section Probabilities
variable {R : Recovery} {i : ι} {parts : List (List ι)}

private theorem divided {y : Real} (nested : Nested i parts row.keys) (few : parts.length ≤ R.revisits)
    (last : A.Divides (P.kept x i parts row.keys) (P.total x row) y) : Softmax A steps R ks x i y :=
  have ⟨score, scores, total⟩ := reaches_kept meets nested few covers.moderate
  .divide (covers.perm.subset (nested_mem nested)) (normalizes meets covers) ⟨score, _, _, .refl _, scores, total, .refl _ _⟩ last

/-- A probability by a division. The weight is fresh, or was kept and rescaled. -/
@[witness Softmax] theorem online_softmax (nested : Nested i parts row.keys) (few : parts.length ≤ R.revisits) :
    Softmax A steps R ks x i (P.divide (P.kept x i parts row.keys) (P.total x row)) :=
  divided meets covers nested few (.quotient (meets.divide ..) fun zero => by rw [zero, meets.divide_zero])

/-- The same by a reciprocal. -/
@[witness Softmax] theorem softmax_by_reciprocal (nested : Nested i parts row.keys) (few : parts.length ≤ R.revisits) :
    Softmax A steps R ks x i (P.fl (P.kept x i parts row.keys * P.inner (P.divide 1 (P.total x row)))) :=
  divided meets covers nested few (.reciprocal (meets.divide ..) (meets.inner _) (meets.fl _))

/-- A probability as the exponential of a saved log-probability. -/
@[witness Softmax] theorem softmax_by_logarithm {keep save : Real → Real} (keeps : ∀ t, R.logs.Rounds t (keep t))
    (saves : ∀ t, R.saved.Rounds t (save t)) (hi : i ∈ ks) (form : Subtraction) :
    Softmax A steps R ks x i (P.power (save (P.logProbability x row keep i form))) :=
  .exponentiate hi (normalizes meets covers) (subtracts meets keeps i form) (saves _) (gives_power meets _)

end Probabilities

/-- A row's loss, without smoothing. -/
@[witness CrossEntropy] theorem online_crossEntropy (adds : Summation) {i : ι} (hi : i ∈ ks) (form : Subtraction) :
    CrossEntropy A steps adds ks x i 0 (-P.inner (P.logProbability x row P.inner i form)) :=
  .plain rfl (online_logSoftmax meets covers hi form) (by rw [AddCommGroup.neg_neg]; exact meets.inner _)

omit meets covers in
/-- A correctly rounded library is accurate enough, so the hypotheses above can be met with any roundings. -/
theorem RowProgram.meets_of_rounds {acc inner partials : Rounder} {fl narrow store : Real → Real} (rounds : ∀ t, acc.Rounds t (fl t))
    (narrows : ∀ t, inner.Rounds t (narrow t)) (stores : ∀ t, partials.Rounds t (store t)) (range : acc.format.minExponent < 0)
    (exponent : Exponent) (binaryLog : Bool) :
    Meets
      { fl, inner := narrow, partials := store, exponent, binaryLog, divide := fun a b => fl (a / b),
        callExp := fun t => fl (exp t), callExp2 := fun t => fl (exp (t * log 2)),
        callLog := fun t => fl (log t), callLog2 := fun t => fl (log t / log 2) }
      { acc, inner, partials, relative := acc.u, slope := 0, absolute := acc.η, logRelative := acc.u, logAbsolute := acc.η,
        divideRelative := acc.u, divideAbsolute := acc.η } := by
  refine ⟨rounds, narrows, stores, range, .of_rounds rounds exp, fun _ => .of_rounds rounds exp _, fun _ => .of_rounds (rounds _),
    fun t => ?_, fun _ _ => .of_rounds (rounds _), fun b => ?_⟩
  · have := (Approximates.of_rounds (rounds (log t / log 2))).scale (le_of_lt log_two_pos) log_two_le_one
    rwa [show log t / log 2 * log 2 = log t by have := Preorder.ne_of_gt log_two_pos; grind only] at this
  · show fl (0 / b) = 0
    rw [Field.div_eq_mul_inv, Semiring.zero_mul]; exact (rounds 0).zero

end PyBounds
