import PyBounds.Bounds.Accumulate.Align
/-! The bit-exact matrix unit meets the model of a dot product, subnormal operands included.

Cutting an addend to the block's exponent is the same as cutting it to its own first. The model counts
that first cut with the term, and so the addend that leads a block loses nothing in it. -/
namespace PyBounds
open Lean.Grind Radix
variable {K : Type} [OField K] [HasFloor K] {ι : Type}

theorem Format.pow2_exponent_le (f : Format) {x : K} (ne : x ≠ 0) : pow2 (f.exponent x) ≤ raised f.minNormal x := by
  have := (binary.mag_spec ne).1
  have : f.exponent x = binary.mag x - 1 ∨ f.exponent x = f.minExponent := by unfold exponent; omega
  rw [binary_pow] at *; grind [raised, greater, abs, minNormal]

namespace Block
variable {u : Block} {depth : Nat}

/-- An addend that stands for the sum of `terms`, once it is cut to its own exponent. -/
private structure Entry (K : Type) [OField K] extends Addend K where
  terms : List (Term K)

private def Entry.subtotal (u : Block) (x : Entry K) : Subtotal K :=
  ⟨x.terms, cutTo (x.exponent - u.unit.keptBits) x.value⟩

private structure Entry.Sound (u : Block) (depth : Nat) (x : Entry K) : Prop where
  tree : u.summation.Tree depth 0 0 x.terms (x.subtotal u).value
  floor : u.floor ≤ x.exponent
  lead : pow2 x.exponent ≤ (x.subtotal u).weight ∨ x.exponent ≤ u.acc.minExponent

omit [OField K] [HasFloor K] in
private theorem lead_spec (u : Block) (xs : List (Addend K)) : u.floor ≤ u.lead xs ∧
    (∀ x ∈ xs, x.exponent ≤ u.lead xs) ∧ (u.lead xs = u.floor ∨ ∃ x ∈ xs, x.exponent = u.lead xs) := by
  induction xs with
  | nil => simp [lead]
  | cons x xs ih =>
    rw [show u.lead (x :: xs) = max x.exponent (u.lead xs) from rfl]
    generalize u.lead xs = e at *; grind

private theorem aligns_one {x W : K} {e : Int} (size : |x| ≤ W) (lead : pow2 e ≤ W ∨ e ≤ u.acc.minExponent) :
    u.Aligns 1 [x] W e :=
  ⟨.refl, by simpa [Semiring.add_zero], lead, by
    simpa [Semiring.add_zero, Semiring.natCast_one, Semiring.one_mul] using Std.le_of_lt (cutTo_error _ x)⟩

private theorem tree_one {t : Term K} {e : Int} (floor : u.floor ≤ e) (lead : pow2 e ≤ t.size ∨ e ≤ u.acc.minExponent) :
    u.summation.Tree 0 0 0 [t] (u.add [⟨t.value, e⟩]) := by
  simpa [add, Block.lead, Int.max_eq_left floor] using Summation.Tree.term t (aligns_one t.abs_le_size lead).step

private theorem sound_term {t : Term K} {e : Int} (floor : u.floor ≤ e)
    (lead : pow2 e ≤ t.size ∨ e ≤ u.acc.minExponent) : Entry.Sound u depth ⟨⟨t.value, e⟩, [t]⟩ :=
  ⟨.term t (.block (aligns_one t.abs_le_size lead).cuts (by simpa [Semiring.add_zero, Entry.subtotal] using .refl ..)),
    floor, lead.imp_left fun le => by simp only [Subtotal.weight, Entry.subtotal, sumOver]; grind [greater]⟩

