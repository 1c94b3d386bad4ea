import PyBounds.Bounds.Expansion
import PyBounds.Float.Round
import PyBounds.Model.Normalise
/-! Backward kernels of the norms that round every step stay within the counts of `normGradientCost`.

That of `rms_norm` takes eight roundings beside its sum, and that of `layer_norm` ten, where twelve are allowed. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] [HasFloor K] {ι : Type}

/-- A loop that adds `term k` to the rounded sum of the `rest`. -/
def foldSum (r : Rounder) (term : ι → K) (k : ι) : (rest : List ι) → K
  | [] => term k
  | next :: rest => r.fl (term k + foldSum r term next rest)

/-- `y` is computed for `p`, with at most `n` roundings by `r` on any path. -/
private structure Within (r : Rounder) (floor : K) (n : Nat) (p : Expansion K) (y : K) : Prop where
  covers : r.η ≤ r.u * floor
  computes : Computes floor (growth r.u n) p y

namespace Within
variable {r : Rounder} {floor y z : K} {m n : Nat} {p q : Expansion K}

omit [HasFloor K] in
private theorem held (covers : r.η ≤ r.u * floor) (x : K) : Within r floor 0 (.of x) x := ⟨covers, (growth_zero (r.u : K)).symm ▸ .input x⟩

omit [HasFloor K] in
private theorem more (h : Within r floor m p y) (le : m ≤ n := by omega) : Within r floor n p y :=
  ⟨h.covers, h.computes.widen (growth_mono (le_of_lt r.u_pos) (le_refl _) le) ⟨rfl, rfl, le_refl _⟩⟩

private theorem round (covers : r.η ≤ r.u * floor) (h : Computes floor (growth r.u n) p y) : Within r floor (n + 1) p (r.fl y) :=
  ⟨covers, growth_succ (r.u : K) n ▸ h.round (.of_rounds (r.rounds_fl y) covers)⟩

private theorem mul (h : Within r floor m p y) (g : Within r floor n q z) : Within r floor (m + n + 1) (p * q) (r.fl (y * z)) :=
  round h.covers (growth_add (r.u : K) m n ▸ h.computes.multiply g.computes)

private theorem sub (h : Within r floor m p y) (g : Within r floor n q z) (le : m ≤ n := by omega) :
    Within r floor (n + 1) (p - q) (r.fl (y - z)) := round h.covers ((h.more le).computes.subtract g.computes)

private theorem sum {p : ι → Expansion K} {term : ι → K} (each : ∀ k, Within r floor m (p k) (term k)) (k : ι) (rest : List ι) :
    Within r floor (m + rest.length) (.sum (k :: rest) p) (foldSum r term k rest) := by
  induction rest generalizing k with
  | nil => simp only [Expansion.sum, sumOver_cons, sumOver_nil, Semiring.add_zero]; exact each k
  | cons next rest ih => exact round (each k).covers (((each k).more (Nat.le_add_right ..)).computes.add (ih next).computes)

omit [HasFloor K] in
private theorem cost (h : Within r floor m p y) (le : m ≤ n + 12 := by omega) :
    Computes floor (normGradientCost r.u 0 0 (growth r.u n)) p y := by
  have none (n : Nat) : growth (0 : K) n = 0 := by induction n <;> grind [growth_zero, growth_succ, compound]
  have plain (a : K) : compound a 0 = a := by grind only [compound]
  rw [normGradientCost, none, plain, plain, ← growth_add]; exact (h.more le).computes

end Within

variable (r : Rounder) {floor : K} (covers : r.η ≤ r.u * floor) (k : ι) (rest : List ι) (x w g : ι → K) (mean scale : K) (i : ι)
include covers

/-- The gradient of `rms_norm`, step by step. -/
@[witness Computes] theorem rms_norm_gradient_rounded :
    let slope := r.fl (r.fl (r.fl (scale * scale) * scale) * (1 / ((k :: rest).length : K)))
    let dot := foldSum r (fun k => r.fl (r.fl (g k * w k) * x k)) k rest
    Computes floor (normGradientCost r.u 0 0 (growth r.u rest.length)) (rmsNormGradient (k :: rest) x w g scale i)
      (r.fl (r.fl (scale * r.fl (g i * w i)) - r.fl (r.fl (slope * dot) * x i))) :=
  have of := Within.held covers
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
  have of := Within.held covers
  have h (k) := (of (g k)).mul (of (w k))
  have d (k) := (of (x k)).sub (of mean)
  (((of scale).mul ((h i).sub ((of _).mul (.sum h k rest)))).sub ((((((of scale).mul (of scale)).mul (of scale)).mul (of _)).mul
    (.sum (fun k => (h k).mul (d k)) k rest)).mul (d i))).cost

end PyBounds
