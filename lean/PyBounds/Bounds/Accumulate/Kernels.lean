import PyBounds.Bounds.Accumulate.Error
import PyBounds.Float.Round
/-! Executable kernels that meet the model of a sum: any bracketing, with or without FMA, in real
rounding. They show that the model is not empty, and that leaving zeros out of it loses nothing. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- A bracketing of the indices of a sum. A fused term enters its addition unrounded. -/
inductive Bracket (ι : Type)
  | zero
  | term (k : ι) (fused : Bool)
  | add (left right : Bracket ι)

namespace Bracket

/-- The indices, from left to right. -/
def indices : Bracket ι → List ι
  | zero => []
  | term k _ => [k]
  | add left right => left.indices ++ right.indices

/-- The most additions that a term meets. -/
def height : Bracket ι → Nat
  | add left right => max left.height right.height + 1
  | _ => 0

/-- Adds the terms one after another, with the last index first. -/
def chain (fused : Bool) (ks : List ι) : Bracket ι := ks.foldr (fun k rest => add (term k fused) rest) zero

theorem indices_chain (fused : Bool) (ks : List ι) : (chain fused ks).indices = ks := by
  induction ks with
  | nil => rfl
  | cons k ks ih => exact congrArg (k :: ·) ih

/-- The sum of the `xₖ` in this bracketing, with each step rounded by `r`. -/
def eval [HasFloor K] (r : Rounder) (x : ι → K) : Bracket ι → K
  | zero => 0
  | term k fused => if fused then x k else r.fl (x k)
  | add left right => r.fl (left.eval r x + right.eval r x)

end Bracket

namespace Summation
variable {s : Summation} {depth passes promotions m : Nat} {addends : List K} {weight x y z : K}

theorem Cuts.refl (s : Summation) (m : Nat) (addends : List K) (nonneg : 0 ≤ weight) :
    s.Cuts m addends weight (sumOver addends id) := by
  refine ⟨?_, fun _ grid => onGrid_sumOver grid, fun _ _ _ _ => rfl⟩
  have := mul_nonneg (natCast_nonneg (K := K) m) (mul_nonneg s.cut_nonneg
    (b := weight + s.unitFloor) (by have := s.unitFloor_nonneg (K := K); grind))
  rw [abs_le]; grind

/-- A rounded term is a tree. -/
theorem Tree.ofRounds {t : Term K} (h : s.acc.Rounds t.value y) : s.Tree depth passes promotions [t] y :=
  .term t (.block (.refl s 1 _ t.size_nonneg) (by simpa [Lean.Grind.Semiring.add_zero] using h))

/-- So is the rounded sum of two trees. -/
theorem Tree.addRounds {left right : List (Term K)} (hx : s.Tree depth passes promotions left x)
    (hy : s.Tree depth passes promotions right y) (h : s.acc.Rounds (x + y) z)
    (chunk : ∀ p ∈ s.promotion, left.length + right.length ≤ p.interval + 1) :
    s.Tree (depth + 1) passes promotions (left ++ right) z := by
  have block : 1 ≤ s.block := by unfold Summation.block; cases s.unit <;> simp [Nat.le_max_left]
  simpa using Tree.add (s := s) [⟨left, x⟩, ⟨right, y⟩] (y := z) (by simp; exact ⟨hx, hy⟩) .refl (by simpa)
    (by simpa using chunk)
    (.block (.refl s _ _ (sumOver_nonneg fun p _ => Std.le_trans (abs_nonneg _) p.abs_le_weight))
      (by simpa [Lean.Grind.Semiring.add_zero] using h))

end Summation

variable [HasFloor K]

theorem Rounder.keeps_round (r : Rounder) (d : Direction) (x : K) : r.Keeps (r.round d x) := by
  unfold Rounder.round Format.flush; split
  · split
    · exact r.keeps_zero
    next large => exact ⟨r.format.representable_round d x, fun _ => .inr (Std.not_lt.1 large)⟩
  next gradual => exact ⟨r.format.representable_round d x, fun flushes => absurd flushes gradual⟩

namespace Bracket
variable {s : Summation}

