import PyBounds.Bounds.Norm.Statistics
import PyBounds.Bounds.Norm.Welford
/-! Welford's method where the sum of a block passes through `partials`.

A block whose mean is off behaves as if each of its elements were shifted by that much. So the kernel gives what one with no
such roundings would for a nearby row, and the squared deviations move in the first order: about twice as far, relatively,
as the sum of a block, times the root mean square over the deviation. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}

/-- The relative error of a block's mean that is treated as a shift: none, unless its sum passes through `partials`. -/
@[formula] def blockShift {K : Type} [OField K] (u division passing : K) (count : Nat) : K :=
  if passing ≤ 0 then 0 else compound (compound (growth u count) passing) (compound division u)

/-- How far Welford's mean may be from that of a row whose magnitudes total `mass`. -/
@[formula] def runningMeanError {K : Type} [OField K] (u division floor passing mass : K) (count : Nat) : K :=
  let moved := blockShift u division passing count * (mass + count * (2 * floor))
  if mass ≤ 0 then 0 else meanDrift u division count * (mass + moved + count * floor) + moved / count

/-- How far Welford's squared deviations may fall short, if `over` is 0, or overshoot, if it is 1. -/
@[formula] def runningSquaresError {K : Type} [OField K] (u division floor passing mass mean_size deviation peak spread : K)
    (count over : Nat) : K :=
  let shift := blockShift u division passing count
  let moved := shift * (mass + count * (2 * floor))
  let typical := shift * (deviation + (mean_size + 2 * floor))
  let drift := meanDrift u division count
  count * (typical * (2 * deviation + typical)) +
    welfordCross drift (mass + moved + count * floor) (deviation + typical) (peak + moved + floor) (spread + moved) count +
    over * (3 / 2 * count * (drift * (mass + moved + count * floor)) ^ 2 + count * (typical * typical))

variable {ks : List ι} {x : ι → Real} {u division floor passing mean squares : Real} {count : Nat}

private theorem blockShift_nonneg (hu : 0 ≤ u) (hd : 0 ≤ division) : 0 ≤ blockShift u division passing count := by
  unfold blockShift; split
  · exact le_refl _
  · exact compound_nonneg (compound_nonneg (growth_nonneg hu _) (by grind only)) (compound_nonneg hd hu)

/-- Shifts `ps` of the elements explain `mean` and `squares`, and are at most `ε` times their sizes on average. -/
private structure Shifted (u division floor ε : Real) (x : ι → Real) (ps : List (ι × Real)) (mean squares : Real) : Prop where
  run : Welford u division floor 0 (fun p => x p.1 + p.2) ps mean (squares - sumOver ps fun p => p.2 * p.2)
  first : (sumOver ps fun p => |p.2|) ≤ ε * sumOver ps fun p => |x p.1| + 2 * floor
  second : (sumOver ps fun p => p.2 * p.2) ≤ ε * ε * sumOver ps fun p => (|x p.1| + 2 * floor) * (|x p.1| + 2 * floor)

private theorem Shifted.constant {ε s : Real} (size : ks.length * |s| ≤ ε * sumOver ks fun k => |x k| + 2 * floor)
    (run : Welford u division floor 0 (fun p : ι × Real => x p.1 + p.2) (ks.map (·, s)) mean (squares - ks.length * (s * s))) :
    Shifted u division floor ε x (ks.map (·, s)) mean squares := by
  refine ⟨by simp only [sumOver_map]; rwa [sumOver_const], by simp only [sumOver_map]; rwa [sumOver_const], ?_⟩
  have each := sumOver_le_sumOver (ks := ks) (f := fun k => 2 * |s| * ε * (|x k| + 2 * floor) - |s| * |s|)
    (g := fun k => ε * ε * ((|x k| + 2 * floor) * (|x k| + 2 * floor))) fun k _ => by
      have := square_nonneg (ε * (|x k| + 2 * floor) - |s|); clear size run; grind only
  rw [sumOver_sub, sumOver_mul_left, sumOver_mul_left ks (ε * ε), sumOver_const] at each
  have := mul_le_mul_left size (abs_nonneg s)
  simp only [sumOver_map]; rw [sumOver_const, ← abs_of_nonneg (square_nonneg s), abs_mul]
  clear run size; generalize (ks.length : Real) = n at *; grind only

