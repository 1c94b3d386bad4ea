import PyBounds.Bounds.Attention.Tally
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

private theorem Flash.tally (h : Flash A score value keys m l o) (distinct : keys.Nodup) :
    Tally A false score value (· = A.sum.passes) keys m l o := by
  induction h with
  | start => exact .start
  | block _ _ _ _ some rises below gives low high exps rounds total weighted ih =>
    exact (ih (List.nodup_append.1 distinct).1).block distinct some rises below ⟨gives, low, high⟩ exps rounds total weighted

theorem Flash.ends (h : Flash A score value keys m l o) (distinct : keys.Nodup) (lag : 0 ≤ A.lag)
    (top : ∃ k ∈ keys, m ≤ score k) : ∃ weight rounded, A.Weighs keys score m weight rounded ∧
      A.Totals keys weight rounded l ∧ A.Ends keys weight rounded value o :=
  (h.tally distinct).ends lag top

/-- The recurrence and a last division meet the model. The final maximum is one of the scores. -/
@[fact "EM-ATT"] theorem Flash.attends {quotient y : Real} (h : Flash A score value keys m l o) (distinct : keys.Nodup)
    (top : ∃ k ∈ keys, m ≤ score k) (divides : Approximates A.divideRelative A.divideAbsolute (o / l) quotient)
    (zero : o = 0 → quotient = 0) (rounds : A.sum.acc.Rounds quotient y)
    (constants : 0 ≤ A.lag ∧ 0 ≤ A.earlyRelative ∧ 0 ≤ A.earlyAbsolute) : Attends A keys score value y :=
  (h.tally distinct).attends top divides zero rounds constants.1 constants.2.1 constants.2.2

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
