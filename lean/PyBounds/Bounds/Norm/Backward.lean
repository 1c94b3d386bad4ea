import PyBounds.Bounds.Expansion
import PyBounds.Float.Round
import PyBounds.Model.Normalise
/-! Backward kernels of the norms that round every step stay within the counts of `normGradientCost`.

`layer_norm_gradient_narrow` takes all twelve roundings beside its sum, and all eight to a narrower format. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] [HasFloor K] {ι : Type}

/-- A loop that adds `term k` to the rounded sum of the `rest`. -/
def foldSum (r : Rounder) (term : ι → K) (k : ι) : (rest : List ι) → K
  | [] => term k
  | next :: rest => r.fl (term k + foldSum r term next rest)

/-- `y` is computed for `p`, with at most `n` roundings by `r` on any path, and `j` that each err by `v`. -/
private structure Within (r : Rounder) (v floor : K) (n j : Nat) (p : Expansion K) (y : K) : Prop where
  covers : r.η ≤ r.u * floor
  narrow : 0 ≤ v
  computes : Computes floor (compound (growth r.u n) (growth v j)) p y

namespace Within
variable {r : Rounder} {v floor y z : K} {m n j l : Nat} {p q : Expansion K}

omit [HasFloor K] in
private theorem held (covers : r.η ≤ r.u * floor) (narrow : 0 ≤ v) (x : K) : Within r v floor 0 0 (.of x) x :=
  ⟨covers, narrow, .widen (.input x) (compound_nonneg (growth_nonneg (le_of_lt r.u_pos) 0) (growth_nonneg narrow 0)) ⟨rfl, rfl, le_refl _⟩⟩

omit [HasFloor K] in
private theorem more (h : Within r v floor m j p y) (le : m ≤ n ∧ j ≤ l) : Within r v floor n l p y :=
  have u0 := le_of_lt (r.u_pos (K := K))
  ⟨h.covers, h.narrow, h.computes.widen (compound_mono (growth_nonneg u0 _) (growth_nonneg h.narrow _)
    (growth_mono u0 (le_refl _) le.1) (growth_mono h.narrow (le_refl _) le.2)) ⟨rfl, rfl, le_refl _⟩⟩

private theorem round (h : Within r v floor n j p y) : Within r v floor (n + 1) j p (r.fl y) :=
  ⟨h.covers, h.narrow, (h.computes.round (.of_rounds (r.rounds_fl y) h.covers)).widen
    (le_of_eq (by rw [growth_succ]; unfold compound; grobner)) ⟨rfl, rfl, le_refl _⟩⟩

private theorem store {narrow : Rounder} (h : Within r narrow.u floor n j p y) (covers : narrow.η ≤ narrow.u * floor) :
    Within r narrow.u floor n (j + 1) p (narrow.fl y) :=
  ⟨h.covers, h.narrow, (h.computes.round (.of_rounds (narrow.rounds_fl y) covers)).widen
    (le_of_eq (by rw [growth_succ]; unfold compound; grobner)) ⟨rfl, rfl, le_refl _⟩⟩

private theorem mul (h : Within r v floor m j p y) (g : Within r v floor n l q z) :
    Within r v floor (m + n + 1) (j + l) (p * q) (r.fl (y * z)) :=
  round ⟨h.covers, h.narrow, (h.computes.multiply g.computes).widen
    (le_of_eq (by rw [growth_add, growth_add]; unfold compound; grobner)) ⟨rfl, rfl, le_refl _⟩⟩

private theorem add (h : Within r v floor m j p y) (g : Within r v floor n l q z) (le : m ≤ n ∧ j ≤ l := by omega) :
    Within r v floor (n + 1) l (p + q) (r.fl (y + z)) := round ⟨h.covers, h.narrow, (h.more le).computes.add g.computes⟩

private theorem sub (h : Within r v floor m j p y) (g : Within r v floor n l q z) (le : m ≤ n ∧ j ≤ l := by omega) :
    Within r v floor (n + 1) l (p - q) (r.fl (y - z)) := round ⟨h.covers, h.narrow, (h.more le).computes.subtract g.computes⟩

private theorem sum {p : ι → Expansion K} {term : ι → K} (each : ∀ k, Within r v floor m j (p k) (term k)) (k : ι) (rest : List ι) :
    Within r v floor (m + rest.length) j (.sum (k :: rest) p) (foldSum r term k rest) := by
  induction rest generalizing k with
  | nil => simp only [Expansion.sum, sumOver_cons, sumOver_nil, Semiring.add_zero]; exact each k
  | cons next rest ih => exact (each k).add (ih next)

