"""Defining classes, finding their attributes and making instances."""

from __future__ import annotations

from gradlint.interpret import attributes, calls, conditions, containers, descriptions, expressions, scopes
from gradlint.interpret.choices import each, options, or_else
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Arguments,
    Class,
    Const,
    External,
    Function,
    Instance,
    Keywords,
    Mapping,
    Member,
    Native,
    Sequence,
    Value,
    string,
)
from gradlint.source import ir
from gradlint.source.bindings import last_name

NAMED_TUPLE = Class("NamedTuple")
ENUM = Class("Enum", opaque=True)
"""A member that is also a number or a string is taken to be its value."""
TRANSPARENT_BASES = ("abc.", "typing.", "typing_extensions.", "collections.abc.")
RECORD_DECORATORS = ("dataclass", "define", "frozen")


def define(run: Run, definition: ir.Class) -> Class:
    bases: list[Class] = []
    opaque = False
    for expression in definition.bases:
        alternatives = [option for _, option in options(run, expressions.evaluate(run, expression))]
        known = [option for option in alternatives if type(option) is Class]
        if known:
            bases.append(max(known, key=lambda option: len(option.ancestors)))
        elif not any(type(base) is External and base.name.startswith(TRANSPARENT_BASES) for base in alternatives):
            opaque = True
    opaque |= any(base.opaque for base in bases)
    if opaque and (implied := run.library.implied_base(definition)) and not any(b.inherits(implied) for b in bases):
        bases.append(implied)
    cls = Class(definition.name, _linearized(bases), definition=definition, opaque=opaque)
    unit = run.frame.unit
    cls.scope = Frame(unit, run.frame, cls=cls, pending=unit.outline(definition.body), resolved=set(), as_of=run.tick())
    if run.frame.function is not None:
        run.nested.append((run.guard, cls))
    if any(last_name(decorator) in RECORD_DECORATORS for decorator in definition.decorators):
        _make_record(run, cls)
    return cls


def assembled(run: Run, name: Value, bases: Value, members: Value) -> Value:
    """`type(name, bases, members)`."""
    parents = [each for each in containers.exact(run, bases) or () if type(each) is Class]
    if len(parents) != len(containers.exact(run, bases) or [NONE]) or type(members) is not Mapping:
        return run.library.unknown_call(External("type"), [name, bases, members], {}, "it is a class made by `type`")
    own = {key: value for key, value in members.entries.items() if type(key) is str}
    opaque = members.open or any(each.opaque for each in parents)
    return Class(string(name) or "type", _linearized(parents), own, opaque=opaque)


def _linearized(bases: list[Class]) -> tuple[Class, ...]:
    """Depth first, with each class at its last occurrence: the same as Python's order for all usual hierarchies."""
    walk = [cls for base in bases for cls in (base, *base.ancestors)]
    return tuple(reversed(dict.fromkeys(reversed(walk))))


def own_attribute(run: Run, cls: Class, name: str) -> Value | None:
    if name in cls.patches:
        cls.patches.pop(name)()
    found = run.grafts[name].get(cls) if name in run.grafts else None
    found = found or cls.attributes.get(name)
    if found is None and cls.scope:
        found = scopes.member(run, cls.scope, name)
        if type(found) is Instance and (tell := lookup(run, found.cls, "__set_name__")):
            cls.attributes[name] = found
            with scopes.importing(run, cls.scope):
                calls.call(run, tell, [found, cls, Const(name)], {})
        if found and ENUM in cls.ancestors and _is_plain_enum(cls) and name in _member_names(cls):
            found = cls.attributes[name] = Const(Member(cls, containers.key_of(found), name, found))
    return found


def _is_plain_enum(cls: Class) -> bool:
    return all(it is ENUM or (it.scope and not _binds(it.scope, "__eq__")) for it in (cls, *cls.ancestors))


def lookup(run: Run, cls: Class, name: str) -> Value | None:
    if found := own_attribute(run, cls, name):
        return found
    for ancestor in cls.ancestors:
        if name in ancestor.attributes or name in ancestor.patches or (ancestor.scope and _binds(ancestor.scope, name)):
            return own_attribute(run, ancestor, name)
        if name in run.grafts and ancestor in run.grafts[name]:
            return run.grafts[name][ancestor]
    return None


