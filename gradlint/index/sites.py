"""Tells from syntax which calls and stores may write a tensor, run a backward pass or keep a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache

from gradlint.index.plain_values import CONTAINER, NUMBER, TEXT, Bindings
from gradlint.index.summary import SiteKind
from gradlint.operators import table

BACKWARD_CALLS = frozenset({"backward", "manual_backward", "grad"})
WITHOUT_GRAD = frozenset({"no_grad", "inference_mode"})
DEFINE_OPERATORS = frozenset({"custom_op", "triton_op", "register_autograd", "register_fake", "register_kernel"})
"""The functions that these are given run below autograd."""
_TRANSFORMS = ("grad_and_value", "hessian", "hvp", "jacfwd", "jacobian", "jacrev", "jvp", "vhp", "vjp", "vmap")
"""They differentiate a function, or refuse writes in it that are harmless anywhere else."""
_REWRITE_A_MODULE = ("load_state_dict", "reset_parameters", "reset_running_stats", "update_parameters")
_WRITE_AN_ARGUMENT = {
    "all_gather": 0, "all_gather_into_tensor": 0, "all_reduce": 0, "broadcast": 0, "increment_version": 0,
    "reduce": 0, "reduce_scatter_tensor": 0, "vector_to_parameters": 1,
}  # fmt: skip
_OPERATORS = frozenset(
    {
        "iadd",
        "iand",
        "ifloordiv",
        "ilshift",
        "imod",
        "imul",
        "ior",
        "ipow",
        "irshift",
        "isub",
        "itruediv",
        "ixor",
        "setitem",
    }
)
"""The writers in the module `operator`."""
_KEEP_VALUES = ("requires_grad_", "detach_", "share_memory_")
_CUT_THE_GRAPH = frozenset({"detach", "data", "item", "shape", "size", "device", "dtype", "Parameter", "numpy"})


def last_name(expression: ast.expr) -> str:
    """`c` for `a.b.c` and for `a.b.c()`."""
    expression = expression.func if type(expression) is ast.Call else expression
    return getattr(expression, "attr", None) or getattr(expression, "id", "")


def name_behind(origin: str) -> str:
    """The last name of what is imported, whatever it is imported as, and without an `aten` operator's overload."""
    parts = origin.split(".")
    return parts[3] if parts[:3] == ["torch", "ops", "aten"] and parts[3:] else parts[-1]


def chain(expression: ast.expr) -> Iterator[ast.expr]:
    """`a.b[0].c()`, `a.b[0].c`, `a.b[0]`, `a.b`, `a`."""
    yield expression
    while isinstance(expression, (ast.Attribute, ast.Subscript, ast.Call, ast.Starred)):
        expression = expression.func if isinstance(expression, ast.Call) else expression.value
        yield expression


@cache
def is_tensor_method(name: str) -> bool:
    """Whether tensors have it, and Python's own types do not."""
    is_builtin = any(hasattr(kind, name) for kind in (str, list, dict, set, float))
    return not is_builtin and (name in BACKWARD_CALLS or table.operator(f"Tensor.{name}") is not None)


def is_operator(origin: str) -> bool:
    return origin.startswith("operator.") and origin.removeprefix("operator.") in _OPERATORS


@cache
def is_writer(name: str) -> bool:
    if not name.endswith("_") or name.endswith("__") or name in _KEEP_VALUES:
        return False
    return name.startswith("_foreach") or any(table.operator(f"{each}.{name}") for each in ("Tensor", "F", "torch"))


def is_tensor_index(index: ast.expr) -> bool:
    items = index.elts if type(index) is ast.Tuple else ()
    is_ellipsis = type(index) is ast.Constant and index.value is ...
    return is_ellipsis or any(
        type(i) is ast.Slice or (type(i) is ast.Constant and i.value in (None, ...)) for i in items
    )


def turns_grad_off(expression: ast.expr) -> bool:
    """For a context manager or a decorator."""
    name, given = last_name(expression), expression.args if type(expression) is ast.Call else []
    if name == "set_grad_enabled":
        return any(map(_is_false, given))
    return name in WITHOUT_GRAD and not given and not getattr(expression, "keywords", None)


def _is_false(expression: ast.expr) -> bool:
    return type(expression) is ast.Constant and not expression.value


@cache
def _flag_position(name: str) -> int | None:
    """Where a layer or a function takes `inplace`."""
    layer, function = table.layer(name), table.operator(f"F.{name}")
    names = layer.arguments if layer else function.parameters if function else ()
    return names.index("inplace") if "inplace" in names else None


def takes_flag(name: str) -> bool:
    return _flag_position(name) is not None


def may_set_flag(call: ast.Call, scope: Bindings) -> bool:
    """Whether it gives a `True` to what may be a layer's class, as `activation(0.2, True)` does."""
    is_computed = scope.is_assigned(call.func) or isinstance(call.func, (ast.Call, ast.Subscript))
    constants = [each.value for each in call.args if type(each) is ast.Constant]
    return is_computed and len(constants) == len(call.args) > 0 and constants[-1] is True