private theorem block_shift {total γ κ : Real} (two : 2 ≤ ks.length) (hfloor : 0 ≤ floor) (hγ : 0 ≤ γ)
    (sum : |total - sumOver ks x| ≤ γ * sumOver ks fun k => |x k| + floor) (divide : Perturbs κ floor (total / ks.length) mean) :
    ks.length * |mean - meanOver ks x| ≤ compound γ κ * sumOver ks fun k => |x k| + 2 * floor := by
  have n1 := one_le_length (K := Real) (ks := ks) (by rintro rfl; simp at two)
  have size := abs_sumOver_le (ks := ks) (f := x) fun _ _ => le_refl _
  rw [sumOver_add, sumOver_const] at sum ⊢
  have scale (a : Real) : ks.length * |a| = |ks.length * a| := by rw [abs_mul, abs_of_nonneg (natCast_nonneg _)]
  have cancel : ks.length * (total / ks.length) = total := by
    have : (ks.length : Real) ≠ 0 := by clear sum scale; grind only
    clear sum scale size n1; generalize (ks.length : Real) = n at *; grind only
  have last := mul_le_mul_left divide.error (natCast_nonneg ks.length)
  rw [scale, show ∀ n a b : Real, n * (a - b) = n * a - n * b by intros; grobner, cancel,
    show ∀ n a : Real, n * (κ * (a + floor)) = κ * (n * a + n * floor) by intros; grobner, scale, cancel] at last
  rw [scale, show ∀ n a b : Real, n * (a - b) = n * a - n * b by intros; grobner, length_mul_meanOver]
  have := abs_sub_le (ks.length * mean) total (sumOver ks x)
  have := mul_le_mul_left (le_trans (abs_le_add total (sumOver ks x)) (OrderedAdd.add_le_add size sum)) divide.relative_nonneg
  have room := mul_nonneg (natCast_nonneg ks.length) hfloor
  have := mul_nonneg divide.relative_nonneg room; have := mul_nonneg hγ room; have := mul_nonneg hγ (mul_nonneg divide.relative_nonneg room)
  clear scale cancel size n1 divide; unfold compound; generalize (ks.length : Real) = n at *; grind only