private theorem tree_many {xs : List (Entry K)} (sound : ∀ x ∈ xs, x.Sound u depth) (two : 2 ≤ xs.length)
    (fits : xs.length ≤ u.unit.blockSize + 1) :
    u.summation.Tree (depth + 1) 0 0 (xs.flatMap Entry.terms) (u.add (xs.map Entry.toAddend)) := by
  obtain ⟨-, below, attained⟩ := u.lead_spec (xs.map Entry.toAddend)
  rw [List.forall_mem_map] at below
  unfold add; generalize u.lead (xs.map Entry.toAddend) = E at *
  obtain ⟨first, mem, rfl⟩ : ∃ x ∈ xs, x.exponent = E := by
    rcases attained with floor | ⟨_, mem, leads⟩
    · obtain ⟨x, hx⟩ := List.exists_mem_of_length_pos (l := xs) (by omega)
      exact ⟨x, hx, by have := below x hx; have := (sound x hx).floor; omega⟩
    · obtain ⟨x, hx, rfl⟩ := List.mem_map.1 mem; exact ⟨x, hx, leads⟩
  have aligns : u.Aligns (xs.length - 1) ((xs.map (Entry.subtotal u)).map Subtotal.value)
      (sumOver (xs.map (Entry.subtotal u)) Subtotal.weight) first.exponent := by
    refine ⟨by omega, by rw [sumOver_map]; exact sumOver_le_sumOver fun p _ => p.abs_le_weight,
      (sound first mem).lead.imp_left fun le => Std.le_trans le (le_sumOver
        (fun p _ => Std.le_trans (abs_nonneg _) p.abs_le_weight) (List.mem_map_of_mem mem)), ?_⟩
    obtain ⟨before, after, rfl⟩ := List.append_of_mem mem
    rw [← sumOver_sub, sumOver_map, sumOver_map, sumOver_perm List.perm_middle, sumOver_cons,
      cutTo_fixes (x := (first.subtotal u).value) (onGrid_cutTo ..), id, AddCommGroup.sub_self, AddCommMonoid.zero_add,
      show (before ++ first :: after).length - 1 = (before ++ after).length by simp, ← sumOver_const]
    exact abs_sumOver_le fun _ _ => Std.le_of_lt (cutTo_error ..)
  have step := aligns.step
  rw [sumOver_map (f := cutTo _), sumOver_map (ks := xs) (f := fun p : Subtotal K => cutTo _ p.value),
    sumOver_congr (g := fun x : Entry K => cutTo (first.exponent - u.unit.keptBits) x.value)
      (f := fun x => cutTo _ (x.subtotal u).value) fun x hx => cutTo_cutTo (by have := below x hx; omega) _] at step
  have := Summation.Tree.add (s := u.summation) (xs.map (Entry.subtotal u))
    (List.forall_mem_map.2 fun x hx => (sound x hx).tree) (by simpa) (by simp [Summation.block, summation]; omega)
    nofun (by rwa [List.length_map])
  rw [sumOver_map]; rwa [List.flatMap_map] at this

private theorem result_minExponent (u : Block) : u.result.minExponent = u.acc.minExponent := by
  unfold result; split <;> rfl

private theorem carry_spec (valid : u.Valid) (c : K) : u.floor ≤ (u.carry c).exponent ∧
    (pow2 (u.carry c).exponent ≤ |c| ∨ (u.carry c).exponent ≤ u.acc.minExponent) := by
  have := valid.2.2
  unfold carry; split
  · exact ⟨Int.le_refl _, .inr this⟩
  have size := (binary.mag_spec (x := c) (by grind [abs])).1
  rw [binary_pow] at size; simp only [Format.exponent]
  refine ⟨by omega, Classical.or_iff_not_imp_right.2 fun _ => Std.le_trans (pow2_le_pow2 (by omega)) size⟩

private theorem carry_fixed (valid : u.Valid) {c : K} (value : u.result.Representable c) :
    cutTo ((u.carry c).exponent - u.unit.keptBits) c = c := by
  refine cutTo_fixes ?_
  unfold carry; split
  · exact (by grind [abs] : 0 = c) ▸ .zero _
  have ⟨m, grid⟩ := u.result.representable_iff.1 value
  have := valid.2.1; have := u.result_minExponent
  exact OnGrid.mono ⟨m, binary_pow (K := K) _ ▸ grid⟩
    (by simp only [Format.exponent, Format.fexp, Format.leastExponent]; omega)

private theorem add_zero (u : Block) (xs : List (Addend K)) : u.add (u.carry 0 :: xs) = u.add xs := by
  have : u.lead (u.carry 0 :: xs) = u.lead xs := by
    simpa [lead, carry, abs_zero] using Int.max_eq_right (u.lead_spec xs).1
  rw [add, this, sumOver_cons, show (u.carry (0 : K)).value = 0 from rfl, cutTo_fixes (.zero _),
    AddCommMonoid.zero_add, add]

private def Holds (u : Block) (part : List (Term K)) (c : K) : Prop :=
  part = [] ∧ c = 0 ∨ ∃ depth, u.summation.Tree depth 0 0 part c