def _binds(scope: Frame, name: str) -> bool:
    return scope.pending is not None and name in scope.pending.binders


def _member_names(cls: Class) -> list[str]:
    body = cls.definition.body.statements if cls.definition and ENUM in cls.ancestors else ()
    names = (ir.dotted(each.targets[0]) for each in body if type(each) is ir.Assign)
    return [name for name in names if not name.startswith("_")]


def enum_members(run: Run, cls: Class) -> list[Value]:
    return [found for name in _member_names(cls) if (found := own_attribute(run, cls, name))]


def _member_with(run: Run, cls: Class, value: Value) -> Value:
    """`Kind(value)`. An unknown stands for the member that it names."""
    members = (it for it in enum_members(run, cls) if type(it) is Const and type(it.value) is Member)
    return next((it for it in members if it.value.key == containers.key_of(value)), value)


def default_of(run: Run, cls: Class, name: str) -> Value | None:
    """The string that an instance's attribute holds by default, judging by the class's fields or its constructor."""
    found = lookup(run, cls, name)
    constructor = lookup(run, cls, "__init__")
    if found is None and type(constructor) is Function:
        signature = constructor.definition.parts()[0]
        for parameter in signature.positional + signature.keyword_only:
            if parameter.name == name and type(parameter.default) is ir.Constant:
                found = Const(parameter.default.value)
    return found if string(found) is not None else None


def new_instance(run: Run, cls: Class) -> Instance:
    instance = Instance(cls, run.guard, run.clock, run.site)
    descriptions.note_built(run)
    if cls.definition and cls.scope and cls.definition not in run.built:
        run.built |= {
            each.definition: (each.scope.unit, instance)
            for each in (cls, *cls.ancestors)
            if each.definition and each.scope
        }
    if run.python.dict_class in cls.ancestors:
        instance.payload = containers.mapping(run, {})
    elif run.python.list_class in cls.ancestors:
        instance.payload = containers.sequence(run, "list", [])
    return instance


def instantiate(run: Run, cls: Class, arguments: Arguments, keywords: Keywords) -> Value:
    if cls.construct is not None:
        return cls.construct(run, arguments, keywords)
    if NAMED_TUPLE in cls.ancestors:
        values = _field_values(run, cls, arguments, keywords)
        return Sequence("tuple", list(values.values()), fields=tuple(values), cls=cls)
    if ENUM in cls.ancestors and len(arguments) == 1:
        return each(run, arguments[0], lambda value: _member_with(run, cls, value))
    if run.stays_local and cls.definition and cls.definition.key:
        return run.library.unknown_call(cls, arguments, keywords, f"it comes from `{cls.name}`")
    if type(factory := lookup(run, cls, "__new__")) is Function and not _makes_itself(factory):
        return calls.call(run, factory, [cls, *arguments], keywords)
    constructor = attributes.special(run, instance := new_instance(run, cls), "__init__")
    if constructor is not None:
        calls.call(run, constructor, arguments, keywords)
    elif cls.opaque:
        instance.attributes.update(keywords)
    return instance


def _makes_itself(factory: Function) -> bool:
    """Whether a `__new__` gets its object from another `__new__`, and so is no factory for other classes."""
    return any(
        type(each) is ir.Attribute and each.name == "__new__" for each in ir.walk(factory.definition.body.statements)
    )


def tuple_method(record: Sequence, name: str) -> Value | None:
    """`_asdict`, `_replace` or `_fields` of a named tuple."""

    def replaced(run: Run, _: Arguments, keywords: Keywords) -> Value:
        if calls.MORE_KEYWORDS in keywords:
            return run.library.unknown_from([record, *keywords.values()], "which fields are replaced is not known")
        items = [or_else(run, keywords.get(field, MISSING), lambda: item) for field, item in pairs]  # noqa: B023
        return Sequence("tuple", items, fields=record.fields, cls=record.cls)

    pairs = list(zip(record.fields, record.items, strict=False))
    found: dict[str, Value] = {
        "_asdict": Native(name, lambda run, *_: containers.mapping(run, dict(pairs))),
        "_fields": Sequence("tuple", list(map(Const, record.fields))),
        "_replace": Native(name, replaced),
    }
    return found.get(name)


