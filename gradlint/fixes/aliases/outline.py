"""What a file names, stores and hides, from a quick walk that tells whether it is worth parsing with LibCST."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from gradlint.fixes.aliases.reflection import CHILDREN, DESCENDANTS, HOOK_METHODS, SETTERS, TABLES
from gradlint.fixes.aliases.reordering import methods_on_reordered
from gradlint.fixes.tree import words
from gradlint.source.document import Document

ANY_NAME = "*"
"""Stands for the name in `setattr(other, name, value)` and `getattr(module, name)`."""
ANY_GLOBAL = "*.*"
"""Stands for it in `setattr(module, name, value)`."""
ADDING_METHODS = frozenset({"append", "appendleft", "extend", "insert", "add_module", "update", "setdefault"})
LISTINGS = (*CHILDREN, *DESCENDANTS)

_READING_BY_NAME = ("attrgetter", "methodcaller", "__getattr__", "__getattribute__")
_COLLECTED = (ast.GeneratorExp, ast.ListComp, ast.DictComp, ast.List)
"""What `type(batch)(...)` rebuilds a container from."""
_STORING_ALL = ("setattr", "exec", "new_class")
_INTERCEPTING = words("__torch_dispatch__ __torch_function__")
_TRACING = words("create_feature_extractor make_fx prepare_fx prepare_qat_fx symbolic_trace")
_OF_FX = words("GraphModule Interpreter Tracer")
_KIND_OF_NODE = re.compile(r"""["']call_(function|method|module)["']""")
"""What code that walks such a graph tests its nodes for, wherever it has the graph from."""


@dataclass(frozen=True)
class Outline:
    names: frozenset[str]
    """Variables, imports, keywords, and the attributes of anything but `self`."""
    stored: frozenset[str]
    """The attributes of anything but `self` that are assigned or added to."""
    functions: frozenset[str]
    fields: frozenset[str]
    """The attributes that are assigned on `self` or declared in a class."""
    edits_listed_layers: bool
    """A loop over a model's layers assigns or deletes an item of one."""
    watches_operators: bool
    """It intercepts torch's operators, or gets them as a graph, and so can keep any tensor that a model computes."""
    methods_on_reordered: frozenset[str]
    hidden_reads: frozenset[str]
    """The members that it may read, of any object, by reflection that the analysis does not follow."""
    hidden_stores: frozenset[str]
    """Likewise, those that it may replace."""


@lru_cache(maxsize=4096)
def outline_of(document: Document) -> Outline | None:
    """None if this Python cannot parse the file."""
    try:
        module = ast.parse(document.text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    names, stored, imported, searched = set(), set(), {"globals"}, set()
    functions, fields, patched = set(), set(), set()
    _rename_free_selves(module)
    for node in ast.walk(module):
        changed: ast.AST | None = None
        if access := _access(node):
            owner, key, is_store = access
            if is_store and not _is_self(owner):
                stored.add(ANY_NAME)
                patched.update([ast.unparse(owner).partition(".")[0]] if _spelled(key) == ANY_NAME else [])
            elif isinstance(key, ast.Constant):
                names.add(str(key.value).rpartition(".")[2])
            else:
                searched.add(ast.unparse(owner).partition(".")[0].removesuffix("()"))
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.alias | ast.ImportFrom | ast.keyword):
            text = getattr(node, "name", None) or getattr(node, "module", None) or getattr(node, "arg", None)
            names.update((text or "").split("."))
            imported.update([(node.asname or node.name).partition(".")[0]] if isinstance(node, ast.alias) else [])
        elif isinstance(node, ast.AnnAssign):
            fields.add(getattr(node.target, "id", ""))
        elif isinstance(node, ast.FunctionDef):
            functions.add(node.name)
        elif isinstance(node, ast.Attribute):
            fields.update([node.attr] if _is_self(node.value) and isinstance(node.ctx, ast.Store) else [])
            names.update([] if _is_self(node.value) else [node.attr])
            changed = node if isinstance(node.ctx, ast.Store) else node.value if node.attr in ADDING_METHODS else None
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            changed = node.value
        if isinstance(changed, ast.Attribute) and not _is_self(changed.value):
            stored.add(changed.attr)
    names |= {ANY_NAME} if imported & searched else set()
    is_editing = any(_edits_its_layer(node) for node in ast.walk(module) if isinstance(node, ast.For))
    reads, stores = _hidden(module)
    reads |= {*re.findall(r"\w+", document.hidden_code), *(names if "%run" in document.hidden_code else ())}
    stores |= {ANY_GLOBAL} if imported & patched else set()
    has_graph = names & _TRACING or ("fx" in names and names & _OF_FX) or _KIND_OF_NODE.search(document.text)
    is_watching = bool(has_graph or (names | functions) & _INTERCEPTING)
    sets = frozenset(names), frozenset(stored), frozenset(functions), frozenset(fields)
    return Outline(*sets, is_editing, is_watching, frozenset(methods_on_reordered(module)), reads, stores)


def _hidden(module: ast.Module) -> tuple[frozenset[str], frozenset[str]]:
    nodes = list(ast.walk(module))
    calls: dict[ast.AST, ast.Call] = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    reads = {name for node in nodes for name in _hidden_reads(node, calls.get(node))}
    stores = {name for node in nodes for name in _hidden_stores(node, calls.get(node))}
    assignments = (node for node in nodes if isinstance(node, ast.Assign) and _is_class_of_a_value(node.value))
    taken = {_last(target) for node in assignments for target in node.targets}
    for node in (node for node in nodes if isinstance(node, ast.ClassDef)):
        if any(_is_class_of_a_value(base) or _last(base) in taken for base in node.bases):  # it may extend any class
            stores |= {getattr(each, "name", None) or _last(each) for each in ast.walk(node) if _is_binding(each)}
    return frozenset(reads), frozenset(stores)


def _hidden_reads(node: ast.AST, call: ast.Call | None) -> Iterator[str]:
    """`call` is there if it calls the node."""
    name, given = _last(node), call.args if call else []
    is_listing = (name == "getmembers" and given) or name == "__subclasses__" or _spelled(node) == "_modules"
    takes_over = call and name == "update" and _access(node) and any(map(_owner_of_table, given))
    if is_listing or takes_over or (name in ("getattr", *_READING_BY_NAME) and not call):
        yield ANY_NAME
    elif name in _READING_BY_NAME and not ast.unparse(node).startswith("super("):
        yield from map(_spelled, given)
    elif call and _is_class_of_a_value(node) and ast.unparse(node) not in ("type(self)", "self.__class__"):
        values = [it.value if isinstance(it, ast.Starred | ast.keyword) else it for it in (*given, *call.keywords)]
        yield from () if len(values) == 1 and isinstance(values[0], _COLLECTED) else ["__init__"]


def _hidden_stores(node: ast.AST, call: ast.Call | None) -> Iterator[str]:
    name, given = _last(node), call.args if call else []
    if (
        (name in _STORING_ALL and not (call and name == "setattr"))
        or (name == "type" and isinstance(node, ast.Name) and given[2:])
        or (_is_binding(node) and name == "__class__")
    ):
        yield ANY_NAME
    elif (name == "update" and _last(getattr(node, "value", node)) == "_modules") or _is_hook_by_hand(node):
        yield "forward"
    elif name in ("patch", "setattr") and given and _spelled(given[0]) != ANY_NAME:
        yield _spelled(given[0])  # a path, as `mock` and `monkeypatch` take one
    elif not isinstance(node, ast.Call) and name not in SETTERS and (access := _access(call or node)):
        owner, key, is_store = access
        yield from {_spelled(key)} - {ANY_NAME} if is_store and not _is_self(owner) else ()


def _is_hook_by_hand(node: ast.AST) -> bool:
    """It is put into a module's own table of hooks, or registered by a method whose name is a string."""
    table = _last(node.value) if isinstance(node, ast.Subscript) and _is_binding(node) else ""
    return table in ("_forward_hooks", "_forward_pre_hooks") or _spelled(node) in HOOK_METHODS


def _last(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _spelled(key: ast.AST) -> str:
    is_text = isinstance(key, ast.Constant) and isinstance(key.value, str)
    return str(getattr(key, "value", "")).rpartition(".")[2] if is_text else ANY_NAME


def _is_binding(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) or isinstance(getattr(node, "ctx", None), ast.Store)


def _is_class_of_a_value(node: ast.AST) -> bool:
    return _last(node) == "__class__" or (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "type")


def _rename_free_selves(module: ast.Module) -> None:
    """Outside a class, `self` is a variable like any other."""
    pending: list[ast.AST] = [module]
    for node in pending:
        pending += [] if isinstance(node, ast.ClassDef) else ast.iter_child_nodes(node)
        if isinstance(node, ast.Name) and _is_self(node):
            node.id = ""


def _edits_its_layer(loop: ast.For) -> bool:
    if {getattr(node, "attr", "") for node in ast.walk(loop.iter)}.isdisjoint(LISTINGS):
        return False
    own = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    items = (node for node in ast.walk(loop) if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load))
    return any(getattr(node.value, "id", "") in own for node in items)


def _access(node: ast.AST) -> tuple[ast.expr, ast.expr, bool] | None:
    """The owner and the key of what `reflection.accesses` finds, and whether it is a store."""
    if isinstance(node, ast.Subscript):
        table, is_store = node.value, isinstance(node.ctx, ast.Store)
        return (owner, node.slice, is_store) if (owner := _owner_of_table(table)) else None
    if isinstance(node, ast.Attribute) and node.attr == "update":
        return (owner, node, True) if (owner := _owner_of_table(node.value)) else None
    if not isinstance(node, ast.Call) or not node.args:
        return None
    if isinstance(node.func, ast.Attribute) and node.func.attr in ("__setattr__", "object"):
        is_free = node.args[2:] or (node.args[1:] and node.func.attr == "object")
        return (node.args[0], node.args[1], True) if is_free else (node.func.value, node.args[0], True)
    if isinstance(node.func, ast.Attribute) and node.func.attr in (*SETTERS, "get_submodule"):
        return node.func.value, node.args[0], node.func.attr in SETTERS
    name = _last(node.func)
    if name == "eval" and isinstance(node.func, ast.Name):
        return ast.Name("globals"), node.args[0], False
    return (node.args[0], node.args[1], name == "setattr") if name in ("getattr", "setattr") and node.args[1:] else None


def _owner_of_table(table: ast.expr) -> ast.expr | None:
    if isinstance(table, ast.Call) and getattr(table.func, "id", "") in ("globals", "vars"):
        return table.args[0] if table.args else table
    return table.value if isinstance(table, ast.Attribute) and table.attr in TABLES else None


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"
