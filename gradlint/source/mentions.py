"""The names that a definition uses, taken from its text where it has not been parsed."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gradlint.source import ir

Path = tuple[str, ...]
_DOTTED = re.compile(r"def \w+|(\.?[^\W\d][\w.\x80-\U0010ffff]*)(=(?!=)| *[(\[])?")


def bodies(body: ir.Body) -> Iterator[ir.Body]:
    yield body
    for definition in body.definitions:
        yield from bodies(definition.body)


def path_of(head: ir.Expression) -> Path:
    """`("a", "b")` for `a.b` and for `a.b[key]`. What does not start from a name starts with an empty one."""
    if type(head) is ir.Attribute:
        return (*path_of(head.value), head.name)
    if type(head) is ir.Subscript:
        return path_of(head.value)
    return (head.name,) if type(head) is ir.Name else ("",)


def mentions(definition: ir.Function | ir.Class) -> ir.Mentions:
    if definition.mentions is None:
        definition.mentions = _of_text(definition, definition.code) if definition.code else _of_tree(definition)
    return definition.mentions


def _of_text(definition: ir.Function | ir.Class, code: ir.Code) -> ir.Mentions:
    found = ir.Mentions(set(), set(), set())
    for dotted, following in set(_DOTTED.findall(code.body)):
        path = tuple(dotted.split("."))
        if following != "=" or len(path) > 1:
            found.names.add(path[0])
            found.attributes.update(path[1:])
        if following not in ("", "="):
            found.called.add(path)
    for dotted, following in _DOTTED.findall(code.heading):
        found.names.add(dotted.partition(".")[0])
        if isinstance(definition, ir.Class) or (following == "(" and not code.heading.startswith("@")):
            found.called.add(tuple(dotted.split(".")))
    return found


def _of_tree(definition: ir.Function | ir.Class) -> ir.Mentions:
    scopes = list(bodies(definition.body))
    bases = {path_of(base) for base in definition.heading.bases}
    return ir.Mentions(
        {name for body in scopes for name in body.names} | {path[0] for path in bases},
        {name for body in scopes for name in body.attributes},
        {path_of(call.function) for body in scopes for call in body.calls} | bases,
    )


def callees(definition: ir.Function | ir.Class) -> set[str]:
    return {path[-1] for path in mentions(definition).called}
