"""Fix a project safely, and compare what each of its scripts computes before and after."""

import os
import sys
import types
import warnings

import torch

from gradlint.runner.placement import Scope
from gradlint.runner.repair import repair
from gradlint.runner.workspace import Workspace
from gradlint.settings.config import Configuration, Options
from gradlint.source.document import document_from_text

FOLDER = os.path.abspath(os.path.join(os.sep, "generated", "project"))
HARMED = "harmed"


def fixed(files, checked=("library", "failing"), unsafe=False):
    """The files after --fix. Only some are checked, as in a commit that touches only those."""
    paths = {name: os.path.join(FOLDER, f"{name}.py") for name in files}
    documents = {paths[name]: document_from_text(paths[name], text) for name, text in files.items()}
    workspace = Workspace(Scope(Configuration(Options(isolated=True)), frozenset(map(paths.get, checked))), documents)
    outcomes = workspace.outcomes()
    repaired = repair(workspace, outcomes, unsafe=unsafe)
    assert not repaired.crashes, repaired.crashes[0][1].details
    changed = {after.path: after.text for _, after in repaired.documents}
    return {name: changed.get(paths[name], text) for name, text in files.items()}, len(workspace.findings(outcomes))


def run(files, script):
    """Every tensor that a script ends up with, by a path to it; or the error that it raises."""
    library, namespace = types.ModuleType("library"), {}
    sys.modules["library"] = library  # not by `patch.dict`, which would also drop what torch imports meanwhile
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")
        try:
            exec(files["library"], vars(library))
            exec(files[script], namespace)
        except Exception as error:
            return error
        finally:
            del sys.modules["library"]
            torch.set_default_dtype(torch.float32)
    return dict(tensors("", {name: namespace.get(name) for name in ("result", "x", "extra", "box", "model")}))


def tensors(path, value):
    if isinstance(value, torch.Tensor):
        yield path, value.data
        if isinstance(value, torch.nn.Parameter) and value.grad is not None:
            yield f"{path}.grad", value.grad
    elif isinstance(value, torch.nn.Module):
        yield from tensors(path, vars(value))
    elif isinstance(value, types.FunctionType):
        yield from tensors(path, value.__defaults__)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from () if str(key).endswith("hooks") else tensors(f"{path}/{key}", item)


def difference(before, after):
    """The first path at which values or dtypes differ, if any."""
    if isinstance(after, Exception):
        return repr(after)
    for path in before.keys() | after.keys():
        old, new = before.get(path), after.get(path)
        if old is None or new is None or (old.dtype, old.shape) != (new.dtype, new.shape):
            return path
        if not torch.allclose(old.double(), new.double(), rtol=1e-4, atol=1e-6, equal_nan=True):
            return path
    return None


def verdict(files, as_written):
    """What became of a project, and its files after the fix. `as_written` is a context that lifts torch's checks."""
    after, found = fixed(files)
    if after == files:
        return "has findings but no safe fix" if found else "needs no fix", after
    worked = 0
    for script in files.keys() - {"library"}:
        before = run(files, script)
        worked += not isinstance(before, Exception)
        if not isinstance(before, Exception) and (path := difference(before, run(after, script))):
            return f"{HARMED}: a script that worked now differs\n{script}: {path}", after
    now = run(after, "failing")
    with as_written():
        meant = run(files, "failing")
    if isinstance(meant, Exception) or isinstance(now, Exception):
        return "is edited; its failing script has another fault, or no meaning to compare with", after
    if path := difference(meant, now):
        return f"{HARMED}: it computes something else\nfailing: {path}", after
    return f"is fixed, with the values and gradients of the original{'; others still work' * bool(worked)}", after
