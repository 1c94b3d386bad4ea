import PyBounds.Lemmas.Sequential
/-! The bound for a sum in a declared order, which the checker replays a run of terms at a time.

As in `NF.foldAddStateFrom`, a run takes an accumulator and its budget to new ones, and charges half a
unit in the last place for each rounding. But the checker cannot see the kernel's accumulator. It runs
the same fold in float64, and takes the last place of anything within `drift` of its own running sum. -/
namespace PyBounds
variable {K : Type} [OField K] [HasFloor K]

/-- The turns, of the first `n`, at which the kernel or the reference adds something. -/
def turns (n : Nat) (term' term : Nat → K) : List Nat :=
  (List.range n).filter fun k => 0 < |term' k| + |term k|

open Classical in
/-- The leading bit of a term that has to be rounded, and zero for one that the accumulator can hold. -/
noncomputable def Rounder.place (r : Rounder) (term : K) : K := if r.Keeps term then 0 else leading term

private theorem Rounder.place_nonneg (r : Rounder) (term : K) : 0 ≤ r.place term := by
  have := leading_nonneg term; grind [place]

omit [HasFloor K] in
private theorem nonneg_of_le {r : Rounder} {u η : K} (hu : r.u ≤ u) (hη : r.η ≤ η) : 0 ≤ u ∧ 0 < η := by
  have := r.u_pos (K := K); have := r.η_pos (K := K); grind

variable {r reference : Rounder} {u eta reference_u reference_eta : K}

private theorem reference_turn {before term after : K} (h : reference.AddsTerm before term after)
    (hu : reference.u ≤ u) (hη : reference.η ≤ eta) :
    |after - (before + term)| ≤ u * (|term| + |after|) + 2 * eta := by
  have ⟨nonneg, _⟩ := nonneg_of_le hu hη
  unfold Rounder.AddsTerm at h; split at h
  · have := mul_nonneg nonneg (abs_nonneg term); have := mul_nonneg nonneg (abs_nonneg after)
    rw [show after - (before + term) = 0 by grind [abs], abs_zero]; grind
  obtain ⟨_, product, sum⟩ := h
  have := abs_le.1 (product.error_le hu hη (leading_le_abs term))
  have := abs_le.1 (sum.error_le_result hu hη)
  exact abs_le.2 (by grind)

private theorem kernel_turn {before term after reach : K} (h : r.AddsTerm before term after)
    (hu : r.u ≤ u) (hη : r.η ≤ eta) (size : |before + term| + (u * r.place term + eta) ≤ reach) :
    |after - (before + term)| ≤ u * (r.place term + leading reach) + 2 * eta := by
  have ⟨nonneg, _⟩ := nonneg_of_le hu hη
  have := mul_nonneg nonneg (r.place_nonneg term)
  unfold Rounder.AddsTerm at h; split at h
  · have := mul_nonneg nonneg (leading_nonneg reach)
    rw [show after - (before + term) = 0 by grind [abs], abs_zero]; grind
  obtain ⟨rounded, product, sum⟩ := h
  have first : |rounded - term| ≤ u * r.place term + eta := by
    unfold Rounder.place; split
    next keeps => rw [product.exact keeps]; clear size; grind [abs]
    next => exact product.error_le hu hη (Std.le_refl _)
  have within : |before + rounded| ≤ |reach| := by
    generalize u * r.place term = cost at *; grind [abs]
  have := abs_le.1 (sum.error_le hu hη (leading_mono within)); have := abs_le.1 first
  exact abs_le.2 (by clear size within first; grind)

/-- The budget after a run of `count` terms. -/
@[formula] def runBudget (u eta reference_u reference_eta start_error term_error places magnitude : K)
    (count : Nat) : K :=
  start_error + term_error + u * places + reference_u * magnitude + 2 * count * (eta + reference_eta)

/-- The kernel adds `term'` into `acc` in order, and the reference adds `term` into `sum`. They end no
further apart than they began, plus the terms' errors and the last place of each rounding. -/
@[rule "EM-DOT", assumes "The kernel adds the terms one by one from the first, and any bias last."]
theorem fold_in_order {n count : Nat} {term' term acc sum : Nat → K}
    {start_error term_error places magnitude drift : K}
    (kernel : r.InOrder n term' acc) (replay : reference.InOrder n term sum)
    (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hreference_u : reference.u ≤ reference_u) (hreference_eta : reference.η ≤ reference_eta)
    (hcount : (turns n term' term).length ≤ count)
    (hstart : |acc 0 - sum 0| ≤ start_error)
    (hterms : sumOver (turns n term' term) (fun k => |term' k - term k|) ≤ term_error)
    (hplaces : sumOver (turns n term' term)
      (fun k => r.place (term' k) + leading (|sum (k + 1)| + drift)) ≤ places)
    (hmagnitude : sumOver (turns n term' term) (fun k => |term k| + |sum (k + 1)|) ≤ magnitude)
    (enough : runBudget u eta reference_u reference_eta start_error term_error places magnitude count ≤ drift) :
    |acc n - sum n| ≤ runBudget u eta reference_u reference_eta start_error term_error places magnitude count := by
  have ⟨u_nonneg, _⟩ := nonneg_of_le hu heta
  have ⟨reference_nonneg, _⟩ := nonneg_of_le hreference_u hreference_eta
  let cost (k : Nat) : K := |term' k - term k| + u * (r.place (term' k) + leading (|sum (k + 1)| + drift)) +
    reference_u * (|term k| + |sum (k + 1)|) + 2 * (eta + reference_eta)
  have total : start_error + sumOver (turns n term' term) cost ≤
      runBudget u eta reference_u reference_eta start_error term_error places magnitude count := by
    have := mul_le_mul_left hplaces u_nonneg; have := mul_le_mul_left hmagnitude reference_nonneg
    have := mul_le_mul_right (natCast_le (K := K) hcount) (c := 2 * (eta + reference_eta)) (by grind)
    simp only [cost, runBudget]
    rw [sumOver_add, sumOver_add, sumOver_add, sumOver_const, sumOver_mul_left, sumOver_mul_left]
    clear hplaces hmagnitude enough hcount hstart; grind
  refine Std.le_trans ?_ total
  have room := Std.le_trans total enough
  clear total enough hplaces hmagnitude hterms hcount
  induction n with
  | zero => simpa [turns, Lean.Grind.AddCommMonoid.add_zero] using hstart
  | succ n ih =>
    have ih := ih (fun k _ => kernel k (by omega)) (fun k _ => replay k (by omega))
    have adds := kernel n (by omega); have follows := replay n (by omega)
    have next : sumOver (turns (n + 1) term' term) cost =
        sumOver (turns n term' term) cost + if 0 < |term' n| + |term n| then cost n else 0 := by
      simp only [turns, List.range_succ, List.filter_append, sumOver_append, List.filter_cons]
      split <;> simp_all [Lean.Grind.AddCommMonoid.add_zero]
    rw [next] at room ⊢
    generalize sumOver (turns n term' term) cost = spent at *
    clear next kernel replay hstart
    have := abs_nonneg (term' n); have := abs_nonneg (term n)
    by_cases live : 0 < |term' n| + |term n|
    · simp only [if_pos live, cost] at room ⊢
      have := mul_nonneg u_nonneg (r.place_nonneg (term' n))
      have := mul_nonneg u_nonneg (leading_nonneg (|sum (n + 1)| + drift))
      have follows := abs_le.1 (reference_turn follows hreference_u hreference_eta)
      have spread := abs_le.1 (Std.le_refl |term' n - term n|)
      have ih := abs_le.1 (ih (by grind))
      have near : |acc n + term' n - sum (n + 1)| ≤ drift - (u * r.place (term' n) + eta) := abs_le.2 (by grind)
      have := abs_le_add (acc n + term' n) (sum (n + 1))
      have := abs_le.1 (kernel_turn (reach := |sum (n + 1)| + drift) adds hu heta (by grind))
      exact abs_le.2 (by grind)
    · rw [Rounder.AddsTerm, if_pos (by grind)] at adds follows
      rw [if_neg live] at room ⊢
      rw [adds, follows]; grind

end PyBounds
