"""Questions about types, and copies of objects."""

from __future__ import annotations

from gradlint.interpret import attributes, calls, classes, conditions, containers, facts, operators
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Bound,
    Choice,
    Class,
    Const,
    External,
    Foreign,
    Function,
    Generator,
    Instance,
    Mapping,
    Native,
    Range,
    Sequence,
    Slice,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.source.bindings import last_name

_SEQUENCES = ("list", "tuple", "str", "range", "deque")
PROTOCOLS = {"Collection": "__len__", "Container": "__contains__", "Iterable": "__iter__", "Sized": "__len__"}
"""Any class with this method is one."""
ABSTRACT_TYPES = {
    "Sequence": (*_SEQUENCES, "MutableSequence"),
    "MutableSequence": ("list", "deque"),
    **dict.fromkeys(("Collection", "Container", "Sized"), (*_SEQUENCES, "set", "dict")),
    "Iterable": (*_SEQUENCES, "set", "dict", "iterator"),
    **dict.fromkeys(("Generator", "GeneratorType", "Iterator"), ("iterator",)),
    "Mapping": ("dict", "MutableMapping"),
    "MutableMapping": ("dict",),
    "Set": ("set",),
    "Number": ("int", "float", "bool"),
    "Real": ("int", "float", "bool"),
    "Integral": ("int", "bool"),
    "List": ("list",),
    "Tuple": ("tuple",),
    "Dict": ("dict",),
    "int": ("int", "bool"),
}
KINDS = {
    "number": ("int", "float"),
    "flag": ("bool",),
    "text": ("str",),
    "sequence": ("list", "tuple"),
    "mapping": ("dict",),
}


_TYPE_NAMES = {
    Class: "type", Function: "FunctionType", Generator: "iterator", Mapping: "dict", Range: "range", Slice: "slice"
}  # fmt: skip


def _builtin_type(value: Value) -> str | None:
    if type(value) is Const:
        return type(value.value).__name__
    if type(value) is Sequence:
        return value.kind
    if type(value) is Native and value.name == "partial":
        return value.name
    return _TYPE_NAMES.get(type(value))


def type_of(run: Run, value: Value) -> Value:
    if isinstance(value, (Instance, Sequence)) and value.cls:
        return value.cls
    if isinstance(value, Foreign) and (cls := value.own_class()):
        return cls
    if type(value) is Unknown:
        return value.member("__class__")
    if type(value) is Sequence and value.kind == "deque":
        return run.python.external("collections.deque") or value
    return run.python.builtin(_builtin_type(value) or "") or operators.memoized(run, "type", [value], "")


def test(run: Run, value: Value, kind: Value) -> Guard:
    """`isinstance(value, kind)`."""
    if type(value) is Choice:
        return conditions.over(run, value, lambda option: test(run, option, kind))
    if type(kind) is Choice:
        return conditions.over(run, kind, lambda option: test(run, value, option))
    if type(kind) is Sequence:
        result = NEVER
        for member in kind.items:
            result = run.logic.either(result, test(run, value, member))
        return result
    name = kind.name.rpartition(".")[2] if isinstance(kind, (Class, External, Native)) else ""
    name = "" if type(kind) is Class and kind.definition else name
    accepted = (name, *ABSTRACT_TYPES.get(name, ()))
    if kind is NONE:  # as in `int | None`
        return conditions.is_none(run, value)
    if name == "Callable":
        return is_callable(run, value)
    if name == "object" or (name == "defaultdict" and type(value) is Mapping and value.factory):
        return ALWAYS
    if type(value) is Unknown:
        return _test_unknown(run, value, kind, accepted)
    if isinstance(value, (Instance, Sequence)) and value.cls:
        if type(kind) is Class and value.cls.inherits(kind):
            return ALWAYS
        if type(kind) is External and _conforms(run, value.cls, accepted):
            return ALWAYS
        if value.cls.opaque and type(kind) is External and type(value) is Instance:
            return run.condition((value.cls, kind))
    if isinstance(value, Foreign) and type(kind) is External and name in PROTOCOLS:
        return int(value.is_container())
    if isinstance(value, Foreign) and type(kind) is Class:
        return int(value.is_instance(kind))
    if type(kind) is Unknown or type(value) is External or (type(kind) is Class and classes.ENUM in kind.ancestors):
        return run.condition((value, "is a", kind))
    return int(_builtin_type(value) in accepted)


