"""`pybounds compare` on tensors as people really save them, and `pybounds cases`."""

import json
import os
import pickle
import shutil
import struct
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import pybounds as pb
from pybounds.arrays.convert import to_torch
from pybounds.files.read import read_tensor
from pybounds.files.source import parse_source

RNG = np.random.default_rng(0)
A = RNG.standard_normal((5, 32)).astype(ml_dtypes.bfloat16)
B = RNG.standard_normal((32, 3)).astype(np.float32)
BITS = A.view(np.uint16)
OUT = A.astype(np.float32) @ B


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("b.npy", B)
    np.savez("y.npz", out=OUT, other=OUT + 1)


def write(name, content):
    Path(name).write_bytes(content)


def write_gguf(name, array, kind=None):
    writer = gguf.GGUFWriter(name, "test")
    writer.add_tensor("w", array, raw_dtype=kind)
    for step in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        step()


FORMS = {
    "a.bin:bfloat16:5x32": lambda: A.tofile("a.bin"),
    "a.bin:5,32:bf16": lambda: A.tofile("a.bin"),
    "a.bin:BF16:5x32:endian=big": lambda: BITS.byteswap().tofile("a.bin"),
    "a.bin:torch.bfloat16:5x32:order=F": lambda: A.T.copy().tofile("a.bin"),
    "a.bin:bf16:5x32:offset=7": lambda: write("a.bin", b"\x93NUMPY!" + A.tobytes()),
    "a.bin:bf16:5x32:stride=40": lambda: np.pad(BITS, [(0, 0), (0, 8)]).tofile("a.bin"),
    "a.raw:bf16:5x32:stride=40": lambda: np.pad(BITS, [(0, 0), (0, 8)]).ravel()[:-8].tofile("a.raw"),
    "a.npy:bfloat16": lambda: np.save("a.npy", A),
    "a.npy:bf16": lambda: np.save("a.npy", BITS),
    "i.npy:bf16": lambda: np.save("i.npy", BITS.view(np.int16)),
    "wide.npy:bf16": lambda: np.save("wide.npy", A.astype(np.float32)),
    "fortran.npy:bf16": lambda: np.save("fortran.npy", np.asfortranarray(A)),
    "big.npy:bf16": lambda: np.save("big.npy", A.astype(">f4")),
    "flat.npy:bf16:5x32": lambda: np.save("flat.npy", BITS.ravel()),
    "a.npz#a:bf16": lambda: np.savez("a.npz", a=A, b=B),
    "a.npz:bf16": lambda: np.savez_compressed("a.npz", a=np.asfortranarray(BITS)),
    "a.safetensors#a": lambda: safetensors.torch.save_file(
        {"a": to_torch(A), "b": to_torch(B)}, "a.safetensors"
    ),
    "a.pt": lambda: torch.save(to_torch(A).T.contiguous().T.requires_grad_(), "a.pt"),
    "model.bin#layer.w": lambda: torch.save({"layer": {"w": to_torch(A)}, "b": to_torch(B)}, "model.bin"),
    "a.gguf#w": lambda: write_gguf("a.gguf", A.view(np.uint8), gguf.GGMLQuantizationType.BF16),
    "mes données #1.npy:bf16": lambda: np.save("mes données #1.npy", A),
    "C:\\dumps\\a.bin:bf16:5x32": lambda: A.tofile("C:\\dumps\\a.bin"),
}


def compare(command, a, *more, out="y.npz#out"):
    return command("compare", "matmul", "--profile", "cpu", f"a={a}", "b=b.npy", f"out={out}", *more)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_clean_result(name, command):
    FORMS[name]()
    array = read_tensor(parse_source(name)).array
    assert array.dtype == A.dtype and np.array_equal(array, A)
    (result,) = json.loads(compare(command, name, "--json").stdout)["results"]
    clean = pb.compare(OUT, pb.matmul(A, B))
    assert (result["verdict"], result["worst_ratio"]) == ("pass", pytest.approx(clean.worst_ratio))
    assert "bfloat16 5x32" in result["details"]["read"]["a"]


