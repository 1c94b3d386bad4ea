"""With a term of a sum's allowance set to zero, and the digests refreshed, a correct kernel is rejected.

This needs no Lean. Any other such edit fails the comparison with Lean, in `tests/proofs/`.
"""

import json
import shutil
from functools import reduce

import ml_dtypes
import numpy as np
import pytest

import pybounds as pb
from pybounds.judge.cases import read_case
from pybounds.proofs import freshness, store
from tests.recordings import h100_case

F16, F32 = np.float16, np.float32
TINY = 2.0**-149
# Each small term is just under half a unit of the running sum, and is lost.
SWAMPED = F32([1] + [0.99 * 2**-24] * 63)
ONES = np.ones(64, F32)


def in_order(terms, acc=F32):
    return np.asarray(reduce(lambda total, term: acc(total + acc(term)), terms, acc(0)), F32)


def halves(terms, partials):
    return in_order([partials(in_order(half)) for half in np.split(terms, 2)])


def dot(a, b, add=in_order, **arithmetic):
    return lambda: pb.compare(add(a * b), pb.matmul(a, b), profile="ieee", **arithmetic)


def total(x, add=in_order, **arithmetic):
    return lambda: pb.compare(add(x), pb.sum(x), profile="ieee", **arithmetic)


def mean(x, finish=lambda x: in_order(x) / F32(len(x)), **arithmetic):
    return lambda: pb.compare(np.asarray(finish(x)), pb.mean(x), profile="ieee", **arithmetic)


def recorded(name):
    return lambda: read_case(h100_case(name)).judge()


def off_by_one(op, *wrong):
    """The kernel's inputs at the places `wrong` lie at the very end of their stated error."""

    def judge():
        given = [pb.tensor(ONES, error=int(place in wrong)) for place in range(3)]
        held = [ONES + (place in wrong) for place in range(3)]
        if op is pb.matmul:
            return pb.compare(in_order([*held[0] * held[1], held[2][0]]), op(*given[:2], given[2][0]))
        return pb.compare(np.asarray(getattr(held[0], op.__name__.rstrip("_"))()), op(given[0]))

    return judge


def scaled_afterwards():
    case = read_case(h100_case("matmul.cublas-e4m3-fast.swamped-32"))
    described = pb.scaled_matmul(case.inputs["a"], case.inputs["b"], 3, 1)
    return pb.compare(case.out * F32(3), described, profile="nvidia-sm90")


def scaled_first():
    described = pb.scaled_matmul(SWAMPED[None], ONES[:, None], ONES[None, :8], 1, block=8)
    return pb.compare(in_order(SWAMPED).reshape(1, 1), described, profile="ieee")


def through(dtype):
    return {"add": lambda terms: halves(terms, dtype), "partials": dtype}


ROUGH, FAINT = F32([1 + 2**-9] * 64), F32([2**-31] * 64)
HALF_UNDERFLOWING = F32([0.49 * 2**-24] * 64)

# For each rule and each real variable of its bound, a correct kernel whose error that term alone covers.
NEEDED_BY = {
    "dot_any_order": {
        "u": dot(SWAMPED, ONES),
        "magnitude": dot(SWAMPED, ONES),
        "eta": dot(F32([TINY] * 64), F32([0.49] * 64)),
        "cut": recorded("matmul.cublas-e4m3-fast.swamped-32"),
        "partial_u": dot(ROUGH, ONES, **through(ml_dtypes.bfloat16)),
        "partial_eta": dot(FAINT, ONES, **through(F16)),
        "wide_u": dot(SWAMPED, ONES, promote_every=1),
        "input_error": off_by_one(pb.matmul, 0),
    },
    "sum_any_order": {
        "u": total(SWAMPED),
        "magnitude": total(SWAMPED),
        "eta": total(HALF_UNDERFLOWING, lambda x: in_order(x, F16), acc="float16"),
        "partial_u": total(ROUGH, **through(ml_dtypes.bfloat16)),
        "partial_eta": total(FAINT, **through(F16)),
        "wide_u": total(SWAMPED, promote_every=1),
        "input_error": off_by_one(pb.sum, 0),
    },
    "mean_any_order": {
        "sum_relative": mean(SWAMPED),
        "magnitude": mean(SWAMPED),
        "sum_absolute": mean(FAINT, lambda x: halves(x, F16) / F32(64), partials=F16),
        "input_error": off_by_one(pb.mean, 0),
    },
    "dot_input_error": {
        "from_a": off_by_one(pb.matmul, 0),
        "from_b": off_by_one(pb.matmul, 1),
        "bias_error": off_by_one(pb.matmul, 2),
    },
    "sum_input_error": {"from_x": off_by_one(pb.sum, 0)},
    "max_any_order": {"x_error": off_by_one(pb.max, 0)},
    "min_any_order": {"x_error": off_by_one(pb.min, 0)},
    "scaled_dot_any_order": {"inner_relative": scaled_afterwards, "magnitude": scaled_afterwards},
    "either_error": {"first": scaled_first, "second": scaled_afterwards},
}

# No kernel here shows that these are needed: another term of the same size covers its error.
# `reference_error` is always zero for the kernel's own operands.
NOT_ISOLATED = {
    "dot_any_order": {"wide_eta", "unit_floor"},
    "sum_any_order": {"wide_eta"},
    "mean_any_order": {"u", "eta", "relative", "absolute"},
    "dot_input_error": {"reference_error"},
    "sum_input_error": {"reference_error"},
    "scaled_dot_any_order": {
        *("u", "eta", "reach", "inner_absolute", "outer_relative", "outer_absolute", "input_error")
    },
}


def test_the_table_lists_every_term():
    for rule, kernels in NEEDED_BY.items():
        types = store.load().rule(f"PyBounds.{rule}").types
        assert {name for name in types if types[name] == "real"} == kernels.keys() | NOT_ISOLATED.get(
            rule, set()
        )


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    root, real = tmp_path_factory.mktemp("copy"), store.default_root()
    for name in freshness.source_files(real):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(real / name, root / name)
    return root


def without(variable, formula):
    if formula == ["var", variable]:
        return ["num", "0"]
    return [without(variable, part) if isinstance(part, list) else part for part in formula]


def zero_a_term(root, rule, variable):
    shutil.copytree(store.default_root() / "proofs", root / "proofs", dirs_exist_ok=True)
    file = root / "proofs" / f"{store.load().theorem(rule)['error_model']}.json"
    artifact, manifest = (
        json.loads(file.read_bytes()),
        json.loads((root / "proofs/manifest.json").read_bytes()),
    )
    theorem = artifact["theorems"][rule]
    theorem["bound"] = without(variable, theorem["bound"])
    file.write_text(json.dumps(artifact))
    manifest["artifacts"][file.name] = freshness.digest(file)
    (root / "proofs/manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("rule", "variable"), [(rule, name) for rule in NEEDED_BY for name in NEEDED_BY[rule]]
)
def test_a_correct_kernel_is_rejected_without_the_term(copy, monkeypatch, rule, variable):
    judge = NEEDED_BY[rule][variable]
    judge().assert_no_mismatch()
    zero_a_term(copy, f"PyBounds.{rule}", variable)
    monkeypatch.setattr(store, "default_root", lambda: copy)
    assert judge().verdict == "mismatch"
