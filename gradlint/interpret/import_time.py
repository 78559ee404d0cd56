"""Which statements at the top of a module bear on a name, beside those that bind it. The index tells."""

from __future__ import annotations

import math
from functools import partial

from gradlint.index import effects
from gradlint.index.call_graph import Place
from gradlint.index.summary import Scope
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import External, Mapping, Sequence, Unknown, Value
from gradlint.source import ir
from gradlint.source.bindings import Binder, Outline, call_of, is_variable, last_name, root_name
from gradlint.source.bounds import Imported

SWITCH = "set_grad_enabled"
Act = tuple[Binder, str | None]
"""A statement that changes something outside its module, and the imported name through which it does, if any."""


def edits(run: Run, frame: Frame, name: str) -> list[Binder]:
    """The statements that may change a name's object once it is bound."""
    outline = frame.pending
    assert outline
    found = outline.edits.get(name, [])
    first = outline.binders[name][0]
    is_untouched = isinstance(first.statement, ir.Function) or (
        _is_import(first) and not may_patch(run, frame.unit.path)
    )
    calls = [] if is_untouched else outline.calls
    return found + [each for each in calls if each.position > first.position and _configures(run, frame, each, name)]


def by_attribute(run: Run, frame: Frame, name: str, found: list[Binder]) -> dict[str, list[Binder]]:
    """The edits of a class, if each can wait for the attribute that it assigns. Most concern docs and exports."""
    groups: dict[str, list[Binder]] = {}
    for edit in found:
        targets = edit.statement.targets if type(edit.statement) is ir.Assign else ()
        path = ir.dotted(targets[0]).split(".") if len(targets) == 1 else []
        if not path[1:] or made_from(run, frame, name, edit.position):
            return {}
        groups.setdefault(path[1], []).append(edit)
    return groups


def made_from(run: Run, frame: Frame, name: str, before: int) -> list[str]:
    """The variables that are computed from a name before an edit, as the saved original of a method is."""
    summary = run.graph.summary(frame.unit.path)
    users = (summary.scopes[at] for at in summary.using.get(name, ()))
    variables = (each.name for each in users if each.key.startswith("=") and _uses(each, name))
    return [each for each in variables if _position(frame, name) < _position(frame, each) < before]


def edited_sources(run: Run, frame: Frame, name: str) -> list[str]:
    """The earlier names from which a variable is computed, and that are edited afterwards."""
    outline = frame.pending
    assert outline
    if not (outline.edits or outline.calls) or not is_variable(outline, name):
        return []
    scope, position = run.graph.summary(frame.unit.path).by_key.get(f"={name}"), _position(frame, name)
    sources = dict.fromkeys(each.partition(".")[0] for each in (scope.names if scope else ()))
    earlier = (each for each in sources if 0 < _position(frame, each) < position)
    return [each for each in earlier if any(edit.position > position for edit in edits(run, frame, each))]


def _position(frame: Frame, name: str) -> int:
    """Of the statement that first binds a name; 0 if none does."""
    binders = frame.pending.binders.get(name) if frame.pending else None
    return binders[0].position if binders else 0


def _configures(run: Run, frame: Frame, statement: Binder, name: str) -> bool:
    """Whether a helper that runs no model is handed a variable, or itself names it or a class."""
    call = call_of(statement.statement)
    assert call and frame.pending
    is_handed = any(ir.dotted(each) == name for each in (*call.arguments, *(value for _, value in call.keywords)))
    if is_handed and is_variable(frame.pending, name):  # a class that is handed over is being registered
        helpers = run.graph.places(frame.unit.path, [ir.dotted(call.function)])
    else:
        own = run.graph.summary(frame.unit.path).members.get("", {}).get(ir.dotted(call.function), ())
        helpers = [Place(frame.unit.path, each.key) for each in own if each.changes and _uses(each, name)]
    return any(effects.only_configures(run.graph, each) for each in helpers)


def _uses(scope: Scope, name: str) -> bool:
    return name in scope.globals or any(each.partition(".")[0] == name for each in scope.names)


def is_followed(edit: ir.Statement, name: str, edited: Value | None) -> bool:
    """What is stored into an unknown object may be no more than a default, for a file to override."""
    if edited is None or isinstance(edited, (External, Unknown)):
        return type(edited) is External and type(edit) is ir.Assign
    call = call_of(edit)
    is_method = call is not None and root_name(call) == name
    return not is_method or isinstance(edited, (Mapping, Sequence))  # another object's method may do anything


