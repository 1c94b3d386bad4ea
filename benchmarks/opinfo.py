"""Sweeps PyTorch's own test samples through `from_torch`: python -m benchmarks.opinfo [--samples N] [NAME...]

PyTorch's CPU kernel is the kernel and also the reference, so a mismatch is a false alarm: a lowering that
misreads an argument, or a bound that misses a rounding. An operator passes if every sampled output passes.
"""

import argparse
import itertools
import re
import sys
import warnings
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import pybounds as pb

OUTCOMES = ("crash", "false alarm", "refused", "unchecked", "pass", "nothing to judge")
"""From the worst. An operator has the worst outcome of its samples."""

# Their results are not functions of their arguments.
UNDEFINED = re.compile(r"(new_)?empty|resize_")


@dataclass(frozen=True)
class Result:
    outcome: str
    reason: str = ""


def full_name(op):
    return f"{op.name}.{op.variant_test_name}" if op.variant_test_name else op.name


def operators(dtype):
    return {full_name(op): op for op in op_db if dtype in op.supported_dtypes("cpu")}


def spread(items, count):
    """At most `count` of them, evenly spaced, since the later samples have the rarer arguments."""
    items = list(itertools.islice(items, 400))
    return (
        items
        if len(items) <= count
        else [items[(i * len(items)) // count] for i in range(count - 1)] + items[-1:]
    )


def is_real(x):
    return torch.is_tensor(x) and x.layout == torch.strided and not x.is_complex()


def judge(op, sample, declared):
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in leaves if torch.is_tensor(x)]

    def reference(*given):
        given = iter(given)
        x, args, kwargs = pytree.tree_unflatten(
            [next(given) if torch.is_tensor(y) else y for y in leaves], structure
        )
        return [y for y in pytree.tree_leaves(op.op(x, *args, **kwargs)) if torch.is_tensor(y)]

    if not all(map(is_real, tensors)):
        return Result("refused", "complex or sparse")
    try:
        outs = reference(*(x.clone() for x in tensors))
    except Exception:
        return Result("nothing to judge", "PyTorch cannot run it here")
    if not all(map(is_real, outs)):
        return Result("refused", "complex or sparse")
    if not any(out.numel() for out in outs):
        return Result("nothing to judge", "it returns no tensor")
    try:
        expected = pb.from_torch(reference)(*tensors)
        pairs = [(out, part) for out, part in zip(outs, expected, strict=True) if out.numel()]
        report = pb.compare(*zip(*((out.clone(), part) for out, part in pairs), strict=True), **declared)
    except pb.Refusal as refusal:
        return Result("refused", reason_of(str(refusal)))
    except Exception as error:
        return Result("crash", f"{type(error).__name__}: {error}"[:300])
    if report.verdict.value in ("pass", "unchecked"):
        return Result(report.verdict.value)
    return Result("false alarm", f"{sample.summary()}\n{str(report).partition('  declared')[0]}"[:700])


def reason_of(refusal):
    first, *rest = refusal.splitlines()
    if not first.startswith("No theorem covers these"):
        return re.sub(r"^\S+ (?=depends|writes|replaces)", "it ", first.partition(". ")[0])[:200]
    advice = [line.partition(": ")[2].partition(". ")[0] for line in rest if re.match(r"  \S+: ", line)]
    return advice[0] if advice else "no theorem"


def sweep(op, dtype=torch.float32, samples=12, **declared):
    if UNDEFINED.match(op.name):
        return Result("nothing to judge", "its result is undefined")
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        results = [Result("nothing to judge", "no sample")]
        for sample in spread(op.sample_inputs("cpu", dtype), samples):
            results.insert(0, judge(op, sample, declared))
    return min(results, key=lambda result: OUTCOMES.index(result.outcome))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators to sweep; by default all")
    parser.add_argument("--samples", type=int, default=12, help="the most samples of each operator")
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    dtype = getattr(torch, arguments.dtype)
    known = operators(dtype)
    if unknown := set(arguments.names) - set(known):
        parser.error(f"OpInfo has no {', '.join(sorted(unknown))} in {arguments.dtype}.")
    found = defaultdict(lambda: defaultdict(list))
    for name in arguments.names or known:
        result = sweep(known[name], dtype, arguments.samples)
        found[result.outcome][result.reason].append(name)
    for outcome in reversed(OUTCOMES):
        print(f"{outcome}: {sum(map(len, found[outcome].values()))}")
        for reason, names in sorted(found[outcome].items(), key=lambda pair: -len(pair[1])):
            if outcome != "pass":
                print(f"  {len(names):3} {reason}\n        {' '.join(names)}")
    return 1 if found["crash"] or found["false alarm"] else 0


if __name__ == "__main__":
    sys.exit(main())
