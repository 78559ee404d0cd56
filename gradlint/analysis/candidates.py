"""Finds, from syntax alone, what could be a write, and which definitions can reach one. The rest need no run."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.source import ir
from gradlint.source.imports import Location, Project, Unit
from gradlint.source.outline import last_name, root_name
from gradlint.torch_api import table

Definition = ir.Function | ir.Class
TRAINING_CALLS = frozenset({"backward", "step", "manual_backward", "grad"})
UNSEEN_WRITES = frozenset({"inference_mode", "load_state_dict"})
MAX_FILE_HOPS = 3
CALLED_IMPLICITLY = ("forward", "__call__")


def bodies(body: ir.Body) -> Iterator[ir.Body]:
    yield body
    for definition in body.definitions:
        yield from bodies(definition.body)


def is_tensor_subscript(target: ir.Expression) -> bool:
    index = target.index if type(target) is ir.Subscript else None
    items = index.items if type(index) is ir.Display else ()
    return any(type(item) is ir.Slice or (type(item) is ir.Constant and item.value in (None, ...)) for item in items)


def _may_store(store: ir.Assign | ir.Augmented) -> bool:
    if isinstance(store, ir.Augmented):
        value = store.value
        return not isinstance(value, (ir.Display, ir.Comprehension, ir.Formatted, ir.DictDisplay)) and not _is_text(
            value
        )
    targets = [part for t in store.targets for part in (t.items if type(t) is ir.Display else (t,))]
    return any(type(target) is ir.Subscript and not _is_text(target.index) for target in targets)


def _is_text(expression: ir.Expression) -> bool:
    return type(expression) is ir.Formatted or (type(expression) is ir.Constant and isinstance(expression.value, str))


def _is_false(expression: ir.Expression) -> bool:
    return type(expression) is ir.Constant and not expression.value


def is_writing_call(call: ir.Call) -> bool:
    name = last_name(call.function)
    if name.endswith("_") and not name.endswith("__") and name not in ("requires_grad_", "detach_"):
        return bool(table.operator(f"Tensor.{name}") or table.operator(f"F.{name}") or name.startswith("_foreach"))
    if any(key in ("inplace", "out", "max_norm") and not _is_false(value) for key, value in call.keywords):
        return True
    if call.arguments and not _is_false(last := call.arguments[-1]) and isinstance(last, (ir.Constant, ir.Name)):
        layer, function = table.layer(name), table.operator(f"F.{name}") if name.islower() else None
        names = layer.arguments if layer else function.parameters if function else ()
        return "inplace" in names[: len(call.arguments)]
    return False


def writes(body: ir.Body) -> list[ir.Assign | ir.Augmented | ir.Call]:
    """The possible writes in one scope."""
    return [*filter(_may_store, body.stores), *filter(is_writing_call, body.calls)]


def trains(body: ir.Body) -> bool:
    return any(last_name(call.function) in TRAINING_CALLS for call in body.calls)


def _writes_outward(function: ir.Function) -> bool:
    """Whether a function may write to what its caller gave it, or to a tensor that outlives the call."""
    signature, body = function.parts()
    for write in writes(body):
        if isinstance(write, ir.Call):
            target = write.function if last_name(write.function).endswith("_") else (*write.arguments, write)[0]
            if target is write or root_name(target) in signature.names:
                return True
        else:
            target = write.target if isinstance(write, ir.Augmented) else write.targets[0]
            is_state = signature.positional and root_name(target) == signature.positional[0].name == "self"
            if root_name(target) in signature.names and (not is_state or is_tensor_subscript(target)):
                return True
    return trains(body)


class Reach:
    """Another file's own writes are judged when that file is checked, so only those that reach outward count."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._own: dict[Definition, bool] = {}

    def holds_write(self, definition: Definition) -> bool:
        if definition not in self._own:
            self._own[definition] = any(
                writes(body) or trains(body) or UNSEEN_WRITES & body.attributes for body in bodies(definition.body)
            )
        return self._own[definition]

    def writing_methods(self) -> set[str]:
        """The names of the checked file's methods that hold a write."""
        classes = [d for d in self._project.main.body.definitions if isinstance(d, ir.Class)]
        return {member.name for cls in classes for member in cls.body.definitions if self.holds_write(member)}

    def reaches_write(self, start: ir.Body, names: set[str], through_classes: bool = True) -> bool:
        """Whether the definitions that these names of the checked file stand for can reach a write."""
        main = self._project.main
        used = {name for body in bodies(start) for name in body.attributes}
        pending = [(main, name, 0) for name in sorted(names)]
        seen = set(pending)
        while pending:
            unit, name, hops = pending.pop(0)
            for home, definition in self._definitions(unit, name, used, set()):
                if isinstance(definition, ir.Class) and not through_classes:
                    continue
                if home is main and self.holds_write(definition):
                    return True
                functions = self._relevant(definition, used) if home is not main else []
                if any(map(_writes_outward, functions)):
                    return True
                distance = hops + (home is not unit)
                scopes = [f.body for f in functions] if home is not main else [definition.body]
                mentioned = {name for scope in scopes for body in bodies(scope) for name in body.names}
                mentioned.update(filter(None, map(root_name, getattr(definition, "bases", ()))))
                found = [(home, name, distance) for name in sorted(mentioned) if distance < MAX_FILE_HOPS]
                pending += [item for item in found if item not in seen]
                seen.update(found)
        return False

    def _relevant(self, definition: Definition, used: set[str]) -> list[ir.Function]:
        if isinstance(definition, ir.Function):
            return [definition]
        methods = {member.name: member for member in definition.body.definitions if isinstance(member, ir.Function)}
        wanted = [name for name in methods if name in used or name in CALLED_IMPLICITLY]
        if any(name in CALLED_IMPLICITLY for name in wanted) and "__init__" in methods:
            wanted.append("__init__")
        elif "__init__" in wanted:
            wanted.remove("__init__")
        for name in wanted:
            wanted += sorted(
                other for other in methods[name].body.attributes if other in methods and other not in wanted
            )
        return [methods[name] for name in wanted]

    def _definitions(
        self, unit: Unit, name: str, used: set[str], seen: set[tuple[Unit, str]]
    ) -> Iterator[tuple[Unit, Definition]]:
        if (unit, name) in seen:
            return
        seen.add((unit, name))
        outline = unit.outline()
        for statement, _ in outline.binders.get(name, ()):
            if isinstance(statement, (ir.Function, ir.Class)):
                yield unit, statement
            elif isinstance(statement, ir.Import):
                location = self._project.resolve(unit.path, statement.module, statement.level)
                inner = self._project.submodule(location, statement.member) if location and statement.member else None
                if location and statement.member:
                    yield from self._members(location, [statement.member], used, seen)
                if module := inner if statement.member else location:
                    yield from self._members(module, sorted(used), used, seen)
            elif isinstance(statement, ir.Assign):
                for mentioned in _called_names(statement.value):
                    yield from self._definitions(unit, mentioned, used, seen)
        if name not in outline.binders and unit is self._project.main:
            for star in outline.stars:
                if location := self._project.resolve(unit.path, star.module, star.level):
                    yield from self._members(location, [name], used, seen)

    def _members(
        self, location: Location, names: list[str], used: set[str], seen: set[tuple[Unit, str]]
    ) -> Iterator[tuple[Unit, Definition]]:
        document = self._project.document(location.file) if location.file else None
        names = [name for name in names if document and name in document.text]
        if document and names and (unit := self._project.unit(document.path)):
            for name in names:
                yield from self._definitions(unit, name, used, seen)


def _called_names(expression: ir.Expression) -> Iterator[str]:
    """The classes and functions that a global's value is built from."""
    if type(expression) is ir.Call:
        yield root_name(expression) or ""
        for argument in expression.arguments:
            yield from _called_names(argument)
    elif type(expression) is ir.Display:
        for item in expression.items[:16]:
            yield from _called_names(item)
    elif type(expression) is ir.DictDisplay:
        for _, item in expression.pairs[:16]:
            yield from _called_names(item)
    elif type(expression) is ir.Name:
        yield expression.name
