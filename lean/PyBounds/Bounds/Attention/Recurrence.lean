import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Attention.Weights
import PyBounds.Foundation.Real.Floor
/-! FlashAttention's recurrence, written out, meets the model that `attention_online` is about.

For each block of keys, with `m` the running maximum, `l` the total and `o` the weighted sum:

    m' ≥ m      α = exp (m - m')      pₖ = exp (sₖ - m')      l' = α l + Σ pₖ      o' = α o + Σ round pₖ * vₖ

and at the end `o / l`. The blocks have any sizes, and every step rounds. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}

/-- `Flash A score value keys m l o`: after `keys`, the recurrence may hold `m`, `l` and `o`. -/
inductive Flash (A : AttentionKernel) (score value : ι → Real) : List ι → Real → Real → Real → Prop
  /-- Nothing is held yet, so the first maximum is free. -/
  | start (m : Real) : Flash A score value [] m 0 0
  | block {keys m l o m' α l' o'} (block : List ι) (p rounded : ι → Real) :
      Flash A score value keys m l o → block ≠ [] → m ≤ m' → (∀ k ∈ block, score k ≤ m' + A.lag) →
      A.exponential.Gives (m - m') α → 0 ≤ α → α ≤ 1 →
      (∀ k ∈ block, ∃ e, A.exponential.Gives (score k - m') e ∧ Approximates A.polynomial 0 e (p k)) →
      (∀ k ∈ block, A.probabilities.Rounds (p k) (rounded k)) →
      Dot A.sum.bare A.leastWeight A.leastValue block p (fun _ => 1) (α * l) l' →
      Dot A.sum.bare A.leastWeight A.leastValue block rounded value (α * o) o' →
      Flash A score value (keys ++ block) m' l' o'

variable {A : AttentionKernel} {score value : ι → Real} {keys : List ι} {m l o : Real}

/-- `y` stands for `Σ weightₖ xₖ`, whatever factor of at most one it is yet multiplied by. -/
private def Carries (A : AttentionKernel) (keys : List ι) (weight x : ι → Real) (y : Real) : Prop :=
  ∀ (cap carry : Real) (final : ι → Real), 1 ≤ cap → 0 ≤ carry → carry ≤ 1 → (∀ k ∈ keys, final k = carry * weight k) →
    Gathers A.sum A.leastWeight A.leastValue cap final x (2 * keys.length) A.sum.passes carry keys y

private theorem Carries.block {block : List ι} {weight next entry x : ι → Real} {α y y' : Real} (h : Carries A keys weight x y)
    (some : block ≠ []) (low : 0 ≤ α) (high : α ≤ 1) (old : ∀ k ∈ keys, next k = α * weight k)
    (new : ∀ k ∈ block, next k = entry k) (dot : Dot A.sum.bare A.leastWeight A.leastValue block entry x (α * y) y') :
    Carries A (keys ++ block) next x y' := fun cap carry final hcap c0 c1 weights => by
  have le : carry * α ≤ 1 := le_trans (mul_le_mul_left high c0) (by rwa [Semiring.mul_one])
  refine .fewer (.block block entry (h cap _ final hcap (mul_nonneg c0 low) le fun k hk => ?_) low (le_trans le hcap)
    (by simp [some]) (fun k hk => ?_) dot) (by have := List.length_pos_iff.2 some; rw [List.length_append]; omega)
  · rw [weights k (by simp [hk]), old k hk, Semiring.mul_assoc]
  · rw [weights k (by simp [hk]), new k hk]

private theorem shrunk {ρ a α x y : Real} (h : Approximates ρ a x y) (low : 0 ≤ α) (high : α ≤ 1) :
    Approximates ρ a (α * x) (α * y) := by
  refine ⟨h.relative_nonneg, h.absolute_nonneg, ?_⟩
  have := mul_le_mul_left h.error low; have := mul_le_mul_right high h.absolute_nonneg
  rw [show α * y - α * x = α * (y - x) by grobner, abs_mul, abs_mul, abs_of_nonneg low]; grind only

private theorem Flash.weights (h : Flash A score value keys m l o) (distinct : keys.Nodup) :
    ∃ weight rounded : ι → Real, Carries A keys weight (fun _ => 1) l ∧ Carries A keys rounded value o ∧ ∀ k ∈ keys,
      (∃ w, Weight A.exponential A.lag (score k) keys.length m w ∧ Approximates A.polynomial 0 w (weight k)) ∧
        Approximates A.probabilities.u A.probabilities.η (weight k) (rounded k) := by
  classical
  induction h with
  | start => exact ⟨fun _ => 0, fun _ => 0, fun _ _ _ _ _ _ _ => .empty, fun _ _ _ _ _ _ _ => .empty, nofun⟩
  | @block keys m l o m' α l' o' block p r _ some rises below gives low high exps rounds total weighted ih =>
    obtain ⟨before, -, apart⟩ := List.nodup_append.1 distinct
    obtain ⟨weight, rounded, carriesL, carriesO, each⟩ := ih before
    have old (k) (hk : k ∈ keys) : k ∉ block := fun hb => apart k hk k hb rfl
    refine ⟨fun k => if k ∈ block then p k else α * weight k, fun k => if k ∈ block then r k else α * rounded k,
      carriesL.block some low high (fun k hk => if_neg (old k hk)) (fun k hk => if_pos hk) total,
      carriesO.block some low high (fun k hk => if_neg (old k hk)) (fun k hk => if_pos hk) weighted, fun k hk => ?_⟩
    rcases List.mem_append.1 hk with hk | hk
    · obtain ⟨⟨w, chain, own⟩, rounding⟩ := each k hk
      simp only [if_neg (old k hk)]
      exact ⟨⟨_, (chain.rescale rises gives).more (by have := List.length_pos_iff.2 some; rw [List.length_append]; omega),
        CommSemiring.mul_comm α w ▸ shrunk own low high⟩, shrunk rounding low high⟩
    · obtain ⟨e, gives, own⟩ := exps k hk
      simp only [if_pos hk]
      exact ⟨⟨e, .first (below k hk) gives, own⟩, .of_rounds (rounds k hk)⟩

theorem Flash.ends (h : Flash A score value keys m l o) (distinct : keys.Nodup) (lag : 0 ≤ A.lag)
    (top : ∃ k ∈ keys, m ≤ score k) : ∃ weight rounded, A.Weighs keys score m weight rounded ∧
      A.Totals keys weight rounded l ∧ A.Ends keys weight rounded value o := by
  obtain ⟨weight, rounded, total, weighted, each⟩ := h.weights distinct
  have cap : 1 ≤ AttentionKernel.cap keys weight := by clear each; grind only [AttentionKernel.cap, greater]
  have ends {w x y} (h : Carries A keys w x y) : A.Ends keys weight w x y :=
    ⟨keys, .refl _, (h _ 1 w cap (by grind only) (le_refl _) fun _ _ => (Semiring.one_mul _).symm).fewer (Nat.le_add_right ..)⟩
  exact ⟨weight, rounded, ⟨lag, top, fun k hk => (each k hk).1, fun k hk => (each k hk).2.mono (le_refl _)
    (by simpa only [Semiring.one_mul] using mul_le_mul_right cap (le_of_lt A.probabilities.η_pos))⟩,
    .inl (ends total), ends weighted⟩

/-- The recurrence and a last division meet the model. The final maximum is one of the scores. -/
@[fact "EM-ATT"] theorem Flash.attends {quotient y : Real} (h : Flash A score value keys m l o) (distinct : keys.Nodup)
    (top : ∃ k ∈ keys, m ≤ score k) (divides : Approximates A.divideRelative A.divideAbsolute (o / l) quotient)
    (zero : o = 0 → quotient = 0) (rounds : A.sum.acc.Rounds quotient y)
    (constants : 0 ≤ A.lag ∧ 0 ≤ A.earlyRelative ∧ 0 ≤ A.earlyAbsolute) : Attends A keys score value y := by
  obtain ⟨weight, rounded, weighs, totals, ends⟩ := h.ends distinct constants.1 top
  exact ⟨m, weight, rounded, l, weighs, totals, rounded, o, quotient, fun _ _ => .refl constants.2.1
    (mul_nonneg (by grind only [AttentionKernel.cap, greater]) constants.2.2) _, ends, divides, zero, rounds⟩

/-! The recurrence can be run: here with correctly rounded functions, in any formats. -/

/-- A kernel whose every step is correctly rounded to `acc`, and its probabilities to `narrow`. -/
noncomputable def AttentionKernel.rounded (acc narrow : Rounder) : AttentionKernel :=
  ⟨{ acc }, ⟨acc, acc.u, 0, acc.η⟩, 0, 0, narrow, 0, 0, 0, 0, 0, 0⟩

/-- The state `(m, l, o)` of that kernel after some blocks, each given with its greatest score, the last first. -/
noncomputable def flashRun (acc narrow : Rounder) (score value : ι → Real) (start : Real) :
    List (List ι × Real) → Real × Real × Real
  | [] => (start, 0, 0)
  | (block, top) :: earlier =>
    let (m, l, o) := flashRun acc narrow score value start earlier
    let m' := greater m top
    let α := acc.fl (exp (acc.fl (m - m')))
    let p k := acc.fl (exp (acc.fl (score k - m')))
    (m', loopDot acc block p (fun _ => 1) (α * l), loopDot acc block (fun k => narrow.fl (p k)) value (α * o))

variable {acc narrow : Rounder} {start : Real} {blocks : List (List ι × Real)}

theorem flash_run (one : acc.Keeps (1 : Real)) (valid : ∀ b ∈ blocks, b.1 ≠ [] ∧ ∀ k ∈ b.1, score k ≤ b.2) :
    let (m, l, o) := flashRun acc narrow score value start blocks
    Flash (.rounded acc narrow) score value (blocks.reverse.flatMap Prod.fst) m l o := by
  induction blocks with
  | nil => exact .start _
  | cons b earlier ih =>
    obtain ⟨⟨some, below⟩, rest⟩ := List.forall_mem_cons.1 valid
    have gives (t) : (AttentionKernel.rounded acc narrow).exponential.Gives t (acc.fl (exp (acc.fl t))) :=
      Exponential.gives_of_exp (acc.rounds_fl t) (.of_rounds acc.rounds_fl ..)
    have rises (m : Real) : m ≤ greater m b.2 ∧ m - greater m b.2 ≤ 0 ∧ b.2 ≤ greater m b.2 + 0 := by
      clear ih gives; grind only [greater]
    rw [List.reverse_cons, List.flatMap_append, List.flatMap_singleton]
    exact .block b.1 _ _ (ih rest) some (rises _).1 (fun k hk => le_trans (below k hk) (rises _).2.2) (gives _)
      ((acc.rounds_fl _).nonneg (exp_nonneg _))
      ((acc.rounds_fl _).below 1 one (exp_le_one ((acc.rounds_fl _).below 0 acc.keeps_zero (rises _).2.1)))
      (fun _ _ => ⟨_, gives _, .refl (le_refl _) (le_refl _) _⟩) (fun _ _ => narrow.rounds_fl _)
      (dot_loopDot acc none ..) (dot_loopDot acc none ..)

variable (one : acc.Keeps (1 : Real)) (valid : ∀ b ∈ blocks, b.1 ≠ [] ∧ ∀ k ∈ b.1, score k ≤ b.2)
  (distinct : (blocks.reverse.flatMap Prod.fst).Nodup)
  (top : ∃ k ∈ blocks.reverse.flatMap Prod.fst, (flashRun acc narrow score value start blocks).1 ≤ score k)
include one valid distinct top

@[witness Attends] theorem attends_run : Attends (.rounded acc narrow) (blocks.reverse.flatMap Prod.fst) score value
    (acc.fl ((flashRun acc narrow score value start blocks).2.2 / (flashRun acc narrow score value start blocks).2.1)) :=
  (flash_run one valid).attends distinct top (.refl (le_refl _) (le_refl _) _)
    (fun h => by rw [Field.div_eq_mul_inv]; exact (congrArg (· * _) h).trans (Semiring.zero_mul _)) (acc.rounds_fl _)
    ⟨le_refl _, le_refl _, le_refl _⟩

@[witness AttendsRow] theorem attendsRow_run : AttendsRow (.rounded acc narrow) (blocks.reverse.flatMap Prod.fst) [()] score
    (fun _ => value) fun _ =>
      acc.fl ((flashRun acc narrow score value start blocks).2.2 / (flashRun acc narrow score value start blocks).2.1) :=
  have ⟨_, _, _, _, weighs, totals, finishes⟩ := attends_run one valid distinct top
  ⟨_, _, _, _, weighs, totals, fun _ _ => finishes⟩

@[witness AttendsTotal] theorem attendsTotal_run : AttendsTotal (.rounded acc narrow) (blocks.reverse.flatMap Prod.fst) score
    ((flashRun acc narrow score value start blocks).1 + log (flashRun acc narrow score value start blocks).2.1) :=
  have ⟨_, _, weighs, totals, _⟩ := (flash_run (narrow := narrow) (value := value) (start := start) one valid).ends distinct (le_refl _) top
  ⟨_, _, _, _, weighs, totals, rfl⟩

omit one valid distinct top in
/-- One block of a plain loop meets the model of a rescaled sum. -/
@[witness Gathers] theorem gathers_loop (r : Rounder) (weight x : ι → Real) (some : keys ≠ []) :
    Gathers { acc := r } 0 0 1 weight x (0 + (keys.length + 1)) 0 1 keys (loopDot r keys weight x (1 * 0)) :=
  .block (keys := []) keys weight .empty (by grind only) (by grind only) some (fun _ _ => (Semiring.one_mul _).symm)
    (dot_loopDot r none ..)

end PyBounds
