"""A faulty kernel with its correct twin, and what the report on the faulty one must say."""

import importlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import pybounds as pb

# Triton reads this when it is first imported, which torch may do.
os.environ.setdefault("TRITON_INTERPRET", "1")

LANGUAGES = ("arrays", "c", "triton")


@dataclass(frozen=True)
class Twins:
    kind: str
    name: str
    language: str
    build: Callable[[bool, np.random.Generator], Callable[..., Any]]
    """From whether it is to be faulty, and a generator for the fault's position."""
    spec: Callable[..., Any]
    inputs: Any
    says: str
    """A pattern that only the true cause matches. Empty for a fault of values."""
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} ({self.language})"

    def probe(self, faulty: bool, seed: int, **options: Any) -> pb.Report:
        kernel = self.build(faulty, np.random.default_rng(seed))
        framework = "numpy" if self.language in ("NumPy", "C") else "torch"
        given = {
            "framework": framework,
            "seed": seed,
            "save": False,
            "shrink": self.kind == "Sizes",
            **options,
            **self.options,
        }
        return pb.probe(kernel, self.spec, self.inputs, **given)

    def names_the_cause(self, report: pb.Report) -> bool:
        edge = report.details.get("shrunk", {}).get("edge", "")
        return re.search(self.says, f"{report.message} | {report.details.get('probe')} | {edge}") is not None


def caught(report: pb.Report) -> bool:
    return report.verdict in (pb.Verdict.MISMATCH, pb.Verdict.INVALID)


def collect(into: list[Twins], language: str) -> Callable[..., Any]:
    """A decorator for a function that builds the twins."""

    def describe(kind: str, spec: Any, inputs: Any, says: str, **options: Any) -> Callable[..., Any]:
        def add(build: Callable[..., Any]) -> Callable[..., Any]:
            into.append(
                Twins(kind, build.__name__.replace("_", " "), language, build, spec, inputs, says, options)
            )
            return build

        return add

    return describe


def all_twins(languages: Sequence[str] = LANGUAGES) -> list[Twins]:
    return [each for name in languages for each in importlib.import_module(f"{__package__}.in_{name}").TWINS]
