"""The functions of dataclasses, named tuples and enums."""

from __future__ import annotations

from gradlint.interpret import (
    attributes,
    calls,
    classes,
    containers,
    iteration,
)
from gradlint.interpret.models import builtins, instances
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Class,
    Const,
    Instance,
    Keywords,
    Model,
    Native,
    Sequence,
    Value,
    string,
)
from gradlint.model.limits import LIMITS
from gradlint.source import ir


def _named_tuple(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    title, given = (each or NONE for each in calls.named(arguments, keywords, "typename", "field_names"))
    parts = [string(part) or "" for part in containers.exact(run, given) or [given]]
    fields = tuple(" ".join(parts).replace(",", " ").split())

    defaults = list(zip(fields[::-1], (containers.exact(run, keywords.get("defaults")) or [])[::-1], strict=False))

    def construct(run: Run, values: Arguments, named: Keywords) -> Value:
        known = calls.gathered(run, values)
        named = {name: value for name, value in defaults if not known.open and name in fields[len(values) :]} | named
        items = [named.get(name) or containers.get_item(run, known, Const(at)) for at, name in enumerate(fields)]
        return Sequence("tuple", items, fields=fields, cls=cls)

    def make(run: Run, values: Arguments, _: Keywords) -> Value:
        return construct(run, [*iteration.unpack(run, builtins.first(values), len(fields))], {})

    members: dict[str, Value] = {"_fields": Sequence("tuple", [*map(Const, fields)]), "_make": Native("_make", make)}
    cls = Class(string(title) or "namedtuple", attributes=members, construct=construct, opaque=True)
    return cls


def _field(run: Run, _: Arguments, keywords: Keywords) -> Value:
    if "default_factory" in keywords:
        return calls.call(run, keywords["default_factory"], [], {})
    return keywords.get("default") or run.unknown("it is a field without a default")


def _fields(run: Run, arguments: Arguments, _: Keywords) -> Value:
    cls = getattr(record := builtins.first(arguments), "cls", record)
    if type(cls) is not Class or not cls.record:
        return run.unknown("they are the fields of an unknown record", "sequence")
    found = {name: run.unknown("it is a field") for name in classes.fields(cls)}
    for name, field in found.items():
        field.members["name"] = Const(name)
    return containers.sequence(run, "tuple", [*found.values()])


def _as_dict(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    def converted(value: Value, depth: int) -> Value:
        if type(value) is not Instance or not value.cls.record or not depth:
            return instances.copied(run, value, {})
        names = classes.fields(value.cls)
        return containers.mapping(run, {name: converted(attributes.get(run, value, name), depth - 1) for name in names})

    record = builtins.first(arguments)
    if type(record) is not Instance or not record.cls.record or keywords:
        return run.library.unknown_call(NONE, arguments, keywords, "they are the fields of an unknown record")
    return converted(record, LIMITS.recursion)


def _replaced(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    record = builtins.first(arguments)
    if type(record) is not Instance or not record.cls.record:
        return run.library.unknown_call(NONE, arguments, keywords, "it is a copy of an unknown record")
    kept = {name: attributes.get(run, record, name) for name in classes.fields(record.cls)}
    return calls.call(run, record.cls, [], kept | keywords)


def _auto(run: Run, *_: object) -> Value:
    """The number of the enum's member that is being assigned."""
    body = run.frame.cls.definition.body.statements if run.frame.cls and run.frame.cls.definition else ()
    values: list[ir.Node] = [each.value for each in body if type(each) is ir.Assign]
    values = [each.lower() if type(each) is ir.Postponed else each for each in values]
    is_counted = run.site.node in values and all(type(each) is ir.Call for each in values)
    is_counted &= run.frame.cls is not None and classes.ENUM in run.frame.cls.ancestors
    return Const(values.index(run.site.node) + 1) if is_counted else run.unknown("it is an enum's member")


MODELS: dict[str, Model] = {
    "collections.namedtuple": _named_tuple,
    "dataclasses.asdict": _as_dict,
    "dataclasses.field": _field,
    "dataclasses.fields": _fields,
    "dataclasses.replace": _replaced,
    "enum.auto": _auto,
}
