"""What a file may ask for, and files that hold more than pybounds can read."""

import json
import zipfile
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

import pybounds as pb
from pybounds.files import safetensor
from pybounds.files.read import read_tensor
from pybounds.files.source import parse_source
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.registry import find_function
from pybounds.graph.serialise import to_graph
from pybounds.judge.work import require_bounded_work

X = np.arange(1, 9, dtype=np.float32)
CPU = {"arithmetic": '{"profile": "cpu"}'}


def read(name):
    return read_tensor(parse_source(name)).array


def write_case(description, out):
    graph, arrays = to_graph(description)
    safetensor.write(Path("c.safetensors"), arrays | {"out": out}, CPU | {"spec": json.dumps(graph)})


@pytest.mark.parametrize("key", ["spec", "params", "arithmetic", "finding"])
def test_deep_nesting_is_refused(project, key):
    metadata = CPU | {"op": "relu", "note": "[" * 999, key: '{"a": ' + "[" * 10**5 + "]" * 10**5 + "}"}
    safetensor.write(Path("c.safetensors"), {"x": X, "out": X}, metadata)
    done = project.run("check", "c.safetensors")
    assert done.exit_code == 2 and "PYBOUNDS_MAX_NESTING" in done.said


def spread(*shape):
    return find_function("broadcast_to")(X[:1], shape)


HUGE = {
    "sum": lambda: pb.sum(spread(10**10, 8), 0),
    "product": lambda: pb.matmul(spread(8192, 8192), spread(8192, 8192)),
    "convolution": lambda: pb.conv1d(spread(1, 1, 10**7), spread(1, 1, 10**6)),
    "attention": lambda: pb.attention(*[spread(1, 1, 10**6, 1)] * 3),
    "empty_sum": lambda: pb.sum(spread(10**15, 0, 8), (0, 1)),
}


@pytest.mark.parametrize("kind", HUGE)
def test_work_out_of_all_proportion_is_refused(project, kind):
    write_case(HUGE[kind](), X)
    done = project.run("check", "c.safetensors")
    assert done.exit_code == 2 and "PYBOUNDS_MAX_WORK" in done.said


def test_the_limit_on_work_is_above_real_use():
    square, keys = (np.broadcast_to(X[0], shape) for shape in [(2**16, 2**16), (1, 8, 128_000, 64)])
    require_bounded_work(pb.matmul(square, square), [square] * 3, "a product")
    require_bounded_work(pb.attention(keys, keys, keys), [keys] * 4, "attention")
    with pytest.raises(pb.UsageError, match="PYBOUNDS_MAX_WORK"):
        require_bounded_work(pb.matmul(square, square), [X], "the same from a small file")


def test_the_limit_on_work_can_be_overridden(project, monkeypatch):
    write_case(pb.sum(spread(4, 8), 0), np.full(8, 4, np.float32))
    for limit, status in [("10", 2), ("lots", 2), ("1e9", 0), ("", 0)]:
        monkeypatch.setenv("PYBOUNDS_MAX_WORK", limit)
        assert project.run("check", "c.safetensors").exit_code == status


@pytest.mark.parametrize("name", ["x.npz", "x.pt"])
def test_expansion_is_limited(project, name, monkeypatch):
    np.savez_compressed("x.npz", X)
    torch.save(torch.from_numpy(X), "plain.pt")
    with zipfile.ZipFile("plain.pt") as plain, zipfile.ZipFile("x.pt", "w", zipfile.ZIP_DEFLATED) as packed:
        for member in plain.namelist():
            packed.writestr(member, plain.read(member))
    assert (read(name) == X).all()
    monkeypatch.setenv("PYBOUNDS_MAX_EXPANDED_BYTES", "16")
    with pytest.raises(pb.UsageError, match="PYBOUNDS_MAX_EXPANDED_BYTES"):
        read(name)


@pytest.mark.parametrize(
    ("version", "safe"), [("2.6.0", False), ("2.9.1+cu128", False), ("2.10.0a0", False), ("2.10.0", True)]
)
def test_a_pt_file_needs_a_torch_with_no_known_hole(project, version, safe, monkeypatch):
    torch.save(torch.from_numpy(X), "x.pt")
    monkeypatch.setattr(torch, "__version__", version)
    done = project.run("compare", "relu", "--profile", "cpu", "x=x.pt", "out=x.pt")
    assert (done.exit_code, "CVE-2026-24747" in done.said) == ((0, False) if safe else (2, True))


@pytest.mark.parametrize("other", [torch.complex64, torch.float4_e2m1fn_x2])
def test_a_tensor_of_an_unknown_type_spoils_only_itself(project, other):
    a, odd = torch.ones(8, 8), torch.ones(64, dtype=torch.uint8).view(other)
    for name, status in [("unused", 0), ("bias", 2)]:
        tensors = {"a": a, "b": a.clone(), "out": a @ a, name: odd}
        safetensors.torch.save_file(tensors, "c.safetensors", CPU | {"op": "matmul"})
        assert project.run("check", "c.safetensors").exit_code == status
    assert (read("c.safetensors#a") == 1).all()
    with pytest.raises(pb.UsageError, match="holds bias as"):
        read("c.safetensors#bias")


def test_so_does_one_in_a_gguf_file(project):
    writer = gguf.GGUFWriter("m.gguf", "llama")
    writer.add_tensor("x", X)
    writer.add_tensor("odd", X, raw_dtype=199)
    (
        writer.write_header_to_file(),
        writer.write_kv_data_to_file(),
        writer.write_tensors_to_file(),
        writer.close(),
    )
    assert (read("m.gguf#x") == X).all()
    with pytest.raises(pb.UsageError, match="does not know"):
        read("m.gguf#odd")


def test_a_sharded_checkpoint_is_read_through_its_index(project):
    safetensor.write(Path("m/model-00002-of-00002.safetensors"), {"b": X, "c": -X}, {})
    shards = {name: f"model-0000{part}-of-00002.safetensors" for name, part in zip("abc", "122", strict=True)}
    project.write("m/model.safetensors.index.json", json.dumps({"weight_map": shards}))
    assert (read("m/model.safetensors.index.json#c") == -X).all()
    for member, words in [("#a", "00001-of-00002.safetensors, which does not exist"), ("", "one of a, b, c")]:
        with pytest.raises(pb.UsageError, match=words):
            read(f"m/model.safetensors.index.json{member}")


def test_the_widest_step_of_a_long_chain_takes_one_evaluation(monkeypatch):
    chain = pb.tensor(X)
    for step in range(200):
        chain = pb.cast(chain, "bfloat16") if step == 120 else chain * np.float32(1.001)
    report = pb.compare(X * np.float32(1.001) ** 199, chain)
    evaluations, running = [], Evaluation.running
    monkeypatch.setattr(Evaluation, "running", lambda self: evaluations.append(1) or running(self))
    assert (report.widest_step, len(evaluations)) == ("cast (step 121 of 200)", 1)


def test_a_vast_graph_is_refused_before_it_is_built(project):
    spec = '{"nodes": [' + '{"op": "abs"},' * 200_000
    safetensor.write(Path("c.safetensors"), {"x": X, "out": X}, CPU | {"spec": spec})
    assert "PYBOUNDS_MAX_WORK" in project.run("check", "c.safetensors").said


@pytest.mark.parametrize("side", [10**5, 10**12])
def test_a_vast_pooling_window_is_refused_before_it_is_laid_out(side):
    with pytest.raises(pb.UsageError, match=r"taps.*PYBOUNDS_MAX_WORK"):
        pb.avg_pool2d(np.ones((4, 4), np.float32), side, padding=side // 2)
