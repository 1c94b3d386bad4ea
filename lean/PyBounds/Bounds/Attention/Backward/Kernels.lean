import PyBounds.Bounds.Attention.Lse
import PyBounds.Model.AttentionGradient
/-! FlashAttention's backward pass, with every step rounded, meets the models of attention's gradients.

It accumulates in `acc`, and rounds its probabilities, its saved output, `dS` and each head's share to `narrow`. Its values have
one column. -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ τ : Type}

/-- Such a kernel, and the first maximum and the blocks of each query's forward pass. -/
structure RoundedBackward (ι δ : Type) where
  (acc narrow : Rounder)
  dims : List δ
  scale : Real
  start : GradientTerm ι δ Unit → Real
  blocks : GradientTerm ι δ Unit → List (List ι × Real)

namespace RoundedBackward
variable (F : RoundedBackward ι δ) (t : GradientTerm ι δ Unit)

noncomputable def kernel : BackwardKernel :=
  ⟨.rounded F.acc, .rounded F.acc F.narrow, F.acc.u, F.acc.η, F.acc.η, F.narrow.u, F.narrow.η, F.narrow.u, F.narrow.η, 0, 0⟩

noncomputable def shape : HeadShape δ Unit := ⟨F.dims, [()], F.scale, 0⟩

def inputs : AttentionInputs ι δ := ⟨t.held.query, t.held.key, t.held.mask, t.held.value ()⟩

noncomputable def saved : Real := roundedLse F.acc F.narrow F.scale (F.start t) F.dims (inputs t) (F.blocks t)

noncomputable def out : Real :=
  let run := flashRun F.acc F.narrow (roundedScore F.acc F.scale F.dims (inputs t)) (t.held.value ()) (F.start t) (F.blocks t)
  F.acc.fl (run.2.2 / run.2.1)

noncomputable def probability : Real := F.acc.fl (exp (F.acc.fl (roundedScore F.acc F.scale F.dims (inputs t) t.key - F.saved t)))

noncomputable def scoreGradient : Real :=
  let correction := loopSum F.acc [()] fun d => F.acc.fl (t.held.grad d * F.narrow.fl (F.out t))
  F.acc.fl (F.narrow.fl (F.probability t) *
    F.acc.fl (loopDot F.acc [()] t.held.grad (fun d => t.held.value d t.key) 0 - F.acc.fl (correction - t.held.lseGrad)))

noncomputable def contraction (gain : Real) (parts : List (List τ)) (x factor : τ → Real) : Real :=
  loopSum F.acc parts fun part => F.narrow.fl (F.acc.fl (gain * loopDot F.acc part (fun t => F.narrow.fl (x t)) factor 0))

/-- The term's blocks hold its keys, and the log-sum-exp that is saved lies above its score and not far above the exact one. -/
structure Runs : Prop where
  run : RoundedRun F.acc F.narrow F.scale (F.start t) F.dims (inputs t) (F.blocks t)
  keys : t.keys = (F.blocks t).reverse.flatMap Prod.fst
  seen : t.key ∈ t.keys
  above : roundedScore F.acc F.scale F.dims (inputs t) t.key ≤ F.saved t + 0
  below : F.saved t ≤ logSumExp t.keys (F.shape.score t) + 1

variable {F t}

private theorem step {x y : Real} (h : F.acc.Rounds x y) : F.kernel.Step x y :=
  (Approximates.of_rounds h).mono (by
    show _ ≤ scaling F.acc.u 0; rw [scaling, compound_zero]; exact le_growth (le_of_lt F.acc.u_pos) 3) (le_refl _)

theorem uses_score (k) (hk : k ∈ t.keys) :
    F.kernel.Scores F.shape t k (roundedScore F.acc F.scale F.dims (inputs t) k) :=
  score_rounded F.acc F.scale F.dims t.held.scoring hk

private theorem Runs.saves (h : F.Runs t) : F.kernel.Saves F.shape t (F.saved t) := by
  have run := unmergedLse_run h.run
  rw [← h.keys] at run
  simp only [UnmergedLse, ScoreKernel.Gives, ScoreKernel.Forms, AttentionInputs.live] at run
  simp only [BackwardKernel.Saves, UnmergedLse, ScoreKernel.Gives, ScoreKernel.Forms, AttentionInputs.live, kernel, saved]
  exact run

