"""The parts of the standard library that training code leans on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from gradlint.interpret import (
    calls,
    classes,
    containers,
    expressions,
    iteration,
    operators,
    patches,
    splices,
    statements,
)
from gradlint.interpret.choices import merge, on_paths, or_else
from gradlint.interpret.models import (
    builtins,
    command_line,
    draws,
    instances,
    iterators,
    lookups,
    matching,
    methods,
    records,
)
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Arguments,
    Bound,
    Class,
    Const,
    Foreign,
    Function,
    Generator,
    Instance,
    Keywords,
    Model,
    Native,
    Value,
    integer,
    string,
)

FOLDED_MATH = ("ceil", "floor", "log", "log2", "sqrt", "exp")
QUERIES = (
    "importlib.util.find_spec", "os.path.exists", "os.path.isdir", "os.path.isfile",
    "platform.system", "torch.cuda.device_count", "torch.cuda.is_available", "torch.distributed.get_rank",
    "torch.distributed.get_world_size", "torch.distributed.is_available", "torch.distributed.is_initialized",
)  # fmt: skip
"""Functions that give the same answer each time."""
SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "matmul": "@"}


def identity(_: Run, arguments: Arguments, __: Keywords) -> Value:
    return builtins.first(arguments)


def transparent_decorator(_: Run, arguments: Arguments, __: Keywords) -> Value:
    """For decorators that may be used bare or with options."""
    given = builtins.first(arguments)
    return given if isinstance(given, (Function, Native, Class, Instance)) else Native("decorator", identity)


def partial(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    function = builtins.first(arguments)

    def model(run: Run, more: Arguments, named: Keywords) -> Value:
        return calls.call(run, function, arguments[1:] + more, keywords | named)

    given = methods.update_from(run, containers.mapping(run, {}), **keywords)
    return Native(
        "partial", model, attributes={"func": function, "args": calls.gathered(run, arguments[1:]), "keywords": given}
    )


def _partial_method(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    def model(run: Run, given: Arguments, named: Keywords) -> Value:
        return calls.call(run, builtins.first(arguments), [*given[:1], *arguments[1:], *given[1:]], keywords | named)

    return Native("partialmethod", model, binds=True)


def _environment_variable(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    given = [*arguments, *keywords.values()]
    own = patches.variable(run, string(builtins.first(given)))
    return or_else(run, own, lambda: operators.memoized(run, "os.getenv", given, ""))


def _change_environment(run: Run, *_: object) -> Value:
    patches.forget_variables(run)
    return run.unknown("it comes from the environment")


def _cached(run: Run, arguments: Arguments, _: Keywords) -> Value:
    function = builtins.first(arguments)
    if not isinstance(function, (Function, Native)):
        return Native("cache", _cached)
    results: dict[object, Value] = {}

    def lookup(run: Run, given: Arguments, named: Keywords) -> Value:
        key = tuple(lookups.identity(run, value).value for value in (*given, *named.values()))
        if key not in results:
            results[key] = calls.call(run, function, given, named)
            run.library.retained(results[key])
        return results[key]

    def clear(*_: object) -> Value:
        results.clear()
        return NONE

    return Native("cached", lookup, binds=True, attributes={"cache_clear": Native("cache_clear", clear)})


def _dispatched(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    return run.library.unknown_call(NONE, arguments, keywords, "it comes from a function that dispatches on a type")


def _around(context: Callable[[Run], Value]) -> Native:
    """A decorator that runs each call of its function within a context."""

    def decorate(run: Run, arguments: Arguments, _: Keywords) -> Value:
        def wrapper(run: Run, given: Arguments, named: Keywords) -> Value:
            results, site = [], run.site

            def body(_: Value) -> None:
                run.site = site
                results.append((run.guard, calls.call(run, builtins.first(arguments), given, named)))

            statements.within(run, context(run), body)
            return merge(run, results)

        return Native("wrapper", wrapper, binds=True)

    return Native("decorator", decorate)


def _decorate_with_itself(run: Run, arguments: Arguments, _: Keywords) -> Value:
    return calls.call(run, _around(lambda _: builtins.first(arguments)), arguments[1:], {})


def _context_manager(_: Run, arguments: Arguments, __: Keywords) -> Value:
    def make(run: Run, given: Arguments, named: Keywords) -> Value:
        generator = calls.call(run, builtins.first(arguments), given, named)
        if type(generator) is Generator:
            generator.manages_context = True
            generator.as_decorator = _around(lambda run: make(run, given, named))
        return generator

    return Native("contextmanager", make, binds=True)


def _reduce(run: Run, arguments: Arguments, _: Keywords) -> Value:
    function, start = builtins.first(arguments), arguments[2] if len(arguments) > 2 else MISSING
    return builtins.reduced(
        run, builtins.first(arguments, 1), start, lambda a, b: calls.call(run, function, [a, b], {})
    )


def _default_dict(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    factory, table = builtins.first(arguments), containers.mapping(run, {})
    table.factory = None if factory is NONE else lambda: calls.call(run, factory, [], {})
    return methods.update_from(run, table, *arguments[1:2], **keywords)


def _chain_map(run: Run, arguments: Arguments, _: Keywords) -> Value:
    joined = containers.mapping(run, {})
    for each in reversed(arguments):
        containers.update(run, joined, expressions.as_mapping(run, each))
    return joined


def _deque(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    iterable, limit = calls.named(arguments, keywords, "iterable", "maxlen")
    made = containers.sequence(run, "deque", [])
    made.most = integer(limit)
    splices.extend(run, made, iteration.items(run, iterable or NONE))
    return made


class _ExitStack(Foreign):
    def __init__(self) -> None:
        self._exits: list[Callable[[], object]] = []

    def attribute(self, run: Run, name: str) -> Value | None:
        models: dict[str, Model] = {"enter_context": self._enter, "callback": self._callback, "close": self._close}
        return Native(name, models[name]) if name in models else None

    def _enter(self, run: Run, arguments: Arguments, _: Keywords) -> Value:
        manager = builtins.first(arguments)
        self._exits.append(lambda: calls.call_method(run, manager, "__exit__", [NONE, NONE, NONE], {}))
        return calls.call_method(run, manager, "__enter__", [], {})

    def _callback(self, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        guard, function = run.guard, builtins.first(arguments)
        self._exits.append(lambda: on_paths(run, guard, lambda: calls.call(run, function, arguments[1:], keywords)))
        return function

    def _close(self, *_: object) -> Value:
        while self._exits:
            self._exits.pop()()
        return NONE

    def within(self, run: Run, body: Callable[[Value], None]) -> None:
        entry = run.guard
        body(self)
        after, run.guard = run.guard, entry
        self._close()
        run.guard = after


@functools.cache
def _models() -> dict[str, Value]:
    functions: dict[str, Model] = {
        **draws.MODELS,
        **iterators.MODELS,
        **matching.MODELS,
        **records.MODELS,
        "collections.ChainMap": _chain_map,
        "collections.defaultdict": _default_dict,
        "collections.deque": _deque,
        "contextlib.ExitStack": lambda *_: _ExitStack(),
        "contextlib.contextmanager": _context_manager,
        "contextlib.nullcontext": lambda *_: NONE,
        "copy.copy": lambda run, given, _: instances.copied(run, builtins.first(given), None),
        "copy.deepcopy": lambda run, given, _: instances.copied(run, builtins.first(given), {}),
        "functools.cache": _cached,
        "functools.lru_cache": _cached,
        "functools.partial": partial,
        "functools.partialmethod": _partial_method,
        "functools.reduce": _reduce,
        "functools.singledispatch": lambda *_: Native("singledispatch", _dispatched),
        "functools.update_wrapper": identity,
        "functools.wraps": lambda *_: Native("wraps", identity),
        "operator.getitem": lambda run, given, _: operators.subscript(run, *(*given, NONE, NONE)[:2]),
        "operator.setitem": lambda run, given, _: operators.store(run, *(*given, NONE, NONE, NONE)[:3]) and NONE,
        **dict.fromkeys(("os.environ.get", "os.getenv"), _environment_variable),
        **{f"os.environ.{name}": _change_environment for name in ("clear", "pop", "popitem", "update")},
        "tqdm.auto.tqdm": identity,
        "tqdm.tqdm": identity,
        "tqdm.trange": lambda run, given, _: calls.call(run, builtins.BUILTINS["range"], given, {}),
        "types.MethodType": lambda _, given, __: Bound(builtins.first(given), builtins.first(given, 1)),
        "typing.cast": lambda _, given, __: builtins.first(given, 1),
        "weakref.proxy": identity,
        "weakref.ref": lambda _, given, __: Native("ref", lambda *_: builtins.first(given)),
        **{f"math.{name}": builtins.pure(name, getattr(math, name)) for name in FOLDED_MATH},
        **{f"operator.{name}": _operator(symbol) for name, symbol in SYMBOLS.items()},
        **{f"operator.i{name}": _operator(symbol, operators.augmented) for name, symbol in SYMBOLS.items()},
    }
    return {
        **{name: Native(name, function) for name, function in functions.items()},
        "argparse.Namespace": command_line.NAMESPACE,
        "collections.OrderedDict": methods.DICT,
        "collections.UserDict": methods.DICT,
        **matching.FLAGS,
        "enum.Enum": classes.ENUM,
        "enum.IntEnum": Class("IntEnum", (classes.ENUM,), opaque=True),
        **dict.fromkeys(("weakref.WeakKeyDictionary", "weakref.WeakValueDictionary"), methods.DICT),
        "contextlib.ContextDecorator": Class(
            "ContextDecorator", attributes={"__call__": Native("__call__", _decorate_with_itself, binds=True)}
        ),
        "weakref.WeakSet": methods.SET,
        "functools.cached_property": builtins.descriptor("cached_property"),
        "itertools.chain": iterators.CHAIN,
        "math.inf": Const(math.inf),
        "math.pi": Const(math.pi),
        **dict.fromkeys(("os._exit", "sys.exit"), builtins.BUILTINS["exit"]),
        "types.SimpleNamespace": command_line.NAMESPACE,
        "typing.NamedTuple": classes.NAMED_TUPLE,
    }


def _operator(symbol: str, apply: Callable[[Run, str, Value, Value], Value] = operators.binary) -> Model:
    return lambda run, given, _: apply(run, symbol, builtins.first(given), builtins.first(given, 1))


def model(name: str) -> Value | None:
    if name.startswith("math.") and name not in _models():
        return Native(name, lambda run, given, _: operators.memoized(run, name, given, "number"))
    if name in QUERIES:
        return Native(name, lambda run, given, named: operators.memoized(run, name, [*given, *named.values()], ""))
    return _models().get(name)
