import PyBounds.Bounds.Accumulate.Step
/-! The error of any tree of additions, by induction on the tree.

The invariant is `size + error ≤ factor * (size + drift)`, where `factor` compounds the relative
errors that a term can meet, and `drift` totals what underflow loses. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K]

namespace Summation
variable {s : Summation}

private def factor (s : Summation) (i j k l : Nat) : K :=
  1 + sumRelative s.acc.u s.cut s.partialU s.wideU i j k l

private def stepLoss (s : Summation) (η : K) : K := η + s.cut * s.unitFloor + s.wideη

private def drift (s : Summation) (η : K) (first passes n : Nat) : K :=
  n * ((first + 1) * s.stepLoss η + passes * s.partialη) - s.stepLoss η

private def load (terms : List (Term K)) (y : K) : K :=
  sumOver terms Term.size + |y - sumOver terms Term.value|

private theorem one_le_factor (s : Summation) (i j k l : Nat) : (1 : K) ≤ s.factor i j k l := by
  have := sumRelative_nonneg (K := K) (Std.le_of_lt s.acc.u_pos) s.cut_nonneg s.partialU_nonneg s.wideU_nonneg i j k l
  grind [factor]

private theorem factor_mono {i j k l i' j' k' l' : Nat} (ii : i ≤ i') (jj : j ≤ j') (kk : k ≤ k') (ll : l ≤ l') :
    (s.factor i j k l : K) ≤ s.factor i' j' k' l' := by
  have := sumRelative_mono (K := K) (Std.le_of_lt s.acc.u_pos) s.cut_nonneg s.partialU_nonneg s.wideU_nonneg
    (Std.le_refl _) (Std.le_refl _) (Std.le_refl _) (Std.le_refl _) ii jj kk ll
  grind [factor]

private theorem factor_eq (i j k l : Nat) : (s.factor i j k l : K) =
    (1 + growth s.acc.u i) * (1 + growth s.cut j) * (1 + growth s.partialU k) * (1 + growth s.wideU l) := by
  simp only [factor, sumRelative, compound]; grind

private theorem factor_step (i j k l m : Nat) :
    (s.factor (i + 1) (j + m) k l : K) = (1 + s.acc.u) * (1 + growth s.cut m) * s.factor i j k l := by
  rw [factor_eq, factor_eq, growth_succ, growth_add]; simp only [compound]; grind

private theorem stepLoss_ge {η : K} (hη : 0 ≤ η) :
    0 ≤ η + s.cut * s.unitFloor ∧ η + s.cut * s.unitFloor ≤ s.stepLoss η ∧ s.wideη ≤ s.stepLoss η := by
  have := mul_nonneg (s.cut_nonneg (K := K)) s.unitFloor_nonneg; have := s.wideη_nonneg (K := K)
  grind [stepLoss]

private theorem drift_nonneg {η : K} (hη : 0 ≤ η) (first passes : Nat) {n : Nat} (hn : 0 < n) :
    0 ≤ s.drift η first passes n := by
  have loss : 0 ≤ s.stepLoss η := by have := s.stepLoss_ge hη; grind
  have := mul_nonneg (natCast_nonneg (K := K) first) loss
  have := mul_nonneg (natCast_nonneg (K := K) passes) s.partialη_nonneg
  have := mul_le_mul_right (natCast_le (K := K) (m := 1) hn)
    (c := (first + 1) * s.stepLoss η + passes * s.partialη) (by grind)
  grind [drift]

