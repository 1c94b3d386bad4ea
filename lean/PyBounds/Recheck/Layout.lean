import PyBounds.Bounds.Convolution.AnyOrder
import PyBounds.Lemmas.Function
import PyBounds.Lemmas.Sequential
import PyBounds.Model.Declared
/-! Which inputs make up one element of a product, a sum or a convolution, in the order of a sequential kernel. -/
namespace PyBounds.Recheck
variable {K : Type} [OField K]

/-- A dense array in row-major order. -/
structure Tensor (K : Type) where
  shape : List Nat
  get : Nat → K

/-- The index of the element at `offset`. -/
def unravel (shape : List Nat) (offset : Nat) : List Nat :=
  (shape.foldr (fun size (rest, index) => (rest / size, rest % size :: index)) (offset, [])).2

/-- The offset of an index. As in broadcasting, it counts from the last axis, and an axis of one element ignores it. -/
def ravel (shape index : List Nat) : Nat :=
  (shape.zip (index.drop (index.length - shape.length))).foldl (fun offset (size, i) => offset * size + if size = 1 then 0 else i) 0

/-- One element of `a @ b + bias`, with NumPy's rules for vectors and batches. -/
def matmul (a b : Tensor K) (bias : Option (Tensor K)) (index : List Nat) : List (Summand K) :=
  let rest := index.take (index.length - min 1 (b.shape.length - 1)); let column := index.drop rest.length
  let batch := rest.take (rest.length - min 1 (a.shape.length - 1)); let row := rest.drop batch.length
  let left := ravel a.shape (batch ++ row ++ [0]); let right := ravel b.shape (batch ++ [0] ++ column)
  let stride := if column.isEmpty then 1 else b.shape.getLastD 1
  ((List.range (a.shape.getLastD 0)).map fun k => .product (a.get (left + k)) (b.get (right + k * stride))) ++
    [.number (bias.elim 0 fun t => t.get (ravel t.shape index))]

/-- The element at `offset` of the sum of `x` over `axes`. -/
def sum (x : Tensor K) (axes : List Nat) (offset : Nat) : List (Summand K) :=
  let kept := unravel (x.shape.mapIdx fun axis size => if axis ∈ axes then 1 else size) offset
  let offsets := (x.shape.zip kept).zipIdx.foldl (init := [0]) fun offsets ((size, i), axis) =>
    offsets.flatMap fun outer => (if axis ∈ axes then List.range size else [i]).map (outer * size + ·)
  offsets.map fun offset => .number (x.get offset)

/-- Four numbers as a position or a shape. -/
def toIndex (axes : List Nat) : Index := ⟨axes.getD 0 0, axes.getD 1 0, axes.getD 2 0, axes.getD 3 0⟩

/-- An element of a tensor of four axes, or zero outside it. -/
def Tensor.at (t : Tensor K) : Index → K :=
  let shape := toIndex t.shape
  getAtOrZero 0 shape fun i => t.get (((i.outer * shape.channel + i.channel) * shape.row + i.row) * shape.column + i.column)

/-- `Conv2d.readers`, without a search through every output. -/
def readers (c : Conv2d) (i : Index) : List (Index × Index) :=
  let along (a : ConvAxis) (tap place : Nat) := (List.range a.out).filter fun o => a.reads o tap = place + a.padBefore
  c.weightShape.all.flatMap fun w =>
    if w.outer / c.outChannels * c.inChannels + w.channel = i.channel then
      ((List.range c.batch).filter (· = i.outer)).flatMap fun n => (along c.rows w.row i.row).flatMap fun row =>
        (along c.columns w.column i.column).map fun column => (⟨n, w.outer, row, column⟩, w)
    else []

private theorem flatMap_filter {α β : Type} (xs : List α) (keep : α → Bool) (f : α → List β) :
    (xs.filter keep).flatMap f = xs.flatMap fun x => if keep x then f x else [] := by
  induction xs with
  | nil => rfl
  | cons x xs ih => by_cases h : keep x <;> simp [h, ih]

private theorem flatMap_none {α β : Type} (xs : List α) : (xs.flatMap fun _ => ([] : List β)) = [] := by simp

theorem readers_eq (c : Conv2d) (i : Index) : readers c i = c.readers i := by
  have reads (o w : Index) : (c.unpad (c.source o w) = some i) ↔
      o.channel / c.outChannels * c.inChannels + w.channel = i.channel ∧ o.outer = i.outer ∧
        c.rows.reads o.row w.row = i.row + c.rows.padBefore ∧ c.columns.reads o.column w.column = i.column + c.columns.padBefore := by
    cases i; unfold Conv2d.unpad; split <;> simp [Conv2d.source] at * <;> omega
  simp only [readers, Conv2d.readers, List.filter_flatMap]
  congr 1; funext w
  simp only [Conv2d.outputs, Index.all, Conv2d.outputShape, conv2dOutH, conv2dOutW, List.range_one, List.flatMap_singleton,
    List.map_flatMap, List.filter_flatMap, List.map_map, List.filter_map, Function.comp_def, reads, flatMap_filter]
  have none (xs : List Nat) : xs.filter (fun _ => false) = [] := by simp
  split
  next channel =>
    congr 1; funext n
    by_cases batch : n = i.outer
    · simp only [channel, batch, decide_true, if_true, true_and]
      congr 1; funext row
      by_cases h : c.rows.reads row w.row = i.row + c.rows.padBefore <;> simp [h, none]
    · simp [batch, none, flatMap_none]
  next channel => simp [channel, none, flatMap_none]

/-- One element of a convolution, or of a gradient of one. -/
def convolution (c : Conv2d) (e : ConvElement K) : List (Summand K) :=
  let factors : List (K × K) := match e with
    | .gradInput grad weight _ i => (readers c i).map fun (k : Index × Index) => (grad k.1, weight k.2)
    | e => e.factors c
  factors.map (fun k => .product k.1 k.2) ++ [.number e.bias]

/-- The terms that `pybounds recheck` takes for a convolution are those of its definition. -/
@[fact "EM-DOT"] theorem convolution_eq (c : Conv2d) (e : ConvElement K) :
    convolution c e = (e.factors c).map (fun k => .product k.1 k.2) ++ [.number e.bias] := by
  cases e <;> simp only [convolution, readers_eq, ConvElement.factors]

end PyBounds.Recheck
