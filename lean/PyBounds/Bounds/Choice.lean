import PyBounds.Model.Choice
/-! Which values and indices a correct `topk`, `sort`, `argmax` or `cummax` may give.

The kernel's element `k` lies between `low k` and `high k`. Sort each of those: `bottom` and `top` are what
stands at a rank. The kernel's value at that rank lies between the two, and its index is that of an element
whose own interval meets them. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {ι : Type} {ks : List ι} {x x' low high : ι → K} {rank : Nat} {y bottom top : K}

/-- A merge sort meets the model, cut off at any length. -/
@[witness TopK] theorem topK_mergeSort (ks : List ι) (x : ι → K) (count : Nat) :
    TopK ks x ((ks.mergeSort fun i j => x j ≤ x i).take count) := by
  refine ⟨(ks.mergeSort fun i j => x j ≤ x i).drop count, ?_⟩
  rw [List.take_append_drop]
  exact ⟨List.mergeSort_perm .., (List.pairwise_mergeSort (le := fun i j => x j ≤ x i) (by grind) (by grind) ks).imp
    of_decide_eq_true⟩

/-- Each index of a top-k is picked at its own rank. -/
@[witness Picks] theorem TopK.picks {before after : List ι} {i : ι} (h : TopK ks x (before ++ i :: after)) :
    Picks ks x before.length i := by
  obtain ⟨rest, perm, sorted⟩ := h
  rw [List.append_assoc, List.cons_append] at perm sorted
  obtain ⟨-, later, earlier⟩ := List.pairwise_append.1 sorted
  have none : (i :: (after ++ rest)).countP (fun k => ¬ x k ≤ x i) = 0 := List.countP_eq_zero.2 fun k hk => by
    have := (List.pairwise_cons.1 later).1 k; clear perm sorted later earlier; grind
  have all : before.countP (fun k => x i ≤ x k) = before.length :=
    List.countP_eq_length.2 fun k hk => decide_eq_true (earlier k hk i List.mem_cons_self)
  refine ⟨perm.subset (by simp), ?_, ?_⟩ <;> rw [← perm.countP_eq, List.countP_append]
  · rw [none]; exact List.countP_le_length
  · rw [all, List.countP_cons_of_pos (by simp)]; omega

@[witness Ranked] theorem Picks.ranked {i : ι} (h : Picks ks x rank i) : Ranked ks x rank (x i) := h.2

/-- The ends of enclosures bracket what the kernel holds. -/
@[witness Bracketed] theorem bracketed_of_error {error : ι → K} (h : ∀ k ∈ ks, |x' k - x k| ≤ error k) :
    Bracketed ks (fun k => x k - error k) (fun k => x k + error k) x' := by
  constructor <;> intro k hk <;> have := abs_le.1 (h k hk) <;> clear h <;> grind only

/-- Raising the elements never lowers what stands at a rank. -/
theorem Ranked.mono {z : K} (h : Ranked ks x rank y) (h' : Ranked ks x' rank z) (le : ∀ k ∈ ks, x k ≤ x' k) : y ≤ z :=
  Classical.byContradiction fun above => by
    have := List.countP_mono_left (l := ks) (p := fun k => y ≤ x k) (q := fun k => ¬ x' k ≤ z) fun k hk => by
      have := le k hk; clear le h h'; grind
    have := h.2; have := h'.1; omega

/-- The value at a rank, whichever element supplies it. -/
@[rule "EM-RED"] theorem sort_error {centre : K} (kernel : Ranked ks x' rank y)
    (replay : Ranked ks low rank bottom ∧ Ranked ks high rank top)
    (inside : Bracketed ks low high x') :
    |y - centre| ≤ greater (top - centre) (centre - bottom) := by
  obtain ⟨hlow, hhigh⟩ := inside
  have := replay.1.mono kernel hlow; have := kernel.mono replay.2 hhigh
  clear hlow hhigh; rw [abs_le]; grind [greater]

/-- The indices of a top-k are distinct, and each is that of an element whose interval meets its rank's. -/
@[fact "EM-RED"] theorem topk_admissible {before after : List ι} {i : ι} (kernel : TopK ks x' (before ++ i :: after))
    (distinct : ks.Nodup) (hbottom : Ranked ks low before.length bottom) (htop : Ranked ks high before.length top)
    (inside : Bracketed ks low high x') :
    (before ++ i :: after).Nodup ∧ i ∈ ks ∧ low i ≤ top ∧ bottom ≤ high i :=
  have ⟨hlow, hhigh⟩ := inside
  have ⟨member, ranked⟩ := kernel.picks
  have ⟨_, perm, _⟩ := kernel
  ⟨(List.nodup_append.1 (perm.nodup_iff.2 distinct)).1, member, le_trans (hlow i member) (ranked.mono htop hhigh),
    le_trans (hbottom.mono ranked hlow) (hhigh i member)⟩

/-- The index at a rank is `expected`, unless a rival's interval meets that of the rank too. -/
@[rule "EM-RED"] theorem argsort_error {ks : List Nat} {x' low high : Nat → K} {chosen expected : Nat} {rivals span : K}
    (kernel : Picks ks x' rank chosen) (replay : Ranked ks low rank bottom ∧ Ranked ks high rank top)
    (inside : Bracketed ks low high x')
    (hrivals : (if ks.any fun k => k ≠ expected ∧ low k ≤ top ∧ bottom ≤ high k then 1 else 0) ≤ rivals)
    (hspan : ∀ k ∈ ks, |(k : K) - expected| ≤ span) :
    |(chosen : K) - expected| ≤ if rivals ≤ 0 then 0 else span := by
  obtain ⟨member, ranked⟩ := kernel; obtain ⟨hlow, hhigh⟩ := inside
  split
  next none =>
    by_cases same : chosen = expected
    · rw [same, show (expected : K) - expected = 0 by grind only, abs_zero]; exact le_refl _
    rw [if_pos (List.any_eq_true.2 ⟨chosen, member, decide_eq_true ⟨same,
      le_trans (hlow _ member) (ranked.mono replay.2 hhigh), le_trans (replay.1.mono ranked hlow) (hhigh _ member)⟩⟩)]
      at hrivals
    clear hlow hhigh hspan; grind
  next => exact hspan chosen member

end PyBounds