private theorem Runs.recomputes (h : F.Runs t) : F.kernel.Probability F.shape t (F.saved t) t.key (F.probability t) :=
  ⟨_, F.saved t, F.probability t, uses_score _ h.seen, h.below,
    ⟨le_refl _, _, .first h.above (Exponential.gives_of_exp (F.acc.rounds_fl _) (.of_rounds F.acc.rounds_fl ..)),
      .refl (le_refl _) (le_refl _) _⟩, by
    rw [AddCommGroup.sub_self, exp_zero, Semiring.one_mul]
    exact .refl (compound_nonneg (le_refl _) (le_of_lt F.acc.u_pos)) (by
      have := F.acc.η_pos (K := Real); show (0 : Real) ≤ 0 + F.acc.η; grind only) _⟩

private theorem contracts (gain : Real) (parts : List (List τ)) (x factor : τ → Real) :
    F.kernel.Contracts gain parts x factor (F.contraction gain parts x factor) :=
  ⟨1, gain, _, _, Semiring.mul_one _, by grind only [greater],
    fun t _ => ⟨x t, by rw [Semiring.one_mul]; exact step (.refl ..), F.narrow.rounds_fl _⟩,
    fun _ _ => ⟨_, _, dot_loopDot F.acc none .., step (F.acc.rounds_fl _), .of_rounds (F.narrow.rounds_fl _), fun zero => by
      rw [zero, Semiring.mul_zero, (F.acc.rounds_fl (0 : Real)).zero]; exact (F.narrow.rounds_fl _).zero⟩, sums_loopSum ..⟩

end RoundedBackward

open RoundedBackward
variable {F : RoundedBackward ι δ} {parts : List (List (GradientTerm ι δ Unit))}

/-- Its dQ, its dK and its mask's gradient meet their model. -/
@[witness AttentionGradient] theorem attentionGradient_run (wrt : Scored δ) (runs : ∀ t ∈ parts.flatten, F.Runs t) :
    AttentionGradient F.kernel F.shape wrt parts
      (F.contraction (wrt.gain F.scale) parts F.scoreGradient fun t => wrt.factor t.held t.key) := by
  refine ⟨true, _, fun t ht => ?_, contracts ..⟩
  have h := runs t ht
  have attends : AttendsRow F.kernel.forward t.keys [()] (roundedScore F.acc F.scale F.dims (inputs t)) t.held.value fun _ => F.out t := by
    rw [h.keys]; exact attendsRow_run h.run.keeps_one h.run.valid h.run.distinct h.run.top
  have plain : wrt.cap F.shape.cap ≤ 0 := by cases wrt <;> exact le_refl _
  exact ⟨h.seen, _, _, _, _, _, _, _, 1, h.saves, ⟨_, h.recomputes, F.narrow.rounds_fl _⟩, ⟨_, dot_loopDot F.acc none .., step (.refl ..)⟩,
    (if_pos rfl).mpr ⟨_, _, _, uses_score, attends, fun _ _ => .of_rounds (F.narrow.rounds_fl _), _, _, fun _ _ => step (F.acc.rounds_fl _),
      sums_loopSum .., step (.refl ..)⟩,
    .of_rounds (F.acc.rounds_fl _), step (F.acc.rounds_fl _), step (F.acc.rounds_fl _), (if_pos plain).mpr rfl, (Semiring.mul_one _).symm⟩

/-- So does its dV. -/
@[witness AttentionValueGradient] theorem attentionValueGradient_run (runs : ∀ t ∈ parts.flatten, F.Runs t) :
    AttentionValueGradient F.kernel F.shape () parts (F.contraction 1 parts F.probability fun t => t.held.grad ()) :=
  ⟨_, fun t ht => ⟨(runs t ht).seen, _, (runs t ht).saves, (runs t ht).recomputes⟩, contracts ..⟩

end PyBounds
