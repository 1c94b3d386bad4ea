import Lean.Data.Json
import PyBounds.Recheck.Judge
import PyBounds.Recheck.Layout
/-! What `pybounds recheck` runs. It reads a request of tensors and declarations, and prints a line of JSON for each case. -/
namespace PyBounds.Recheck
open Lean (Json FromJson toJson fromJson?)

instance : FromJson Format where
  fromJson? json := do
    let name ← json.getStr?
    (Format.all.find? (·.name == name)).elim (throw s!"there is no format named {name}") pure

deriving instance FromJson for MatrixUnit, Declaration, Output, ConvAxis, Conv2d

/-- A file of little-endian 64-bit words: floats that hold values of `format`, or else signed integers. -/
structure File where
  path : String
  shape : List Nat
  format : Option Format
  deriving FromJson

/-- One output, with all that it is computed from. -/
structure Case where
  /-- `matmul`, `sum`, `convolution`, `grad_input` or `grad_weight`. -/
  op : String
  inputs : List File
  out : File
  declaration : Declaration
  output : Output
  /-- The bits of an integer accumulator, without its sign. -/
  integerBits : Option Nat
  axes : List Nat
  geometry : Option Conv2d
  /-- The offsets of the elements to judge. -/
  elements : List Nat
  deriving FromJson

private def word (bytes : ByteArray) (offset : Nat) : UInt64 := (bytes.extract (8 * offset) (8 * offset + 8)).toUInt64LE!

/-- A float64 as a rational. A NaN or an infinity comes out beyond the greatest float64. -/
private def decode (bits : UInt64) : Rat :=
  let exponent := ((bits >>> 52) &&& 0x7ff).toNat; let fraction := (bits &&& 0xfffffffffffff).toNat
  let significand : Int := if exponent = 0 then fraction else fraction + 2 ^ 52
  let signed := if bits >>> 63 = 1 then -significand else significand
  if exponent < 1075 then mkRat signed (1 <<< (1075 - max 1 exponent)) else (signed <<< (exponent - 1075) : Int)

private def File.number (file : File) (bits : UInt64) : Rat := if file.format.isSome then decode bits else bits.toInt64.toInt

private def File.stored (file : File) (bits : UInt64) : Stored Rat :=
  let value := Float.ofBits bits
  if file.format.isNone || value.isFinite then .finite (file.number bits)
  else if value.isNaN then .nan else .infinity (value < 0)

private def File.read (file : File) : IO ByteArray := do
  let bytes ← IO.FS.readBinFile file.path
  unless bytes.size = 8 * file.shape.foldl (· * ·) 1 do throw (.userError s!"{file.path} does not fit its shape")
  return bytes

private def Case.summands (c : Case) (inputs : List (Tensor Rat)) (offset : Nat) : Except String (List (Summand Rat)) :=
  let index := unravel c.out.shape offset
  let bias (rest : List (Tensor Rat)) (channel : Nat) := rest.head?.elim 0 (·.get channel)
  match c.op, inputs, c.geometry with
  | "matmul", a :: b :: rest, _ => pure (matmul a b rest.head? index)
  | "sum", [x], _ => pure (sum x c.axes offset)
  | "convolution", x :: w :: rest, some g => pure (convolution g (.output x.at w.at (bias rest) (toIndex index)))
  | "grad_input", grad :: w :: rest, some g => pure (convolution g (.gradInput grad.at w.at (bias rest) (toIndex index)))
  | "grad_weight", [grad, x], some g => pure (convolution g (.gradWeight grad.at x.at (toIndex index)))
  | op, _, _ => throw s!"the inputs do not fit the op {op}"

private def Case.adder (c : Case) : Adder Rat :=
  let formats := c.inputs.map (·.format)
  match c.integerBits with
  | some bits => ⟨.integer (bits - 1), false, ⟨0, none, 0⟩, ⟨0, none, 0⟩, ⟨0, none, 0⟩⟩
  | none => if c.op == "sum" then c.declaration.adder [] (formats.getD 0 none)
    else c.declaration.adder (formats.take 2) (formats.getD 2 none)

private def Status.name : Status → String
  | .certified => "certified" | .zero => "zero" | .belowResolution => "below_resolution" | .mayOverflow => "may_overflow"
  | .vacuous => "vacuous" | .notModelled => "not_modelled" | .mismatch => "mismatch"

/-- For each element, its status, its exact value, its budget and the ends of its interval. -/
def Case.judge (c : Case) : IO (List (List String)) := do
  let inputs ← c.inputs.mapM fun file => do
    let bytes ← file.read
    return (⟨file.shape, fun offset => file.number (word bytes offset)⟩ : Tensor Rat)
  let out ← c.out.read; let A := c.adder
  c.elements.mapM fun offset => do
    let summands ← IO.ofExcept (c.summands inputs offset)
    let e := estimate A summands; let (low, high) := ends c.output e
    return (status A c.output c.integerBits.isSome summands e (c.out.stored (word out offset))).name ::
      [e.exact, e.budget, low, high].map toString

/-- Judges the cases in the file that `PYBOUNDS_REQUEST` names. -/
def run : IO Unit := do
  let request ← IO.FS.readFile ((← IO.getEnv "PYBOUNDS_REQUEST").getD "")
  for case in ← IO.ofExcept (Json.parse request >>= fromJson? (α := List Case)) do
    IO.println (toJson (← case.judge)).compress

end PyBounds.Recheck
