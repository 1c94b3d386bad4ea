"""Guard bands, poisoned allocations, unused elements and the layouts that a kernel may decline."""

from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import pybounds as pb
from pybounds.probes.probe import on_machine
from pybounds.probes.schedule import stimuli
from pybounds.probes.setup import set_up
from pybounds.running import buffers
from pybounds.running.frameworks import Framework
from pybounds.running.launch import Launch
from pybounds.running.layouts import far, placement
from pybounds.running.reserve import Unavailable


def probe(kernel, spec=pb.relu, inputs=((4, 8),), **options):
    return pb.probe(kernel, spec, list(inputs), save=False, repeat_seconds=0, **options)


def launch(array, layout="contiguous", framework="numpy"):
    return Launch(Framework(framework, None), {"x": array}, {"x": placement(array.shape, layout)})


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int32", "uint8", "bool"])
@pytest.mark.parametrize(
    ("index", "words"), [(-3, "before its start, up to 3"), (35, "past its end, up to 4")]
)
def test_a_write_to_either_band_is_seen(dtype, index, words):
    def kernel(x):
        x.as_strided((1,), (1,), x.storage_offset() + index).zero_()

    made = launch(np.ones((4, 8), dtype), framework="torch")
    assert made.given["x"].data_ptr() % 512 == 0 and made.stray_write() is None
    made(kernel)
    assert f"wrote outside x: 1 element {words}" in made.stray_write()


@pytest.mark.parametrize("store", [lambda x: x, lambda x: 2 * x])
def test_an_overrun_that_stores_what_it_read_is_seen(store):
    def copying(x, out):
        as_strided(out, (40,))[:] = store(as_strided(x, (40,)))

    def in_place(x):
        as_strided(x, (40,))[:] *= 2

    dense = {"layout": "contiguous"}
    assert "wrote outside" in probe(copying, store, [(33,), pb.Input((33,), role="out")], **dense).message
    assert (
        "wrote outside" in probe(in_place, lambda x: 2 * x, [pb.Input((33,), role="inout")], **dense).message
    )


def test_allocations_are_intercepted_only_for_the_kernel_and_only_during_its_call():
    real = np.empty, torch.empty
    assert np.isnan(launch(np.ones(2))(lambda x: np.empty((3, 5), order="F"))).all()
    made = launch(np.ones(2), framework="torch")(lambda x: x.new_empty(3, 5).T.new_zeros(2))
    assert not made.any() and made._base is None
    with pytest.raises(ZeroDivisionError):
        launch(np.ones(2), framework="torch")(lambda x: 1 / 0)
    assert (np.empty, torch.empty) == real and type(np) is type(torch) is ModuleType
    assert "new_empty" not in vars(torch.Tensor)


def test_a_tensor_may_grow_into_its_band_by_resizing():
    assert probe(lambda x: torch.empty(1).resize_(x.shape).copy_(x.relu()), framework="torch")


def test_a_compiled_kernel_is_compiled_once_and_without_the_interception():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    kernel = torch.compile(lambda x: torch.empty_like(x).copy_(x.relu()), backend=backend, fullgraph=True)
    assert probe(kernel, framework="torch", layout="contiguous", skip="dirty")
    assert len(graphs) == 1
    with torch._dynamo.config.patch(recompile_limit=1):
        assert probe(kernel, framework="torch", only=["normal", "transposed"])


def test_a_kernel_that_insists_on_its_own_storage_still_passes():
    def kernel(x):
        assert x.storage_offset() == 0
        return x.relu()

    report = probe(kernel, framework="torch", layout="contiguous").assert_pass()
    assert "storage offsets" in str(report)


def test_gradcheck_guards_its_buffers_too():
    def backward(x, grad):
        as_strided(grad, (9,))[8] = 0
        return 2 * grad

    report = pb.gradcheck(lambda x: 2 * x, lambda x: 2 * x, [np.ones(8, "f4")], backward=backward)
    assert report.verdict == "mismatch" and "wrote outside upstream gradient 0" in report.message


