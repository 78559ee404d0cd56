"""Reading and setting attributes."""

from __future__ import annotations

from gradlint.interpret import calls, classes, conditions, containers, imports, patches
from gradlint.interpret.choices import each, member_of, narrow, note_store, or_else, overwrite, split_missing
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Arguments,
    Bound,
    Choice,
    Class,
    Const,
    Descriptor,
    External,
    Foreign,
    Function,
    Instance,
    Keywords,
    Mapping,
    Module,
    Native,
    Sequence,
    Slice,
    Super,
    Unknown,
    Value,
    string,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard


def get(run: Run, owner: Value, name: str) -> Value:
    if type(owner) is Instance:
        value = owner.attributes.get(name, MISSING)
        run.lookups.append((owner.attributes, name, value, owner.time))
        if value is not MISSING and type(value) is not Choice:
            return value
        return or_else(run, value, lambda: _inherited(run, owner, name) or _unset(run, owner, name))
    if type(owner) is External:
        return _namespace(run, owner) if name == "__dict__" else patches.external_member(run, owner.name, name)
    if type(owner) is Unknown:
        return run.library.foreign_attribute(owner, name) or _of_unknown(run, owner, name)
    if type(owner) is Choice:
        return each(run, owner, lambda option: get(run, option, name))
    return _known(run, owner, name) or _not_known(run, owner, name)


def _not_known(run: Run, owner: Value, name: str) -> Value:
    """Of a class or a module it is the same at each read, so that its tests agree."""
    value = run.unknown(f"the attribute `{name}` is not known")
    key = owner if type(owner) is Class else owner.location if type(owner) is Module else None
    return run.memo.setdefault(("attribute", key, name), value) if key else value


def _namespace(run: Run, module: External) -> Mapping:
    table = containers.mapping(run, {}, is_open=True)
    table.look_up = lambda name: None if type(found := get(run, module, name)) is External else found
    return table


def _known(run: Run, owner: Value, name: str) -> Value | None:
    if isinstance(owner, Foreign):
        return owner.attribute(run, name)
    if type(owner) is Module:
        return (
            imports.namespace(run, owner, listed=True)
            if name == "__dict__"
            else imports.module_member(run, owner, name)
        )
    if type(owner) is Mapping and owner.is_dotted:
        return _setting(run, owner, name)
    if type(owner) is Class and name == "__dict__":
        return Mapping({}, True, look_up=lambda key: classes.own_attribute(run, owner, key))
    if type(owner) is Class:
        found = patches.when_run(run, owner, name) or classes.lookup(run, owner, name)
        if found is None and owner.definition is None:
            found = run.library.foreign_attribute(owner, name)
        return Const(owner.name) if name == "__name__" else _bind(run, found, None, owner) if found else None
    if type(owner) is Super:
        return _of_super(run, owner, name)
    if name == "__call__" and isinstance(owner, (Function, Bound, Native)):
        return owner
    if type(owner) is Function and name == "__get__":
        return Native(name, lambda _, given, __: Bound(owner, given[0]) if given and given[0] is not NONE else owner)
    if type(owner) is Function and name == "__code__":
        return _code(run, owner)
    if type(owner) is Bound:
        return {"__self__": owner.receiver, "__func__": owner.function}.get(name) or _known(run, owner.function, name)
    if type(owner) is Function:
        return Const(owner.definition.name) if name == "__name__" else owner.attributes.get(name)
    if type(owner) is Native and owner.attributes:
        return owner.attributes.get(name)
    if type(owner) is Descriptor and name == "setter":
        return Native(name, lambda _, given, __: Descriptor(owner.kind, owner.function, given[0] if given else None))
    if type(owner) is Descriptor and name == "deleter":
        return Native(name, lambda *_: owner)
    if type(owner) is Slice and name in ("start", "stop", "step"):
        return {"start": owner.start, "stop": owner.stop, "step": owner.step}[name]
    if type(owner) is Sequence:
        if name in owner.fields:
            return containers.get_item(run, owner, Const(owner.fields.index(name)))
        if name == "maxlen" and owner.most is not None:
            return Const(owner.most)
        if owner.cls and (found := classes.lookup(run, owner.cls, name)):
            return _bind(run, found, owner, owner.cls)
        if owner.fields and (found := classes.tuple_method(owner, name)):
            return found
    return run.python.method(owner, name)