/-- The result of a bracketing is a tree of its nonzero terms, and stays one if it is rounded again. -/
theorem tree (t : ι → Term K) (passes promotions : Nat) (b : Bracket ι)
    (short : ∀ p ∈ s.promotion, b.indices.length ≤ p.interval + 1) :
    ∀ depth, b.height ≤ depth →
      let part := nonzero (b.indices.map t); let y := b.eval s.acc fun k => (t k).value
      part = [] ∧ y = 0 ∨ s.Tree depth passes promotions part y ∧ s.Tree depth passes promotions part (s.acc.fl y) := by
  have twice (x : K) : s.acc.fl (s.acc.fl x) = s.acc.fl x := (s.acc.rounds_fl _).exact (s.acc.keeps_round _ x)
  have none : s.acc.fl (0 : K) = 0 := (s.acc.rounds_fl _).zero
  induction b with
  | zero => exact fun _ _ => .inl ⟨rfl, rfl⟩
  | term k fused =>
    intro depth _
    by_cases pos : 0 < |(t k).value|
    · have rounded := Summation.Tree.ofRounds (depth := depth) (passes := passes) (promotions := promotions)
        (s.acc.rounds_fl (t k).value)
      cases fused <;> simp [indices, nonzero, pos, eval, twice, rounded, Summation.Tree.ofRounds (.refl _ (t k).value)]
    · have zero : (t k).value = 0 := by clear twice none; grind [abs]
      exact .inl ⟨by simp [indices, nonzero, pos], by simp [eval, zero, none]⟩
  | add left right ihl ihr =>
    intro depth deep
    simp only [indices, List.length_append] at short
    replace ihl := ihl fun p hp => by have := short p hp; omega
    replace ihr := ihr fun p hp => by have := short p hp; omega
    have chunk (p) (hp : p ∈ s.promotion) := Nat.le_trans (Nat.add_le_add
      (List.length_map (as := left.indices) t ▸ length_nonzero_le _)
      (List.length_map (as := right.indices) t ▸ length_nonzero_le _)) (short p hp)
    obtain ⟨below, rfl⟩ : ∃ below, depth = below + 1 := ⟨depth - 1, by simp only [height] at deep; omega⟩
    have hl : left.height ≤ below := by simp only [height] at deep; omega
    have hr : right.height ≤ below := by simp only [height] at deep; omega
    simp only [indices, eval, nonzero, List.map_append, List.filter_append, twice, and_self] at *
    rcases ihl below hl with ⟨empty, zero⟩ | ⟨lefts, _⟩
    · rw [empty, zero, List.nil_append, Lean.Grind.AddCommMonoid.zero_add]
      exact (ihr _ (Nat.le_succ_of_le hr)).imp (fun h => ⟨h.1, by rw [h.2, none]⟩) And.right
    rcases ihr below hr with ⟨empty, zero⟩ | ⟨rights, _⟩
    · rw [empty, zero, List.append_nil, Lean.Grind.Semiring.add_zero]
      exact (ihl _ (Nat.le_succ_of_le hl)).imp (fun h => ⟨h.1, by rw [h.2, none]⟩) And.right
    exact .inr (lefts.addRounds rights (s.acc.rounds_fl _) chunk)

/-- Any bracketing of any permutation, within the declared depth, meets the model. -/
@[witness Accumulates] theorem accumulates (b : Bracket ι) (t : ι → Term K) {ks : List ι} (perm : b.indices.Perm ks)
    (single : s.promotion = none) (deep : ∀ limit ∈ s.depth, b.height ≤ limit) :
    Accumulates s (ks.map t) (b.eval s.acc fun k => (t k).value) :=
  ⟨_, (perm.map t).filter _, (tree t _ _ b (by simp [single]) _ .refl).imp id fun h => ⟨_, deep, h.1⟩⟩

/-- A sum in any bracketing meets the model. -/
@[witness Sums] theorem sums (b : Bracket ι) (x : ι → K) {ks : List ι} (perm : b.indices.Perm ks)
    (single : s.promotion = none) (deep : ∀ limit ∈ s.depth, b.height ≤ limit) : Sums s ks x (b.eval s.acc x) :=
  accumulates (s := s.scalar) b (fun k => .plain (x k)) perm single deep

/-- So does a dot product. The index `none` stands for the bias. -/
@[witness Dot] theorem dot (bracket : Bracket (Option ι)) (leastA leastB bias : K) (a b : ι → K) {ks : List ι}
    (perm : bracket.indices.Perm (none :: ks.map some)) (single : s.promotion = none)
    (deep : ∀ limit ∈ s.depth, bracket.height ≤ limit) :
    Dot s leastA leastB ks a b bias (bracket.eval s.acc fun k => k.elim bias fun k => a k * b k) := by
  have := accumulates bracket (fun k => k.elim (.plain bias) fun k => .product leastA leastB (a k) (b k))
    perm single deep
  rw [List.map_cons, List.map_map] at this
  refine cast (congrArg (fun x => Accumulates s _ (bracket.eval s.acc x)) (funext fun k => ?_)) this
  cases k <;> rfl

end Bracket

/-- A plain loop that sums the `xₖ`. -/
def loopSum (r : Rounder) (ks : List ι) (x : ι → K) : K := (Bracket.chain false ks).eval r x

/-- A plain loop of fused multiply-adds, with the bias added last. -/
def loopDot (r : Rounder) (ks : List ι) (a b : ι → K) (bias : K) : K :=
  (Bracket.chain true (none :: ks.map some)).eval r fun k => k.elim bias fun k => a k * b k

@[witness Sums] theorem sums_loopSum (r : Rounder) (ks : List ι) (x : ι → K) :
    Sums { acc := r } ks x (loopSum r ks x) :=
  Bracket.sums (s := { acc := r }) _ x (.of_eq (Bracket.indices_chain ..)) rfl nofun

@[witness Dot] theorem dot_loopDot (r : Rounder) (unit : Option MatrixUnit) (leastA leastB : K) (ks : List ι)
    (a b : ι → K) (bias : K) : Dot { acc := r, unit } leastA leastB ks a b bias (loopDot r ks a b bias) :=
  Bracket.dot (s := { acc := r, unit }) _ leastA leastB bias a b (.of_eq (Bracket.indices_chain ..)) rfl nofun

end PyBounds
