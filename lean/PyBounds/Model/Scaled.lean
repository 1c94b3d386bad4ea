import PyBounds.Model.Accumulate
/-! What a kernel may compute for a product whose operands have a scale for each block of terms. -/
namespace PyBounds
variable {K : Type} [OField K] {ι κ : Type}

/-- `v` is `t * p * q`, multiplied in any order. -/
def Rescales (r : Rounder) (t p q v : K) : Prop :=
  ∃ w, r.Rounds (t * p) w ∧ r.Rounds (w * q) v ∨ r.Rounds (t * q) w ∧ r.Rounds (w * p) v ∨
    r.Rounds (p * q) w ∧ r.Rounds (w * t) v

/-- The blocks `gs` and, as `none`, the bias. -/
def withBias (gs : List κ) : List (Option κ) := none :: gs.map some

/-- A kernel may deliver `y` for `bias + Σ_g p_g q_g Σ_{k ∈ block g} aₖbₖ`. It sums each block as `inner`
says, scales the result, and adds the results and the bias as `outer` says. With one scale for each
tensor or row, there is one block. A kernel that scales its operands first is a plain `Dot`. -/
@[model] def BlockScaled (inner outer : Summation) (leastA leastB : K) (gs : List κ) (block : κ → List ι)
    (a b : ι → K) (p q : κ → K) (bias y : K) : Prop :=
  ∃ t v : κ → K, (∀ g ∈ gs, Dot inner leastA leastB (block g) a b 0 (t g) ∧ Rescales outer.acc (t g) (p g) (q g) (v g)) ∧
    Sums outer (withBias gs) (fun g => g.elim bias v) y

end PyBounds