def test_raising_on_a_new_layout_declines_it():
    def kernel(a, b):
        if a is b or not 0 < min(a.strides) <= max(a.strides) < 2**20:
            raise ValueError("unsupported")
        return a @ b

    declined = probe(kernel, pb.matmul, [(8, 8), (8, 8)]).assert_pass().details["declined_probes"]
    assert {"aliased a and b", "far offsets", "broadcast a along axis 0"} <= set(declined)


def test_far_offsets_pass_32_bits_and_a_copy_of_their_gaps_is_declined():
    assert 2**31 > far((6, 50), 0).strides[0] >= 2**32 / 5

    def kernel(x):
        return torch.empty(x.untyped_storage().nbytes(), dtype=torch.uint8).sum() * 0 + x.relu()

    report = probe(kernel, framework="torch", only=["normal", "far"]).assert_pass()
    assert list(report.details["declined_probes"]) == ["far offsets"]


def test_the_report_says_when_far_offsets_cannot_be_had(monkeypatch):
    def reserve(*_):
        raise Unavailable("there is no room")

    monkeypatch.setattr(buffers, "reserve", reserve)
    assert "there is no room" in " ".join(probe(lambda x: np.maximum(x, 0)).assert_pass().notes)


def test_the_kernels_own_device_is_synchronised():
    framework, waited = Framework("torch", "cpu"), []
    framework.module = SimpleNamespace(cuda=SimpleNamespace(synchronize=waited.append))
    framework.device = torch.device("cuda:1")
    framework.finish()
    assert waited == [torch.device("cuda:1")]


def test_a_device_that_has_faulted_has_not_declined(monkeypatch):
    def kernel(x):
        if x.strides[0] > 2**20:
            monkeypatch.setattr(Framework, "finish", illegal_address)
        return np.maximum(x, 0)

    def illegal_address(_):
        raise RuntimeError("an illegal memory access")

    report = probe(kernel)
    assert (report.verdict, report.details["probe"]) == ("error", "far offsets")


def unused(spec, inputs, **options):
    setup, _ = on_machine(set_up(spec, inputs, **options))
    return next((each.unused for each in stimuli(setup) if each.unused), {})


def test_what_a_mask_or_a_table_leaves_out_is_poisoned_only_on_request():
    mask, table = np.arange(6) % 3 == 0, np.array([4, 1])
    masked = (lambda m, x: pb.where(m, pb.relu(x), 0)), [pb.Input((6,), value=mask), (6,)]
    paged = (lambda t, x: x[t].sum(0)), [pb.Input((2,), value=table), (6, 2)]
    assert not unused(*masked) and not unused(*paged)
    assert (unused(*masked, poison_unused=True)["x"] == ~mask).all()
    assert list(np.flatnonzero(~unused(*paged, poison_unused=True)["x"][:, 0])) == [1, 4]


@pytest.mark.parametrize("fused", [True, False])
def test_a_query_with_one_key_is_used_though_it_changes_nothing(fused):
    seen = np.tri(3, 5, dtype=bool)

    def spec(q, k, v):
        return (
            pb.attention(q, k, v, mask=seen) if fused else pb.softmax(pb.where(seen, q @ k.mT, -np.inf)) @ v
        )

    found = unused(spec, [(1, 1, 3, 4), (1, 1, 5, 4), (1, 1, 5, 4)], poison_unused=True)
    assert {name: list(np.flatnonzero(mask.any(-1))) for name, mask in found.items()} == {
        "k": [3, 4],
        "v": [3, 4],
    }


def test_the_report_says_when_nothing_is_unused():
    assert "found no element" in " ".join(probe(np.negative, lambda x: -x, poison_unused=True).notes)


@pytest.mark.parametrize(
    "spec", [pb.relu, pb.max, lambda x: pb.clamp(x, -1, 1), lambda x: pb.softmax(64 * x)]
)
def test_a_zero_gradient_alone_does_not_make_an_element_unused(spec):
    assert not unused(spec, [(2, 6)], poison_unused=True)
