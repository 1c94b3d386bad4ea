import PyBounds.Bounds.Accumulate.Block
import PyBounds.Bounds.Attention.Recurrence
import PyBounds.Bounds.Attention.Score
/-! Parts of attention that really round, and meet their models. `Witnesses.lean` has whole kernels. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}

/-- A kernel whose maximum `m` lags the scores, and whose two sums run on a matrix unit, bit for bit. -/
@[witness Attends] theorem attends_lagging_on_unit (u : Block) (valid : u.Valid) (narrow : Rounder) (values : Format)
    {blocks : List (List ι)} {score value : ι → Real} {m lag : Real} (fits : ∀ ks ∈ blocks, ks.length ≤ u.unit.blockSize)
    (distinct : blocks.flatten.Nodup) (top : ∃ k ∈ blocks.flatten, m ≤ score k) (near : ∀ k ∈ blocks.flatten, score k ≤ m + lag)
    (lag_nonneg : 0 ≤ lag) (one : u.summation.acc.Keeps (1 : Real)) :
    let acc := u.summation.acc
    let p k := acc.fl (exp (acc.fl (score k - m)))
    Attends { AttentionKernel.rounded acc narrow with
        sum := u.summation, lag, leastWeight := narrow.format.minNormal, leastValue := values.minNormal } blocks.flatten score value
      (acc.fl (u.dot narrow.format values blocks (fun k => narrow.fl (p k)) value 0 / u.dot narrow.format values blocks p (fun _ => 1) 0)) := by
  intro acc p
  have gives (t) : Exponential.Gives ⟨acc, acc.u, 0, acc.η⟩ t (acc.fl (exp (acc.fl t))) :=
    Exponential.gives_of_exp (acc.rounds_fl t) (.of_rounds acc.rounds_fl ..)
  have ⟨_, mem, _⟩ := top
  refine Flash.attends (keys := [] ++ blocks.flatten) (.block blocks.flatten p (fun k => narrow.fl (p k)) (.start m) (List.ne_nil_of_mem mem)
    (le_refl _) near (gives _) ((acc.rounds_fl _).nonneg (exp_nonneg _))
    ((acc.rounds_fl _).below 1 one (exp_le_one ((acc.rounds_fl _).below 0 acc.keeps_zero (le_of_eq (by grobner)))))
    (fun _ _ => ⟨_, gives _, .refl (le_refl _) (le_refl _) _⟩) (fun _ _ => narrow.rounds_fl _)
    (by rw [Semiring.mul_zero]; exact u.dot_meets valid narrow.format values _ _ _ fits)
    (by rw [Semiring.mul_zero]; exact u.dot_meets valid narrow.format values _ _ _ fits))
    distinct top (.refl (le_refl _) (le_refl _) _) (fun h => ?_) (acc.rounds_fl _) ⟨lag_nonneg, le_refl _, le_refl _⟩
  rw [h, Field.div_eq_mul_inv, Semiring.zero_mul]

/-- Two splits of the keys, each added up by a loop, and then joined. -/
@[witness Gathers] theorem gathers_splits (r : Rounder) (weight x : ι → Real) {left right : List ι} (hl : left ≠ []) (hr : right ≠ []) :
    Gathers { acc := r } 0 0 1 weight x (left.length + right.length + 1 + 1) 0 1 (left ++ right)
      (r.fl (loopDot r left weight x (1 * 0) + loopDot r right weight x (1 * 0))) :=
  .merge ((gathers_loop r weight x hl).fewer (by omega)) ((gathers_loop r weight x hr).fewer (by omega)) (by simp [hl]) (r.rounds_fl _)

/-- A query that is scaled before its product with a key. -/
@[witness ScaledDot] theorem scaledDot_prescaled (r : Rounder) (scale : Real) (dims : List ι) (q key : ι → Real) :
    ScaledDot { acc := r } 0 r.u 0 r.η scale dims q key (loopDot r dims (fun d => r.fl (scale * q d)) key 0) := by
  have ⟨relative, absolute, _⟩ := rounded_once r scale
  have most : |(1 : Real)| ≤ greater 1 |scale| ∧ |scale| ≤ greater 1 |scale| := by grind only [greater, abs]
  refine ⟨scale, 1, 1, fun d => r.fl (scale * q d), key, _, ?_, most.1, ?_, ?_, fun _ _ => ⟨rounded_once r _, ?_⟩, dot_loopDot r none .., ?_⟩
  all_goals simp only [Semiring.one_mul, Semiring.mul_one, compound_zero, most, Approximates.refl relative absolute]

end PyBounds