def later_star(run: Run, frame: Frame, name: str) -> ir.Import | None:
    """A star import that binds a name again, as `from local_settings import *` does."""
    assert frame.pending
    last = frame.pending.binders[name][-1].position
    for star in (each for each, position in reversed(frame.pending.stars.items()) if position >= last):
        is_near = run.project.may_define(frame.unit.path, name)(star.module)
        location = run.project.resolve(frame.unit.path, star.module, star.level) if is_near else None
        path = location.file if location else None
        if path and not run.project.is_installed(path) and _offers(run, path, name):
            return star
    return None


def _offers(run: Run, path: str, name: str) -> bool:
    """Whether a module itself defines a name, and hands it to a star import."""
    document = run.project.document(path)
    if not document or name.startswith("_") or name in run.graph.summary(path).bindings or name not in document.text:
        return False
    binders = unit.outline().binders if (unit := run.project.unit(path)) else {}
    return name in binders and "__all__" not in binders


def may_patch(run: Run, path: str) -> bool:
    """Whether a file's top level stores into some object, itself or through a function of its own."""
    summary = run.graph.summary(path)
    helpers = (each for name in summary.scopes[0].called for each in summary.members.get("", {}).get(name, ()))
    return any(each.stored_outside for each in (summary.scopes[0], *helpers))


def may_act(run: Run, path: str) -> bool:
    return may_patch(run, path) or _switches_mode(run, path)


def _switches_mode(run: Run, path: str) -> bool:
    """Whether the file's top level sets the grad mode, and none of its functions does."""
    return run.graph.summary(path).using.get(SWITCH) == [0]


def acts_of(run: Run, frame: Frame, again: bool) -> list[Act]:
    """A module's stores into what it has imported, in order. Those into a name that has its value have been made."""
    outline, path = frame.pending, frame.unit.path
    assert outline and frame.resolved is not None
    imports = {name: edits(run, frame, name) for name, own in outline.binders.items() if any(map(_is_import, own))}
    starred = {name: found for name, found in outline.edits.items() if name not in outline.binders and outline.stars}
    due: dict[Binder, str | None] = {}
    for name, found in (imports | starred).items() if may_patch(run, path) else ():
        due |= dict.fromkeys(found if again or name not in frame.resolved else (), name)
    if _switches_mode(run, path):
        calls = sum(type(each) is ir.Call and last_name(each) == SWITCH for each in ir.walk(frame.unit.body.statements))
        switches = [each for each in outline.calls if (call := call_of(each.statement)) and last_name(call) == SWITCH]
        due |= dict.fromkeys(switches if len(switches) == calls else ())
    return sorted(due.items(), key=lambda act: act[0].position)


def position_of(outline: Outline, imported: Imported | None) -> float:
    """None stands for the module's end."""
    binder = binder_of(outline, imported) if imported else None
    return binder.position if binder else 0 if imported else math.inf


def binder_of(outline: Outline, imported: Imported) -> Binder | None:
    stars = (Binder(star, (), position + 1) for star, position in outline.stars.items())
    found = (*outline.binders.get(imported.bound, ()), *stars)
    return next(
        (each for each in found if type(each.statement) is ir.Import and each.statement.names == imported), None
    )


def aliases(run: Run, frame: Frame, name: str) -> list[str]:
    """The names of an object that has several, as after `cfg = _C`, if the module goes on to change it."""
    outline = frame.pending
    assert outline
    if not outline.changed or frame.cls or not is_variable(outline, name):
        return []
    if name in outline.aliases:
        return outline.aliases[name]
    summary, names = run.graph.summary(frame.unit.path), [name]
    for each in names:
        users = (summary.scopes[at] for at in summary.using.get(each, ()))
        linked = [user.name for user in users if _original(outline, user) == each]
        linked += filter(None, [_original(outline, summary.by_key.get(f"={each}"))])
        names += [other for other in dict.fromkeys(linked) if other not in names]
    is_shared = names[1:] and outline.rebound.isdisjoint(names) and not outline.changed.isdisjoint(names)
    outline.aliases |= dict.fromkeys(names, sorted(names, key=partial(_position, frame)) if is_shared else [])
    return outline.aliases[name]


def _original(outline: Outline, scope: Scope | None) -> str | None:
    """The variable for which one is just another name."""
    if not scope or not scope.key.startswith("=") or len(scope.names) != 1 or not is_variable(outline, scope.names[0]):
        return None
    statement = outline.binders[scope.name][0].statement if scope.name in outline.binders else None
    value = statement.value if isinstance(statement, (ir.Assign, ir.Declare)) else None
    return scope.names[0] if type(value.lower() if type(value) is ir.Postponed else value) is ir.Name else None


def _is_import(binder: Binder) -> bool:
    return type(binder.statement) is ir.Import
