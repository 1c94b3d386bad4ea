import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pybounds.registry.entries import REGISTERED
from pybounds.running.frameworks import Absent, Framework

ROOT = Path(__file__).parents[2]


class Project:
    """A user's folder. Its kernels are small sums on one probe, so that a run costs little."""

    arguments = 'spec=lambda x: x + x, theorems=["PyBounds.add_error"], only=["normal"], repeat_seconds=0'

    def __init__(self, root, command, monkeypatch):
        self.root, self._command, self._monkeypatch = root, command, monkeypatch

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, "utf-8")

    def edit(self, path, old, new):
        text = (self.root / path).read_text("utf-8")
        assert old in text
        self.write(path, text.replace(old, new))

    def kernel(self, path, body="return x + x", imports="", extra="", name=None, inputs="(4, 8)"):
        decorator = f"@pb.kernel({self.arguments}, inputs=[{inputs}], {extra})"
        name = name or Path(path).stem
        self.write(path, f"import pybounds as pb\n{imports}\n{decorator}\ndef {name}(x):\n    {body}\n")

    def run(self, *words, has_device=True):
        """In this process, which then forgets the project's modules."""

        def absent(*_):
            raise Absent("there is no device")

        with self._monkeypatch.context() as patched:
            patched.setattr(sys, "path", list(sys.path))
            if not has_device:
                patched.setattr(Framework, "__init__", absent)
            result = self._command(*words)
        for name, module in list(sys.modules.items()):
            known = getattr(module, "__dict__", {})
            if str(self.root) in f"{known.get('__file__')}{getattr(known.get('__path__'), '_path', '')}":
                del sys.modules[name]
        REGISTERED.clear()
        assert result.exit_code != 70, result.output
        result.said = " ".join(result.output.split())
        return result

    def start(self, *words, module="pybounds", env=(), **options):
        """As a process of its own, with real workers."""
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            **dict(env),
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-m", module, *words], env=environment, **pipes | options)

    def spawn(self, *words, **options):
        with self.start(*words, **options) as process:
            out, err = process.communicate(timeout=300)
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    @staticmethod
    def results(done):
        return {result["name"]: result for result in json.loads(done.stdout)["results"]}


@pytest.fixture
def project(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, command, monkeypatch)
