"""Guarantees, fast paths and guards: each rule is broken, and its gate is seen to close."""

import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds import guards
from pybounds.registry.lint import lint

pytestmark = pytest.mark.usefixtures("registry")

DOT = ["PyBounds.dot_any_order"]
STABLE = pb.Claim.reference()
BOUNDED = [pb.Input(shape, range=(-2, 2)) for shape in [("M", "K"), ("K", "N")]]


def in_order(a, b):
    return np.cumsum(a[:, :, None] * b, axis=1)[:, -1]


def backwards(a, b):
    return in_order(a[:, ::-1], b[::-1])


def register(function=in_order, name="reference", **options):
    common = {"spec": pb.matmul, "theorems": DOT, "inputs": [("M", "K"), ("K", "N")], "guarantee": STABLE}
    pb.kernel(**common | {"sizes": {"M": 8, "K": 16, "N": 8}, "name": name} | options)(
        lambda *x: function(*x)
    )
    return pb.kernels()[-1]


def fast(function=backwards, **options):
    register()
    return register(function, "fast", **{"replaces": "reference", "risk": "floating_point_reorder"} | options)


def rules(**options):
    return [(problem.rule, problem.message) for problem in lint(pb.kernels(), **options)]


def test_the_decorator_returns_the_kernel_itself():
    assert pb.kernel(spec=pb.matmul, theorems=DOT, inputs=[(2, 2), (2, 2)])(in_order) is in_order
    assert pb.check(in_order) and pb.check("in_order")


@pytest.mark.parametrize(
    ("theorems", "words"),
    [
        (["PyBounds.dot_any_ordr"], "no proved theorem"),
        (["PyBounds.sum_any_order"], "does not cover"),
        ([*DOT, "PyBounds.sum_any_order"], "does not cover"),
        (["PyBounds.store_interval"], "does not cover"),
        ([], "not cited"),
    ],
)
def test_a_wrong_citation_is_refused_with_the_right_name(theorems, words):
    with pytest.raises(pb.Refusal, match=rf"{words}.*Cite theorems=\['PyBounds.dot_any_order'\]"):
        pb.check(register(theorems=theorems))
    assert rules()[0][0] == "theorem"


def test_the_theorems_of_a_report_can_be_cited():
    assert pb.check(register(name="again", theorems=pb.check(register()).theorems))


def test_a_bulk_default_fills_only_unaudited_entries():
    register(guarantee=None)
    register(name="audited", guarantee=pb.NoStaticBound("it calls a library"))
    assert [rule for rule, _ in rules()] == ["unaudited"]
    pb.default_guarantee(STABLE)
    assert [type(entry.guarantee) for entry in pb.kernels()] == [pb.Claim, pb.NoStaticBound]
    assert not rules()


@pytest.mark.parametrize(
    "make",
    [
        lambda: pb.NoStaticBound(" "),
        lambda: pb.Claim(bit_stable_on_same_hardware=True, max_ulp=-1),
        lambda: pb.Claim(bit_stable_on_same_hardware=True, max_relative=float("nan")),
        lambda: register(guarantee="fine"),
        lambda: register(risk="harmless"),
        lambda: register(guards=[lambda a, b: True]),
        lambda: register(guards=[guards.Tiled("Q", 4)]),
        lambda: register(guards=[guards.Aligned(16, inputs="c")]),
    ],
)
def test_malformed_registrations(make):
    with pytest.raises(pb.UsageError):
        make()


def claim(**limits):
    return pb.Claim(bit_stable_on_same_hardware=False, **limits)


@pytest.mark.parametrize("limit", [{"max_ulp": 1}, {"max_relative": 1e-7}, {"max_absolute": 1e-7}])
def test_every_populated_limit_must_hold(limit):
    report = pb.check(register(inputs=BOUNDED, guarantee=claim(**{"max_absolute": 1.0} | limit)))
    assert report.verdict == "mismatch" and next(iter(limit)) in report.message


def test_max_ulp_counts_from_the_correctly_rounded_value():
    def once(a, b):
        return a * b

    options = {
        "spec": once,
        "theorems": ["PyBounds.multiply_error"],
        "inputs": [(8, 8), (8, 8)],
        "sizes": None,
    }
    assert pb.check(register(once, guarantee=claim(max_ulp=0), **options))


def test_a_limit_never_widens_the_bound():
    loose = claim(max_absolute=1e30, max_relative=1e30)
    assert (
        pb.check(register(lambda a, b: in_order(a, b) * np.float32(1.001), guarantee=loose)).verdict
        == "mismatch"
    )


