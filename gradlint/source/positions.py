"""Where a node lies in its document."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from gradlint.findings import Span
from gradlint.source.document import Document


class Positions:
    def __init__(self, document: Document, module: cst.Module) -> None:
        self._document = document
        self._module = module

    @cached_property
    def _ranges(self) -> Mapping[cst.CSTNode, CodeRange]:
        return MetadataWrapper(self._module, unsafe_skip_copy=True).resolve(PositionProvider)

    def span(self, node: cst.CSTNode) -> Span:
        found = self._ranges[node]
        return Span(self._document.path, found.start.line, found.start.column, found.end.line, found.end.column)
