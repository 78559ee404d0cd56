"""Makes a file's summary from what its scopes use."""

from __future__ import annotations

import ast
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from gradlint.index import sites
from gradlint.index.plain_values import CONTAINER, NUMBER, TEXT
from gradlint.index.search_path import added_folders
from gradlint.index.summary import Scope, Site, SiteKind, Summary
from gradlint.index.uses import Uses, Walk, dotted
from gradlint.model.findings import Span
from gradlint.source.bounds import bounds_of
from gradlint.source.document import Document
from gradlint.source.pairing import standard_span

_MUTATORS = frozenset(
    (*{*dir(deque), *dir(OrderedDict), *dir(set), *dir(list)} - {*dir(frozenset), *dir(tuple), *dir(Mapping)},
     "add_module", "apply", "zero_grad", "requires_grad_", "detach_", "train", "eval", "freeze", "unfreeze")
)  # fmt: skip
_CONVERTERS = frozenset({"to", "cuda", "cpu", "half", "float", "double", "bfloat16"})
"""They change a module, and only return a new tensor."""
_CHANGE_ANYTHING = (
    "setattr",
    "delattr",
    "set_grad_enabled",
    "set_default_dtype",
    "set_default_device",
    "set_default_tensor_type",
)
_OTHER_FRAMEWORKS = frozenset({"paddle", "jittor", "oneflow", "megengine", "mindspore", "mlx", "tinygrad"})
"""Their tensors have torch's methods and other rules, so a file that uses them and not torch has nothing to check."""


def summarize(document: Document, tree: ast.Module) -> Summary:
    lines = document.text.split("\n")
    walk = Walk(len(lines))
    walk.block(tree.body, walk.scopes[0], "", Counter())
    origins = {each.bound: f"{each.module}.{each.member}" if each.member else each.module for each in walk.imports}
    scopes = tuple(_Judge(document.path, lines, origins, uses).scope() for uses in walk.scopes)
    packages = {each.module.partition(".")[0] for each in walk.imports if not each.level}
    is_foreign = "torch" not in packages and not packages.isdisjoint(_OTHER_FRAMEWORKS)
    if is_foreign:
        scopes = tuple(replace(scope, sites=()) for scope in scopes)
    aliases = {bound: name for bound, name in origins.items() if name.partition(".")[0] in ("sys", "site")}
    aliases |= {"sys": "sys"}  # a star import may bring it
    may_edit = any(name.partition(".")[0] in aliases for scope in scopes for name in scope.names)
    folders = added_folders(tree, aliases) if may_edit else ()
    imports = tuple(dict.fromkeys(walk.imports))
    for variables in (walk.stored_outside, *(uses.variables for uses in walk.scopes)):
        variables.clear()
    settings, has_main_block = tuple(_settings(walk.scopes[0])), any(map(_is_main_block, tree.body))
    return Summary(bounds_of(tree.body, lines), scopes, imports, folders, settings, has_main_block, is_foreign)


def _is_main_block(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right])):
            sides = (left, right)
            return "__name__" in map(dotted, sides) and any(getattr(each, "value", "") == "__main__" for each in sides)
    return False


def _settings(program: Uses) -> Iterator[tuple[tuple[str, ...], str]]:
    for _, target, value, _ in program.stores:
        if type(target) is ast.Attribute and type(value) is ast.Constant and type(value.value) is str:
            yield tuple(dotted(target).split(".")[1:]), value.value


def _root(expression: ast.expr) -> str:
    return getattr([*sites.chain(expression)][-1], "id", "")


