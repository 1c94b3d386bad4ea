-- Rules that the exporter must accept, which between them use every operator and kind of hypothesis.
set_option linter.unusedVariables false

@[formula] def blocks (n size : Nat) : Nat := min (max 1 (n / size)) (2 ^ (n - 1))

@[rule "EM-RED"] theorem every_operator {n size : Nat} (short : n * u < 1) (same : size = 4) (hu : r.u ≤ u) :
    (0 : K) ≤ |if blocks n size ≤ 3 then -growth u n else lesser (gamma u n) (greater (u ^ n) 2 - u / 3)| :=
  abs_nonneg _

@[rule "EM-RED"] theorem elementwise {ks : List Nat} {a a' b error : Nat → K} {worst limit : K} (k : Nat)
    (kernel : ∀ k ∈ ks, r.Rounds (a' k) (b k)) (constants : r.u ≤ u ∧ r.η ≤ eta)
    (each : ∀ k ∈ ks, |a' k - a k| ≤ error k) (all : ∀ k ∈ ks, |a k| + error k ≤ worst)
    (range : limit ≤ r.format.maxFinite) (fits : worst ≤ limit) (hk : k ∈ ks) :
    |b k - a' k| ≤ u * worst + eta :=
  (kernel k hk).error_le constants.1 constants.2 <| by
    have := each k hk; have := all k hk; have := abs_le_add (a' k) (a k); clear each all kernel; grind

@[rule "EM-RED"] theorem only_conditions {limit : K} (hx : |x| ≤ magnitude) (range : limit ≤ r.format.maxFinite)
    (fits : magnitude ≤ limit) : |x| ≤ r.format.maxFinite := by grind

@[rule "EM-RED"] theorem from_the_result (replay : r.Rounds x y) (h : |y| ≤ magnitude) : |(-y)| ≤ magnitude := by
  rwa [abs_neg]

@[fact "EM-RED"] theorem any_shape (h : r.flush = false) : x ≤ y ∨ y ≤ x := Std.le_total