private theorem holds_step (valid : u.Valid) {part : List (Term K)} {c : K} (h : u.Holds part c)
    (value : u.result.Representable c) {ks : List ι} (t : ι → Term K) (e : ι → Int) (fits : ks.length ≤ u.unit.blockSize)
    (each : ∀ k ∈ ks, u.floor ≤ e k ∧ (pow2 (e k) ≤ (t k).size ∨ e k ≤ u.acc.minExponent)) :
    u.Holds (part ++ ks.map t) (u.add (u.carry c :: ks.map fun k => ⟨(t k).value, e k⟩)) := by
  let entry (k : ι) : Entry K := ⟨⟨(t k).value, e k⟩, [t k]⟩
  have sound (depth) : ∀ x ∈ ks.map entry, x.Sound u depth :=
    List.forall_mem_map.2 fun k hk => sound_term (each k hk).1 (each k hk).2
  have terms : (ks.map entry).flatMap Entry.terms = ks.map t := by
    rw [List.flatMap_map]; exact List.map_eq_flatMap.symm
  rcases h with ⟨rfl, rfl⟩ | ⟨depth, tree⟩
  · rw [add_zero, List.nil_append]
    match ks with
    | [] => exact .inl ⟨rfl, u.result.round_zero _⟩
    | [k] => exact .inr ⟨_, tree_one (each k (by simp)).1 (each k (by simp)).2⟩
    | _ :: _ :: _ =>
      have := tree_many (sound 0) (by simp) (by rw [List.length_map]; omega)
      rw [terms, List.map_map] at this; exact .inr ⟨_, this⟩
  have ⟨floor, leads⟩ := carry_spec valid c
  have fixed := carry_fixed valid value
  cases ks with
  | nil =>
    have : u.add [u.carry c] = c := by
      simp only [add, lead, List.foldr, Int.max_eq_left floor, sumOver, Semiring.add_zero]
      exact (congrArg u.finish fixed).trans (u.result.round_fixes _ value)
    exact .inr ⟨depth, by simpa [this] using tree⟩
  | cons k ks =>
    have := tree_many (u := u) (depth := depth) (xs := ⟨u.carry c, part⟩ :: (k :: ks).map entry)
      (List.forall_mem_cons.2 ⟨⟨(congrArg _ fixed).mpr tree, floor, leads.imp_left fun le =>
        Std.le_trans le (Std.le_trans (Std.le_of_eq (congrArg abs fixed.symm))
          (Entry.subtotal u ⟨u.carry c, part⟩).abs_le_weight)⟩, sound depth⟩)
      (by simp) (by simpa using fits)
    rw [List.flatMap_cons, terms, List.map_cons (f := Entry.toAddend), List.map_map] at this; exact .inr ⟨_, this⟩

/-- A chain of blocks, each of any size up to the unit's, meets the model of a dot product. -/
@[witness Dot] theorem dot_meets (valid : u.Valid) (fa fb : Format) {blocks : List (List ι)} (a b : ι → K) (bias : K)
    (fits : ∀ ks ∈ blocks, ks.length ≤ u.unit.blockSize) :
    Dot u.summation fa.minNormal fb.minNormal blocks.flatten a b bias (u.dot fa fb blocks a b bias) := by
  let t (k : ι) : Term K := .product fa.minNormal fb.minNormal (a k) (b k)
  have value (xs : List (Addend K)) : u.result.Representable (u.add xs) := u.result.representable_round ..
  have chain (part c) (h : u.Holds part c) (hc : u.result.Representable c) :
      u.Holds (part ++ nonzero (blocks.flatten.map t)) (blocks.foldl (u.step fa fb a b) c) := by
    induction blocks generalizing part c with
    | nil => simpa [nonzero] using h
    | cons ks blocks ih =>
      rw [List.forall_mem_cons] at fits
      rw [List.flatten_cons, List.map_append, nonzero, List.filter_append, ← List.append_assoc, List.filter_map]
      refine ih fits.2 _ _ (holds_step valid h hc t (fun k => (u.product fa fb (a k) (b k)).exponent)
        (Nat.le_trans (List.length_filter_le ..) fits.1) fun k hk => ⟨Int.le_max_right .., ?_⟩) (value _)
      have pos : 0 < |a k * b k| := of_decide_eq_true (List.mem_filter.1 hk).2
      have ne : a k * b k ≠ 0 := fun zero => by rw [zero, abs_zero] at pos; exact Std.lt_irrefl pos
      have size := mul_le_mul (fa.pow2_exponent_le (x := a k) fun zero => ne (by rw [zero, Semiring.zero_mul]))
        (fb.pow2_exponent_le (x := b k) fun zero => ne (by rw [zero, Semiring.mul_zero])) (pow2_nonneg _) (pow2_nonneg _)
      rw [← pow2_add] at size; have := valid.2.2
      exact Classical.or_iff_not_imp_right.2 fun high =>
        Std.le_trans (pow2_le_pow2 (by simp only [product] at *; omega)) size
  have start : u.Holds (nonzero [.plain bias]) (u.add [u.carry bias]) := by
    by_cases pos : 0 < |bias|
    · rw [show nonzero [Term.plain bias] = [.plain bias] by simp [nonzero, Term.plain, pos]]
      exact .inr ⟨_, tree_one (t := .plain bias) (carry_spec valid bias).1 (carry_spec valid bias).2⟩
    obtain rfl : bias = 0 := by clear chain value; grind [abs]
    exact .inl ⟨by simp [nonzero, Term.plain, pos], (add_zero ..).trans (u.result.round_zero _)⟩
  exact ⟨_, .of_eq (List.filter_append [_] _).symm,
    (chain _ _ start (value _)).imp_right fun ⟨depth, tree⟩ => ⟨depth, nofun, tree⟩⟩

end Block
end PyBounds
