"""Chooses a file's entry points. Real callers beat assumptions, so the order matters."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.analysis import candidates, entries
from gradlint.analysis.candidates import Reach
from gradlint.analysis.ledger import Ledger
from gradlint.source import ir
from gradlint.source.imports import Project
from gradlint.source.outline import is_main_test, last_name, root_name

ALWAYS_ENTERED = ("forward", "__call__", "training_step")


def run_entries(project: Project, every_public: bool) -> Ledger:
    """With `every_public`, functions that hold a write also run on unknown arguments, for what they do to those."""
    ledger, reach, body = Ledger(), Reach(project), project.main.body
    judged: set[ir.Function] = set()
    if _is_program(body, reach) and entries.run_top_level(project, ledger):
        judged = set(ledger.entered)
    binders = [binder for found in project.main.outline().binders.values() for binder in found]
    top = {binder.statement for binder in binders}
    definitions = [definition for definition in body.definitions if definition in top]
    classes = [d for d in definitions if isinstance(d, ir.Class) and _class_reaches_write(d, reach)]
    functions = [d for d in definitions if isinstance(d, ir.Function)]
    if not classes and not any(_function_reaches_write(function, reach) for function in functions):
        return ledger
    mentioned = {name for scope in candidates.bodies(body) for name in scope.names | scope.attributes}

    def is_left_over(function: ir.Function) -> bool:
        return function not in ledger.entered and reach.holds_write(function)

    def is_probed(function: ir.Function) -> bool:
        return every_public and entries.is_public(function.name) and reach.holds_write(function)

    for cls in classes:
        if chosen := _first_methods(cls, mentioned, judged, ledger, reach):
            entries.run_class(project, ledger, cls, lambda: ((name, True) for name in chosen if name))
    for function in functions:
        if function.name not in mentioned and function not in judged and _function_reaches_write(function, reach):
            entries.run_function(project, ledger, function)
    for definition in sorted(definitions, key=lambda d: _is_mentioned_by_writer(d, definitions, reach)):
        if isinstance(definition, ir.Function):
            if is_left_over(definition) or is_probed(definition):
                entries.run_function(project, ledger, definition, judge=definition not in ledger.entered)
        elif methods := [m for m in _methods(definition) if is_left_over(m) or (is_probed(m) and m.name != "__init__")]:
            entries.run_class(project, ledger, definition, lambda: _remaining(methods, ledger, every_public))
    return ledger


def _remaining(methods: list[ir.Function], ledger: Ledger, every_public: bool) -> Iterator[tuple[str, bool]]:
    called = {name for method in methods for name in method.body.attributes}
    for method in sorted(methods, key=lambda method: method.name in called):
        if method.name != "__init__" and (method not in ledger.entered or every_public):
            yield method.name, method not in ledger.entered


def _is_mentioned_by_writer(
    definition: candidates.Definition, others: list[candidates.Definition], reach: Reach
) -> bool:
    """Callers go first, so that their helpers are judged through them."""
    return (
        isinstance(definition, ir.Function)
        and reach.holds_write(definition)
        and any(definition.name in other.body.names for other in others if other is not definition)
    )


def _methods(cls: ir.Class) -> list[ir.Function]:
    return [member for member in cls.body.definitions if isinstance(member, ir.Function) and member.name != "<lambda>"]


def _first_methods(
    cls: ir.Class, mentioned: set[str], judged: set[ir.Function], ledger: Ledger, reach: Reach
) -> list[str]:
    """The methods that only outsiders call. An empty name stands for running the constructor alone."""
    methods = {method.name: method for method in _methods(cls)}
    constructor = methods.get("__init__")
    chosen = [
        name
        for name, method in methods.items()
        if method not in judged
        and name != "__init__"
        and (name in ALWAYS_ENTERED or (name not in mentioned and _method_reaches_write(method, methods, reach)))
    ]
    if "forward" not in methods and cls.bases and constructor is not None and constructor not in judged:
        chosen.append("forward")  # an inherited one, which this constructor configures
    return chosen or ([""] if constructor and constructor not in ledger.entered and reach.holds_write(cls) else [])


def _is_program(body: ir.Body, reach: Reach) -> bool:
    if any(isinstance(s, ir.If) and is_main_test(s.test) for s in body.statements):
        return True
    if candidates.trains(body) or (any(candidates.writes(body)) and _acts(body)):
        return True
    called = {root_name(call) or "" for call in body.calls}
    return _acts(body) and reach.reaches_write(body, called)


def _acts(body: ir.Body) -> bool:
    """Whether a top level does more than define things."""
    return any(isinstance(s, (ir.Evaluate, ir.For, ir.While, ir.With, ir.Augmented)) for s in body.statements) or any(
        candidates.writes(body)
    )


def _names(definition: candidates.Definition) -> set[str]:
    return {name for body in candidates.bodies(definition.body) for name in body.names}


def _class_reaches_write(cls: ir.Class, reach: Reach) -> bool:
    bases = {root_name(base) or "" for base in cls.bases}
    return reach.holds_write(cls) or reach.reaches_write(cls.body, _names(cls) | bases)


def _function_reaches_write(function: ir.Function, reach: Reach) -> bool:
    """A class counts only where it is built on the spot: handing it to a factory adds nothing to its own run."""
    if reach.holds_write(function) or reach.reaches_write(function.body, _names(function), through_classes=False):
        return True
    built = {last_name(call.function) for call in function.body.calls if type(call.function) is ir.Name}
    return reach.reaches_write(function.body, {name for name in built if name[:1].isupper()})


def _method_reaches_write(method: ir.Function, siblings: dict[str, ir.Function], reach: Reach) -> bool:
    found = [method]
    for current in found:
        found += [m for name, m in siblings.items() if name in current.body.attributes and m not in found]
    if any(reach.holds_write(m) or reach.reaches_write(m.body, _names(m), through_classes=False) for m in found):
        return True
    return any(
        type(call.function) is ir.Attribute and call.function.name in reach.writing_methods()
        for m in found
        for call in m.body.calls
    )