private theorem Welford.shifted (h : Welford u division floor passing x ks mean squares) (fits : ks.length ≤ count) (hu : 0 ≤ u)
    (hd : 0 ≤ division) (hfloor : 0 ≤ floor) (hp : 0 ≤ passing) :
    ∃ ps, (ps.map Prod.fst).Perm ks ∧ Shifted u division floor (blockShift u division passing count) x ps mean squares := by
  have sizes (ks : List ι) : 0 ≤ sumOver ks fun k => |x k| + 2 * floor :=
    sumOver_nonneg fun k _ => by have := abs_nonneg (x k); grind only
  have still {ks : List ι} {mean squares : Real} (run : Welford u division floor 0 (fun p : ι × Real => x p.1 + p.2) (ks.map (·, 0)) mean squares) :
      Shifted u division floor (blockShift u division passing count) x (ks.map (·, 0)) mean squares :=
    .constant (by rw [abs_zero, Semiring.mul_zero]; exact mul_nonneg (blockShift_nonneg hu hd) (sizes _))
      (by rwa [Semiring.mul_zero, Semiring.mul_zero, show squares - 0 = squares by grobner])
  have same (ks : List ι) (s : Real) : ((ks.map (·, s)).map Prod.fst).Perm ks := by simp [Function.comp_def]
  have single (k : ι) := still (ks := [k]) (.single (k, 0))
  have joined {ε : Real} {ps qs : List (ι × Real)} {a b s t mean squares : Real} (l : Shifted u division floor ε x ps a s)
      (r : Shifted u division floor ε x qs b t) (run) : Shifted u division floor ε x (ps ++ qs) mean squares :=
    ⟨run, by simpa only [sumOver_append, Semiring.left_distrib ε] using OrderedAdd.add_le_add l.first r.first,
      by simpa only [sumOver_append, Semiring.left_distrib (ε * ε)] using OrderedAdd.add_le_add l.second r.second⟩
  have length {ps : List (ι × Real)} {ks : List ι} (perm : (ps.map Prod.fst).Perm ks) : ks.length = ps.length := by
    simpa using perm.length_eq.symm
  induction h with
  | single k => exact ⟨_, same [k] 0, by simpa only [Semiring.add_zero] using single k⟩
  | @block ks s total mean two within added divide =>
    have sum := added.block_error within hfloor hp
    by_cases plain : passing ≤ 0
    · obtain rfl : passing = 0 := le_antisymm plain hp
      refine ⟨_, same ks 0, still ?_⟩
      have := Welford.block (u := u) (division := division) (floor := floor) (passing := 0) (x := fun p : ι × Real => x p.1 + p.2)
        (ks := ks.map (·, 0)) (sum := s) (total := total) (mean := mean)
      simp only [squaresAbout, sumOver_map, List.length_map, Semiring.add_zero] at this
      exact this two within (by simpa only [Sums, sumTerms, List.map_map, Function.comp_def, Semiring.add_zero] using added) divide
    refine ⟨_, same ks (mean - meanOver ks x), .constant ?_ ?_⟩
    · have γ0 := compound_nonneg (growth_nonneg hu ks.length) hp
      rw [blockShift, if_neg plain]
      exact le_trans (block_shift two hfloor γ0 sum divide) (mul_le_mul_right (compound_mono γ0 divide.relative_nonneg
        (compound_mono (growth_nonneg hu _) hp (growth_mono hu (le_refl _) fits) (le_refl _)) (le_refl _)) (sizes _))
    have n0 : (ks.length : Real) ≠ 0 := by
      have := one_le_length (K := Real) (ks := ks) (by rintro rfl; simp at two); clear sum sizes still same single joined length; grind only
    have := Welford.block (u := u) (division := division) (floor := floor) (passing := 0) (x := fun p : ι × Real => x p.1 + p.2)
      (ks := ks.map (·, mean - meanOver ks x)) (sum := { acc := s.acc }) (total := ks.length * mean) (mean := mean)
    simp only [squaresAbout, sumOver_map, List.length_map, show ∀ a b : Real, a + (mean - b) - mean = a - b by intros; grobner] at this
    rw [squaresAbout_eq, show ∀ a b : Real, a + b - b = a by intros; grobner]
    refine this two ⟨within.acc, nofun, nofun⟩ ?_ ?_ <;> clear this sum sizes still same single joined length
    · refine cast (congrArg _ ?_) (Sums.unrounded ..)
      rw [sumOver_map, sumOver_add]; simp only []
      rw [sumOver_const, ← length_mul_meanOver ks x]
      exact (by intros; grobner : ∀ n m : Real, n * m + n * (mean - m) = n * mean) _ _
    · rw [show ks.length * mean / ks.length = mean by generalize (ks.length : Real) = n at *; grind only]
      exact ⟨divide.relative_nonneg, by
        rw [show mean - mean = 0 by grobner, abs_zero]
        exact mul_nonneg divide.relative_nonneg (by have := abs_nonneg mean; grind only), id⟩
  | @update ks old mean squares k _ blend sign ih =>
    obtain ⟨ps, perm, l⟩ := ih (by rw [List.length_append] at fits; omega)
    refine ⟨_, by rw [List.map_append]; exact perm.append (same [k] 0), joined l (single k) ?_⟩
    have := l.run.update (k, 0) (mean := mean)
    simp only [Semiring.add_zero, ← length perm] at this
    refine cast (congrArg _ ?_) (this blend sign)
    simp only [sumOver_append, List.map, sumOver_cons, sumOver_nil]; generalize (sumOver ps fun p => p.2 * p.2) = z; grobner
  | @merge ks ls _ _ _ _ _ _ _ blend ihl ihr =>
    rw [List.length_append] at fits
    obtain ⟨ps, left, l⟩ := ihl (by omega); obtain ⟨qs, right, r⟩ := ihr (by omega)
    rw [length left, length right] at blend ⊢
    refine ⟨_, by rw [List.map_append]; exact left.append right, joined l r (cast (congrArg _ ?_) (l.run.merge r.run blend))⟩
    rw [sumOver_append]; exact (by intros; grobner : ∀ a b c d e : Real, a - b + (c - d) + e = a + c + e - (b + d)) _ _ _ _ _
  | reorder _ perm ih =>
    obtain ⟨ps, order, found⟩ := ih (perm.length_eq ▸ fits)
    exact ⟨ps, order.trans perm, found⟩

