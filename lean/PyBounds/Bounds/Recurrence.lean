import PyBounds.Bounds.Product
import PyBounds.Bounds.Regroup
import PyBounds.Model.Recurrence
/-! The linear recurrence in any bracketing.

After `n + 1` steps a term has met at most `n` multiplications and `n` additions. Each variable of the bound is
itself a recurrence, on magnitudes, so the checker's cost is linear in the length. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {ι : Type} {r : Rounder} {ks : List ι} {a b a' b' c d : ι → K} {floor u decay y : K}

theorem recurrence_append (ks ls : List ι) (a b : ι → K) :
    recurrence (ks ++ ls) a b = prodOver ks a * recurrence ls a b + recurrence ks a b := by
  induction ks <;> simp only [List.nil_append, List.cons_append, recurrence, prodOver] <;> grind

theorem abs_recurrence_le (ha : ∀ k, |a k| ≤ c k) (hb : ∀ k, |b k| ≤ d k) : |recurrence ks a b| ≤ recurrence ks c d := by
  induction ks with
  | nil => simp only [recurrence, abs_zero]; exact le_refl _
  | cons k ks ih => exact le_trans (abs_add ..) (Lean.Grind.OrderedAdd.add_le_add (abs_mul_le (ha k) ih) (hb k))

/-- What the state inherits from the errors of the steps. -/
theorem recurrence_carry : |recurrence ks a' b' - recurrence ks a b| ≤
    recurrence ks (fun k => |a k| + |a' k - a k|) (fun k => |b k| + |b' k - b k|) -
      recurrence ks (fun k => |a k|) fun k => |b k| := by
  induction ks with
  | nil => grind [recurrence, abs]
  | cons k ks ih =>
    have := product_carry (le_refl |a' k - a k|) ih (le_refl _)
      (abs_recurrence_le (fun k => le_refl |a k|) fun k => le_refl |b k|)
    have := abs_le.1 (le_refl |b' k - b k|)
    simp only [recurrence, productCarry] at *; clear ih; rw [abs_le] at *; grind

namespace Scans

theorem rounded {n : Nat} {p : Expansion K} {x z : K} (hu : r.u ≤ u) (hfloor : r.η / r.u ≤ floor)
    (h : Computes floor (growth u n) p x) (rounds : r.Rounds x z) : Computes floor (growth u (n + 1)) p z :=
  (h.round (.of_rounds rounds (by have := (div_le_iff r.u_pos).1 hfloor; grind only))).loosen (growth_succ u n ▸
    compound_mono (growth_nonneg (le_trans (le_of_lt r.u_pos) hu) n) (le_of_lt r.u_pos) (le_refl _) hu)

theorem computes (h : Scans r a b ks decay y) (hu : r.u ≤ u) (hfloor : r.η / r.u ≤ floor) :
    ∃ n, ks.length = n + 1 ∧
      Computes floor (growth u n) ⟨prodOver ks a, prodOver ks fun k => |a k|, prodOver ks fun k => greater 1 |a k|⟩ decay ∧
      Computes floor (growth u (2 * n)) ⟨recurrence ks a b, recurrence ks (fun k => |a k|) fun k => |b k|,
        recurrence ks (fun k => greater 1 |a k|) fun k => greater 1 |b k|⟩ y := by
  have u0 : 0 ≤ u := le_trans (le_of_lt r.u_pos) hu
  induction h with
  | step k =>
    have zero := le_of_eq (growth_zero u).symm
    refine ⟨0, rfl, (Computes.input _).widen zero ?_, (Computes.input _).widen zero ?_⟩ <;>
      simp only [Expansion.Within, Expansion.of, prodOver, recurrence] <;> grind only
  | join _ _ decays carries adds later earlier =>
    obtain ⟨m, hm, d₂, h₂⟩ := later; obtain ⟨n, hn, d₁, h₁⟩ := earlier
    have more {i : Nat} (le : i ≤ 2 * (m + n) + 1) := growth_mono u0 (le_refl u) le
    refine ⟨m + n + 1, by rw [List.length_append]; omega, ?_, ?_⟩
    · simp only [prodOver_append]; exact rounded hu hfloor (growth_add u m n ▸ d₂.multiply d₁) decays
    · simp only [recurrence_append]
      exact rounded (n := 2 * (m + n) + 1) hu hfloor
        (((rounded hu hfloor (growth_add u m (2 * n) ▸ d₂.multiply h₁) carries).loosen (more (by omega))).add (h₂.loosen (more (by omega)))) adds

theorem error_le {n : Nat} {magnitude gain : K} (h : Scans r a b ks decay y) (hu : r.u ≤ u)
    (hfloor : r.η / r.u ≤ floor) (high : floor ≤ 1) (hn : ks.length - 1 ≤ n)
    (hmagnitude : recurrence ks (fun k => |a k|) (fun k => |b k|) ≤ magnitude)
    (hgain : recurrence ks (fun k => greater 1 |a k|) (fun k => greater 1 |b k|) ≤ gain) :
    |y - recurrence ks a b| ≤ expansionCost (growth u (2 * n)) floor magnitude gain :=
  have ⟨_, length, _, state⟩ := h.computes hu hfloor
  (state.loosen (growth_mono (le_trans (le_of_lt r.u_pos) hu) (le_refl u) (by omega))).cost
    (le_trans (le_of_lt (div_pos r.η_pos r.u_pos)) hfloor) high hmagnitude hgain

end Scans

/-- The state of a linear recurrence, in any bracketing, of steps that carry errors. `magnitude` is the state
on their greatest magnitudes, `size` that on their exact ones, and `gain` that with each raised to one. -/
@[rule "EM-RED"] theorem recurrence_error {n : Nat} {magnitude size gain : K} (kernel : Scans r a' b' ks decay y)
    (hu : r.u ≤ u) (hfloor : r.η / r.u ≤ floor) (hn : ks.length - 1 ≤ n)
    (hmagnitude : recurrence ks (fun k => |a k| + |a' k - a k|) (fun k => |b k| + |b' k - b k|) ≤ magnitude)
    (hsize : size ≤ recurrence ks (fun k => |a k|) fun k => |b k|)
    (hgain : recurrence ks (fun k => greater 1 |a' k|) (fun k => greater 1 |b' k|) ≤ gain) (high : floor ≤ 1) :
    |y - recurrence ks a b| ≤ (magnitude - size) + expansionCost (growth u (2 * n)) floor magnitude gain := by
  have within (x' x : K) : |(|x'|)| ≤ |x| + |x' - x| := (abs_of_nonneg (abs_nonneg x')).symm ▸ abs_le_add x' x
  have cost := kernel.error_le hu hfloor high hn (le_trans (abs_le.1 (abs_recurrence_le
    (fun k => within (a' k) (a k)) fun k => within (b' k) (b k))).2 hmagnitude) hgain
  have := recurrence_carry (ks := ks) (a := a) (b := b) (a' := a') (b' := b')
  have := abs_sub_le y (recurrence ks a' b') (recurrence ks a b)
  clear within hfloor; grind only

/-- The checker's own recurrence on magnitudes came to `y`. This is how far that is from exact. -/
@[rule "EM-RED"] theorem recurrence_replay_error {n : Nat} {result gain : K}
    (replay : Scans r (fun k => |a k|) (fun k => |b k|) ks decay y) (hu : r.u ≤ u) (hfloor : r.η / r.u ≤ floor)
    (hn : ks.length - 1 ≤ n) (hresult : y ≤ result)
    (hgain : recurrence ks (fun k => greater 1 |a k|) (fun k => greater 1 |b k|) ≤ gain) (high : floor ≤ 1)
    (short : growth u (2 * n) < 1) :
    |y - recurrence ks (fun k => |a k|) (fun k => |b k|)| ≤
      (growth u (2 * n) * result + growth u (2 * n) * (1 + growth u (2 * n)) * floor * gain) / (1 - growth u (2 * n)) := by
  have twice (x : K) : |(|x|)| = |x| := abs_of_nonneg (abs_nonneg x)
  have u0 : 0 ≤ u := le_trans (le_of_lt r.u_pos) hu
  have ⟨_, length, _, state⟩ := replay.computes hu hfloor
  simp only [twice] at state
  have error := (state.loosen (growth_mono (n := 2 * n) u0 (le_refl u) (by omega))).error_le
    (le_trans (le_of_lt (div_pos r.η_pos r.u_pos)) hfloor) high (le_refl _) hgain
  have g0 := growth_nonneg u0 (2 * n)
  clear state twice hfloor hgain; simp only at error
  generalize recurrence ks (fun k => |a k|) (fun k => |b k|) = m at *
  generalize growth u (2 * n) = ρ at *
  have := mul_le_mul_left (a := m) (b := result + |y - m|) (by clear error; grind [abs]) g0
  rw [le_div_iff (by grind)]; grind

/-- Where every factor is one or more, the checker's result bounds the exact one. -/
@[rule "EM-RED"] theorem recurrence_gain {n : Nat} {result : K}
    (replay : Scans r (fun k => greater 1 |a k|) (fun k => greater 1 |b k|) ks decay y) (hu : r.u ≤ u)
    (hfloor : r.η / r.u ≤ floor) (hn : ks.length - 1 ≤ n) (hresult : y ≤ result) (high : floor ≤ 1)
    (short : growth u (2 * n) + growth u (2 * n) * (1 + growth u (2 * n)) * floor < 1) :
    recurrence ks (fun k => greater 1 |a k|) (fun k => greater 1 |b k|) ≤
      result / (1 - (growth u (2 * n) + growth u (2 * n) * (1 + growth u (2 * n)) * floor)) := by
  have positive (x : K) : |greater 1 (abs x)| = greater 1 |x| := by grind only [greater, abs]
  have twice (x : K) : greater 1 (greater 1 x) = greater 1 x := by grind only [greater]
  have ⟨_, length, _, state⟩ := replay.computes hu hfloor
  simp only [positive, twice] at state
  have error := (abs_le.1 ((state.loosen (growth_mono (n := 2 * n) (le_trans (le_of_lt r.u_pos) hu) (le_refl u)
    (by omega))).error_le (le_trans (le_of_lt (div_pos r.η_pos r.u_pos)) hfloor) high (le_refl _) (le_refl _))).1
  clear state twice positive hfloor; simp only at error
  rw [le_div_iff (by grind)]; grind

/-- A sequential scan, rounded at each step, meets the model. -/
@[witness Scans] theorem scans_sequential [HasFloor K] (r : Rounder) (a b : ι → K) (first : ι) (ks : List ι) :
    Scans r a b (ks ++ [first]) (ks.foldr (fun k decay => r.fl (a k * decay)) (a first))
      (ks.foldr (fun k h => r.fl (r.fl (a k * h) + b k)) (b first)) := by
  induction ks with
  | nil => exact .step first
  | cons k ks ih => exact .join (later := [k]) (.step k) ih (r.rounds_fl _) (r.rounds_fl _) (r.rounds_fl _)

/-- A chunked kernel may take each decay as `exp` of a difference between running sums of the logarithms `g`.
The differences telescope, so it runs the recurrence on `now - before` in place of `g`. Both sums are within
`sum_error` of exact, and scaling or subtracting them costs three more roundings of `magnitude`. -/
@[rule "EM-RED"] theorem log_decay_error {g g' earlier now before g_error sum_error magnitude : K}
    (kernel : Approximates (growth u 3) 0 (now - before) y) (hg : |g' - g| ≤ g_error)
    (hnow : |now - (earlier + g')| ≤ sum_error) (hbefore : |before - earlier| ≤ sum_error)
    (hmagnitude : |g| ≤ magnitude) :
    |y - g| ≤ g_error + 2 * sum_error + growth u 3 * (magnitude + (g_error + 2 * sum_error)) := by
  rw [abs_le] at hg hnow hbefore hmagnitude
  have := abs_le.1 (kernel.error_le (m := magnitude + (g_error + 2 * sum_error)) (abs_le.2 (by grind)))
  rw [abs_le]; grind

end PyBounds