/-- One more step, which multiplies the load by `F` after adding `d` to it. -/
private theorem advance {L L' F G X d d' : K} (step : L' ≤ F * (L + d)) (before : L ≤ G * X) (hF : 0 ≤ F)
    (hG : 1 ≤ G) (hd : 0 ≤ d) (dd : d ≤ d') : L' ≤ F * G * (X + d') := by
  have := mul_le_mul hG dd (by grind) hd
  have := mul_le_mul_left (a := L + d) (b := G * (X + d')) (by grind) hF
  grind

private theorem rounds_load {r : Rounder} {terms : List (Term K)} {x y : K} (h : r.Rounds x y) :
    load terms y ≤ (1 + r.u) * (load terms x + r.η) := by
  have := h.error_le (Std.le_refl _) (Std.le_refl _) (m := load terms x)
    (by have := abs_le_add x (sumOver terms Term.value); have := abs_sum_le_sizes terms; grind [load])
  have := abs_sub_le y x (sumOver terms Term.value)
  have := Std.le_of_lt (mul_pos (r.u_pos (K := K)) r.η_pos)
  unfold load at *; grind

private theorem step_load {parts : List (Subtotal K)} {m : Nat} {η y : K}
    (h : s.Step m (parts.map Subtotal.value) (sumOver parts Subtotal.weight) y)
    (covers : s.acc.Covers η (parts.map Subtotal.value)) (hm : 1 ≤ m) :
    load (parts.flatMap Subtotal.terms) y ≤ (1 + s.acc.u) * (1 + growth s.cut m) *
      ((sumOver parts fun p => load p.terms p.value) + m * (η + s.cut * s.unitFloor)) := by
  have step := h.error covers hm (by rw [sumOver_map]; exact abs_sumOver_le fun p _ => p.abs_le_weight)
  have weights : sumOver parts Subtotal.weight ≤ sumOver parts fun p => load p.terms p.value :=
    sumOver_le_sumOver fun p _ => by
      have := abs_le_add p.value (sumOver p.terms Term.value); have := abs_sum_le_sizes p.terms
      have := abs_nonneg (p.value - sumOver p.terms Term.value)
      grind [load, Subtotal.weight, greater]
  have errors := abs_sumOver_le (ks := parts) (f := fun p => p.value - sumOver p.terms Term.value)
    fun _ _ => Std.le_refl _
  have one : (1 : K) ≤ (1 + s.acc.u) * (1 + growth s.cut m) := by
    have u := Std.le_of_lt (s.acc.u_pos (K := K)); have g := growth_nonneg (s.cut_nonneg (K := K)) m
    have := mul_nonneg u g; grind
  have := abs_sub_le y (sumOver parts Subtotal.value) (sumOver parts fun p => sumOver p.terms Term.value)
  have := mul_le_mul_right one (c := (sumOver parts fun p => load p.terms p.value) - sumOver parts Subtotal.weight)
    (by grind)
  rw [sumOver_map] at step; rw [sumOver_sub] at errors
  simp only [load, sumOver_flatMap, sumOver_add, id] at *
  generalize (1 + s.acc.u) * (1 + growth (s.cut : K) m) = F at *
  grind

private theorem length_flatMap_ge {parts : List (Subtotal K)} (pos : ∀ p ∈ parts, 0 < p.terms.length) :
    parts.length ≤ (parts.flatMap Subtotal.terms).length ∧
      ∀ p ∈ parts, p.terms.length + parts.length ≤ (parts.flatMap Subtotal.terms).length + 1 := by
  induction parts with
  | nil => simp
  | cons q parts ih =>
    rw [List.forall_mem_cons] at pos
    have ⟨total, each⟩ := ih pos.2
    simp only [List.flatMap_cons, List.length_append, List.length_cons, List.forall_mem_cons]
    exact ⟨by omega, by omega, fun p hp => by have := each p hp; omega⟩

private theorem sum_drift (η : K) (first passes : Nat) (parts : List (Subtotal K)) :
    (sumOver parts fun p => s.drift η first passes p.terms.length) + (parts.length - 1) * s.stepLoss η =
      s.drift η first passes (parts.flatMap Subtotal.terms).length := by
  induction parts with
  | nil => simp [drift]; grind
  | cons p parts ih =>
    simp only [sumOver_cons, List.flatMap_cons, List.length_append, List.length_cons, Semiring.natCast_add]
    generalize (sumOver parts fun p => s.drift η first passes p.terms.length) = total at *
    simp only [drift, Semiring.natCast_add] at *; grind

private theorem weaken {η L : K} {terms : List (Term K)} {first passes i j k l i' j' k' l' : Nat}
    (h : L ≤ s.factor i j k l * (sumOver terms Term.size + s.drift η first passes terms.length))
    (hη : 0 ≤ η) (pos : 0 < terms.length) (le : i ≤ i' ∧ j ≤ j' ∧ k ≤ k' ∧ l ≤ l') :
    L ≤ s.factor i' j' k' l' * (sumOver terms Term.size + s.drift η first passes terms.length) :=
  Std.le_trans h (mul_le_mul_right (factor_mono le.1 le.2.1 le.2.2.1 le.2.2.2)
    (by have := sizes_nonneg terms; have := s.drift_nonneg hη first passes pos; grind))

/-- Either a term's own rounding is counted in `first`, or it changes no term. -/
def Counts (s : Summation) (first : Nat) (terms : List (Term K)) : Prop :=
  first = 0 → ∀ t ∈ terms, ∀ y, s.Step 1 [t.value] t.size y → y = t.value

theorem Counts.subset {first : Nat} {terms part : List (Term K)} (h : s.Counts first terms) (sub : part ⊆ terms) :
    s.Counts first part := fun zero t ht => h zero t (sub ht)

private theorem term_load {η y : K} {t : Term K} {first : Nat} (step : s.Step 1 [t.value] t.size y)
    (covers : s.acc.Covers η [t.value]) (counts : s.Counts first [t]) (passes : Nat) :
    load [t] y ≤ s.factor first first 0 0 * (sumOver [t] Term.size + s.drift η first passes 1) := by
  have loss := s.stepLoss_ge covers.1
  have := mul_nonneg (natCast_nonneg (K := K) passes) s.partialη_nonneg
  have unit : (s.factor 0 0 0 0 : K) = 1 := by simp only [factor_eq, growth_zero]; grind
  simp only [load, sumOver_cons, sumOver_nil, Semiring.add_zero]
  cases first with
  | zero => rw [counts rfl t (by simp) y step, unit]; grind [drift, abs]
  | succ first =>
    have error := step.error covers (Nat.le_refl _) (by simpa [Semiring.add_zero] using t.abs_le_size)
    simp only [sumOver_cons, sumOver_nil, Semiring.add_zero, id] at error
    rw [show (1 + s.acc.u) * (1 + growth (s.cut : K) 1) = s.factor (0 + 1) (0 + 1) 0 0 by
      rw [factor_step, unit]; grind] at error
    have := mul_nonneg (natCast_nonneg (K := K) first) (b := s.stepLoss η) (by grind)
    have := s.one_le_factor (K := K) (0 + 1) (0 + 1) 0 0; have := t.size_nonneg
    exact Std.le_trans error (mul_le_mul (factor_mono (by omega) (by omega) (by omega) (by omega))
      (by unfold drift; grind) (by grind) (by grind))

private theorem Tree.load_le {depth passes promotions first : Nat} {terms : List (Term K)} {η y : K}
    (h : s.Tree depth passes promotions terms y) (covers : s.acc.Covers η (terms.map Term.value))
    (counts : s.Counts first terms) :
    load terms y ≤ s.factor (first + min depth (s.span terms.length))
      (first + min (depth * s.block) (s.span terms.length)) passes (min promotions (terms.length - 1)) *
        (sumOver terms Term.size + s.drift η first passes terms.length) := by
  have hη := covers.1
  have loss := s.stepLoss_ge hη
  induction h with
  | term t step => exact weaken (terms := [t]) (term_load step covers counts _) hη (by simp) (by omega)
  | @add depth passes promotions parts y trees two block chunk step ih =>
    have sub (p) (hp : p ∈ parts) : p.terms ⊆ parts.flatMap Subtotal.terms :=
      fun t ht => List.mem_flatMap.2 ⟨p, hp, ht⟩
    have ⟨total, each⟩ := length_flatMap_ge fun p hp => (trees p hp).length_pos
    have drifts := s.sum_drift η first passes parts
    have step := step_load step (covers.imp (List.forall_mem_map.2 fun p hp _ grid =>
      (trees p hp).onGrid fun t ht => List.forall_mem_map.1 grid t (sub p hp ht))) (by omega)
    obtain ⟨m, hm⟩ : ∃ m, parts.length = m + 1 := ⟨parts.length - 1, by omega⟩
    have span : s.span (parts.flatMap Subtotal.terms).length = (parts.flatMap Subtotal.terms).length - 1 := by
      unfold span capped; cases hp : s.promotion with
      | none => rfl
      | some p => have := chunk p hp; simp only [Option.map, Option.elim]; omega
    refine weaken (i := first + min depth ((parts.flatMap Subtotal.terms).length - 1 - m) + 1)
      (j := first + min (depth * s.block) ((parts.flatMap Subtotal.terms).length - 1 - m) + m) (k := passes)
      (l := min promotions ((parts.flatMap Subtotal.terms).length - 1)) ?_ hη (by omega)
      (by rw [Nat.succ_mul]; omega)
    rw [hm, Nat.add_sub_cancel] at step
    rw [factor_step, ← drifts, ← Semiring.add_assoc, sumOver_flatMap, ← sumOver_add]
    refine advance step ?_ (mul_nonneg ?_ ?_) (one_le_factor ..) (mul_nonneg (natCast_nonneg m) loss.1) ?_
    · rw [← sumOver_mul_left]
      refine sumOver_le_sumOver fun p hp => weaken
        (ih p hp (covers.subset (List.map_subset _ (sub p hp))) (counts.subset (sub p hp))) hη (trees p hp).length_pos ?_
      have := each p hp; have : s.span p.terms.length ≤ p.terms.length - 1 := capped_le ..
      omega
    · have := s.acc.u_pos (K := K); clear ih step drifts; grind
    · have := growth_nonneg (s.cut_nonneg (K := K)) m; clear ih step drifts; grind
    · rw [hm, show ((m + 1 : Nat) : K) - 1 = m by clear ih step drifts; grind]
      exact mul_le_mul_left loss.2.1 (natCast_nonneg m)
  | @pass depth passes promotions terms r x y tree declared rounds ih =>
    have hu : (s.partialU : K) = r.u := by simp [partialU, declared]
    have he : (s.partialη : K) = r.η := by simp [partialη, declared]
    have := advance (rounds_load (terms := terms) rounds) (ih covers counts) (by have := r.u_pos (K := K); grind)
      (one_le_factor ..) (Std.le_of_lt r.η_pos)
      (by have := mul_le_mul_right (natCast_le (K := K) (m := 1) tree.length_pos) (Std.le_of_lt r.η_pos); grind :
        r.η ≤ (terms.length : K) * r.η)
    refine Std.le_trans this (Std.le_of_eq ?_)
    clear this ih loss
    congr 1
    · simp only [factor_eq, growth_succ, compound, hu]; grind
    · simp only [drift, he]; grind
  | @promote depth passes promotions left right p x y z lefts rights declared rounds ihl ihr =>
    have hu : (s.wideU : K) = p.rounder.u := by simp [wideU, declared]
    have he : (s.wideη : K) = p.rounder.η := by simp [wideη, declared]
    have lpos := lefts.length_pos; have rpos := rights.length_pos
    have := s.span_mono (Nat.le_add_right left.length right.length)
    have := s.span_mono (Nat.le_add_left right.length left.length)
    rw [List.length_append, show min (promotions + 1) (left.length + right.length - 1) =
      min promotions (left.length + right.length - 2) + 1 by omega]
    generalize hi : first + min depth (s.span (left.length + right.length)) = i
    generalize hj : first + min (depth * s.block) (s.span (left.length + right.length)) = j
    generalize hl : min promotions (left.length + right.length - 2) = l
    have hleft := weaken (i' := i) (j' := j) (k' := passes) (l' := l)
      (ihl (covers.subset (by simp)) (counts.subset (by simp))) hη lpos (by omega)
    have hright := weaken (i' := i) (j' := j) (k' := passes) (l' := l)
      (ihr (covers.subset (by simp)) (counts.subset (by simp))) hη rpos (by omega)
    clear ihl ihr hi hj hl
    have both : load (left ++ right) (x + y) ≤ s.factor i j passes l * (sumOver (left ++ right) Term.size +
        s.drift η first passes left.length + s.drift η first passes right.length) := by
      have := abs_add (x - sumOver left Term.value) (y - sumOver right Term.value)
      simp only [load, sumOver_append] at *
      rw [show x + y - (sumOver left Term.value + sumOver right Term.value) =
        x - sumOver left Term.value + (y - sumOver right Term.value) by grind]
      grind
    refine Std.le_trans (advance (rounds_load rounds) both (by have := p.rounder.u_pos (K := K); grind)
      (one_le_factor ..) (Std.le_of_lt p.rounder.η_pos) (he ▸ loss.2.2)) (Std.le_of_eq ?_)
    clear both hleft hright loss
    congr 1
    · simp only [factor_eq, growth_succ, compound, hu]; grind
    · simp only [drift, Semiring.natCast_add]; grind

/-- The error of a computed sum of `part`, with the exact constants of its arithmetic. -/
theorem Reaches.error {length first : Nat} {part : List (Term K)} {η y : K} (h : s.Reaches length part y)
    (covers : s.acc.Covers η (part.map Term.value)) (counts : s.Counts first part) :
    let relative := sumRelative s.acc.u s.cut s.partialU s.wideU (s.roundings first part.length)
      (s.cuts first part.length) s.passes (s.widenings length part.length)
    |y - sumOver part Term.value| ≤ relative * sumOver part Term.size +
      sumAbsolute relative η s.cut s.unitFloor s.partialη s.wideη (sumSteps first part.length) part.length s.passes := by
  intro relative
  rcases h with ⟨rfl, rfl⟩ | ⟨depth, limit, tree⟩
  · simp [sumAbsolute, sumSteps]; grind [abs]
  have pos := tree.length_pos
  have bound := weaken (i' := s.roundings first part.length) (j' := s.cuts first part.length) (k' := s.passes)
    (l' := s.widenings length part.length) (tree.load_le covers counts) covers.1 pos (by
      unfold roundings cuts widenings
      cases hd : s.depth with
      | none => simp only [capped, Option.map, Option.elim]; omega
      | some d =>
        have := limit d hd; have := Nat.mul_le_mul_right s.block this
        simp only [capped, Option.map, Option.elim]; omega)
  have steps : (sumSteps first part.length : K) = first * part.length + part.length - 1 := by
    obtain ⟨n, hn⟩ : ∃ n, part.length = n + 1 := ⟨part.length - 1, by omega⟩
    simp only [sumSteps, hn, Nat.add_sub_cancel, Semiring.natCast_add, Semiring.natCast_mul]; clear bound; grind
  change _ ≤ (1 + relative) * _ at bound
  simp only [sumAbsolute, steps, load, drift, stepLoss] at bound ⊢
  clear steps; generalize relative = r at *
  grind

end Summation
end PyBounds