/-- The inequality of Cauchy and Schwarz. -/
private theorem products_le {a b : ι → Real} {n σ ρ : Real} (hσ : 0 < σ) (hρ : 0 ≤ ρ)
    (ha : (sumOver ks fun k => a k * a k) ≤ n * (σ * σ)) (hb : (sumOver ks fun k => b k * b k) ≤ n * (ρ * ρ)) :
    (sumOver ks fun k => |a k| * |b k|) ≤ n * (σ * ρ) := by
  have square (y : Real) : y * y = |y| * |y| := by rw [← abs_mul, abs_of_nonneg (square_nonneg y)]
  by_cases zero : ρ ≤ 0
  · obtain rfl := le_antisymm zero hρ
    rw [sumOver_congr (g := fun _ => 0) fun k hk => ?_, sumOver_const]
    · exact le_of_eq (by grobner)
    have := le_trans (le_sumOver (f := fun k => b k * b k) (fun _ _ => square_nonneg _) hk) hb
    rw [square (b k)] at this
    have pos := @mul_pos _ _ |b k| |b k|
    rw [show |b k| = 0 by have := abs_nonneg (b k); clear square ha hb; grind only, Semiring.mul_zero]
  have each := sumOver_le_sumOver (ks := ks) (f := fun k => 2 * σ * ρ * (|a k| * |b k|))
    (g := fun k => ρ * ρ * (a k * a k) + σ * σ * (b k * b k)) fun k _ => by
      have := square_nonneg (ρ * |a k| - σ * |b k|); rw [square (a k), square (b k)]; clear square ha hb; grind only
  rw [sumOver_mul_left, sumOver_add, sumOver_mul_left, sumOver_mul_left] at each
  have := mul_le_mul_left ha (square_nonneg ρ); have := mul_le_mul_left hb (square_nonneg σ)
  refine Classical.byContradiction fun no => ?_
  have := mul_pos (mul_pos hσ (b := ρ) (by grind only)) (b := (sumOver ks fun k => |a k| * |b k|) - n * (σ * ρ)) (by clear square each; grind only)
  clear square ha hb no; grind only

variable {mass mean_size deviation peak spread centre : Real} (kernel : Welford u division floor passing x ks mean squares)
  (hcount : count = ks.length) (hmass : (sumOver ks fun k => |x k|) ≤ mass) (hu : 0 ≤ u) (hd : 0 ≤ division) (hfloor : 0 < floor)
  (hp : 0 ≤ passing) (short : count * blendCost u division < 1)
include kernel hcount hmass hu hd hfloor hp

private theorem Welford.nearby : ∃ ps, (ps.map Prod.fst).Perm ks ∧ count = ps.length ∧
    Shifted u division floor (blockShift u division passing count) x ps mean squares ∧
    (sumOver ps fun p => |p.2|) ≤ blockShift u division passing count * (mass + count * (2 * floor)) ∧
    meanOver ps (fun p => x p.1) = meanOver ks x ∧ ∀ f : ι → Real, (sumOver ps fun p => f p.1) = sumOver ks f := by
  obtain ⟨ps, perm, found⟩ := kernel.shifted (Nat.le_of_eq hcount.symm) hu hd (le_of_lt hfloor) hp
  have sums (f : ι → Real) : (sumOver ps fun p => f p.1) = sumOver ks f := by rw [← sumOver_perm perm, sumOver_map]
  have length : ps.length = ks.length := by simpa using perm.length_eq
  refine ⟨ps, perm, by omega, found, le_trans found.first (mul_le_mul_left ?_ (blockShift_nonneg hu hd)),
    by rw [meanOver, meanOver, sums, length], sums⟩
  rw [sums fun k => |x k| + 2 * floor, sumOver_add, sumOver_const, hcount]; exact OrderedAdd.add_le_add hmass (le_refl _)

