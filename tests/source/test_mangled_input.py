"""Whatever the bytes, the readers give a document or a SourceError, and an edit never does more than it says."""

import ast
import json
import os
import re
import warnings
from contextlib import suppress

import libcst as cst
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradlint
from gradlint.source.document import SourceError, TextEdit, document_from_bytes, document_from_text
from gradlint.source.parse import parse
from gradlint.source.positions import Positions

seeded = settings(
    max_examples=int(os.environ.get("GRADLINT_MANGLED_EXAMPLES", 300)), derandomize=True, deadline=None, database=None
)

SOURCE = '''\
# A model, café.
import torch

@decorated
class Net(torch.nn.Module):
    """Text."""

    def forward(self, x, *rest):
        y: int = f"{x!r:>{3}} é" 'b'
        if x:
            x += g(1,  # why
                   [a for a, b in rest])
        elif y: x = lambda a, b: \\
            a
        return x
last = Net()
saved = torch.ones(1, requires_grad=True).exp()
saved += 1
saved.backward()
'''
PIECES = [
    *"()[]{}'\"\\\n\r\t\f#%!?:;,= \0\x1a\ufeff\u2028é😀",
    *("'''", '"""', 'f"', "f'{", "\\\n", "\r\n", "    ", "\n%%time\n", "\n!ls\n", "\n(a): int\n", "lambda ", " for "),
    *("# coding: latin-1\n", "# coding: utf-7\n", "# coding: idna\n", "# coding: shift_jis\n", "\\ud800", "print 1"),
]
pieces = st.sampled_from(PIECES)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["code", "python", "x = 1", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["cells", "cell_type", "source", "metadata", "kernelspec", "language"]), inner
        )
    ),
    max_leaves=8,
)


@st.composite
def mangled(draw, original, insertions):
    for _ in range(draw(st.integers(0, 3))):
        starts = [0, *(at + 1 for at in range(len(original)) if original[at : at + 1] in ("\n", b"\n"))]
        at = draw(st.integers(0, len(original)) | st.sampled_from(starts))
        original = original[:at] + draw(insertions) + original[at + draw(st.sampled_from([0, 0, 0, 1, 5, 1000])) :]
    return original


def mangled_bytes(text):
    return mangled(text.encode(), pieces.map(str.encode) | st.binary(max_size=3))


@st.composite
def notebooks(draw):
    sources = draw(st.lists(mangled(SOURCE, pieces) | mangled("%time a = 1\nb = !ls\nb?", pieces), max_size=3))
    cells = [{"cell_type": "code", "source": draw(st.sampled_from([s, s.splitlines(True)]))} for s in sources]
    book = {"cells": cells, "metadata": {"kept": "é"}}
    return json.dumps(book, indent=draw(st.sampled_from([None, 1])), ensure_ascii=draw(st.booleans()))


def read(path, data):
    try:
        return document_from_bytes(path, data)
    except SourceError as error:
        assert error.message.isprintable() and error.line >= 1 and error.column >= 0
        return None


def check(path, data):
    document = read(path, data)
    if document is None:
        return
    lines = document.text.split("\n")
    try:
        module = parse(document)
    except SourceError as error:
        assert error.message.isprintable() and 0 <= error.column <= len(lines[error.line - 1])
        assert document.locate(error.line)[1] >= 1
        assert not is_python(document.text)
        return
    positions = Positions(document, module)

    class Names(cst.CSTVisitor):
        def visit_Name(self, node):
            span = positions.span(node)
            assert lines[span.line - 1][span.column : span.end_column] == node.value

    module.visit(Names())


def is_python(text):
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError):
        warnings.simplefilter("ignore")
        return bool(ast.parse(text))
    return False


@seeded
@given(mangled_bytes(SOURCE) | st.lists(pieces, max_size=12).map("".join).map(str.encode))
def test_mangled_scripts(data):
    check("model.py", data)


@seeded
@given(mangled(SOURCE, pieces))
def test_the_linter_gives_gl001_exactly_where_the_reader_fails(tmp_path_factory, text):
    found = gradlint.check_source(text, tmp_path_factory.getbasetemp() / "mangled/source.py")
    try:
        document = document_from_text("source.py", text)
        parse(document)
    except SourceError as error:
        assert [(each.code, each.message) for each in found] == [("GL001", error.message)]
        return
    assert "GL001" not in [each.code for each in found]
    assert all(each.location.line <= document.text.count("\n") + 1 for each in found)


@seeded
@given(notebooks().map(str.encode) | notebooks().flatmap(mangled_bytes))
def test_mangled_notebooks(data):
    check("book.ipynb", data)


@seeded
@given(json_values | st.fixed_dictionaries({"cells": st.lists(json_values), "metadata": json_values}))
def test_json_of_the_wrong_shape(value):
    check("book.ipynb", json.dumps(value).encode())


@seeded
@given(
    st.tuples(st.just("a.py"), mangled_bytes(SOURCE)) | st.tuples(st.just("a.ipynb"), notebooks().map(str.encode)),
    st.data(),
)
def test_an_edit_is_made_exactly_or_refused(file, data):
    document = read(*file)
    if document is None:
        return
    start = data.draw(st.integers(0, len(document.text)))
    end = data.draw(st.integers(start, min(start + 30, len(document.text))))
    text = data.draw(st.sampled_from(["", "z", "z = 'é'\n", '\n"\\']))
    with suppress(SourceError):
        after = document.edited([TextEdit(start, end, text)])
        assert after.text == document.text[:start] + text + document.text[end:]
        if document.cells:
            old, new = json.loads(document.data), json.loads(after.data)
            assert old["metadata"] == new["metadata"]
            assert sum(a != b for a, b in zip(old["cells"], new["cells"], strict=True)) <= 2


def test_python_2_is_refused_in_plain_words():
    source = "try:\n    pass\nexcept Exception, error:\n    pass\n" + "pass\n" * 5 + "print 'done'\n"
    with pytest.raises(SourceError) as refusal:
        parse(document_from_text("/old.py", source))
    assert refusal.value.message.startswith("invalid syntax")
    assert not re.search("parser error|byte range", refusal.value.message)