def _code(run: Run, function: Function) -> Value:
    """Decorators look up there at which position an argument comes."""
    signature, code = function.definition.parts()[0], run.unknown("it is a code object")
    names = (Const(parameter.name) for parameter in signature.positional + signature.keyword_only)
    code.members |= {"co_varnames": Sequence("tuple", [*names]), "co_argcount": Const(len(signature.positional))}
    return code


def _setting(run: Run, table: Mapping, name: str) -> Value:
    if name in table.entries or not (method := run.python.method(table, name)):
        return containers.get_entry(run, table, Const(name))
    return method


def _of_unknown(run: Run, owner: Unknown, name: str) -> Value:
    is_new = name not in owner.members
    value = member_of(run, owner, name)
    if is_new and type(owner.hint) is Class and type(value) is Unknown:
        value.hint = classes.default_of(run, owner.hint, name)
    return narrow(run, value)


def _of_super(run: Run, proxy: Super, name: str) -> Value | None:
    receiver = proxy.receiver
    cls = receiver.cls if type(receiver) is Instance else receiver if type(receiver) is Class else proxy.cls
    order = (cls, *cls.ancestors) if cls.inherits(proxy.cls) else (proxy.cls, *proxy.cls.ancestors)
    for ancestor in order[order.index(proxy.cls) + 1 :]:
        if found := classes.own_attribute(run, ancestor, name):
            return _bind(run, found, None if receiver is cls else receiver, cls)
    if name == "__init__":
        return Native(name, lambda *_: NONE)
    if name == "__setattr__":
        return Bound(PLAIN_STORE, receiver)
    if type(receiver) is not Instance:
        return None
    if cls.opaque or not all(each.definition for each in cls.ancestors):
        return _unseen(run, receiver, f"super().{name}")
    return get(run, _unseen(run, receiver, "super()"), name)  # of an abstract base, as a mapping's `get` is


_ACCESSORS = {
    "__delattr__": "delattr",
    "__getattr__": "getattr",
    "__getattribute__": "getattr",
    "__setattr__": "setattr",
}


def _inherited(run: Run, instance: Instance, name: str) -> Value | None:
    found = classes.lookup(run, instance.cls, name)
    if found is not None:
        value = _bind(run, found, instance, instance.cls)
        if type(found) is Descriptor and found.kind == "cached_property":
            put(run, instance, name, value)
        return value
    if name == "__class__":
        return instance.cls
    if name == "__dict__":
        return Mapping(instance.attributes, instance.open, instance.born, instance.time)  # type: ignore[arg-type]
    if name in _ACCESSORS and (builtin := run.python.builtin(_ACCESSORS[name])):
        return Bound(builtin, instance)
    fallback = None if name.startswith("__") else special(run, instance, "__getattr__")
    return calls.call(run, fallback, [Const(name)], {}) if fallback else None


def _unset(run: Run, instance: Instance, name: str) -> Value:
    """Where other paths have set the attribute, these most likely raise. Code that was not run may have set it too."""
    if name in instance.attributes and not (instance.open or instance.cls.opaque):
        run.unlikely.append(run.guard)
    return _unseen(run, instance, name)


def _unseen(run: Run, instance: Instance, name: str) -> Value:
    if instance.rest is None:
        instance.rest = run.unknown("it is an attribute that was not seen being set")
        instance.rest.hint = instance
    return instance.rest.member(name)


def _bind(run: Run, found: Value, instance: Value | None, cls: Class) -> Value:
    if type(found) is Function or (type(found) is Native and found.binds):
        return found if instance is None else Bound(found, instance)
    if type(found) is Descriptor:
        if found.kind == "staticmethod":
            return found.function
        if found.kind == "classmethod":
            return Bound(found.function, cls)
        return found if instance is None else calls.call(run, found.function, [instance], {})
    if type(found) is Choice:
        return each(run, found, lambda option: _bind(run, option, instance, cls))
    if type(found) is Instance and (getter := special(run, found, "__get__")):
        return calls.call(run, getter, [instance or NONE, cls], {})
    return found


def special(run: Run, instance: Instance, name: str) -> Value | None:
    """A method that Python looks up on the class alone."""
    found = classes.lookup(run, instance.cls, name)
    return _bind(run, found, instance, instance.cls) if found else None


