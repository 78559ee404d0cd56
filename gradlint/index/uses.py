"""One walk of the standard `ast`, which notes what each scope of a file binds, calls and stores."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradlint.index import sites
from gradlint.index.plain_values import CONTAINER, Bindings, annotated_kind
from gradlint.source.bounds import Imported, imported_by
from gradlint.source.ir import numbered

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(slots=True)
class Uses:
    """What the walk meets in one scope. It is judged at the end, when every import and assignment is known."""

    key: str
    kind: Any
    first: int
    last: int
    variables: Bindings
    parameters: set[str] = field(default_factory=set)
    paths: list[tuple[tuple[str, ...], bool, bool]] = field(default_factory=list)
    """Dotted names, whether each is called, and whether grad is off there. `a().b` starts with an empty name."""
    calls: list[tuple[ast.Call, bool, bool]] = field(default_factory=list)
    """With whether the result is discarded, and whether grad is off."""
    stores: list[tuple[ast.stmt, ast.expr, ast.expr, bool]] = field(default_factory=list)
    shortened: list[ast.expr] = field(default_factory=list)
    """The objects of which it deletes an item or an attribute."""
    indexed: list[ast.Subscript] = field(default_factory=list)
    first_reads: dict[str, int] = field(default_factory=dict)
    """The line on which it first reads each attribute of `self`."""
    returned: list[ast.expr] = field(default_factory=list)
    nested: set[str] = field(default_factory=set)
    flags: dict[str, Any] = field(default_factory=dict)
    spells_flag: bool = False
    """It has the string `inplace`, as a dict of a layer's options does."""