@pytest.mark.parametrize(
    ("kind", "saved", "suffix"),
    [
        (ml_dtypes.float8_e5m2, None, ""),
        (ml_dtypes.float8_e5m2, np.uint8, ":e5m2"),
        (ml_dtypes.float8_e4m3fn, None, ":e4m3"),
        (ml_dtypes.float8_e4m3fn, np.uint8, ":float8_e4m3fn"),
        (np.float16, None, ":half"),
        (np.float32, None, ":fp32"),
    ],
)
def test_other_formats_and_their_names(kind, saved, suffix):
    values = B.astype(kind)
    np.save("x.npy", values.view(saved or kind))
    array = read_tensor(parse_source(f"x.npy{suffix}")).array
    assert array.dtype == values.dtype and np.array_equal(array, values)


def cut(name, save, size):
    save(name)
    write(name, Path(name).read_bytes()[:size])


class Payload:
    def __reduce__(self):
        return os.mkdir, ("pickle-ran",)


BAD = {
    "v.npy": (lambda: np.save("v.npy", A), "Add :bfloat16"),
    "u.npy": (lambda: np.save("u.npy", BITS), "or :uint16"),
    "f8.npy": (lambda: np.save("f8.npy", A.astype(ml_dtypes.float8_e4m3fn)), ":e4m3fn or :e5m2"),
    "b.npy:bf16": (lambda: None, "not bfloat16 values"),
    "b.npy:3x32": (lambda: None, "has the shape (32, 3)"),
    "b.npy:offset=4": (lambda: None, "header of its own"),
    "b.npy:float": (lambda: None, "dtype 'float'"),
    "b.npy:5x-1": (lambda: None, "not a shape"),
    "a.bin": (lambda: A.tofile("a.bin"), "needs a dtype and a shape"),
    "a.bin:bf16:5x33": (lambda: A.tofile("a.bin"), "truncated"),
    "a.bin:bf16:5x30": (lambda: A.tofile("a.bin"), ":offset=20), padded rows (add :stride=32)"),
    "a.bin:bf16:999999999999x999999999999": (lambda: A.tofile("a.bin"), "truncated"),
    "y.npz": (lambda: None, "one of out, other"),
    "y.npz#a": (lambda: None, "no tensor 'a'"),
    "D:\\none.npy:bf16": (lambda: None, "D:\\none.npy does not exist"),
    "empty.npy": (lambda: write("empty.npy", b""), "truncated"),
    "cut.npy": (lambda: cut("cut.npy", lambda name: np.save(name, B), -4), "truncated"),
    "cut.npz": (lambda: cut("cut.npz", lambda name: np.savez(name, B), -40), "truncated"),
    "cut.pt": (lambda: cut("cut.pt", lambda name: torch.save(to_torch(B), name), -40), "truncated"),
    "cut.gguf": (lambda: cut("cut.gguf", lambda name: write_gguf(name, B), -40), "truncated"),
    "long.npy": (lambda: write("long.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x7f"), "the limit is"),
    "long.safetensors": (lambda: write("long.safetensors", struct.pack("<Q", 2**40) + b"{}"), "header"),
    "long.gguf": (lambda: write("long.gguf", b"GGUF" + struct.pack("<IQQ", 3, 2**40 + 1, 1)), "the limit is"),
    "object.npy": (lambda: np.save("object.npy", np.array([Payload()])), "never loads"),
    "code.pt": (lambda: torch.save(Payload(), "code.pt"), "never runs a pickle"),
    "old.pt": (lambda: write("old.pt", pickle.dumps(Payload(), 2)), "never runs a pickle"),
    "complex.npy": (lambda: np.save("complex.npy", B * 1j), "unsupported dtype"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_or_ambiguous_file_gets_a_clear_error(name, command):
    make, words = BAD[name]
    make()
    result = compare(command, name)
    assert result.exit_code == 2 and words in result.stderr and "Traceback" not in result.output
    assert not Path("pickle-ran").exists()


def test_large_files_are_mapped():
    for name in ("b.npy", "y.npz#out"):
        base = read_tensor(parse_source(name)).array
        while isinstance(base.base, np.ndarray) and not isinstance(base, np.memmap):
            base = base.base
        assert isinstance(base, np.memmap)


def test_a_widened_output_gets_a_hint(command):
    np.save("a.npy", A)
    np.save("wide.npy", OUT.astype(ml_dtypes.bfloat16).astype(np.float32))
    result = compare(command, "a.npy:bf16", out="wide.npy")
    assert result.exit_code == 1 and "add :bfloat16" in " ".join(result.stdout.split())
    assert compare(command, "a.npy:bf16", out="wide.npy:bf16").exit_code == 0


def test_quantised_weights_from_gguf(command):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(A.astype(np.float32), kind)
    write_gguf("q.gguf", blocks, kind)
    np.save("w.npy", gguf.dequantize(blocks, kind))
    np.save("out.npy", gguf.dequantize(blocks, kind) @ B)
    assert compare(command, "q.gguf", out="out.npy").exit_code == 0
    assert command("compare", "dequantize", "--profile", "cpu", "blocks=q.gguf", "out=w.npy").exit_code == 0


def test_parameters_and_a_spec_file(command):
    np.save("s.npy", B.sum(0))
    Path("my_specs.py").write_text("import pybounds as pb\ndef columns(m): return pb.sum(m, 0)\n")
    common = ["compare", "--profile", "cpu", "out=s.npy"]
    assert command("compare", "sum", *common[1:], "x=b.npy", "--param", "axis=0").exit_code == 0
    assert command("compare", "sum", *common[1:], "x=b.npy", "--param", "axis=1").exit_code == 1
    assert command(*common, "m=b.npy", "--spec", "my_specs.py:columns").exit_code == 0
    for words in (
        ["m=b.npy"],
        ["x=b.npy", "--spec", "my_specs.py:columns"],
        ["m=b.npy", "--spec", "my_specs.py:rows"],
    ):
        assert command(*common, *words).exit_code == 2
    assert "--profile is required" in command("compare", "sum", "x=b.npy", "out=s.npy").stderr


@pytest.mark.parametrize("kind", ["raw", "npy"])
def test_a_folder_of_probes_goes_out_and_comes_back(kind, command):
    words = [
        "cases",
        "sum",
        "x=3xK",
        "--param",
        "axis=1",
        "--size",
        "K=40",
        "--dtype",
        "bf16",
        "--profile",
        "cpu",
    ]
    assert command(*words, "--format", kind, "-o", "p").exit_code == 0
    assert command(*words, "-o", "p").exit_code == 2
    probes = json.loads(Path("p/manifest.json").read_text())["probes"]
    for probe in probes:
        if probe is probes[-1]:
            assert "1 of" in command("check", "p").stdout and command("check", "p").exit_code == 1
        given, wanted = Path("p", probe["inputs"]["x"]["file"]), Path("p", probe["outputs"]["out"]["file"])
        x = (np.load(given) if kind == "npy" else np.fromfile(given, np.uint16)).view(A.dtype).reshape(3, 40)
        with np.errstate(all="ignore"):
            out = x.astype(np.float32).sum(1).astype(A.dtype)
        np.save(wanted, out) if kind == "npy" else out.tofile(wanted)
    assert command("check", "p").exit_code == command("check", ".").exit_code == 0
    write(given, given.read_bytes()[:-2] + b"\1\1")
    assert "has changed" in command("check", "p").stderr
    Path("p/manifest.json").unlink()
    assert command("check", "p").exit_code == 2


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ([], 0, "1 pass"),
        (["-DDROP_TAIL"], 1, "last 16 of its"),
        (["-DWHOLE_TILES"], 1, "4 elements past its end"),
    ],
)
def test_the_c_example(flags, status, words):
    script = Path(__file__).parents[1] / "examples" / "c" / "run.sh"
    result = subprocess.run(["bash", script, *flags], capture_output=True, text=True)
    assert result.returncode == status and words in " ".join(result.stdout.split())


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(command):
    name = '<script>alert("x")</script>'
    Path("page_kernels.py").write_text(
        "import pybounds as pb\n"
        f"pb.kernel(name={name!r}, spec=lambda x: pb.sum(x, 1), theorems='PyBounds.sum_any_order',\n"
        "          inputs=[(4, 'K')], sizes={'K': [8, 64]})(lambda x: x.sum(1))\n"
    )
    assert command("check", "page_kernels.py", "--html", "report.html").exit_code == 0
    page = Page("report.html")
    assert "script" not in page.tags and name in page.text and page.tags.count("svg") == 3
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert "PyBounds.sum_any_order" in page.text and "The hardware meets the profile" in page.text


def test_the_heat_map_keeps_one_bad_element_among_a_million():
    x = RNG.uniform(1, 2, (2, 500, 1000)).astype(np.float32)
    out = x.copy()
    out[1, 250, 999] = 0
    picture = pb.compare(out, pb.tensor(x)).picture()
    assert np.argwhere(picture.ratio > 1).tolist() == [[150, 199]]
    assert picture.counts.sum() == x.size and picture.counts[-1] == 1