def _conforms(run: Run, cls: Class, accepted: tuple[str, ...]) -> bool:
    """Whether it has one of these abstract bases, or the method that stands for the first."""
    spelled = (last_name(base) for each in (cls, *cls.ancestors) if each.definition for base in each.definition.bases)
    if not {*spelled, *(each.name for each in cls.ancestors)}.isdisjoint(accepted):
        return True
    return accepted[0] in PROTOCOLS and classes.lookup(run, cls, PROTOCOLS[accepted[0]]) is not None


def _test_unknown(run: Run, value: Unknown, kind: Value, accepted: tuple[str, ...]) -> Guard:
    if value.kind in KINDS:
        fitting = [name in accepted for name in KINDS[value.kind]]
        if all(fitting) or not any(fitting):
            return int(all(fitting))
    if type(kind) is Class and type(value.hint) is Class and value.hint.inherits(kind):
        return run.logic.negate(conditions.is_none(run, value))
    key = ("is a", kind)
    if key not in value.facts:
        holds = run.logic.without(run.logic.atom(), conditions.is_none(run, value))
        value.facts[key], run.asked[value] = run.library.tested(value, kind, holds), None
    return value.facts[key]


def is_subclass(run: Run, value: Value, kind: Value) -> Guard:
    parents = kind.items if type(kind) is Sequence else [kind]
    if type(value) is Class and not value.opaque and all(type(parent) is Class for parent in parents):
        return int(any(type(parent) is Class and value.inherits(parent) for parent in parents))
    return run.condition((value, "derives from", containers.key_of(kind)))


def is_callable(run: Run, value: Value) -> Guard:
    if type(value) is Choice:
        return conditions.over(run, value, lambda option: is_callable(run, option))
    if type(value) is Unknown:
        return NEVER if value.kind else facts.fact(run, value, "callable")
    if type(value) is Instance:
        return int(value.cls.opaque or classes.lookup(run, value.cls, "__call__") is not None)
    return int(not isinstance(value, (Const, Sequence, Mapping, Foreign)))


def copied(run: Run, value: Value, seen: dict[Value, Value] | None) -> Value:
    """A deep copy if `seen` is given, otherwise a shallow one."""
    if seen is not None and value in seen:
        return seen[value]

    def inner(part: Value) -> Value:
        return part if seen is None else copied(run, part, seen)

    def remembered(copy: Value) -> None:
        if seen is not None:
            seen[value] = copy

    if type(value) is Choice:
        return Choice([(guard, copied(run, option, seen)) for guard, option in value.options])
    if type(value) is Sequence:
        items = containers.copy_of(run, value)
        remembered(items)
        items.items, items.fields, items.cls = [inner(item) for item in items.items], value.fields, value.cls
        return items
    if type(value) is Mapping:
        table = containers.mapping(run, {}, value.open)
        remembered(table)
        table.is_dotted, table.factory = value.is_dotted, value.factory
        table.entries = {key: inner(slot) for key, slot in value.entries.items()}
        return table
    if type(value) is Instance and seen is None and (own := attributes.special(run, value, "__copy__")):
        return calls.call(run, own, [], {})
    if type(value) is Bound and type(value.receiver) is Instance:
        return Bound(value.function, inner(value.receiver))
    if type(value) is Instance:
        twin = Instance(value.cls, run.guard, run.clock, value.site, open=value.open)
        remembered(twin)
        twin.attributes = {name: inner(slot) for name, slot in value.attributes.items()}
        twin.payload = copied(run, value.payload, seen) if isinstance(value.payload, Value) else value.payload
        return twin
    result = run.library.copied(value, deep=seen is not None) or value
    remembered(result)
    return result