class Walk:
    def __init__(self, lines: int) -> None:
        self.globals = Bindings()
        self.scopes = [Uses("", "program", 1, lines, self.globals)]
        self.imports: list[Imported] = []
        self.stored_outside = Bindings()
        """What is assigned to the attributes of other objects than `self`."""
        self._variables: dict[str, Uses] = {}
        self._lineages: dict[str, list[Bindings]] = {}

    def block(self, statements: Sequence[ast.stmt], into: Uses, prefix: str, seen: Counter[str]) -> None:
        """The statements of a module or a class, whose definitions are scopes of their own."""
        for statement in statements:
            if isinstance(statement, (Function, ast.ClassDef)):
                self._definition(statement, into, prefix + numbered(statement.name, seen))
            elif blocks := _blocks(statement):
                heads = [each for each in ast.iter_child_nodes(statement) if not isinstance(each, _BLOCK_PARTS)]
                is_branch = isinstance(statement, (ast.If, ast.Try))
                if is_branch or any(isinstance(each, (Function, ast.ClassDef)) for each in _nested(blocks)):
                    self.visit(heads, into, False)
                    self.block(blocks, into, prefix, seen)
                else:
                    self.visit([statement], into, False)
                into.flags["acts"] = into.flags.get("acts") or not is_branch
            else:
                self._simple(statement, into)

    def _simple(self, statement: ast.stmt, into: Uses) -> None:
        self.visit([statement], into, False)
        if into.kind != "program":
            return
        is_call = type(statement) is ast.Expr and type(statement.value) is ast.Call
        into.flags["acts"] = into.flags.get("acts") or is_call or type(statement) is ast.AugAssign
        value = getattr(statement, "value", None)
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", value)]
        if value is None or type(value) is ast.Constant:
            return
        for target in targets:
            root = getattr([*sites.chain(target)][-1], "id", None)
            if root in self.globals.values:  # also `TABLE["key"] = value` and `TABLE.update(...)`
                if root not in self._variables:
                    self._variables[root] = Uses(f"={root}", "variable", statement.lineno, 0, self.globals)
                    self.scopes.append(self._variables[root])
                self._variables[root].last = statement.end_lineno or 0
                self.visit([value], self._variables[root], False)

    def _definition(self, node: Function | ast.ClassDef, outer: Uses, key: str) -> None:
        variables = Bindings(outer=self.globals, attributes=outer.variables.attributes)
        kind = "class" if isinstance(node, ast.ClassDef) else "method" if outer.kind == "class" else "function"
        uses = Uses(key, kind, node.lineno, node.end_lineno or 0, variables)
        uses.flags["decorators"] = tuple(filter(None, map(dotted, node.decorator_list)))
        parts = (part for each in node.decorator_list for part in ast.walk(each) if type(part) is ast.Constant)
        uses.flags["titles"] = tuple(part.value for part in parts if type(part.value) is str and "\n" not in part.value)
        self.scopes.append(uses)
        if isinstance(node, ast.ClassDef):
            uses.flags["bases"] = tuple(map(dotted, node.bases))
            bases = [each for base in uses.flags["bases"] for each in self._lineages.get(base, ())]
            variables.attributes = Bindings(values=variables.values, relatives=[self.stored_outside, *bases])
            self._lineages[node.name] = list({id(each): each for each in (variables.attributes, *bases)}.values())
            for base in bases:
                base.relatives.append(variables.attributes)
            self.visit(node.bases, uses, False)
            self.block(node.body, uses, f"{key}.", Counter())
            return
        positional = [*node.args.posonlyargs, *node.args.args]
        if kind == "method" and positional and "staticmethod" not in uses.flags["decorators"]:
            variables.receiver = positional[0].arg
        self._function(node, uses, False)
        if variables.attributes and node.name != "__init__":
            for name in uses.first_reads:
                variables.attributes.readers.setdefault(name, set()).add(key)

    def _function(self, node: Function | ast.Lambda, into: Uses, is_off: bool) -> None:
        given = node.args
        for parameter in (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg):
            if parameter and into.variables is not self.globals:
                is_packed = parameter in (given.vararg, given.kwarg)
                kind = CONTAINER if is_packed else annotated_kind(parameter.annotation) or None
                into.variables.bind(ast.Name(parameter.arg), kind)
                into.parameters.add(parameter.arg)
        self.visit([*given.defaults, *filter(None, given.kw_defaults)], into, is_off)
        if isinstance(node, ast.Lambda):
            into.returned.append(node.body)
            self.visit([node.body], into, is_off)
            return
        for decorator in node.decorator_list:
            if sites.last_name(decorator) == "inference_mode":
                self.visit([decorator if type(decorator) is ast.Call else _called(decorator)], into, is_off)
        calls = len(into.calls)
        self.visit(node.body, into, is_off or any(map(sites.turns_grad_off, node.decorator_list)))
        if given.kwarg and any(each.arg is None for call, *_ in into.calls[calls:] for each in call.keywords):
            into.flags["passes_options"] = True

    def visit(self, nodes: Sequence[ast.AST], into: Uses, is_off: bool) -> None:
        """This meets every node of the project, so it dispatches by hand, the commonest types first."""
        pending: list[Any] = list(nodes)
        callee = discarded = None
        variables = into.variables
        while pending:
            node = pending.pop()
            kind = type(node)
            if kind is ast.Name:
                into.paths.append(((node.id,), node is callee, is_off))
            elif kind is ast.Constant:
                into.spells_flag |= type(node.value) is str and node.value == "inplace"
            elif kind is ast.Attribute:
                path, is_called = [], node is callee
                while type(node) is ast.Attribute:
                    path.append(node.attr)
                    node = node.value
                if type(node) is ast.Name:
                    if node.id == variables.receiver:
                        into.first_reads[path[-1]] = min(node.lineno, into.first_reads.get(path[-1], node.lineno))
                    path.append(node.id)
                else:
                    is_super = type(node) is ast.Call and getattr(node.func, "id", "") == "super"
                    path.append(is_super and variables.receiver or "")  # noqa: RUF021
                    pending.append(node)
                into.paths.append((tuple(reversed(path)), is_called, is_off))
            elif kind is ast.Call:
                into.calls.append((node, node is discarded, is_off))
                name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
                if name in sites.DEFINE_OPERATORS:
                    self.visit(node.args, into, True)
                else:  # to test for a class is not to use it
                    pending += node.args[:1] if name == "isinstance" else node.args
                pending += [each.value for each in node.keywords]
                pending.append(callee := node.func)
            elif kind is ast.Subscript:
                into.indexed.append(node)
                pending += (node.value, node.slice)
            elif kind is ast.Expr:
                pending.append(discarded := node.value)
            elif kind in _STATEMENTS:
                pending += self._statement(node, into, is_off)
            else:
                for name in node._fields:
                    child = getattr(node, name, None)
                    if type(child) is list:
                        pending += [each for each in child if isinstance(each, ast.AST)]
                    elif isinstance(child, ast.expr):
                        pending.append(child)

    def _statement(self, node: Any, into: Uses, is_off: bool) -> Sequence[ast.AST]:
        """Notes what a node binds or stores, and returns the children that are left to visit."""
        kind, variables = type(node), into.variables
        if kind in (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr):
            if node.value is None:
                return ()
            left = [node.value]
            for target in node.targets if kind is ast.Assign else [node.target]:
                (variables.update if kind is ast.AugAssign else variables.bind)(target, node.value)
                for each in _leaves(target):
                    into.stores.append((node, each, node.value if each is target else ast.Starred(node.value), is_off))
                    if kind is ast.AugAssign or type(each) is ast.Subscript:
                        left.append(each)
                    elif type(each) is ast.Attribute:
                        left.append(each.value)
                        if not variables.home(each):
                            given = node.value if each is target else None
                            self.stored_outside.values.setdefault(each.attr, []).append((given, variables))
            return left
        if kind in (ast.For, ast.AsyncFor, ast.comprehension):
            variables.bind_items(node.target, node.iter)
            return [node.iter, *(node.ifs if kind is ast.comprehension else node.body + node.orelse)]
        if kind in (ast.With, ast.AsyncWith):
            for item in node.items:
                if item.optional_vars:
                    variables.bind(item.optional_vars, None)
            contexts = [item.context_expr for item in node.items]
            is_on = any(sites.last_name(each) in ("enable_grad", "set_grad_enabled") for each in contexts)
            self.visit(node.body, into, any(map(sites.turns_grad_off, contexts)) or (is_off and not is_on))
            return contexts
        if kind in (ast.Import, ast.ImportFrom):
            self.imports += imported_by(node)
        elif kind in (ast.Return, ast.Yield, ast.YieldFrom):
            into.returned += [node.value] if node.value else []
            return [node.value] if node.value else ()
        elif kind is ast.Global:
            into.flags |= {"changes": True, "globals": (*into.flags.get("globals", ()), *node.names)}
            for name in node.names:
                self.globals.bind(ast.Name(name), None)
        elif kind is ast.Delete:
            deleted = [leaf for target in node.targets for leaf in _leaves(target)]
            into.shortened += [each.value for each in deleted if isinstance(each, (ast.Attribute, ast.Subscript))]
            return deleted
        elif kind is ast.ClassDef:
            return [*node.decorator_list, *node.bases, *node.body]
        elif kind is not ast.Raise:
            into.nested.add(getattr(node, "name", ""))
            self.visit(getattr(node, "decorator_list", ()), into, is_off)
            self._function(node, into, is_off)
        return ()


_BLOCK_PARTS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_STATEMENTS = {
    ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr, ast.For, ast.AsyncFor, ast.comprehension, ast.With,
    ast.AsyncWith, ast.Import, ast.ImportFrom, ast.Return, ast.Yield, ast.YieldFrom, ast.Global, ast.Raise,
    ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Delete,
}  # fmt: skip


def _leaves(target: ast.expr) -> list[ast.expr]:
    return [leaf for item in target.elts for leaf in _leaves(item)] if hasattr(target, "elts") else [target]


def _called(decorator: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(decorator, [], []), decorator)


def _blocks(statement: ast.stmt) -> list[ast.stmt]:
    """The statements directly inside a compound one, in the order in which they are lowered."""
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    found = [*getattr(statement, "body", ()), *getattr(statement, "orelse", ())]
    return [*found, *(each for clause in clauses for each in clause.body), *getattr(statement, "finalbody", ())]


def _nested(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        yield statement
        yield from _nested(_blocks(statement))


def dotted(expression: ast.expr) -> str:
    """`a.b` for `a.b`, `a.b(c)` and `a.b[c]`."""
    parts = [sites.last_name(each) for each in sites.chain(expression) if isinstance(each, (ast.Name, ast.Attribute))]
    return ".".join(reversed(parts))
