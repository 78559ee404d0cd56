"""The codemods by name, and the text edits that a repair comes to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import libcst as cst

from gradlint.fixes import copies, intent, layer_proof, out_of_place, proofs
from gradlint.fixes.aliases.project import Project
from gradlint.fixes.aliases.sharing import Aliases
from gradlint.fixes.tree import Refusal, Tree, Unproven
from gradlint.model.findings import Repair
from gradlint.model.limits import LIMITS
from gradlint.source.document import Document, SourceError, TextEdit
from gradlint.source.parse import room_for_trees

Edits = dict[str, list[TextEdit]]
"""By path, in order."""


def _guess(aliases: Aliases, tree: Tree, node: cst.CSTNode) -> None:
    raise Unproven("it needs the author's intent")


class Codemod(NamedTuple):
    edit: Callable[[Aliases, Tree, cst.CSTNode], list[TextEdit]]
    """Raises Refusal."""
    prove: Callable[[Aliases, Tree, cst.CSTNode], None] = _guess
    """Raises Unproven."""


CODEMODS: dict[str, Codemod] = {
    "out-of-place": Codemod(out_of_place.out_of_place, proofs.out_of_place),
    "layer-out-of-place": Codemod(out_of_place.layer_out_of_place, layer_proof.layer_out_of_place),
    "clone": Codemod(copies.clone, proofs.clone),
    "write-to-copy": Codemod(copies.write_to_copy, proofs.write_to_copy),
    "copy-result": Codemod(copies.copy_result, proofs.copy_result),
    "result-only": Codemod(out_of_place.result_only),
    "layer-result-only": Codemod(out_of_place.layer_result_only),
    "no-grad": Codemod(intent.no_grad),
    **{
        f"detach-{holder}{'-or-none' * may_be_none}": Codemod(partial(intent.detach, holder, may_be_none))
        for holder in ("tensor", "tuple", "list")
        for may_be_none in (False, True)
    },
    "detach-target": Codemod(intent.detach_target),
    "retain-graph": Codemod(intent.retain_graph),
}


class Views:
    """The alias analysis of one state of the project, for each file that is edited."""

    def __init__(self, read: Callable[[str], Document], neighbours: Callable[[str], Iterable[str]]) -> None:
        self._read, self._neighbours = read, neighbours
        self._made: dict[tuple[str, bool], Aliases] = {}

    def of(self, path: str, *, is_alone: bool) -> Aliases:
        """A guess needs no proof, and so no other file."""
        if (path, is_alone) not in self._made:
            paths = {path, *(() if is_alone else self._neighbours(path))}
            if len(paths) > LIMITS.neighbours:
                raise Unproven("too much of the project has a say")
            self._made[path, is_alone] = Aliases(Project(paths, self._read))
        return self._made[path, is_alone]


def edits_for(repair: Repair, views: Views) -> Edits:
    """Raises Refusal if any of the repair's changes cannot be made, or if it claims to be safe and that is unproven."""
    parts = []
    for change in repair.changes:
        codemod = CODEMODS[change.codemod]
        try:
            with room_for_trees():
                aliases = views.of(change.span.path, is_alone=not repair.safe)
                if repair.safe and aliases.project.watches_operators():
                    raise Unproven("the project watches torch's operators, and so may see any write")
                aliases.renew_budget()
                tree = aliases.project.tree(change.span.path)
                node = tree.node_at(change.span)
                parts.append({change.span.path: codemod.edit(aliases, tree, node)})
                if repair.safe:
                    _prove_unprinted(tree, node)
                    codemod.prove(aliases, tree, node)
        except SourceError as error:
            raise Refusal(error.message) from error
    return combined(parts)


def _prove_unprinted(tree: Tree, node: cst.CSTNode) -> None:
    if any(isinstance(outer, cst.FormattedStringExpression) and outer.equal for outer in tree.ancestors(node)):
        raise Unproven("an f-string with `=` shows that code as text")


def combined(parts: Iterable[Edits]) -> Edits:
    """All the edits as one set. Those that two parts share, such as an import, count once."""
    found: dict[str, list[TextEdit]] = {}
    for edits in parts:
        for path, some in edits.items():
            known = found.setdefault(path, [])
            known += [edit for edit in some if edit not in known or _is_bracket(edit)]
    for some in found.values():
        # The sort is stable: insertions at one offset keep the order in which their codemod gave them.
        some.sort(key=lambda edit: (edit.start, edit.end))
        if any(first.end > second.start for first, second in pairwise(some)):
            raise Refusal("its changes overlap")
    return {path: _joined(some) for path, some in found.items()}


def _is_bracket(edit: TextEdit) -> bool:
    return edit.text.count("(") != edit.text.count(")")


def _joined(edits: list[TextEdit]) -> list[TextEdit]:
    """Make one edit of those that touch, so that their order is fixed."""
    joined: list[TextEdit] = []
    for edit in edits:
        if joined and joined[-1].end == edit.start:
            last = joined.pop()
            edit = TextEdit(last.start, edit.end, last.text + edit.text)
        joined.append(edit)
    return joined