omit kernel hcount hmass hu hd hfloor hp in
private theorem shifted_sizes {ps : List (ι × Real)} {z a b : Real} (ha : (sumOver ps fun p => |x p.1 - z|) ≤ a)
    (hb : (sumOver ps fun p => |p.2|) ≤ b) : (sumOver ps fun p => |x p.1 + p.2 - z|) ≤ a + b :=
  le_trans (sumOver_le_sumOver (g := fun p => |x p.1 - z| + |p.2|) fun p _ => by clear ha hb; grind only [abs])
    (by rw [sumOver_add]; exact OrderedAdd.add_le_add ha hb)

include short

theorem Welford.mean_error : |mean - meanOver ks x| ≤ runningMeanError u division floor passing mass count := by
  simp only [runningMeanError]; split
  next none =>
    have zero (k) (hk : k ∈ ks) : x k = 0 := by
      have := le_sumOver (ks := ks) (fun k _ => abs_nonneg (x k)) hk; clear short; grind only [abs]
    rw [kernel.zero zero, meanOver, sumOver_congr zero, sumOver_const]; clear zero short; grind only [abs]
  next some =>
  obtain ⟨ps, -, length, found, moved, same, sums⟩ := kernel.nearby hcount hmass hu hd hfloor hp
  have total := shifted_sizes (x := x) (z := 0) (a := mass) (by simpa only [show ∀ a : Real, a - 0 = a by intro; grobner, sums fun k => |x k|]) moved
  simp only [show ∀ a : Real, a - 0 = a by intro; grobner] at total
  have own := welford_mean found.run length total hu hd (le_of_lt hfloor) short
  rw [if_neg (by have := le_trans (sumOver_nonneg fun _ _ => abs_nonneg _) moved; clear sums total moved short same; grind only)] at own
  exact same ▸ le_trans (abs_sub_le ..) (OrderedAdd.add_le_add own
    (mean_carry (fun p _ => le_of_eq (congrArg abs (by grobner))) length moved))