omit [HasFloor K] in
private theorem cost (h : Within r v floor m j p y) (le : m ≤ n + 12 ∧ j ≤ 8 := by omega) :
    Computes floor (normGradientCost r.u v 0 (growth r.u n)) p y :=
  (h.more le).computes.widen (le_of_eq (by rw [normGradientCost, growth_add]; unfold compound; grobner)) ⟨rfl, rfl, le_refl _⟩

end Within

variable (r : Rounder) {floor : K} (covers : r.η ≤ r.u * floor) (k : ι) (rest : List ι) (x w g : ι → K) (mean scale : K) (i : ι)
include covers

/-- The gradient of `rms_norm`, step by step. -/
@[witness Computes] theorem rms_norm_gradient_rounded :
    let slope := r.fl (r.fl (r.fl (scale * scale) * scale) * (1 / ((k :: rest).length : K)))
    let dot := foldSum r (fun k => r.fl (r.fl (g k * w k) * x k)) k rest
    Computes floor (normGradientCost r.u 0 0 (growth r.u rest.length)) (rmsNormGradient (k :: rest) x w g scale i)
      (r.fl (r.fl (scale * r.fl (g i * w i)) - r.fl (r.fl (slope * dot) * x i))) :=
  have of := Within.held covers (le_refl (0 : K))
  have h (k) := (of (g k)).mul (of (w k))
  (((of scale).mul (h i)).sub ((((((of scale).mul (of scale)).mul (of scale)).mul (of _)).mul
    (.sum (fun k => (h k).mul (of (x k))) k rest)).mul (of (x i)))).cost

/-- The gradient of `layer_norm`, step by step. -/
@[witness Computes] theorem layer_norm_gradient_rounded :
    let share := 1 / ((k :: rest).length : K)
    let slope := r.fl (r.fl (r.fl (scale * scale) * scale) * share)
    let total := foldSum r (fun k => r.fl (g k * w k)) k rest
    let dot := foldSum r (fun k => r.fl (r.fl (g k * w k) * r.fl (x k - mean))) k rest
    Computes floor (normGradientCost r.u 0 0 (growth r.u rest.length)) (layerNormGradient (k :: rest) x w g mean scale i)
      (r.fl (r.fl (scale * r.fl (r.fl (g i * w i) - r.fl (share * total))) - r.fl (r.fl (slope * dot) * r.fl (x i - mean)))) :=
  have of := Within.held covers (le_refl (0 : K))
  have h (k) := (of (g k)).mul (of (w k))
  have d (k) := (of (x k)).sub (of mean)
  (((of scale).mul ((h i).sub ((of _).mul (.sum h k rest)))).sub ((((((of scale).mul (of scale)).mul (of scale)).mul (of _)).mul
    (.sum (fun k => (h k).mul (d k)) k rest)).mul (d i))).cost

/-- The gradient of `layer_norm` from the normalised row, `r (h - (Σ h / n + x̂ Σ h x̂ / n))`, as an eager framework has it. The
count's reciprocal is rounded, and each array is stored in a `narrow` format. -/
@[witness Computes] theorem layer_norm_gradient_narrow (narrow : Rounder) (stores : narrow.η ≤ narrow.u * floor) :
    let stored (a : K) := narrow.fl (r.fl a)
    let share := r.fl (1 / ((k :: rest).length : K))
    let h (k : ι) := stored (g k * w k)
    let normalised (k : ι) := stored (r.fl (x k - mean) * scale)
    let average := stored (foldSum r h k rest * share)
    let slope := stored (foldSum r (fun k => stored (h k * normalised k)) k rest * share)
    Computes floor (normGradientCost r.u narrow.u 0 (growth r.u rest.length)) (layerNormGradient (k :: rest) x w g mean scale i)
      (r.fl (scale * stored (h i - stored (average + stored (normalised i * slope))))) := by
  have of := Within.held covers (le_of_lt (narrow.u_pos (K := K)))
  have share := (of (1 / ((k :: rest).length : K))).round
  have h (k) := ((of (g k)).mul (of (w k))).store stores
  have normalised (k) := (((of (x k)).sub (of mean)).mul (of scale)).store stores
  have average := ((Within.sum h k rest).mul share).store stores
  have slope := ((Within.sum (fun k => ((h k).mul (normalised k)).store stores) k rest).mul share).store stores
  have all := (of scale).mul (((h i).sub ((average.add (((normalised i).mul slope).store stores)).store stores)).store stores)
  refine (all.cost (n := rest.length)).widen (le_refl _) ?_
  clear all slope average normalised h share of covers stores
  simp only [Expansion.Within, layerNormGradient, Expansion.sum, Expansion.add_def, Expansion.sub_def, Expansion.mul_def,
    ← Semiring.mul_assoc, sumOver_mul_right]
  exact ⟨by grobner, by grobner, le_of_eq (by grobner)⟩

end PyBounds
