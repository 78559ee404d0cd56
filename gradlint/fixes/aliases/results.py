"""What a call may return, as origins."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.fixes.aliases import library
from gradlint.fixes.aliases.origin_kinds import (
    NOTHING,
    UNKNOWN,
    ArrayIf,
    Computed,
    Defined,
    Found,
    Instance,
    Items,
    Kind,
    Layer,
    Library,
    Origin,
    one,
)
from gradlint.fixes.aliases.scopes import owner_of
from gradlint.fixes.tree import callee, dotted, keyword, positional, statements, walk
from gradlint.operators.rows import Operator

if TYPE_CHECKING:
    from gradlint.fixes.aliases.origins import Origins

_NOT_CALLABLE = frozenset({Kind.NONE, Kind.NUMBER, Kind.TEXT})
_MODULE_CALL = Library("torch.nn.Module.__call__")
_LAYER_MODULES = frozenset({Library("torch.nn"), Library("torch.nn.functional")})


def callees(origins: Origins, found: Found) -> Found:
    """What runs when one of these is called. For an instance, that is its `__call__` or its `forward`."""
    pending = list(origins.objects(found) - _NOT_CALLABLE)
    for each in pending:
        if isinstance(each, Instance):
            runs = origins.attribute(one(each), "__call__")
            runs |= origins.attribute(one(each), "forward") if _MODULE_CALL in runs else NOTHING
            pending += [new for new in origins.objects(runs) - _NOT_CALLABLE - {_MODULE_CALL} if new not in pending]
    return frozenset(each for each in pending if not isinstance(each, Instance))


def result(origins: Origins, call: cst.Call) -> Found:
    name = callee(call)
    if isinstance(call.func, cst.Attribute) and name in library.MODULE_SETTERS | {"values", "get", "pop", "copy"}:
        owners = origins.of(call.func.value)
        if name in library.MODULE_SETTERS:
            modules: Found = frozenset(each for each in owners if isinstance(each, Instance | Layer | Items))
            modules |= owners & {Kind.CHOSEN, Kind.UNKNOWN}
            return modules | _results(origins, origins.attribute(owners - modules, name), call)
        if all(isinstance(each, Items) for each in owners):
            fallback = origins.of_all(call.args[1:]) if call.args[1:] else one(Kind.NONE)
            return owners if name in ("values", "copy") else origins.elements(owners) | fallback
    found = _results(origins, origins.of(call.func), call)
    if isinstance(call.func, cst.Attribute) and name in library.SHARED_WITH_NUMPY and Kind.TENSOR in found:
        return found | {ArrayIf(call.func.value)}
    return found


def _results(origins: Origins, found: Found, call: cst.Call) -> Found:
    return NOTHING.union(*(_result(origins, each, call) for each in callees(origins, found)))


def _result(origins: Origins, called: Origin, call: cst.Call) -> Found:
    if isinstance(called, Defined) and isinstance(called.node, cst.ClassDef):
        is_factory = Defined in map(type, origins.attribute(one(called), "__new__"))
        return one(Instance(called.node)) | (UNKNOWN if is_factory else NOTHING)
    if isinstance(called, Defined):
        return returned(origins, called.node)
    if isinstance(called, Library):
        return _from_library(origins, called.name, call)
    if isinstance(called, Layer) and library.last(called.name) == "Identity":
        return one(Computed(tuple(call.args[:1])))
    if isinstance(called, Layer) and (row := library.layer(called.name)):
        asked = keyword(call, "need_weights")  # without, attention gives None for them
        return _measured(row.forward) | (UNKNOWN if asked and dotted(asked.value) not in ("True", "False") else NOTHING)
    if isinstance(called, Items) or (isinstance(called, Layer) and library.last(called.name) == "Sequential"):
        # Any layer of a `Sequential` may be its last, and an empty one returns its input.
        found = origins.solve((called, call), lambda: _results(origins, origins.elements(one(called)), call))
        return found or origins.of_all(call.args)
    return one(called) if called is Kind.CHOSEN else UNKNOWN | (one(called) & {Kind.ARRAY})


def returned(origins: Origins, function: cst.CSTNode) -> Found:
    if isinstance(function, cst.Lambda):
        return origins.of(function.body)
    assert isinstance(function, cst.FunctionDef)
    tree = origins.project.tree_of(function)
    exits = [node for node in walk(function.body) if isinstance(node, cst.Return | cst.Yield)]
    exits = [node for node in exits if owner_of(tree, node) is function]
    if function.asynchronous or any(isinstance(node, cst.Yield) for node in exits):
        return UNKNOWN
    found = origins.of_all(node.value for node in exits if node.value)
    may_be_none = any(node.value is None for node in exits) or _falls_through(function.body)
    return found | (one(Kind.NONE) if may_be_none else NOTHING)


def _falls_through(block: cst.BaseSuite) -> bool:
    last = statements(block)[-1]
    while isinstance(last, cst.If) and last.orelse and not _falls_through(last.body):
        last = last.orelse
    if isinstance(last, cst.With | cst.Else):
        return _falls_through(last.body)
    return not isinstance(last, cst.Return | cst.Raise)


def _measured(row: Operator) -> Found:
    kinds = {"tensor": Kind.TENSOR, "tuple": Kind.TENSORS, "many": Kind.TENSORS, "python": Kind.UNKNOWN}
    is_nested = any(result.members for form in row.forms for result in form.results)
    return frozenset(Kind.NESTED if is_nested else kinds[form.returns] for form in row.forms)


def _partial(wrapped: Origin, call: cst.Call) -> Origin:
    if isinstance(wrapped, Defined) and not any(each.star == "*" for each in call.args):
        return Defined(wrapped.node, wrapped.implicit + len(positional(call)) - 1)
    is_layer = wrapped is Kind.CHOSEN or (isinstance(wrapped, Library) and library.layer(wrapped.name))
    return wrapped if is_layer else Kind.UNKNOWN


def _from_library(origins: Origins, name: str, call: cst.Call) -> Found:
    last = library.last(name)
    if name in ("Tensor.item", "Tensor.numel", "Tensor.dim") or (name == "Tensor.size" and call.args):
        return one(Kind.NUMBER)
    if name == "math.prod":
        return UNKNOWN
    if name.startswith("math.") or (library.is_builtin(name, library.NUMBER_FUNCTIONS) and not library.operator(name)):
        return one(Kind.NUMBER)
    if name.startswith("numpy.") or name == "Tensor.numpy":
        return one(Kind.ARRAY)
    if row := library.operator(name):
        return _measured(row)
    if name == "builtins.range":
        return one(Kind.NUMBER)  # as its items are
    if name in ("builtins.min", "builtins.max", "builtins.abs") and (call.args[1:] or last == "abs"):
        return origins.of_all(each for each in call.args if not each.keyword)
    if name in ("copy.deepcopy", "torch.compile", "torch.nn.SyncBatchNorm.convert_sync_batchnorm"):
        return origins.of_all(call.args[:1])
    if name == "functools.partial":
        return frozenset(_partial(each, call) for each in origins.objects(origins.of_all(call.args[:1])))
    if name == "builtins.getattr" and call.args and origins.of(call.args[0]) <= _LAYER_MODULES:
        return one(Kind.CHOSEN)
    if library.is_builtin(name, library.LAYER_LISTS) or name in ("builtins.list", "builtins.tuple"):
        keys = origins.keys(call.args[0].value) if call.args and name.startswith("builtins.") else NOTHING
        return origins.of_all(call.args[:1]) | keys if call.args else one(Items(()))
    if name in ("builtins.dict", "collections.OrderedDict") and all(each.keyword or each.star for each in call.args):
        return one(Items(tuple(call.args)))
    if name == "collections.OrderedDict" and isinstance(pairs := call.args[0].value, cst.List | cst.Tuple):
        given = [each.value.elements[-1] for each in pairs.elements if isinstance(each.value, cst.Tuple)]
        return one(Items(tuple(given))) if len(given) == len(pairs.elements) else UNKNOWN
    if last in library.WRAPPERS and name.startswith(("torch.", "Tensor.", "einops.")):
        return one(Kind.TENSOR)
    return one(Layer(name, call)) if name.startswith("torch.nn.") and last[0].isupper() else UNKNOWN
