"""Checks a file that defines `ModelNew` against one that defines `Model`. This runs in a worker."""

import atexit
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pybounds.errors import Refusal, UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.opchecking.checks import run_checks
from pybounds.running.torch_precision import precision_restored
from pybounds.running.worker_process import note


@dataclass(frozen=True)
class Task:
    """The reference file, and how every candidate is checked against it."""

    reference: Path
    device: str | None
    backward: bool | None
    evaluating: bool
    keep_parameters: bool
    options: dict[str, Any]
    """For `opcheck`, with its `seed`."""


@dataclass(frozen=True)
class Outcome:
    report: Report
    spoilt: bool = False
    """Whether the candidate left the device unusable in this process."""


_loaded: list[tuple[Task, Any, Callable[[], Any]]] = []
"""The last task, with its `Problem` and its `get_init_inputs`."""
_references = ExitStack()
atexit.register(_references.close)


def check_candidate(task: Task, path: Path, name: str) -> Outcome | UsageError:
    """A `UsageError` is about the reference or the options, and so holds for every candidate."""
    import torch

    try:
        problem, initial = _reference(task)
    except UsageError as error:
        return error
    except Refusal as refusal:
        return Outcome(Report(verdict=Verdict.REFUSED, name=name, message=str(refusal)))
    note("its import")
    with _settings_restored(), ExitStack() as stack:
        try:
            (model_class,) = stack.enter_context(_defined(path, "ModelNew"))
            model = _built(task, model_class, initial)
            checks = problem.checks((lambda *args: model(*args)) if task.keep_parameters else model)
        except (Exception, SystemExit) as error:
            report = Report(verdict=Verdict.ERROR, message=f"it cannot be loaded: {_described(error, path)}")
        else:
            for check in checks:
                check.kernel.__name__ = name
            try:
                report = run_checks(name, checks)
            except Refusal as refusal:
                report = Report(verdict=Verdict.REFUSED, message=str(refusal))
            except UsageError as error:
                return error
    report.name = name
    report.details.get("shrunk", {}).pop("reproduce", None)
    try:
        torch.zeros(1, device=_device(task)).cpu()
    except RuntimeError:
        return Outcome(report, spoilt=True)
    return Outcome(report)


def _reference(task: Task) -> tuple[Any, Callable[[], Any]]:
    if _loaded and _loaded[0][0] == task:
        return _loaded[0][1:]
    import torch
    from torch.utils import _pytree as pytree

    from pybounds.opchecking.problem import Problem

    _loaded.clear()
    _references.close()
    try:
        defined = _defined(task.reference, "Model", "get_inputs", "get_init_inputs")
        model_class, inputs, initial = _references.enter_context(defined)
        model = _built(task, model_class, initial)
        torch.manual_seed(task.options["seed"])
        args = pytree.tree_map_only(torch.Tensor, lambda x: x.to(_device(task)), inputs())
    except (Exception, SystemExit) as error:
        raise UsageError(f"{task.reference} cannot be loaded: {_described(error, task.reference)}") from None
    # Parameters require a gradient by default, and most candidates have no backward pass.
    asked = any(getattr(x, "requires_grad", False) for x in pytree.tree_leaves(args))
    backward = None if task.backward is None and asked else bool(task.backward)
    problem = Problem(
        model, args, probe_parameters=not task.keep_parameters, backward=backward, **task.options
    )
    _loaded.append((task, problem, initial))
    return problem, initial


def _device(task: Task) -> str:
    import torch

    return task.device or ("cuda" if torch.cuda.is_available() else "cpu")


def _built(task: Task, model_class: Any, initial: Callable[[], Any]) -> Any:
    """From one seed, so that two models that initialise alike hold the same values."""
    import torch

    torch.manual_seed(task.options["seed"])
    arguments = initial()
    torch.manual_seed(task.options["seed"])
    model = model_class(*arguments).to(_device(task))
    return model.eval() if task.evaluating else model


@contextmanager
def _defined(path: Path, *names: str) -> Iterator[list[Any]]:
    """What the file defines under `names`. It and the files beside it are forgotten afterwards."""
    folder, before = path.resolve().parent, set(sys.modules)
    spec = importlib.util.spec_from_file_location(f"pybounds_{names[0]}", path.resolve())
    if spec is None or spec.loader is None:
        raise UsageError("it is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module)
        if missing := [name for name in names if not callable(getattr(module, name, None))]:
            raise UsageError(f"it does not define {' or '.join(missing)}.")
        yield [getattr(module, name) for name in names]
    finally:
        sys.path.remove(str(folder))
        # Another candidate may have a helper of the same name.
        for name in sys.modules.keys() - before:
            source = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if source and Path(source).parent == folder:
                del sys.modules[name]


@contextmanager
def _settings_restored() -> Iterator[None]:
    """What one candidate sets for all of torch must not change the verdict on the next."""
    import torch

    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.enter_context(precision_restored(torch))
        stack.callback(torch.set_flush_denormal, False)
        yield


def _described(error: BaseException, path: Path) -> str:
    if isinstance(error, UsageError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f" (line {frame.lineno})" for frame in frames if Path(frame.filename) == path.resolve()]
    return f"{type(error).__name__}: {error}{lines[-1] if lines else ''}"
