import PyBounds.Lemmas.Accumulate
import PyBounds.Lemmas.Weight
import PyBounds.Model.CrossEntropy
import PyBounds.Model.Range
/-! A kernel that meets the row models: online softmax, one key at a time, with every operation rounded.

It holds for any rounding function, so for rounding to nearest in any format. -/
namespace PyBounds
open Std
variable {ι : Type} (r : Rounder) (fl : Real → Real) (x : ι → Real)

/-- A kernel whose `exp`, `log` and division are correctly rounded to `r`. -/
noncomputable def RowKernel.rounded : RowKernel := ⟨⟨r, r.u, 0, r.η⟩, r, r, r.u, r.η, r.u, r.η⟩

/-- The running maximum and the running total after the key `first` and then the keys in the list, last first. -/
noncomputable def onlineTotal (first : ι) : List ι → Real × Real
  | [] => (x first, fl (exp (fl (x first - x first))))
  | k :: earlier =>
    let (shift, total) := onlineTotal first earlier
    let higher := greater shift (x k)
    (higher, fl (fl (exp (fl (x k - higher))) + fl (total * fl (exp (fl (shift - higher))))))

variable {r fl} (rounds : ∀ t, r.Rounds t (fl t)) (first : ι) (later : List ι)

private theorem scales (t : Real) : (RowKernel.rounded r).Scales t t := .refl (le_of_lt r.u_pos) (le_of_lt r.η_pos) t

private theorem converts {t y : Real} (h : r.Rounds t y) : (RowKernel.rounded r).Converts t y :=
  (Approximates.of_rounds h).mono
    (by have := mul_pos (r.u_pos (K := Real)) r.u_pos; have := r.u_pos (K := Real); simp only [RowKernel.rounded]; grind [growth])
    (by have := r.η_pos (K := Real); simp only [RowKernel.rounded]; grind)

private theorem scores {t shift : Real} (h : t ≤ shift) : (RowKernel.rounded r).Scores shift t t :=
  ⟨t, t, _, t, scales t, le_refl _, h, .refl _ _, scales t, by grind⟩

include rounds

private theorem gives (t : Real) : (RowKernel.rounded r).Gives t (fl (exp (fl t))) :=
  Exponential.gives_of_exp (rounds t) (.of_rounds rounds exp _)

private theorem weight {steps : Steps} {k : ι} {shift : Real} (h : x k ≤ shift) :
    (RowKernel.rounded r).Total x steps [k] shift (fl (exp (fl (x k - shift)))) :=
  .weight (by grind) (gives rounds _) (.refl _ _)

private theorem online : (∃ k ∈ later ++ [first], x k = (onlineTotal fl x first later).1) ∧
    (∀ k ∈ later ++ [first], x k ≤ (onlineTotal fl x first later).1) ∧
    (RowKernel.rounded r).Total x ⟨later.length, later.length, 0⟩ (later ++ [first])
      (onlineTotal fl x first later).1 (onlineTotal fl x first later).2 := by
  induction later with
  | nil => exact ⟨⟨first, by simp, rfl⟩, by simp [onlineTotal], weight x rounds (le_refl _)⟩
  | cons k earlier ih =>
    obtain ⟨⟨j, hj, same⟩, below, total⟩ := ih
    simp only [onlineTotal]
    generalize (onlineTotal fl x first earlier).1 = shift at *
    refine ⟨?_, by clear total; grind [greater], .add (left := [k]) (weight x rounds (by grind [greater]))
      (.rescale total (by grind [greater]) (gives rounds _) (rounds _)) (rounds _)⟩
    unfold greater; split
    · exact ⟨k, by simp, rfl⟩
    · exact ⟨j, List.mem_cons_of_mem _ hj, same⟩

private theorem normalizes : (RowKernel.rounded r).Normalizes ⟨later.length, later.length, 0⟩ (later ++ [first]) x
    (onlineTotal fl x first later).1 (onlineTotal fl x first later).2 :=
  have ⟨⟨k, hk, same⟩, below, total⟩ := online x rounds first later
  ⟨⟨k, hk, same ▸ scales _⟩, x, _, _, .refl _, fun k hk => scores (below k hk), total, .refl _ _⟩

private theorem logs (total : Real) : (RowKernel.rounded r).Logs r total (fl (log total)) :=
  ⟨_, _, .of_rounds (rounds _), converts (.refl _ _), .refl _ _⟩

local notation "SHIFT" => Prod.fst (onlineTotal fl x first later)
local notation "TOTAL" => Prod.snd (onlineTotal fl x first later)

/-- The online kernel's total meets the model. -/
@[witness RowTotal] theorem online_total : RowTotal (.rounded r) ⟨later.length, later.length, 0⟩ (later ++ [first]) x TOTAL :=
  ⟨_, normalizes x rounds first later⟩

/-- The online kernel's log-sum-exp meets the model. -/
@[witness LogSumExp] theorem online_logSumExp :
    LogSumExp (.rounded r) ⟨later.length, later.length, 0⟩ (later ++ [first]) x (fl (SHIFT + fl (log TOTAL))) :=
  ⟨_, _, normalizes x rounds first later, _, _, converts (.refl _ _), logs rounds _, converts (rounds _)⟩

variable {i : ι} (hi : i ∈ later ++ [first])
include hi

/-- The online kernel's probabilities meet the model. -/
@[witness Softmax] theorem online_softmax :
    Softmax (.rounded r) ⟨later.length, later.length, 0⟩ ⟨0, r, r⟩ (later ++ [first]) x i
      (fl (fl (exp (fl (x i - SHIFT))) / TOTAL)) :=
  have below := (online x rounds first later).2.1 i hi
  .divide hi (normalizes x rounds first later)
    ⟨x, _, _, .refl _, List.forall_mem_singleton.2 (scores below), weight x rounds below, .refl _ _⟩
    (.quotient (.of_rounds (rounds _)))

/-- The online kernel's log-probabilities meet the model. -/
@[witness LogSoftmax] theorem online_logSoftmax :
    LogSoftmax (.rounded r) ⟨later.length, later.length, 0⟩ (later ++ [first]) x i (fl (fl (x i - SHIFT) - fl (log TOTAL))) :=
  ⟨hi, _, _, normalizes x rounds first later,
    .shiftFirst (converts (.refl _ _)) (logs rounds _) (rounds _) (converts (rounds _))⟩

/-- The online kernel's loss meets the model. -/
@[witness CrossEntropy] theorem online_crossEntropy :
    CrossEntropy (.rounded r) ⟨later.length, later.length, 0⟩ { acc := r } (later ++ [first]) x i 0
      (-fl (fl (x i - SHIFT) - fl (log TOTAL))) :=
  .plain rfl (online_logSoftmax x rounds first later hi) (by rw [Lean.Grind.AddCommGroup.neg_neg]; exact .refl _ _)

end PyBounds
