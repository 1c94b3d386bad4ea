"""Registration by example, and `lint --fix`."""

from pathlib import Path

import pytest
import torch

import pybounds as pb
from pybounds.registry.entries import admitted

BY_EXAMPLE = """import torch, pybounds as pb
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        return x * x * scale
    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] * 2 * 0.5, None
pb.kernel(
    reference=lambda x, scale: x * x * scale, args=(torch.randn(3, 4, requires_grad=True), 0.5),
    guarantee=pb.Claim.reference(), only=["example", "normal"], MORE
)(Square.apply)
"""


def test_registration_by_example_checks_both_directions(project):
    project.write("k.py", BY_EXAMPLE.replace("MORE", ""))
    assert project.run("lint", "k.py").exit_code == 3
    assert project.run("lint", "k.py", "--fix").exit_code == 0
    assert project.run("check", "k.py", "--receipts", "r", "--write-receipts").exit_code == 0
    assert project.run("check", "k.py", "--receipts", "r", has_device=False).exit_code == 0
    project.edit("k.py", "* 2 * 0.5", "* 2")
    results = project.results(project.run("check", "k.py", "--json"))
    assert {n: r["verdict"] for n, r in results.items()} == {"Square": "pass", "Square[backward]": "mismatch"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_an_example_for_an_absent_device_still_registers(registry):
    pb.kernel(reference=torch.relu, args=(torch.ones(4),), device="cuda", dtype=["float16", "float32"])(abs)
    assert [(k.name, k.setup.device) for k in pb.kernels()] == [
        ("abs[float16]", "cuda"),
        ("abs[float32]", "cuda"),
    ]


@pytest.mark.parametrize(
    "keywords",
    [{}, {"spec": pb.relu}, {"reference": abs, "inputs": [4]}, {"spec": pb.relu, "inputs": [4], "args": ()}],
)
def test_the_two_forms_do_not_mix(keywords):
    with pytest.raises(pb.UsageError, match="either"):
        pb.kernel(**keywords)


ADD = '["PyBounds.add_error"]'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "@pb.kernel(spec=S, name='é', inputs=[(4,)])",
            f"@pb.kernel(spec=S, name='é', inputs=[(4,)], theorems={ADD})",
        ),
        (
            "@pb.kernel(theorems='x', spec=S, inputs=[(4,)])",
            f"@pb.kernel(theorems={ADD}, spec=S, inputs=[(4,)])",
        ),
        (
            "@pb.kernel(\r\n  spec=S, inputs=([(4,)]),  # why\r\n)",
            f"@pb.kernel(\r\n  spec=S, inputs=([(4,)]),\r\n  theorems={ADD},  # why\r\n)",
        ),
        (
            "@partial(pb.kernel, spec=S, inputs=[(4,)])()",
            f"@partial(pb.kernel, spec=S, inputs=[(4,)])(theorems={ADD})",
        ),
        ("@pb.kernel(**dict(spec=S, inputs=[(4,)], theorems='x'))",) * 2,
    ],
)
def test_lint_fix_changes_only_the_citation(project, before, after):
    def source(decorator):
        head = "\ufeffimport pybounds as pb\r\nfrom functools import partial\r\nS = lambda x: x + x\r\n"
        return (head + f"{decorator}\r\ndef k(x): ...\r\n" * 2).encode()

    Path("k.py").write_bytes(source(before))
    done = project.run("lint", "k.py", "--fix")
    assert Path("k.py").read_bytes() == source(after) and ("k: theorem" in done.said) == (before == after)


def test_batch_invariance_is_claimed_checked_and_admissible(registry):
    def doubled(x):
        return x + x

    def by_parity(x):  # Within the bound, but a row's bits follow the number of rows.
        return (x.astype("f8").sum(1) if len(x) % 2 else x[:, ::-1].cumsum(1)[:, -1]).astype("f4")

    rows = {"inputs": [("M", 64)], "sizes": {"M": [2, 5]}, "repeat_seconds": 0, "shrink": False}
    claim = pb.Claim(bit_stable_on_same_hardware=True, invariant="M")
    add = {"spec": lambda x: x + x, "theorems": "PyBounds.add_error", **rows}
    pb.kernel(**add, guarantee=pb.Claim.reference(), invariant="M")(doubled)
    pb.kernel(**add, guarantee=pb.Claim.reference(), name="plain")(lambda x: x + x)
    pb.kernel(spec=lambda x: x.sum(1), theorems="PyBounds.sum_any_order", **rows, guarantee=claim)(by_parity)
    assert [k.name for k in pb.admissible("add", "float32", invariant="M")] == ["doubled"]
    assert pb.check(doubled) and pb.check(by_parity, save=False).verdict == "mismatch"

    pb.kernel(**add, replaces=doubled, risk="floating_point_reorder", name="fast")(lambda x: x + x)
    with pytest.raises(pb.Refusal, match="invariant in M"):
        pb.check("fast")


def test_guards_narrow_a_range_of_sizes(registry):
    guards = [pb.guards.Tiled("M", 16), pb.guards.Size("M", 20, 100)]
    pb.kernel(spec=pb.relu, inputs=[("M",)], sizes={"M": pb.Between(1, 4096)}, guards=guards)(abs)
    assert admitted(pb.kernels()[0]).ranges == {"M": pb.Between(32, 96, 16)}


def test_infer_takes_a_registration_by_example(project):
    project.write("k.py", BY_EXAMPLE.replace("MORE", ""))
    done = project.run("infer", "k.py")
    assert done.exit_code == 0 and done.said.count("The default arithmetic passes") == 2, done.said
