"""Every edit of a project's library that a codemod makes, whether or not a rule would propose it.

The analyser's runs veto many wrong edits first, but only on the paths that they meet. That hides holes in the proofs.
"""

import os
import re
from contextlib import suppress

import libcst as cst

from gradlint.fixes.codemods import Views, edits_for
from gradlint.fixes.tree import Refusal, Tree, callee, dotted, keyword
from gradlint.model.findings import Change, Repair, Span
from gradlint.source.document import document_from_text
from gradlint.source.text import place
from tests.fixes.project_soundness import FOLDER, difference, run


def codemods_for(tree, node):
    if not tree.enclosing(node, cst.FunctionDef):
        return
    is_call, parent = isinstance(node, cst.Call), tree.parent(node)
    is_flagged = is_call and keyword(node, "inplace")
    if is_flagged and dotted(node.func).startswith("nn."):
        yield "layer-out-of-place"
    elif is_flagged or isinstance(node, cst.AugAssign) or (is_call and re.search("[^_]_$", callee(node))):
        yield from ("out-of-place", "write-to-copy")
    elif isinstance(node, cst.Assign) and isinstance(node.targets[0].target, cst.Subscript):
        yield "write-to-copy"
    is_operand = isinstance(parent, cst.Arg | cst.BinaryOperation | cst.Assign | cst.Return)
    is_operand |= isinstance(parent, cst.AugAssign) and parent.value is node
    if is_operand and isinstance(node, cst.Name | cst.Attribute | cst.Subscript | cst.Call):
        yield "clone"


def edited_libraries(files, *, safe):
    documents = {name: document_from_text(os.path.join(FOLDER, f"{name}.py"), text) for name, text in files.items()}
    by_path, library = {each.path: each for each in documents.values()}, documents["library"]
    tree, views = Tree(library), Views(by_path.__getitem__, lambda path: by_path)
    for node in tree.nodes[1:]:
        for codemod in codemods_for(tree, node):
            start, end = tree.bounds(node)
            span = Span(library.path, *place(tree.text, start), *place(tree.text, end))
            with suppress(Refusal):
                yield library.edited(edits_for(Repair((Change(codemod, span),), safe), views)[library.path]).text


def harms(files, script, *, safe):
    """Each edited library with which a working script computes something else, after the place where it differs."""
    before = run(files, script)
    assert not isinstance(before, Exception), before
    for library in edited_libraries(files, safe=safe):
        if path := difference(before, run(files | {"library": library}, script)):
            yield f"{path}\n{library}"