theorem Welford.squares_error (hmean : |meanOver ks x| ≤ mean_size) (hdeviation : deviations ks x ≤ count * (deviation * deviation))
    (positive : 0 < deviation) (hpeak : ∀ k ∈ ks, |x k| ≤ peak) (hspread : (sumOver ks fun k => |x k - centre|) ≤ spread)
    (some : 0 < count) :
    deviations ks x - squares ≤ runningSquaresError u division floor passing mass mean_size deviation peak spread count 0 ∧
    squares - deviations ks x ≤ runningSquaresError u division floor passing mass mean_size deviation peak spread count 1 := by
  obtain ⟨ps, perm, length, found, moved, same, sums⟩ := kernel.nearby hcount hmass hu hd hfloor hp
  have ε0 := blockShift_nonneg (passing := passing) (count := count) hu hd
  simp only [runningSquaresError, Semiring.natCast_zero, Semiring.natCast_one]
  generalize blockShift u division passing count = ε at *
  generalize ε * (mass + count * (2 * floor)) = e at moved ⊢
  have c0 : 0 ≤ mean_size + 2 * floor := by have := abs_nonneg (meanOver ks x); clear sums short; grind only
  have sizes : (sumOver ks fun k => (|x k| + 2 * floor) * (|x k| + 2 * floor)) ≤
      count * ((deviation + (mean_size + 2 * floor)) * (deviation + (mean_size + 2 * floor))) := by
    have near (k) : |(|x k| + 2 * floor)| ≤ |x k - meanOver ks x| + (mean_size + 2 * floor) := by
      have := abs_le_add (x k) (meanOver ks x); have := abs_nonneg (x k); rw [abs_le]; clear sums short hpeak; grind only
    generalize mean_size + 2 * floor = c at *
    have cross := products_le (ks := ks) (b := fun _ => c) positive c0 hdeviation (by rw [sumOver_const, hcount]; exact le_refl _)
    refine le_trans (sumOver_le_sumOver (g := fun k => (x k - meanOver ks x) * (x k - meanOver ks x) + 2 * (|x k - meanOver ks x| * |c|) + c * c)
      fun k _ => le_trans (square_le_square (near k)) (le_of_eq ?_)) ?_
    · rw [abs_of_nonneg c0, ← abs_of_nonneg (square_nonneg (x k - meanOver ks x)), abs_mul]; generalize |x k - meanOver ks x| = d; grobner
    rw [sumOver_add, sumOver_add, sumOver_mul_left, sumOver_const, ← hcount]
    unfold deviations squaresAbout at hdeviation; clear sums short hpeak near hcount length; generalize (count : Real) = n at *; grind only
  have ρ0 := mul_nonneg ε0 (b := deviation + (mean_size + 2 * floor)) (by clear sums short hpeak sizes; grind only)
  have second := le_trans found.second (mul_le_mul_left (sums (fun k => (|x k| + 2 * floor) * (|x k| + 2 * floor)) ▸ sizes) (square_nonneg ε))
  rw [show ∀ n d : Real, ε * ε * (n * (d * d)) = n * (ε * d * (ε * d)) by intros; grobner] at second
  generalize ε * (deviation + (mean_size + 2 * floor)) = ρ at ρ0 second ⊢
  have own : deviations ps (fun p => x p.1) = deviations ks x := by
    rw [deviations, same]; exact sums fun k => (x k - meanOver ks x) * (x k - meanOver ks x)
  have carried := abs_le.1 <| deviations_carry (ks := ps) (x := fun p => x p.1) (x' := fun p => x p.1 + p.2) (e := fun p => |p.2|)
    (fun p _ => le_of_eq (congrArg abs (by grobner))) (products_le positive ρ0 (le_trans (le_of_eq own) hdeviation) second)
    (second := count * (ρ * ρ)) (by simpa only [← abs_mul, abs_of_nonneg (square_nonneg _)] using second)
  rw [own] at carried
  have total := shifted_sizes (x := x) (z := 0) (a := mass) (by simpa only [show ∀ a : Real, a - 0 = a by intro; grobner, sums fun k => |x k|]) moved
  simp only [show ∀ a : Real, a - 0 = a by intro; grobner] at total
  have spreads := shifted_sizes (x := x) (sums (fun k => |x k - centre|) ▸ hspread) moved
  have peaks (p) (h : p ∈ ps) : |x p.1 + p.2| ≤ peak + e := le_trans (abs_add ..) (OrderedAdd.add_le_add
    (hpeak _ (perm.subset (List.mem_map_of_mem h))) (le_trans (le_sumOver (f := fun p : ι × Real => |p.2|) (fun _ _ => abs_nonneg _) h) moved))
  have n1 : (1 : Real) ≤ count := by have := natCast_le (K := Real) some; rwa [Semiring.natCast_one] at this
  have pos : 0 < deviation + ρ := by clear sums short hpeak sizes peaks carried; grind only
  have root : sqrt (deviations ps (fun p => x p.1 + p.2) / ps.length) ≤ deviation + ρ := sqrt_le (le_of_lt pos) (by
    rw [← length, div_le_iff (lt_of_lt_of_le (by grind only) n1)]
    clear sums short hpeak sizes peaks hcount length second own; generalize (count : Real) = n at *; grind only)
  have below := welford_below found.run length total root peaks spreads hu hd hfloor pos short
  have above := welford_above found.run length total root peaks spreads hu hd hfloor pos short
  have := sumOver_nonneg (ks := ps) fun p _ => square_nonneg p.2
  clear sums short hpeak sizes peaks hcount length own root total spreads hdeviation moved same hmass hspread hmean
  generalize (meanDrift u division count * (mass + e + count * floor)) ^ 2 = q at *
  generalize (count : Real) = n at *
  exact ⟨by clear above; grind only, by clear below; grind only⟩

end PyBounds
