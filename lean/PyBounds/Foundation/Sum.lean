import PyBounds.Foundation.Field
/-! Finite sums over a list of indices. -/
namespace PyBounds
variable {K : Type} [OField K] {ι κ : Type}

/-- The exact sum of `f k` over the indices `k` in `ks`. -/
def sumOver (ks : List ι) (f : ι → K) : K :=
  match ks with
  | [] => 0
  | k :: rest => f k + sumOver rest f

variable {ks ls : List ι} {f g : ι → K}

@[simp] theorem sumOver_nil (f : ι → K) : sumOver [] f = 0 := rfl
@[simp] theorem sumOver_cons (k : ι) (ks : List ι) (f : ι → K) :
    sumOver (k :: ks) f = f k + sumOver ks f := rfl

theorem sumOver_append (ks ls : List ι) (f : ι → K) :
    sumOver (ks ++ ls) f = sumOver ks f + sumOver ls f := by
  induction ks <;> simp <;> grind

theorem sumOver_map (ks : List ι) (h : ι → κ) (f : κ → K) :
    sumOver (ks.map h) f = sumOver ks fun k => f (h k) := by
  induction ks <;> simp [*]

theorem sumOver_flatMap (ks : List ι) (h : ι → List κ) (f : κ → K) :
    sumOver (ks.flatMap h) f = sumOver ks fun k => sumOver (h k) f := by
  induction ks <;> simp [sumOver_append, *]

theorem sumOver_perm (h : ks.Perm ls) (f : ι → K) : sumOver ks f = sumOver ls f := by
  induction h <;> grind [sumOver_cons]

theorem sumOver_congr (h : ∀ k ∈ ks, f k = g k) : sumOver ks f = sumOver ks g := by
  induction ks <;> simp_all

theorem sumOver_add (ks : List ι) (f g : ι → K) :
    (sumOver ks fun k => f k + g k) = sumOver ks f + sumOver ks g := by
  induction ks <;> simp <;> grind

theorem sumOver_sub (ks : List ι) (f g : ι → K) :
    (sumOver ks fun k => f k - g k) = sumOver ks f - sumOver ks g := by
  induction ks <;> simp <;> grind

theorem sumOver_mul_left (ks : List ι) (c : K) (f : ι → K) :
    (sumOver ks fun k => c * f k) = c * sumOver ks f := by
  induction ks <;> simp <;> grind

theorem sumOver_mul_right (ks : List ι) (f : ι → K) (c : K) :
    (sumOver ks fun k => f k * c) = sumOver ks f * c := by
  induction ks <;> simp <;> grind

theorem sumOver_const (ks : List ι) (c : K) : (sumOver ks fun _ => c) = ks.length * c := by
  induction ks <;> simp <;> grind

theorem sumOver_le_sumOver (h : ∀ k ∈ ks, f k ≤ g k) : sumOver ks f ≤ sumOver ks g := by
  induction ks with
  | nil => exact Std.le_refl _
  | cons k ks ih => simp only [List.forall_mem_cons, sumOver_cons] at *; have := ih h.2; have := h.1; grind

theorem sumOver_nonneg (h : ∀ k ∈ ks, 0 ≤ f k) : 0 ≤ sumOver ks f := by
  have := sumOver_le_sumOver h; rw [sumOver_const] at this; grind

theorem abs_sumOver_le (h : ∀ k ∈ ks, |f k| ≤ g k) : |sumOver ks f| ≤ sumOver ks g := by
  induction ks with
  | nil => simp [abs_zero]
  | cons k ks ih =>
    simp only [List.forall_mem_cons, sumOver_cons] at *
    have := ih h.2; have := h.1; have := abs_add (f k) (sumOver ks f); grind

theorem le_sumOver (h : ∀ k ∈ ks, 0 ≤ f k) {k : ι} (hk : k ∈ ks) : f k ≤ sumOver ks f := by
  obtain ⟨before, after, rfl⟩ := List.append_of_mem hk
  have := sumOver_nonneg (ks := before) (f := f) fun k hk => h k (by simp [hk])
  have := sumOver_nonneg (ks := after) (f := f) fun k hk => h k (by simp [hk])
  rw [sumOver_append, sumOver_cons]; grind

theorem sumOver_filter_le (keep : ι → Bool) (h : ∀ k ∈ ks, 0 ≤ f k) :
    sumOver (ks.filter keep) f ≤ sumOver ks f := by
  induction ks with
  | nil => exact Std.le_refl _
  | cons k ks ih =>
    rw [List.forall_mem_cons] at h
    have := ih h.2; have := h.1
    rw [List.filter_cons]; split <;> simp only [sumOver_cons] <;> grind

theorem sumOver_filter (keep : ι → Bool) (h : ∀ k ∈ ks, keep k = false → f k = 0) :
    sumOver (ks.filter keep) f = sumOver ks f := by
  induction ks with
  | nil => rfl
  | cons k ks ih =>
    rw [List.forall_mem_cons] at h
    have := ih h.2; have := h.1
    rw [List.filter_cons]; split <;> simp only [sumOver_cons] <;> grind

end PyBounds
