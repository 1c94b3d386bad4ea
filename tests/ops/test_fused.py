import json

import pytest
import torch
import torch.nn.functional as F

import pybounds as pb


def draw(*shapes, dtype):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def convolution(step, x, w, b):
    return step(F.relu(step(step(F.conv2d(x, w)) + b[:, None, None])))


def epilogue(step, a, b, scale, bias):
    return step(step(step(a @ b) * scale) + bias)


def mlp(step, x, w1, b1, w2):
    return step(step(F.gelu(step(step(x @ w1) + b1))) @ w2)


FUSED = [
    (convolution, lambda x, w, b: pb.relu(pb.conv2d(x, w, b)), [(2, 3, 7, 7), (4, 3, 3, 3), (4,)], 3),
    (epilogue, lambda a, b, scale, bias: pb.matmul(a, b) * scale + bias, [(9, 64), (64, 8), (8,), (8,)], 3),
    (mlp, lambda x, w1, b1, w2: pb.gelu(pb.matmul(x, w1) + b1) @ w2, [(9, 16), (16, 32), (32,), (32, 8)], 4),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("kernel", "spec", "shapes", "steps"), FUSED)
def test_a_fused_kernel_passes_and_fails_with_a_fault_in_any_one_step(kernel, spec, shapes, steps, dtype):
    inputs = draw(*shapes, dtype=dtype)

    def run(faulty):
        places = iter(range(steps))

        def step(x):
            return x * (1 + 2**-9) if next(places) == faulty else x

        return pb.compare(kernel(step, *(x.float() for x in inputs)).to(dtype), spec(*inputs))

    assert run(None).assert_pass().certified_share > 0.95
    assert [run(faulty).verdict for faulty in range(steps)] == ["mismatch"] * steps


def test_integers_stay_exact_through_an_epilogue():
    a, b, bias = ((4 * x).round() for x in draw((5, 300), (300, 6), (6,), dtype=torch.float32))
    records = pb.compare((a @ b) / 4 + bias, pb.matmul(a, b) / 4 + bias).records()
    assert (records.low == records.high).all()


def test_the_report_lists_each_theorem_and_names_the_widest_step():
    a, b = draw((5, 16), (16, 6), dtype=torch.float32)
    report = pb.assert_close((a @ b) * 3, pb.matmul(a, b) * 3)
    assert report.theorems[:2] == ["PyBounds.multiply_error", "PyBounds.dot_any_order"]
    assert report.widest_step.startswith("matmul")
    assert pb.compare((a @ b) * 3, pb.cast(pb.matmul(a, b), "bfloat16") * 3).widest_step.startswith("cast")


def test_an_input_may_carry_its_own_budget():
    (x,) = draw((50,), dtype=torch.float32)
    assert pb.compare(2 * (x + 1e-3), 2 * pb.tensor(x, error=1.1e-3))
    assert pb.compare(2 * (x + 1e-3), 2 * pb.tensor(x, error=0.9e-3)).verdict == "mismatch"


def test_a_declaration_may_hold_for_just_the_steps_of_one_op():
    a, b = draw((5, 8), (8, 6), dtype=torch.float32)
    out, description = (a.half().float() @ b) * 3, pb.matmul(a, b) * 3
    report = pb.assert_close(out, description, steps={"matmul": {"operands": "float16"}})
    assert pb.Arithmetic(**json.loads(json.dumps(report.arithmetic))).at("matmul").operands == "float16"
    assert pb.compare(out, description, steps={"sum": {"operands": "float16"}}).verdict == "mismatch"
    for steps, message in [
        ({"linear": {}}, "no step"),
        ("matmul", "maps the names"),
        ({"add": {"ac": 1}}, "acc"),
    ]:
        with pytest.raises(pb.UsageError, match=message):
            pb.compare(out, description, steps=steps)


def test_probes_choose_valid_indices_for_a_gather():
    inputs = [(11, 4), pb.Input((6,), "int64")]
    pb.probe(lambda x, at: x[at] * 2, lambda x, at: x[at] * 2, inputs, dtype="float32").assert_pass()
