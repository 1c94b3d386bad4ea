"""The ladder, ragged inputs, batch invariance, races, shrinking, and replaying what they find."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import pybounds as pb
from pybounds.judge.cases import read_case
from pybounds.probes.probe import on_machine, run
from pybounds.probes.replay import as_stimulus
from pybounds.probes.schedule import stimuli
from pybounds.probes.setup import set_up


def row_sums(x):
    return pb.sum(x, -1)


def summed(x):
    return x.astype(np.float64).sum(-1).astype(x.dtype)


def probe(kernel, inputs, spec=row_sums, **options):
    return pb.probe(kernel, spec, inputs, **{"save": False, "repeat_seconds": 0} | options)


def planned(inputs, spec=row_sums, **options):
    found = list(stimuli(on_machine(set_up(spec, inputs, **options))[0]))
    return found + [earlier for each in found for earlier in each.earlier]


def test_the_ladder_tries_only_what_is_allowed():
    tried = planned([("M", "N")], sizes={"M": [3, 7], "N": pb.Between(8, 300, 4)}, tiles={"N": 16})
    rows, lengths = ({each.sizes[name] for each in tried} for name in "MN")
    assert rows == {3, 7} and {8, 60, 64, 68, 252, 256, 260, 300} <= lengths <= set(range(8, 301, 4))
    assert {each.sizes["N"] for each in planned([(2, "N")], sizes={"N": [5, 99]})} == {5, 99}


@pytest.mark.parametrize(
    "make",
    [
        lambda: pb.Between(3, 2),
        lambda: pb.Between(1, 9, 0),
        lambda: pb.Between(1, 9.5),
        lambda: probe(summed, [(2, 4)], invariant="M"),
        lambda: probe(summed, [(2, "N")], sizes=4, invariant="N"),
        lambda: probe(summed, [(2, 4)], repeat_seconds=-1),
        lambda: pb.Input((2,), "float32", lengths=4),
        lambda: pb.Input((2,), lengths=4, pages=4),
        lambda: pb.Input((2, 2), offsets=4),
        lambda: pb.Input((2,), lengths="S+1"),
        lambda: planned([pb.Input((2,), lengths="S")]),
        lambda: planned([pb.Input((5,), pages=4)]),
        lambda: planned([pb.Input((9,), offsets=4)]),
        lambda: planned([pb.Input((2,), "int8", lengths=400)]),
    ],
)
def test_bad_declarations_are_usage_errors(make):
    with pytest.raises(pb.UsageError):
        make()


def test_lengths_offsets_and_pages_are_valid_and_meet_their_edges():
    inputs = {
        "x": ("T", 12),
        "n": pb.Input((3,), lengths="P*12"),
        "starts": pb.Input((4,), offsets=(0, "T")),
        "table": pb.Input((3, "P"), "int64", pages=20),
    }
    tried = [each.arrays for each in planned(inputs, lambda x, *_: pb.relu(x), sizes={"T": 30, "P": 5})]
    lengths = {int(n) for each in tried for n in each["n"]}
    assert {1, 11, 12, 13, 16, 32, 48, 59, 60} <= lengths <= set(range(1, 61))
    pieces = {int(n) for each in tried for n in np.diff(each["starts"])}
    assert {0, 12, 16, 30} <= pieces <= set(range(31))
    for each in tried:
        assert (each["starts"][0], each["starts"][-1]) == (0, 30)
        assert len(set(each["table"].flat)) == 15 and (each["table"].min(), each["table"].max()) == (0, 19)
    assert len({each["table"].tobytes() for each in tried}) > 2


TURNS = itertools.count()


def backwards_where(chosen):
    return lambda x: np.where(chosen(x), np.cumsum(x[:, ::-1], 1)[:, -1], np.cumsum(x, 1)[:, -1])


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        (lambda x: len(x) == 1, "size of the batch, between M = 1 and M = 8"),
        (lambda x: np.arange(len(x)) >= 6, "its index in the batch"),
        (lambda x: abs(x).max() > 8, "the values of the other rows"),
        (lambda x: next(TURNS) % 2, "the same call twice"),
    ],
)
def test_invariance_is_checked_by_bits(chosen, words):
    options = {"sizes": {"M": 8}, "only": ["normal", "invariance"]}
    assert probe(backwards_where(chosen), [("M", 40)], **options)
    report = probe(backwards_where(chosen), [("M", 40)], invariant="M", **options)
    assert report.verdict == "mismatch" and words in report.message


def every(period):
    turn = itertools.count(1)
    return lambda x: summed(x) + (next(turn) % period == 0)


@pytest.mark.parametrize("period", [2, 7, 300])
def test_an_intermittent_failure_is_reported_with_its_rate(period):
    report = probe(every(period), [(2, 8)], repeat_seconds=10)
    failures, calls = report.details["intermittent"]
    assert report.message.startswith("intermittent") and 0.7 < calls / failures / period < 1.4


def test_a_steady_failure_is_not_called_intermittent():
    assert not probe(every(1), [(2, 8)]).message


def test_a_failure_is_shrunk_to_its_edge_and_the_lines_reproduce_it():
    def kernel(x):
        return summed(x[:, :256])

    shrunk = probe(kernel, [("M", "K")], sizes={"M": [2, 9], "K": 1000}, tiles={"K": 32}).details["shrunk"]
    assert shrunk["sizes"] == {"M": 2, "K": 257} and shrunk["edge"] == "fails from K = 257, passes at 256"
    assert shrunk["inputs"] == "x is all 1"
    assert reproduced(shrunk, kernel).verdict == "mismatch"
    assert "shrunk" not in probe(kernel, [(2, 300)], shrink=False).details


def reproduced(shrunk, kernel):
    names = {"np": np, "pb": pb, "kernel": kernel, "spec": row_sums}
    exec("\n".join(shrunk["reproduce"][:-1]), names)
    return eval(shrunk["reproduce"][-1], names)


def test_shrinking_keeps_to_the_allowed_sizes_and_to_the_layout():
    seen = set()

    def kernel(x):
        seen.add(x.shape[1])
        return summed(x) * (x.strides[0] > 0 or x.shape[1] < 20)

    shrunk = probe(kernel, [(3, "K")], sizes={"K": pb.Between(8, 64, 8)}).details["shrunk"]
    assert shrunk["edge"] == "fails from K = 24, passes at 16" and seen <= set(range(8, 65, 8))
    assert "stride 0" in reproduced(shrunk, kernel).message


def remembers():
    def kernel(x, last=[None, None]):  # noqa: B006
        if last[0] is not x:
            last[:] = x, summed(x)
        return last[1]

    return kernel


@pytest.mark.parametrize(
    ("kernel", "spec", "options"),
    [
        (remembers(), row_sums, {}),
        (every(100), row_sums, {"repeat_seconds": 0.3}),
        (lambda x: summed(x * (np.arange(40) < 5)), lambda x: row_sums(x[:, :5]), {"specials": "skip"}),
        (lambda x: summed(x) * (x.strides[0] < 2**20), row_sums, {}),
        (backwards_where(lambda x: len(x) == 1), row_sums, {"invariant": "M"}),
    ],
    ids=["state", "race", "unused", "far", "invariance"],
)
def test_a_saved_failure_fails_again_and_passes_once_mended(kernel, spec, options, tmp_path):
    options = {"sizes": {"M": 8}, "repeat_seconds": 0} | options
    case = read_case(Path(probe(kernel, [("M", 40)], spec, save=tmp_path, **options).case_file))
    setup = set_up(spec, [("M", 40)], **options)
    again = {"name": "kernel", "save": False, "plan": lambda _: [as_stimulus(case, setup, "case")]}
    assert run(kernel, setup, **again).verdict in ("mismatch", "invalid")
    assert run(summed if spec is row_sums else lambda x: summed(x[:, :5]), setup, **again)


def test_guarded_files_carry_strides_and_the_ladder(command, tmp_path):
    words = [
        "cases",
        "relu",
        "x=2xK",
        "--size",
        "K=4..12:4",
        "--profile",
        "cpu",
        "--layout",
        "any",
        "-o",
        tmp_path / "p",
    ]
    assert "--guarded" in command(*words).output
    assert command(*words, "--guarded").exit_code == 0
    probes = json.loads((tmp_path / "p" / "manifest.json").read_text())["probes"]
    assert {each["sizes"]["K"] for each in probes} == {4, 8, 12}
    assert any(0 in each["inputs"]["x"]["strides"] for each in probes)

    def loaded(entry, file):
        buffer, strides = np.fromfile(tmp_path / "p" / file, "f4"), [4 * step for step in entry["strides"]]
        return buffer, np.ndarray(entry["shape"], "f4", buffer, 4 * entry["offset"], strides)

    for each in probes:
        given, wanted = each["inputs"]["x"], each["outputs"]["out"]
        (before, x), (buffer, out) = loaded(given, given["file"]), loaded(wanted, wanted["initial"])
        out[...] = np.maximum(x, 0)
        buffer.tofile(tmp_path / "p" / wanted["file"])
    assert command("check", tmp_path / "p").exit_code == 0
    before[0] = 0
    before.tofile(tmp_path / "p" / each["folder"] / "x.after.bin")
    assert "wrote outside x: 1 element before" in " ".join(command("check", tmp_path / "p").output.split())
