import PyBounds.Bounds.Arithmetic
/-! A product of many factors, in any order: `prod`, and each prefix of `cumprod`.

With `n` multiplications, the relative error is `(1 + u)ⁿ − 1`. A partial product may also underflow and
then be scaled up by the remaining factors, so the absolute error grows with `large`, the product of the
factors above one. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type} {r : Rounder} {ks : List ι} {x x' e : ι → K} {u eta y large : K}

theorem prodOver_append (ks ls : List ι) (f : ι → K) : prodOver (ks ++ ls) f = prodOver ks f * prodOver ls f := by
  induction ks <;> simp only [List.nil_append, List.cons_append, prodOver] <;> grind

theorem prodOver_perm {ls : List ι} (h : ks.Perm ls) (f : ι → K) : prodOver ks f = prodOver ls f := by
  induction h <;> grind [prodOver]

theorem abs_prodOver_le (h : ∀ k ∈ ks, |x k| ≤ e k) : |prodOver ks x| ≤ prodOver ks e := by
  induction ks with
  | nil => grind [prodOver, abs]
  | cons k ks ih => rw [List.forall_mem_cons] at h; exact abs_mul_le h.1 (ih h.2)

theorem one_le_prodOver (h : ∀ k, 1 ≤ e k) : 1 ≤ prodOver ks e := by
  induction ks with
  | nil => exact le_refl _
  | cons k ks ih => have := mul_le_mul (h k) ih (by grind) (by grind); grind [prodOver]

/-- What a product inherits from the errors of its factors. -/
theorem prodOver_carry (h : ∀ k ∈ ks, |x' k - x k| ≤ e k) :
    |prodOver ks x' - prodOver ks x| ≤ (prodOver ks fun k => |x k| + e k) - |prodOver ks x| := by
  induction ks with
  | nil => grind [prodOver, abs]
  | cons k ks ih =>
    rw [List.forall_mem_cons] at h
    have := product_carry h.1 (ih h.2) (le_refl _) (le_refl _)
    simp only [prodOver, abs_mul]; clear ih h; grind [productCarry]

/-- The bound on what underflow adds to a product of `n` multiplications. -/
@[formula] def productUnderflow (u eta : K) (n : Nat) (large : K) : K := n * eta * (1 + growth (u + eta) n) * large

private theorem growth_gap (u0 : 0 ≤ u) (eta0 : 0 ≤ eta) (n : Nat) :
    growth (u + eta) n - growth u n ≤ n * eta * (1 + growth (u + eta) n) := by
  induction n with
  | zero => grind [growth_zero]
  | succ n ih =>
    have g0 := growth_nonneg (u := u + eta) (by grind) n
    have := mul_le_mul_left ih (c := 1 + u) (by grind)
    have h0 := mul_nonneg eta0 (b := 1 + growth (u + eta) n) (by grind)
    have := mul_nonneg h0 (b := u + eta) (by grind)
    have := mul_nonneg (mul_nonneg (natCast_nonneg n) h0) eta0
    simp only [growth_succ, compound]; generalize growth u n = g, growth (u + eta) n = h at *; grind

/-- The induction step: `g` is a relative error, and `t` an absolute one in units of `L`. -/
private theorem multiply_step {a b A B ga gb ta tb La Lb : K} (kernel : r.Rounds (a * b) y) (hu : r.u ≤ u)
    (heta : r.η ≤ eta) (ha : |a - A| ≤ ga * |A| + ta * La) (hb : |b - B| ≤ gb * |B| + tb * Lb)
    (hA : |A| ≤ La) (hB : |B| ≤ Lb) (hL : 1 ≤ La * Lb) (ga0 : 0 ≤ ga) (gb0 : 0 ≤ gb) (ta0 : 0 ≤ ta) (tb0 : 0 ≤ tb) :
    |y - A * B| ≤ compound (compound ga gb) u * |A * B| +
      (compound (compound (ga + ta) (gb + tb)) (u + eta) - compound (compound ga gb) u) * (La * Lb) := by
  have carry : |a * b - A * B| ≤ compound ga gb * |A * B| + (compound (ga + ta) (gb + tb) - compound ga gb) * (La * Lb) := by
    have h := product_carry ha hb (le_refl _) (le_refl _)
    have := mul_le_mul_left hA (mul_nonneg (mul_nonneg (a := 1 + ga) (by grind) tb0) (le_trans (abs_nonneg B) hB))
    have := mul_le_mul_left hB (mul_nonneg (mul_nonneg (a := 1 + gb) (by grind) ta0) (le_trans (abs_nonneg A) hA))
    rw [abs_mul]; simp only [compound, productCarry] at h ⊢; clear ha hb hL; grind
  have h0 := compound_nonneg (a := ga + ta) (b := gb + tb) (by grind) (by grind)
  clear ha hb hA hB
  generalize compound ga gb = g, compound (ga + ta) (gb + tb) = h, La * Lb = L, a * b = p, A * B = P at *
  have := kernel.error_le (m := |P| + (g * |P| + (h - g) * L)) hu heta (by have := abs_le_add p P; grind)
  have := mul_le_mul_left (mul_le_mul (a := 1) (b := 1 + h) (by grind) hL (by grind) (by grind))
    (le_trans (le_of_lt r.η_pos) heta)
  have := abs_sub_le y p P
  simp only [compound]; grind

namespace Multiplies

private theorem compounded (h : Multiplies r x ks y) (hu : r.u ≤ u) (heta : r.η ≤ eta) (size : ∀ k, |x k| ≤ e k)
    (one : ∀ k, 1 ≤ e k) : ∃ n, ks.length = n + 1 ∧ |y - prodOver ks x| ≤
      growth u n * |prodOver ks x| + (growth (u + eta) n - growth u n) * prodOver ks e := by
  have u0 : 0 ≤ u := le_trans (le_of_lt r.u_pos) hu
  have gap (n : Nat) : 0 ≤ growth (u + eta) n - growth u n := by
    have := growth_mono (v := u + eta) u0 (by have := r.η_pos (K := K); grind) (Nat.le_refl n); grind
  induction h with
  | factor k => exact ⟨0, rfl, by simp only [growth_zero, prodOver]; rw [abs_le]; grind⟩
  | reorder _ perm ih => rwa [← prodOver_perm perm, ← prodOver_perm perm, ← perm.length_eq]
  | @multiply left right _ _ _ _ _ rounds first second =>
    obtain ⟨m, hm, ha⟩ := first; obtain ⟨n, hn, hb⟩ := second
    have := multiply_step rounds hu heta ha hb (abs_prodOver_le fun k _ => size k) (abs_prodOver_le fun k _ => size k)
      (prodOver_append left right e ▸ one_le_prodOver one) (growth_nonneg u0 m) (growth_nonneg u0 n) (gap m) (gap n)
    have cancel (a b : K) : a + (b - a) = b := by grind
    refine ⟨m + n + 1, by rw [List.length_append]; omega, ?_⟩
    rw [growth_succ, growth_succ]; simpa only [growth_add, prodOver_append, cancel] using this

theorem error_le {n : Nat} {magnitude : K} (h : Multiplies r x ks y) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hn : ks.length - 1 ≤ n) (size : ∀ k, |x k| ≤ e k) (hmagnitude : |prodOver ks x| ≤ magnitude)
    (hlarge : (prodOver ks fun k => greater 1 (e k)) ≤ large) :
    |y - prodOver ks x| ≤ growth u n * magnitude + productUnderflow u eta n large := by
  have u0 : 0 ≤ u := le_trans (le_of_lt r.u_pos) hu
  have eta0 : 0 ≤ eta := le_trans (le_of_lt r.η_pos) heta
  have one (k : ι) : 1 ≤ greater 1 (e k) := by clear size; grind [greater]
  obtain ⟨m, hm, bound⟩ := h.compounded hu heta (fun k => by have := size k; clear size one; grind [greater]) one
  have le : m ≤ n := by omega
  have l1 := one_le_prodOver (ks := ks) one
  clear one size
  have v0 : 0 ≤ u + eta := by grind
  have := mul_le_mul (growth_mono u0 (le_refl u) le) hmagnitude (growth_nonneg u0 m) (abs_nonneg _)
  have wider := mul_le_mul (c := 1 + growth (u + eta) m) (d := 1 + growth (u + eta) n)
    (mul_le_mul_right (natCast_le le) eta0) (by have := growth_mono v0 (le_refl _) le; grind)
    (mul_nonneg (natCast_nonneg m) eta0) (by have := growth_nonneg v0 m; grind)
  have := mul_le_mul (le_trans (growth_gap u0 eta0 m) wider) hlarge
    (by have := growth_mono (v := u + eta) u0 (by grind) (Nat.le_refl m); grind) (by grind)
  unfold productUnderflow; clear wider; grind

theorem zero (h : Multiplies r x ks y) (zero : prodOver ks x = 0) : y = 0 := by
  induction h with
  | factor k => simp only [prodOver] at zero; grind
  | reorder _ perm ih => exact ih (prodOver_perm perm x ▸ zero)
  | @multiply left right a b _ _ _ rounds first second =>
    rw [prodOver_append] at zero
    exact ((by have := Field.of_mul_eq_zero zero; grind : a * b = 0) ▸ rounds).zero

end Multiplies

/-- A product, in any order, of factors that carry the errors `e`. An exact zero among them gives zero. -/
@[rule "EM-ELEM"] theorem prod_error {n : Nat} {reach carried : K} (kernel : Multiplies r x' ks y) (hu : r.u ≤ u)
    (heta : r.η ≤ eta) (hn : ks.length - 1 ≤ n) (hreach : (prodOver ks fun k => |x k| + |x' k - x k|) ≤ reach)
    (hcarried : (prodOver ks fun k => |x k| + |x' k - x k|) - |prodOver ks x| ≤ carried)
    (hlarge : (prodOver ks fun k => greater 1 (|x k| + |x' k - x k|)) ≤ large) :
    |y - prodOver ks x| ≤ if reach ≤ 0 then 0 else carried + growth u n * reach + productUnderflow u eta n large := by
  have size (k : ι) := abs_le_add (x' k) (x k)
  have top := le_trans (abs_prodOver_le (ks := ks) fun k _ => size k) hreach
  split
  · have := le_trans (abs_prodOver_le (x := x) fun k _ => by have := abs_nonneg (x' k - x k); clear size; grind) hreach
    have := kernel.zero (by clear size this hreach hcarried hlarge; grind [abs])
    clear size hreach hcarried hlarge top; grind [abs]
  have := kernel.error_le hu heta hn size top hlarge
  have := prodOver_carry (ks := ks) fun k _ => le_refl |x' k - x k|
  have := abs_sub_le y (prodOver ks x') (prodOver ks x)
  clear size; grind

/-- The error of a product in terms of its computed `result`, for the checker's own products. -/
@[rule "EM-ELEM"] theorem prod_error_from_result {n : Nat} {result : K} (replay : Multiplies r x ks y) (hu : r.u ≤ u)
    (heta : r.η ≤ eta) (hn : ks.length - 1 ≤ n) (hresult : |y| ≤ result)
    (hlarge : (prodOver ks fun k => greater 1 |x k|) ≤ large) (short : growth u n < 1) :
    |y - prodOver ks x| ≤ (growth u n * result + productUnderflow u eta n large) / (1 - growth u n) := by
  have := replay.error_le (magnitude := result + |y - prodOver ks x|) hu heta hn (fun _ => le_refl _)
    (by have := abs_le_add (prodOver ks x) y; rw [abs_sub_comm] at this; grind) hlarge
  rw [le_div_iff (by grind)]; grind

/-- A running product, rounded at each step, meets the model. -/
@[witness Multiplies] theorem multiplies_fold [HasFloor K] (r : Rounder) (x : ι → K) (last : ι) (ks : List ι) :
    Multiplies r x (ks ++ [last]) (ks.foldr (fun k product => r.fl (x k * product)) (x last)) := by
  induction ks with
  | nil => exact .factor last
  | cons k ks ih => exact .multiply (left := [k]) (.factor k) ih (r.rounds_fl _)

end PyBounds
