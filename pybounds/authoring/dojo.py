"""Steps through tactics on a theorem's statement, with LeanDojo's REPL and goal parser.

This serves people who write proofs, and stands outside the chain of trust.
"""

import contextlib
import hashlib
import importlib.util
import json
import os
import re
import runpy
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pybounds.authoring.lean import Project
from pybounds.errors import Refusal, UsageError

_PATCHES = {
    # Lean redirects the standard streams while it elaborates, so the REPL has to open the real ones.
    '  println! "REPL> {json}"\n  (← IO.getStdout).flush': (
        '  let out ← IO.FS.Handle.mk "/dev/stdout" .append\n  out.putStrLn s!"REPL> {json}"\n  out.flush'
    ),
    " while true do\n    let line := (← (← IO.getStdin).getLine).trim\n": (
        ' let input ← (IO.FS.Handle.mk "/dev/stdin" .read : IO _)\n'
        " while true do\n    let line := (← input.getLine).trim\n"
    ),
    # Going back to the first state would forget the auxiliary lemmas that `grind` and `omega` add.
    "  ts0.restore\n  let pf ←": "  let pf ←",
}

# The hypotheses keep the names that the theorem gives them.
_DRIVER = """\
import PyBounds
import Lean4Repl
open PyBounds
set_option autoImplicit false
set_option maxHeartbeats 0
example : type_of% @{name} := by
  run_tac Lean.Elab.Tactic.liftMetaTactic fun goal => do
    let type ← Lean.instantiateMVars (← goal.getType)
    return [(← goal.introNP type.getNumHeadForalls).2]
  open Lean.Grind Std in lean_dojo_repl
"""


@dataclass(frozen=True)
class State:
    """The goals that are left. Each has `hypotheses` (with a `name` and a `type`) and a `conclusion`."""

    id: int
    goals: list[dict[str, Any]]


class TacticFailed(Exception):
    """Lean rejected a tactic. The session can go on from any earlier state."""


class Session:
    """A running REPL, at the start of one proof."""

    def __init__(self, process: "subprocess.Popen[str]", name: str, timeout: float) -> None:
        self._process, self._timeout = process, timeout
        # Importing the package would start a GitHub client, which goes online if it finds a token.
        self._parse_goals = runpy.run_path(str(_dojo_file("parse_goals.py")))["parse_goals"]
        try:
            self.start = self._response()
        except Refusal as error:
            raise Refusal(f"cannot open {name} as a theorem. {error}") from None

    def run(self, state: State, tactic: str) -> State:
        """The state that `tactic` leaves."""
        # The REPL takes one tactic. In brackets, a sequence is one.
        sequence = "(" + tactic.replace("\n", "\n ") + "\n)"
        assert self._process.stdin
        print(
            json.dumps({"sid": state.id, "cmd": sequence}, ensure_ascii=False),
            file=self._process.stdin,
            flush=True,
        )
        return self._response()

    def _response(self) -> State:
        assert self._process.stdout
        timer = threading.Timer(self._timeout, _kill, [self._process])
        timer.start()
        try:
            said = []
            for line in self._process.stdout:
                if line.startswith("REPL> "):
                    return self._state(json.loads(line.removeprefix("REPL> ")))
                said.append(re.sub(r"^.*Goals\.lean:\d+:\d+: ", "", line))
        finally:
            timer.cancel()
        raise Refusal(
            f"Lean says:\n{''.join(said).rstrip()}"
            if said
            else f"Lean gave no answer in {self._timeout:g} s."
        )

    def _state(self, response: dict[str, Any]) -> State:
        if response["error"] is not None:
            raise TacticFailed(response["error"])
        goals = [
            {
                "hypotheses": [{"name": h.ident, "type": h.lean_type} for h in goal.assumptions],
                "conclusion": goal.conclusion,
            }
            for goal in self._parse_goals(response["tacticState"])
        ]
        return State(response["sid"], goals)


@contextlib.contextmanager
def session(project: Project, name: str, *, timeout: float) -> Iterator[Session]:
    """Opens the statement of the theorem `name`. Lean has `timeout` seconds for each answer."""
    if not re.fullmatch(r"[^\W\d][\w'!?]*(\.[^\W\d][\w'!?]*)*", name):
        raise UsageError(f"{name!r} is not a Lean name.")
    repl = _built_repl(project)
    with tempfile.TemporaryDirectory() as folder:
        driver = Path(folder, "Goals.lean")
        driver.write_text(_DRIVER.format(name=".".join(f"«{part}»" for part in name.split("."))), "utf-8")
        with subprocess.Popen(
            [project.program, "env", "lean", "-DElab.async=false", str(driver)],
            cwd=project.root,
            env=os.environ | {"LEAN_PATH": str(repl)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        ) as process:
            try:
                yield Session(process, name, timeout)
            finally:
                _kill(process)


def _kill(process: "subprocess.Popen[str]") -> None:
    """Ends `lake` and the `lean` that it started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _dojo_file(name: str) -> Path:
    spec = importlib.util.find_spec("lean_dojo")
    if spec is None or spec.origin is None:
        raise UsageError(
            "this command needs LeanDojo: `pip install '.[dojo]'` in the checkout, on Python 3.11 or 3.12."
        )
    return Path(spec.origin).parent / "interaction" / name


def _built_repl(project: Project) -> Path:
    """Builds the library and LeanDojo's REPL, and gives the folder that holds the REPL."""
    source = _dojo_file("Lean4Repl.lean").read_text(encoding="utf-8")
    for old, new in _PATCHES.items():
        if old not in source:
            raise UsageError("this command needs lean-dojo 4.20.0, and another release is installed.")
        source = source.replace(old, new)
    project.build("PyBounds")
    folder = (
        project.root / ".lake" / "dojo" / hashlib.sha256(f"{project.toolchain}{source}".encode()).hexdigest()
    )
    if not (folder / "Lean4Repl.olean").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            file, built = Path(staging, "Lean4Repl.lean"), Path(staging, "Lean4Repl.olean")
            file.write_text(source, encoding="utf-8")
            project.require(
                "LeanDojo's REPL does not build",
                "env",
                "lean",
                f"--root={staging}",
                "-o",
                str(built),
                str(file),
            )
            built.replace(folder / built.name)
    return folder
