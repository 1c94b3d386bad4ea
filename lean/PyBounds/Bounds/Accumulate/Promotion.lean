import PyBounds.Bounds.Accumulate.Block
/-! FP8 with promotion: chunks that a matrix unit adds up, bit for bit, move on to a wider accumulator. This meets the model. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {ι : Type}

/-- A short sum is one chunk of a kernel that promotes. -/
private theorem Summation.Tree.chunk {acc : Rounder} {unit : Option MatrixUnit} {p : Promotion} {depth passes promotions : Nat}
    {terms : List (Term K)} {y : K} (h : Tree { acc, unit } depth passes promotions terms y) (short : terms.length ≤ p.interval + 1) :
    ∀ deeper more, depth ≤ deeper → Tree { acc, unit, promotion := p } deeper 0 more terms y := by
  have step {cuts : Nat} {addends : List K} {weight y : K} : Step { acc, unit } cuts addends weight y →
      Step { acc, unit, promotion := p } cuts addends weight y
    | .block cuts rounds => .block ⟨cuts.1, cuts.2, cuts.3⟩ rounds
    | .plain rounds cuts => .plain rounds ⟨cuts.1, cuts.2, cuts.3⟩
  induction h with
  | term t own => exact fun _ _ _ => .term t (step own)
  | add parts _ two block _ own ih =>
    intro deeper more le
    obtain ⟨below, rfl⟩ : ∃ below, deeper = below + 1 := ⟨deeper - 1, by omega⟩
    refine .add parts (fun part mem => ih part mem (Nat.le_trans ?_ short) _ _ (by omega)) two block (by simpa using short) (step own)
    obtain ⟨before, after, rfl⟩ := List.append_of_mem mem
    simp only [List.flatMap_append, List.flatMap_cons, List.length_append]; omega
  | pass _ declared => cases declared
  | promote _ _ declared => cases declared

variable [HasFloor K]

/-- A matrix unit, modelled bit for bit, meets the model of a dot product. -/
@[fact "EM-DOT"] theorem matrix_unit_meets_dot (u : Block) (valid : u.Valid) (fa fb : Format) {blocks : List (List ι)}
    (a b : ι → K) (bias : K) (fits : ∀ ks ∈ blocks, ks.length ≤ u.unit.blockSize) :
    Dot u.summation fa.minNormal fb.minNormal blocks.flatten a b bias (u.dot fa fb blocks a b bias) :=
  u.dot_meets valid fa fb a b bias fits

/-- Two chunks of blocks on a matrix unit, whose totals are added in the wider accumulator. -/
@[witness Accumulates] theorem accumulates_promoted_blocks (u : Block) (valid : u.Valid) (p : Promotion) (fa fb : Format) (a b : ι → K)
    (first second : List (List ι)) :
    let terms (blocks : List (List ι)) := dotTerms fa.minNormal fb.minNormal blocks.flatten a b 0
    (∀ blocks ∈ [first, second], (∀ ks ∈ blocks, ks.length ≤ u.unit.blockSize) ∧ blocks.flatten.length ≤ p.interval ∧
      nonzero (terms blocks) ≠ []) →
    Accumulates { u.summation with promotion := p } (terms first ++ terms second)
      (p.rounder.fl (u.dot fa fb first a b 0 + u.dot fa fb second a b 0)) := by
  intro terms each
  have chunk (blocks) (mem : blocks ∈ [first, second]) : ∃ order depth, order.Perm (nonzero (terms blocks)) ∧ ∀ deeper more,
      depth ≤ deeper → Summation.Tree { u.summation with promotion := p } deeper 0 more order (u.dot fa fb blocks a b 0) := by
    obtain ⟨fits, short, some⟩ := each blocks mem
    obtain ⟨order, perm, ⟨rfl, _⟩ | ⟨depth, _, tree⟩⟩ := u.dot_meets valid fa fb a b 0 fits
    · exact absurd perm.symm.eq_nil some
    exact ⟨order, depth, perm, tree.chunk (perm.length_eq ▸ Nat.le_trans (length_nonzero_dotTerms ..) (by omega))⟩
  obtain ⟨left, i, l, x⟩ := chunk first (by simp); obtain ⟨right, j, r, y⟩ := chunk second (by simp)
  exact ⟨left ++ right, by rw [nonzero, List.filter_append]; exact l.append r,
    .inr ⟨i + j, nofun, .promote (x _ _ (by omega)) (y _ _ (by omega)) rfl (p.rounder.rounds_fl _)⟩⟩

end PyBounds