def call_site(call: ast.Call, name: str, origin: str, is_discarded: bool) -> tuple[SiteKind, ast.expr | None] | None:
    """The kind and the target, given the callee's last name and the full name under which it was imported."""
    first = call.args[0] if call.args else None
    receiver = call.func.value if type(call.func) is ast.Attribute and not origin else None
    if origin == f"torch.nn.init.{name}" and "calculate_" not in name:
        return "unrecorded", first
    if name == "getattr" and any(type(each) is ast.Constant and is_writer(str(each.value)) for each in call.args[1:2]):
        return "layer", None
    if (
        is_writer(name)
        or is_operator(origin)
        or (name == "__setitem__" and isinstance(receiver, ast.Name) and len(call.args) == 2)
    ):
        return "write", receiver or first
    if name in _REWRITE_A_MODULE:
        return "unrecorded", receiver
    if name in _WRITE_AN_ARGUMENT and origin.startswith("torch."):
        return "unrecorded", next(iter(call.args[_WRITE_AN_ARGUMENT[name] :]), None)
    if name == "step" and receiver and (is_discarded or not first or isinstance(first, (ast.Name, ast.Lambda))):
        return "step", receiver
    if name in BACKWARD_CALLS or (name in _TRANSFORMS and origin.startswith(("torch.", "functorch."))):
        return "backward", None
    if name == "Trainer" and "lightning" in origin.partition(".")[0]:
        return "inference", None  # as its `validate`, `test` and `predict` do
    if name.endswith(("Trainer", "TrainingArguments")) and origin.startswith("transformers."):
        return "backward", None
    keywords = {each.arg: each.value for each in call.keywords if not _is_false(each.value)}
    if "out" in keywords and not origin.startswith("numpy."):
        return "write", keywords["out"]
    position = _flag_position(name) if first else None
    is_positional = position is not None and position < len(call.args) and not _is_false(call.args[position])
    if is_positional or "inplace" in keywords or ("max_norm" in keywords and "mbedding" in name):
        return ("write", first) if first and table.operator(f"F.{name}") else ("layer", None)
    return None


def store_site(target: ast.expr, value: ast.expr, is_augmented: bool, scope: Bindings) -> SiteKind | None:
    given = scope.kind(value)
    if type(target) is ast.Attribute and not is_augmented:
        if target.attr == "inplace":
            return None if _is_false(value) or scope.home(target) else "layer"
        if scope.home(target):
            return None
        if target.attr in ("real", "imag"):
            return "write" if given in (None, NUMBER) else None
        return "unrecorded" if target.attr == "data" and not given else None
    if given in (TEXT, CONTAINER, "") and not (type(target) is ast.Subscript and is_tensor_index(target.slice)):
        return None
    if is_augmented:
        return None if scope.kind(target) in (NUMBER, TEXT, CONTAINER) else "write"
    if type(target) is not ast.Subscript or scope.kind(target.slice) == TEXT:
        return None
    return "write" if is_tensor_index(target.slice) or not scope.kind(target.value) else None


def may_have_graph(value: ast.expr, scope: Bindings, in_constructor: bool) -> bool:
    """Whether what is stored on `self` may be computed from something that needs grad."""
    if isinstance(value, (ast.Tuple, ast.List)):
        return any(may_have_graph(item, scope, in_constructor) for item in value.elts)
    if scope.kind(value) is not None or last_name(value) in _CUT_THE_GRAPH:
        return False
    if not in_constructor:
        return True
    # A constructor has no data, so only arithmetic on a weight, or the call of a layer, makes a graph.
    if type(value) is ast.BinOp:
        return any(_is_weight(side, scope) or may_have_graph(side, scope, True) for side in (value.left, value.right))
    if type(value) is not ast.Call:
        return False
    if any(getattr(each, "func", None) and table.layer(last_name(each)) for each in _assigned(value.func, scope)):
        return True
    operands = [*value.args, *([value.func.value] if type(value.func) is ast.Attribute else [])]
    return any(_is_weight(each, scope) or may_have_graph(each, scope, True) for each in operands)


def _assigned(expression: ast.expr, scope: Bindings) -> list[ast.expr]:
    home = scope.home(expression)
    return [value for value, _ in (home[0].values.get(home[1], ()) if home else ()) if isinstance(value, ast.expr)]


def _is_weight(expression: ast.expr, scope: Bindings) -> bool:
    return last_name(expression) in ("weight", "bias") or any(
        last_name(each) in ("Parameter", "requires_grad_")
        or any(keyword.arg == "requires_grad" for keyword in getattr(each, "keywords", ()))
        for each in (expression, *_assigned(expression, scope))
    )
