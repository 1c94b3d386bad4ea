import PyBounds.Bounds.Accumulate.Kernels
/-! Executable kernels that sum in chunks, split-K and promotion, meet the model of a sum. -/
namespace PyBounds
variable {K : Type} [OField K] [HasFloor K] {ι : Type}

/-- Split-K: each chunk is summed in `acc` and stored in `partials`, and the results are added in `acc`. -/
def splitSum (acc partials : Rounder) (x : ι → K) (last : Bracket ι) (chunks : List (Bracket ι)) : K :=
  chunks.foldr (fun b total => acc.fl (partials.fl (b.eval acc x) + total)) (partials.fl (last.eval acc x))

/-- Promotion: each chunk is summed in `acc`, and the results are added in `wide`. -/
def promotedSum (acc wide : Rounder) (x : ι → K) (last : Bracket ι) (chunks : List (Bracket ι)) : K :=
  chunks.foldr (fun b total => wide.fl (b.eval acc x + total)) (last.eval acc x)

/-- The terms of all the chunks. -/
def chunkTerms (t : ι → Term K) (last : Bracket ι) (chunks : List (Bracket ι)) : List (Term K) :=
  chunks.foldr (fun b rest => b.indices.map t ++ rest) (last.indices.map t)

variable {s : Summation} {t : ι → Term K} {last : Bracket ι} {chunks : List (Bracket ι)}

private theorem chunk_tree {b : Bracket ι} {depth : Nat} (live : nonzero (b.indices.map t) ≠ [])
    (short : ∀ p ∈ s.promotion, b.indices.length ≤ p.interval + 1) (deep : b.height ≤ depth) (passes promotions : Nat) :
    s.Tree depth passes promotions (nonzero (b.indices.map t)) (b.eval s.acc fun k => (t k).value) :=
  ((b.tree t passes promotions short depth deep).resolve_left fun h => live h.1).1

/-- Any number of splits costs each term one rounding to `partials`. -/
@[witness Accumulates] theorem accumulates_splitSum (acc partials : Rounder) {height : Nat}
    (each : ∀ b ∈ last :: chunks, nonzero (b.indices.map t) ≠ [] ∧ b.height ≤ height) :
    Accumulates { acc, partials } (chunkTerms t last chunks) (splitSum acc partials (fun k => (t k).value) last chunks) := by
  refine ⟨_, .refl _, .inr ⟨height + chunks.length, nofun, ?_⟩⟩
  change Summation.Tree _ _ 1 0 _ _
  induction chunks with
  | nil => exact .pass (chunk_tree (each last (by simp)).1 (by simp) (each last (by simp)).2 ..) rfl (partials.rounds_fl _)
  | cons b chunks ih =>
    have ⟨live, low⟩ := each b (by simp)
    rw [chunkTerms, List.foldr_cons, nonzero, List.filter_append]
    exact .addRounds (.pass (chunk_tree live (by simp) (Nat.le_add_right_of_le low) ..) rfl (partials.rounds_fl _))
      (ih fun c hc => each c (by grind)) (acc.rounds_fl _) nofun

/-- Chunks of at most `interval` terms and a bias, no more of them than the length allows, meet the model. -/
@[witness Accumulates] theorem accumulates_promotedSum (acc : Rounder) (p : Promotion) {height : Nat}
    (each : ∀ b ∈ last :: chunks,
      nonzero (b.indices.map t) ≠ [] ∧ b.height ≤ height ∧ b.indices.length ≤ p.interval + 1)
    (few : chunks.length ≤ (chunkTerms t last chunks).length / p.interval + 1) :
    Accumulates { acc, promotion := p } (chunkTerms t last chunks)
      (promotedSum acc p.rounder (fun k => (t k).value) last chunks) := by
  refine ⟨_, .refl _, .inr ⟨height, nofun, ?_⟩⟩
  change Summation.Tree _ _ 0 (_ / p.interval + 1) _ _
  have one (b) (hb : b ∈ last :: chunks) (n : Nat) := chunk_tree (s := { acc, promotion := p }) (each b hb).1
    (by simpa using (each b hb).2.2) (each b hb).2.1 0 n
  generalize (chunkTerms t last chunks).length / p.interval + 1 = n at *
  clear each
  induction chunks generalizing n with
  | nil => exact one last (by simp) n
  | cons b chunks ih =>
    obtain ⟨n, rfl⟩ : ∃ m, n = m + 1 := ⟨n - 1, by rw [List.length_cons] at few; omega⟩
    rw [chunkTerms, List.foldr_cons, nonzero, List.filter_append]
    exact .promote (one b (by simp) n) (ih (fun c hc => one c (by simp only [List.mem_cons] at *; exact hc.imp_right .inr)) n
      (Nat.le_of_succ_le_succ few)) rfl (p.rounder.rounds_fl _)

end PyBounds
