-- Each declaration after a `-- refused:` line must fail the export, with those words in its message.
set_option warningAsError false
set_option linter.unusedVariables false
variable {bound low high : K} {n : Nat}

-- refused: depends on `sorry`
@[rule "EM-FLT"] theorem unfinished (kernel : r.Rounds x y) : |y - x| ≤ 0 := sorry

-- refused: depends on `sorry`
theorem untagged_and_unfinished : 1 = 2 := sorry

-- refused: the axiom `PyBounds.wishful`
axiom wishful : False

-- refused: the axiom `PyBounds.wishful`
@[fact "EM-FLT"] theorem from_an_axiom : 1 = 2 := wishful.elim

-- refused: in place of `native_decide`
@[fact "EM-FLT"] theorem compiled : 2 ^ 10 = 1024 := by native_decide

-- refused: nothing checks the hypothesis `r.flush = false`
@[rule "EM-FLT"] theorem hidden_flag (gradual : r.flush = false) (h : |x| ≤ bound) : |(-x)| ≤ bound := by
  rwa [abs_neg]

-- refused: nothing checks the hypothesis `False`
@[rule "EM-FLT"] theorem hidden_falsehood (h : False) : |y - x| ≤ 0 := h.elim

-- refused: nothing checks the hypothesis `1 = 2 ∨ 2 = 3`
@[rule "EM-FLT"] theorem hidden_in_a_conjunction (h : r.Rounds x y ∧ (1 = 2 ∨ 2 = 3)) : |y - x| ≤ 0 := by omega

-- refused: nothing checks the hypothesis `False`
@[rule "EM-FLT"] theorem hidden_in_the_conclusion : let none : K := 0; False → |y - x| ≤ none := False.elim

class Lucky : Prop where out : False

-- refused: nothing checks the hypothesis `False`
@[rule "EM-FLT"] theorem hidden_in_an_instance [h : Lucky] : |y - x| ≤ 0 := h.out.elim

-- refused: may be empty
@[rule "EM-FLT"] theorem hidden_in_a_subtype (z : { z : K // |z - x| ≤ 0 }) : |z.1 - x| ≤ 0 := z.2

structure Boast where
  count : Nat
  wish : False

-- refused: nothing checks the hypothesis `False`
@[rule "EM-FLT"] theorem hidden_among_variables (v : Variables Boast) : v.count ≤ 0 := v.wish.elim

-- refused: must name a structure
@[rule "EM-FLT"] theorem variables_of_no_structure (v : Variables Nat) : v ≤ v := Nat.le_refl _

-- refused: may be empty
@[rule "EM-FLT"] theorem hidden_in_an_empty_type (f : Nat → Empty) : |y - x| ≤ 0 := (f 0).elim

-- refused: nothing checks the hypothesis `x ∈ []`
@[rule "EM-FLT"] theorem hidden_in_a_membership (h : x ∈ ([] : List K)) : |y - x| ≤ 0 := nomatch h

-- refused: nothing checks the hypothesis `r.u ≤ x`
@[rule "EM-FLT"] theorem hidden_limit_on_the_input (h : r.u ≤ x) : 0 - x ≤ x := by
  have := r.u_pos (K := K); grind

-- refused: assumes a bound on `|y - x|`
@[rule "EM-FLT"] theorem meaning_is_the_conclusion (h : |x - y| ≤ bound) : |y - x| ≤ bound := by
  rwa [abs_sub_comm]

-- refused: mentions `y`, which the kernel computes
@[rule "EM-FLT"] theorem meaning_in_disguise (kernel : r.Rounds x y) (above : y + -x ≤ bound)
    (below : x + -y ≤ bound) : |y - x| ≤ bound := by grind [abs]

-- refused: mentions `y`, which the kernel computes
@[rule "EM-FLT"] theorem bound_needs_the_result (kernel : r.Rounds x y) : |y - x| ≤ |y| + |x| := by grind [abs]

-- refused: it constrains the inputs
@[rule "EM-FLT"] theorem meanings_on_both_sides (hlow : r.u ≤ u) (hhigh : u ≤ r.η) : r.u - r.η ≤ u - u := by grind

-- refused: in a circle
@[rule "EM-FLT"] theorem meanings_in_a_circle (a : low + r.u ≤ high) (b : high + r.u ≤ low) :
    |y - x| ≤ low + high := by have := r.u_pos (K := K); grind

-- refused: nothing checks the hypothesis `∀ (k : Nat), bound = |f k|`
@[rule "EM-FLT"] theorem meaning_makes_all_equal (f : Nat → K) (h : ∀ k, bound = |f k|) :
    |f 0| - |f 1| ≤ bound - bound := by have := h 0; have := h 1; grind

-- refused: `r.u` is not a formula
@[rule "EM-FLT"] theorem bound_is_not_data (h : |x| ≤ magnitude) : r.u * |x| ≤ r.u * magnitude :=
  mul_le_mul_left h (Std.le_of_lt r.u_pos)

-- refused: write the test `0 < n` as `a ≤ b`
@[rule "EM-FLT"] theorem strict_test : 0 ≤ if 0 < n then 1 else 2 := Nat.zero_le _

-- refused: the kernel does not accept the quotation
@[rule "EM-FLT"] theorem redefined_sum : (0 : Nat) ≤ @HAdd.hAdd Nat Nat Nat ⟨fun a b => a * b⟩ n n := Nat.zero_le _

-- refused: tag it @[fact]
@[rule "EM-FLT"] theorem wrong_shape (kernel : r.Rounds x y) : x ≤ y ∨ y ≤ x := Std.le_total

-- refused: name it with ASCII letters
@[rule "EM-FLT"] theorem greek_variable {ε : K} (h : |x| ≤ ε) : |(-x)| ≤ ε := by rwa [abs_neg]

-- refused: is not a number
@[formula] def takes_a_structure (r : Rounder) : K := r.u

@[model] def Impossible (x y : K) : Prop := x < y ∧ y < x

@[witness Impossible] theorem circular (h : Impossible x y) : Impossible y x := ⟨h.2, h.1⟩

-- refused: must be a theorem that concludes
@[witness Impossible] theorem beside_the_point : ¬ Impossible x y := by grind [Impossible]

-- refused: nothing shows that the model `PyBounds.Impossible` can be met
@[rule "EM-FLT"] theorem empty_model (kernel : Impossible x y) : |y - x| ≤ 0 := by grind [Impossible]

-- refused: nothing shows that the model `PyBounds.Impossible` can be met
@[fact "EM-FLT"] theorem fact_of_an_empty_model (kernel : Impossible x y) : y = x := by grind [Impossible]