def test_a_limit_is_derived_or_shown_as_declared():
    limits = pb.check(register(inputs=BOUNDED, guarantee=claim(max_absolute="derived"))).details["limits"]
    # Sixteen roundings of a sum that may reach 64, and the store's.
    assert limits["max_absolute"] == {"value": pytest.approx(17 * 2**-24 * 64, rel=1e-4), "basis": "derived"}
    tighter = register(name="tighter", inputs=BOUNDED, guarantee=claim(max_absolute=3e-5))
    assert pb.check(tighter).details["limits"]["max_absolute"]["basis"] == "declared and tested"
    register(name="unbounded", guarantee=claim(max_absolute="derived"))
    assert [rule for rule, _ in rules()] == ["claim"]


def test_bit_stability_is_tested_by_repeats():
    turns = iter(range(10**6))

    def wavering(a, b):
        return (in_order, backwards)[next(turns) % 2](a, b)

    assert "bit stability" in pb.check(register(wavering)).message
    assert pb.check(register(wavering, "honest", guarantee=claim()))


def test_admissible_kernels():
    register(name="tight", guarantee=claim(max_absolute=1e-4))
    register(name="loose", guarantee=claim(max_absolute=1e-1))
    register(name="stable")
    register(name="silent", guarantee=pb.NoStaticBound("unknown"))
    register(name="half", dtype="float16", guarantee=claim(max_absolute=1e-4))

    def names(*arguments, **budget):
        return [entry.name for entry in pb.admissible(*arguments, **budget)]

    assert names(pb.matmul, "float32", max_absolute=1e-3) == ["tight"]
    assert names("matmul", np.float32) == ["tight", "loose", "stable"]
    assert names("matmul", "float32", bit_stable=True) == ["stable"]
    assert names("matmul", "float32", max_ulp=10**9) == names(pb.sum, "float32") == []


def test_lint_runs_no_kernel():
    register(lambda a, b: pytest.fail("the kernel ran"))
    assert not rules(require_bit_stable_cpu=True)


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"name": "reference"}, "duplicate"),
        ({"acc": "float16", "sizes": {"M": 2, "N": 2, "K": 2048}}, "no_bound"),
        ({"acc": "float16", "guarantee": pb.Claim.deterministic_cpu()}, "claim"),
        ({"sizes": None, "inputs": [(2, 3), (4, 5)]}, "spec"),
    ],
)
def test_lint(options, rule):
    register()
    register(**{"name": "other"} | options)
    assert [found for found, _ in rules()] == [rule]


def test_lint_can_require_a_bit_stable_cpu_kernel():
    register(guarantee=claim())
    register(name="gpu", framework="torch", device="cuda")
    assert not rules()
    assert [rule for rule, _ in rules(require_bit_stable_cpu=True)] == ["bit_stable_cpu"]


APPROXIMATE = {"risk": "approximate_with_tolerance", "inputs": BOUNDED, "fallback": "reference"}
CHANGED = {"risk": "semantics_changed", "approval": "design review, March", "fallback": "reference"}


@pytest.mark.parametrize("options", [{}, APPROXIMATE, CHANGED, {"operands": "tf32", "default": False}])
def test_lawful_fast_paths(options):
    fast(**options)
    assert not rules()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"risk": None}, "needs a risk"),
        ({"replaces": None}, "needs the kernel that it replaces"),
        ({"replaces": "nobody"}, "not registered"),
        ({"replaces": "fast"}, "circle"),
        ({"operands": "tf32"}, "looser"),
        ({"ftz": True}, "looser"),
        ({"acc": "float16"}, "looser"),
        ({"profile": "webgpu"}, "looser"),
        ({"spec": lambda a, b: pb.matmul(a, b).T}, "spec is not that of"),
        ({"guards": [guards.NoAliasing()]}, "guarded kernel needs a fallback"),
        (APPROXIMATE | {"fallback": None}, "needs a fallback"),
        (APPROXIMATE | {"default": True}, "opt-in"),
        (APPROXIMATE | {"inputs": [("M", "K"), ("K", "N")]}, "value range"),
        (APPROXIMATE | {"theorems": []}, "cited bound"),
        (CHANGED | {"approval": ""}, "approval"),
        (CHANGED | {"default": True}, "never the default"),
        (CHANGED | {"fallback": None}, "needs a fallback"),
    ],
)
def test_a_fast_path_that_breaks_a_rule(options, words):
    entry = fast(**options)
    assert any(rule == "fast_path" and words in message for rule, message in rules())
    with pytest.raises(pb.Refusal):
        pb.check(entry)
    with pytest.raises(pb.UsageError):
        pb.dispatch(entry)


def test_bitwise_equivalence_is_checked_bit_for_bit():
    assert "bitwise_equivalent" in pb.check(fast(risk="bitwise_equivalent")).message
    assert pb.check(register(name="same", replaces="reference", risk="bitwise_equivalent"))


