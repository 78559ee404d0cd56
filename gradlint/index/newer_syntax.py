"""The summary of a file that only LibCST can parse: each of its definitions may do anything."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.index.summary import Scope, Site, Summary
from gradlint.model.findings import Span
from gradlint.source import ir
from gradlint.source.document import Document
from gradlint.source.module import ParsedModule


def summarize_blindly(document: Document) -> Summary:
    module = ParsedModule(document, None)
    found = (node for node in ir.walk(module.body.statements) if type(node) is ir.Import)
    imports = tuple(each.names for each in found)
    whole = Span(document.path, 1, 0, document.text.count("\n") + 1, 0)
    return Summary(None, (_scope("", "program", module.body, whole), *_scopes(module, module.body)), imports)


def _scopes(module: ParsedModule, body: ir.Body) -> Iterator[Scope]:
    for definition in body.definitions:
        if isinstance(definition, ir.Class):
            yield _scope(definition.key, "class", ir.Body(), module.span(definition), definition.bases)
            yield from _scopes(module, definition.body)
        elif definition.name != "<lambda>":
            kind = "function" if body is module.body else "method"
            yield _scope(definition.key, kind, definition.body, module.span(definition))


def _scope(key: str, kind: str, body: ir.Body, span: Span, bases: tuple[ir.Expression, ...] = ()) -> Scope:
    nodes = ir.walk(body.statements)
    inherited = tuple(map(ir.dotted, bases))
    names = tuple(dict.fromkeys([*filter(None, map(ir.dotted, nodes)), *inherited]))
    attributes = tuple(dict.fromkeys(node.name for node in nodes if type(node) is ir.Attribute))
    return Scope(
        key,
        kind,  # type: ignore[arg-type]
        span.line,
        span.end_line,
        (Site(span, "layer"),) if nodes else (),
        names=names,
        own=attributes,
        attributes=attributes,
        bases=inherited,
        shows_tensors=True,
        changes=True,
        returned=("",),
        acts=True,
    )