@dataclass(slots=True)
class _Judge:
    path: str
    lines: list[str]
    origins: dict[str, str]
    """The full name of what each import binds."""
    uses: Uses
    roots: dict[str, set[str]] = field(default_factory=dict)

    def scope(self) -> Scope:
        uses, variables = self.uses, self.uses.variables
        names: dict[str, bool] = {}
        own: dict[str, None] = {}
        attributes: dict[str, None] = {}
        with_grad: set[str] = set()
        shows_torch = False
        shows_arithmetic = any(sites.is_tensor_index(each.slice) for each in uses.indexed)
        for path, is_called, is_off in dict.fromkeys(uses.paths):
            root, read, used = path[0], path[1:], []
            if root == variables.receiver and read:
                own[read[0]] = None
            elif root == variables.receiver and is_called:
                own["__init__" if "classmethod" in uses.flags["decorators"] else "forward"] = None
            elif root and not self._is_local(root):
                used.append(name := ".".join(path))
                names[name] = names.get(name) or is_called
                if self.origins.get(root, "").partition(".")[0] == "torch":
                    shows_torch = True
                    shows_arithmetic |= is_called and path[-1].islower()
            if root not in self.origins or self._is_local(root):
                attributes |= dict.fromkeys(read[root == variables.receiver :])
                shows_arithmetic |= is_called and bool(read) and sites.is_tensor_method(read[-1])
            if not is_off:
                with_grad.update(used, read or ["forward"])
        for call, *_ in uses.calls:
            if type(call.func) is ast.Attribute:
                variables.note_call(call.func.value, call.func.attr)
        found = tuple(dict.fromkeys(self._sites()))
        stored = [target for _, target, *_ in uses.stores if type(target) is ast.Attribute]
        filled = {
            getattr(target, "attr", "")
            for _, target, value, _ in uses.stores
            if getattr(value, "value", ...) is not None
        }
        return Scope(
            uses.key,
            uses.kind,
            uses.first,
            uses.last,
            found,
            names=tuple(names),
            called=tuple(name for name, is_called in names.items() if is_called),
            own=tuple(own),
            own_called=tuple(dict.fromkeys(self._own_called())),
            attributes=tuple(attributes),
            without_grad=tuple(name for name in (*names, *own, *attributes) if name not in with_grad),
            stored=tuple(dict.fromkeys(each.attr for each in stored)),
            stored_outside=tuple(dict.fromkeys(each.attr for each in stored if not variables.home(each))),
            cleared=tuple(dict.fromkeys(each.attr for each in stored if each.attr not in filled)),
            labels=tuple(dict.fromkeys(self._labels())),
            rows=tuple(dict.fromkeys(self._rows())),
            shows_tensors=shows_torch or shows_arithmetic or uses.key.endswith(".forward"),
            shows_arithmetic=shows_arithmetic,
            returned=tuple(dict.fromkeys(map(self._returned, uses.returned))),
            calls_argument=any(getattr(call.func, "id", "") in uses.parameters for call, *_ in uses.calls),
            rebuilds=any(self._rebuilds(call) for call, *_ in uses.calls if sites.last_name(call) == "__init__"),
            **{"changes": self._changes(), **{flag: value for flag, value in uses.flags.items() if value}},
        )

    def _is_local(self, name: str) -> bool:
        return self.uses.kind in ("function", "method") and name in self.uses.variables.values

    def _rebuilds(self, call: ast.Call) -> bool:
        """A constructor that hands its own object to that of a base does not."""
        is_own = _root(call.func) == "super" or [*map(ast.unparse, call.args[:1])] == [self.uses.variables.receiver]
        return not (is_own and self.uses.key.endswith(".__init__"))

    def _labels(self) -> Iterator[str]:
        firsts = (call.args[0] for call, *_ in self.uses.calls if call.args)
        texts = (each.value for each in firsts if type(each) is ast.Constant)
        return (text for text in texts if type(text) is str and text.isidentifier())

    def _own_called(self) -> Iterator[str]:
        variables = self.uses.variables
        for call, *_ in self.uses.calls if variables.receiver else ():
            parts = [*sites.chain(call.func)][-2:]
            if type(parts[0]) is ast.Attribute and variables.home(parts[0]):
                yield parts[0].attr
            elif type(call.func) is ast.Name and None in [value for value, _ in variables.values.get(call.func.id, ())]:
                yield from (each for each in self.uses.first_reads if call.func.id not in self.uses.parameters)

    def _returned(self, value: ast.expr) -> str:
        uses, name = self.uses, getattr(getattr(value, "func", value), "id", "")
        is_given = type(value) is ast.Name and name in uses.parameters and len(uses.variables.values[name]) == 1
        if is_given or name in uses.nested - {""}:
            return "="
        return dotted(value) if type(value) is ast.Call else ""

    def _origin(self, expression: ast.expr) -> str:
        root, dot, rest = dotted(expression).partition(".")
        is_plain = all(type(each) is not ast.Call for each in sites.chain(expression))
        return self.origins[root] + dot + rest if is_plain and root in self.origins and not self._is_local(root) else ""

    def _roots(self, expression: ast.expr) -> set[str]:
        """The variables that an expression may be a part of."""
        pending = [name := _root(expression)]
        if name not in self.roots:
            found = self.roots[name] = set()
            for root in pending:
                if root not in found:
                    found.add(root)
                    values = [value for value, _ in self.uses.variables.values.get(root, ())]
                    pending += [_root(value) for value in values if isinstance(value, ast.expr)]
                    found.update(self.uses.parameters if None in values else ())
        return self.roots[name]

    def _site(self, node: ast.stmt | ast.expr, kind: SiteKind, target: ast.expr | None, is_off: bool) -> Site:
        through_data = target is not None and any(getattr(each, "attr", "") == "data" for each in sites.chain(target))
        roots, receiver = self._roots(target) & self.uses.parameters if target else set(), self.uses.variables.receiver
        return Site(
            standard_span(self.path, node, self.lines),
            "unrecorded" if kind == "write" and (is_off or through_data) else kind,
            isinstance(node, ast.Call)
            or through_data
            or (type(target) is ast.Subscript and sites.is_tensor_index(target.slice)),
            bool(roots - {receiver}),
            receiver in roots,
            getattr(target, "attr", "") if kind == "keeps" else dotted(node) if isinstance(node, ast.Call) else "",
        )

    def _sites(self) -> Iterator[Site]:
        uses, variables = self.uses, self.uses.variables
        for call, is_discarded, is_off in uses.calls:
            origin = self._origin(call.func)
            name = sites.name_behind(origin) or sites.last_name(call)
            if name == "inference_mode":
                yield self._site(call, "inference", None, False)
            elif found := sites.call_site(call, name, origin, is_discarded):
                yield self._site(call, *found, is_off)
            elif sites.may_set_flag(call, variables):
                yield self._site(call, "layer", None, False)
        if self._names_writer():
            yield Site(Span(self.path, uses.first, 0, uses.first, 0), "layer")
        in_constructor = uses.key.endswith(".__init__")
        for statement, target, value, is_off in uses.stores:
            if kind := sites.store_site(target, value, type(statement) is ast.AugAssign, variables):
                yield self._site(statement, kind, target, is_off)
            if type(target) is ast.Attribute and variables.home(target) and not is_off:
                is_read = in_constructor or self._is_read_before(target.attr, statement.end_lineno or 0)
                if is_read and sites.may_have_graph(value, variables, in_constructor):
                    yield self._site(statement, "keeps", target, False)

    def _is_read_before(self, attribute: str, line: int) -> bool:
        """Whether a method may have read an attribute by this line: itself, or another method of its class."""
        own, owner = self.uses.first_reads.get(attribute), self.uses.variables.attributes
        readers = owner.readers.get(attribute, ()) if owner else ()
        return (own is not None and own <= line) or any(each != self.uses.key for each in readers)

    def _names_writer(self) -> bool:
        """Whether it hands on a function that writes or the option `inplace`, or derives from a layer that takes it."""
        uses = self.uses
        named = [path for path, is_called, _ in uses.paths if not is_called]
        if any(sites.is_operator(".".join((self.origins.get(first, ""), *rest))) for first, *rest in named):
            return True
        bases = (self._last_name(tuple(base.split("."))) for base in uses.flags.get("bases", ()))
        return (
            uses.spells_flag
            or any(map(sites.is_writer, map(self._last_name, named)))
            or any(map(sites.takes_flag, bases))
        )

    def _last_name(self, path: tuple[str, ...]) -> str:
        """An attribute's name, or the one under which a name was imported."""
        if path[1:]:
            return "" if path[:-1] == (self.uses.variables.receiver,) else path[-1]
        return "" if self._is_local(path[0]) else sites.name_behind(self.origins.get(path[0], ""))

    def _changes(self) -> bool:
        """Whether something is stored into an object that the scope has not made itself."""
        uses = self.uses
        changed = [target.value for _, target, *_ in uses.stores if isinstance(target, (ast.Attribute, ast.Subscript))]
        changed += [target for statement, target, *_ in uses.stores if type(statement) is ast.AugAssign]
        for call, is_discarded, _ in uses.calls:
            name = sites.last_name(call)
            if name in _CHANGE_ANYTHING or (is_discarded and self._origin(call.func).startswith("torch.nn.utils.")):
                return True
            if name in _MUTATORS or name.startswith("register_") or (is_discarded and name in _CONVERTERS):
                changed += [call.func.value] if type(call.func) is ast.Attribute else []
        names = {each.id if type(each) is ast.Name else "" for each in (*changed, *uses.shortened)}
        updates = {value for statement, _, value, _ in uses.stores if type(statement) is ast.AugAssign}
        return not all(name and self._is_own_object(name, updates) for name in names)

    def _is_own_object(self, name: str, updates: set[ast.expr]) -> bool:
        """Whether it is a local variable that holds only what the scope makes. Its items may be anyone's."""
        variables = self.uses.variables
        if not self._is_local(name):
            return False
        if name in self.uses.parameters:
            return variables.kind(ast.Name(name)) in (NUMBER, TEXT)
        return all(self._is_new(value) for value, _ in variables.values[name] if value not in updates)

    def _is_new(self, value: ast.expr | str | None) -> bool:
        if isinstance(value, ast.Call) and self._origin(value.func):
            return True
        kind = self.uses.variables.kind(value)
        is_shared = kind == CONTAINER and isinstance(value, (ast.Name, ast.Attribute, ast.IfExp))
        return isinstance(value, ast.BinOp) or (kind is not None and not is_shared)

    def _rows(self) -> Iterator[str]:
        for _, target, *_ in self.uses.stores:
            row = target.value if type(target) is ast.Subscript and sites.is_tensor_index(target.slice) else None
            name = getattr(row.value, "id", "") if type(row) is ast.Subscript else ""
            if name in self.uses.parameters:
                indices = [each.slice for each in self.uses.indexed if getattr(each.value, "id", "") == name]
                if len({ast.dump(index) for index in indices if type(index) is not ast.Constant}) > 1:
                    yield name