def test_a_default_reordering_may_show_no_bias():
    def leaning(a, b):
        out = in_order(a, b)
        dense = (np.count_nonzero(a) > a.size // 4) and (a % 2**-12).any() and (b % 2**-12).any() and b.all()
        return np.where(np.isfinite(out) & dense, np.nextafter(out, np.float32(0)), out)

    report = pb.check(fast(leaning))
    assert report.verdict == "mismatch" and "leans toward zero" in report.message
    report = pb.check(register(backwards, "fair", replaces="reference", risk="floating_point_reorder"))
    figures = report.assert_pass().details["errors_against_replaced"]
    assert figures["bias"]["direction"] == "none" and figures["absolute"]["max"] > 0


A, B = np.ones((8, 16), np.float32), np.ones((16, 8), np.float32)
ALIGNED = torch.ones(8, 16), torch.ones(16, 8)


@pytest.mark.parametrize(
    ("guard", "outside"),
    [
        (guards.Dtype("float32"), (A.astype(np.float16), B)),
        (guards.Size("K", most=16), (np.ones((8, 17), np.float32), np.ones((17, 8), np.float32))),
        (guards.Tiled("K", 8), (A[:, :15], B[:15])),
        (guards.Layout("contiguous", inputs="b"), (A, A.T.copy().T.T.copy(order="F"))),
        (guards.Aligned(16), (torch.ones(129)[1:].reshape(8, 16), ALIGNED[1])),
        (guards.ValueRange(-1, 1), (A, B * 1.001)),
        (guards.Device("cpu"), (torch.ones(8, 16, device="meta"), ALIGNED[1])),
        (guards.NoAliasing(), (A, A.T)),
        (guards.NoGradients(), (torch.ones(8, 16, requires_grad=True), ALIGNED[1])),
        (guards.Nondeterministic(), {"deterministic": True}),
        (guards.Precision("highest"), {"precision": "medium"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_dispatch_falls_back_when_a_guard_fails_and_probes_try_both_sides(guard, outside):
    entry = fast(guards=[guard], fallback="reference")
    product = pb.dispatch("reference")
    assert product.select(*ALIGNED) is entry
    with pb.modes(**outside if isinstance(outside, dict) else {}):
        assert product.select(*(ALIGNED if isinstance(outside, dict) else outside)).name == "reference"
    sides = pb.check(entry).assert_pass().details["guards"]
    assert any(side["side"] == f"outside {guard}" and side["verdict"] == "pass" for side in sides)


def test_a_guard_that_is_off_by_one_is_caught():
    def up_to_31(a, b):
        return backwards(a[:, :31], b[:31])

    assert pb.check(fast(up_to_31, guards=[guards.Size("K", most=31)], fallback="reference"))
    entry = register(up_to_31, "wrong", guards=[guards.Size("K", most=32)], fallback="reference")
    assert "inside Size" in pb.check(entry).name and pb.check(entry).verdict == "mismatch"


def test_a_faulty_fallback_is_caught_outside_the_guard():
    register(lambda a, b: in_order(a[:, :16], b[:16]))
    report = pb.check(register(name="tiled", guards=[guards.Tiled("K", 16)], fallback="reference"))
    assert report.verdict == "mismatch" and "outside Tiled" in report.name


def test_an_approximate_path_runs_only_when_asked_for_and_within_its_range():
    entry = fast(**APPROXIMATE)
    assert pb.dispatch("reference").select(A, B).name == "reference"
    product = pb.dispatch("reference", opt_in=["fast"])
    assert product.select(A, B) is entry and product.select(A * 3, B).name == "reference"
    assert np.array_equal(product(A, B), A @ B)


def test_a_default_may_not_loosen_one_step():
    with pytest.raises(pb.Refusal, match="operands: unset -> tf32 in matmul"):
        pb.check(fast(steps={"matmul": {"operands": "tf32"}}))


def test_a_tile_guard_is_probed_on_an_odd_count_of_tiles():
    def unrolled(a, b):
        return a[:, : len(b) // 16 * 16] @ b[: len(b) // 16 * 16]

    report = pb.check(fast(unrolled, guards=[guards.Tiled("K", 8)], fallback="reference"))
    assert report.verdict == "mismatch" and "inside Tiled" in report.name


def test_a_correctly_rounded_subnormal_breaks_no_relative_limit():
    claim = pb.Claim(bit_stable_on_same_hardware=True, max_relative=2**-23)
    entry = register(lambda a, b: a @ b, inputs=BOUNDED, sizes={"M": 8, "K": 1, "N": 8}, guarantee=claim)
    assert pb.check(entry)