def fields(cls: Class) -> dict[str, tuple[Class, ir.Declare]]:
    found = {}
    for owner in reversed((cls, *cls.ancestors)):
        if owner.definition and (owner.record or NAMED_TUPLE in owner.ancestors):
            for statement in owner.definition.body.statements:
                if type(statement) is ir.Declare and _qualifier(statement) not in ("ClassVar", "KW_ONLY"):
                    found[statement.name] = (owner, statement)
    return found


def compares_fields(cls: Class) -> bool:
    """Whether it is a dataclass whose decorator says nothing about `eq`."""
    decorators = cls.definition.decorators if cls.record and cls.definition else ()
    return bool(decorators) and not any(type(each) is ir.Call and "eq" in dict(each.keywords) for each in decorators)


def _qualifier(field: ir.Declare) -> str:
    return last_name(field.annotation.value if type(field.annotation) is ir.Subscript else field.annotation)


def _is_positional(field: ir.Declare) -> bool:
    value = field.value.lower() if type(field.value) is ir.Postponed else field.value
    options = value.keywords if type(value) is ir.Call and last_name(value) == "field" else ()
    given = {(key, each.value) for key, each in options if type(each) is ir.Constant}
    return given.isdisjoint({("init", False), ("kw_only", True)})


def _field_values(run: Run, cls: Class, arguments: Arguments, keywords: Keywords) -> dict[str, Value]:
    def fallback(owner: Class, field: ir.Declare) -> Value:
        if field.value is None or owner.scope is None:
            return run.unknown(f"no argument is seen for `{field.name}`")
        return calls.evaluate_in(run, owner.scope, field.value)

    given, values, declared = calls.gathered(run, arguments), {}, fields(cls)
    in_order = [name for name, (_, field) in declared.items() if arguments and _is_positional(field)]
    for name, (owner, field) in declared.items():
        if name in in_order and (in_order.index(name) < len(given.items) or (given.open and name not in keywords)):
            values[name] = containers.get_item(run, given, Const(in_order.index(name)))
        else:
            values[name] = or_else(run, keywords.get(name, MISSING), lambda: fallback(owner, field))  # noqa: B023
    return values


def _make_record(run: Run, cls: Class) -> None:
    """A dataclass that is also a dict is an output container: its fields are its items, by name or by position."""
    cls.record = True
    if cls.scope and not _binds(cls.scope, "__init__"):
        cls.attributes["__init__"] = Native("__init__", _initialize_record, binds=True)
    if run.python.dict_class in cls.ancestors:
        cls.attributes["__getitem__"] = Native("__getitem__", _record_item, binds=True)


def _initialize_record(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    instance = arguments[0] if arguments else NONE
    if type(instance) is Instance:
        instance.attributes.update(_field_values(run, instance.cls, arguments[1:], keywords))
        if type(instance.payload) is Mapping:
            instance.payload.entries = instance.attributes  # type: ignore[assignment]
        elif finish := attributes.special(run, instance, "__post_init__"):
            passed = (name for name, (_, field) in fields(instance.cls).items() if _qualifier(field) == "InitVar")
            calls.call(run, finish, [instance.attributes[name] for name in passed], {})
    return NONE


def _record_item(run: Run, arguments: Arguments, _: Keywords) -> Value:
    instance, index = (*arguments, NONE, NONE)[:2]
    if (name := string(index)) is not None or type(instance) is not Instance:
        return attributes.get(run, instance, name or "")
    values = [instance.attributes.get(field, NONE) for field in fields(instance.cls)]
    filled = [(run.logic.negate(conditions.is_none(run, value)), value) for value in values]
    return containers.get_item(run, containers.from_entries(run, "tuple", filled), index)