def has(run: Run, owner: Value, name: str) -> Guard:
    if type(owner) is Choice:
        return conditions.over(run, owner, lambda option: has(run, option, name))
    if type(owner) is Instance:
        own = split_missing(run, owner.attributes.get(name, MISSING))[0]
        if own == ALWAYS or classes.lookup(run, owner.cls, name):
            return ALWAYS
        vague = owner.open or owner.cls.opaque or classes.lookup(run, owner.cls, "__getattr__")
        return run.logic.either(own, run.condition((owner, "has", name)) if vague else NEVER)
    if type(owner) is Mapping and owner.is_dotted and not run.python.method(owner, name):
        return containers.has_key(run, owner, Const(name))
    if type(owner) is External:
        return run.condition((owner.name, name)) if type(get(run, owner, name)) is External else ALWAYS
    if type(owner) is not Unknown and _known(run, owner, name):
        return ALWAYS
    return run.condition((owner, "has", name)) if isinstance(owner, (Unknown, Foreign, Function)) else NEVER


def assign(run: Run, owner: Value, name: str, value: Value) -> None:
    """`owner.name = value`. A class's own `__setattr__` is run for tensors alone, since settings are many."""
    hook = classes.lookup(run, owner.cls, "__setattr__") if type(owner) is Instance and not owner.cls.record else None
    if hook and (type(hook) is Native or (type(hook) is Function and run.library.holds_data([value]))):
        calls.call(run, hook, [owner, Const(name), value], {})
    else:
        put(run, owner, name, value)


def _plain_store(run: Run, arguments: Arguments, _: Keywords) -> Value:
    owner, key, value = (*arguments, NONE, NONE, NONE)[:3]
    if (name := string(key)) is not None:
        put(run, owner, name, value)
    elif type(owner) is Instance:
        owner.open = True
    return NONE


PLAIN_STORE = Native("__setattr__", _plain_store, binds=True)


def put(run: Run, owner: Value, name: str, value: Value) -> None:
    run.library.retained(value)
    if type(owner) is Mapping and owner.is_dotted:
        containers.set_entry(run, owner, Const(name), value)
    elif type(owner) is Instance and name == "__dict__":
        table = value.payload if type(value) is Instance else value
        owner.attributes = table.entries if type(table) is Mapping else {}  # type: ignore[assignment]
        owner.open |= type(table) is not Mapping or table.open
    elif type(owner) is Instance and name == "__class__" and type(value) is Class:
        owner.cls = value if run.logic.implies(owner.born, run.guard) else owner.cls
    elif type(owner) is Instance:
        note_store(run, owner.time, value)
        found = classes.lookup(run, owner.cls, name) if owner.attributes.get(name, MISSING) is MISSING else None
        setter = special(run, found, "__set__") if type(found) is Instance else getattr(found, "setter", None)
        if setter is not None:
            calls.call(run, setter, [owner, value], {})
        else:
            owner.attributes[name] = overwrite(run, owner.attributes.get(name, MISSING), value, owner.born)
        if isinstance(value, Foreign):
            run.library.set_attribute(owner, name, value)
    elif type(owner) is Choice:
        each(run, owner, lambda option: put(run, option, name, value) or NONE)  # type: ignore[func-returns-value]
    elif type(owner) is Unknown:
        note_store(run, owner.site.frame.time if owner.site else 0, value)
        owner.members[name] = overwrite(run, owner.member(name), value, ALWAYS)
        run.library.set_attribute(owner, name, value)
        run.library.stored_out_of_sight(owner, value)
    elif isinstance(owner, Foreign):
        owner.set_attribute(run, name, value)
    elif type(owner) is Module:
        imports.patch(run, owner, name, value)
    elif type(owner) is Function:
        owner.attributes[name] = value
    elif type(owner) is External and value is not MISSING and not _wraps(value, get(run, owner, name)):
        patches.patch_external(run, owner.name, name, value)
    elif type(owner) is Class and not _wraps(value, old := classes.lookup(run, owner, name)):
        patches.patch_class(run, owner, name, old, value)


def _wraps(value: Value, method: Value | None) -> bool:
    """Whether a call without source made it of the method. Like a decorator, that is taken to leave it as it is."""
    call = value.site if type(value) is Unknown and isinstance(method, (Class, Function, Native)) else None
    given = call.given() if call else ()
    return any(each is method or (getattr(each, "site", call) is not call and _wraps(each, method)) for each in given)
