"""The keywords that choose which probes run, and which of them can fail a kernel."""

import numpy as np
import pytest
import torch

import pybounds as pb


def probe(kernel, spec=pb.relu, inputs=((4, 8),), **options):
    return pb.probe(kernel, spec, list(inputs), save=False, **options)


def relu(x):
    return np.maximum(x, 0)


def hides_nan(x):
    return np.fmax(x, 0)


def names(report):
    return [each.name for each in report.probes]


def test_specials_can_fail_a_kernel_be_reported_or_be_skipped():
    assert probe(hides_nan).verdict == "invalid"
    reported = probe(hides_nan, specials="report").assert_pass()
    assert "nan in x" in reported.details["reported_specials"] and "nan in x" in str(reported)
    skipped = probe(hides_nan, specials="skip").assert_pass()
    assert {"nan in x", "infinity in x"} <= set(skipped.details["skipped_probes"]) - set(names(skipped))


@pytest.mark.parametrize("specials", ["report", "skip"])
def test_a_nan_from_ordinary_inputs_always_fails(specials):
    def unshifted(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    assert probe(unshifted, pb.softmax, specials=specials).verdict == "invalid"
    assert probe(lambda x: np.where(x == 0, np.nan, relu(x)), specials=specials).verdict == "invalid"


def test_keep_going_lists_every_failure():
    assert len(probe(abs).details["failed_probes"]) == 1
    report = probe(abs, keep_going=True)
    assert report.verdict == "mismatch" and {"normal", "monotone"} <= set(report.details["failed_probes"])
    assert "uniform" in set(names(report)) - set(report.details["failed_probes"])


def test_skipped_probes_are_recorded_and_skipping_all_is_no_pass():
    report = probe(hides_nan, skip=["nan", "*special*"]).assert_pass()
    assert "nan in x" in report.details["skipped_probes"] and "Skipped on request" in str(report)
    assert probe(relu, skip="*").verdict == "unchecked"
    assert {name.split()[0] for name in names(probe(relu, only="normal"))} == {"normal"}


def test_a_check_that_is_too_blunt_is_unchecked():
    options = {"spec": pb.exp, "dtype": "float16"}
    assert probe(np.exp, max_resolution=0.1, **options)
    assert probe(np.exp, max_resolution=1e-9, **options).verdict == "unchecked"


@pytest.mark.parametrize(
    "options",
    [
        {"specials": "ignore"},
        {"keep_going": "yes"},
        {"skip": [3]},
        {"max_resolution": 0},
        {"example": [np.ones(3, "f4")]},
        {"example": [None, None]},
        {"sizes": [{"N": 1}]},
    ],
)
def test_bad_options_are_usage_errors(options):
    with pytest.raises(pb.UsageError, match=next(iter(options))):
        probe(relu, **options)


def test_an_example_is_one_more_probe():
    def kernel(x):
        return np.where(x == 1234, 0, relu(x))

    assert probe(kernel)
    assert probe(kernel, example=[np.full((4, 8), 1234, "f4")]).details["probe"] == "example"


def test_with_an_example_other_layouts_may_be_declined_but_not_got_wrong():
    def column_major(x):
        assert x.T.is_contiguous()
        return x.relu()

    options = {"framework": "torch", "example": [torch.randn(8, 4).T]}
    assert probe(column_major, framework="torch").verdict == "error"
    assert "contiguous inputs" in probe(column_major, **options).assert_pass().details["declined_probes"]
    assert not probe(lambda x: x.as_strided((4, 8), (1, 4)).relu(), **options)
    assert probe(lambda x: 1 / 0, **options).verdict == "error"


def test_a_list_of_sizes_is_all_that_is_tried():
    seen = set()

    def kernel(x):
        seen.add(x.shape)
        return relu(x)

    assert probe(kernel, inputs=[("M", "N")], sizes=[{"M": 2, "N": 4}, {"M": 3, "N": 6}])
    assert seen == {(2, 4), (3, 6)}


def test_a_scratch_input_may_be_overwritten_and_is_no_output():
    def kernel(x):
        out = relu(x)
        x[...] = 7
        return out

    assert "changed its input" in probe(kernel).message
    assert probe(kernel, inputs=[pb.Input((4, 8), role="scratch")])
