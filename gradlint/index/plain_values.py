"""Which expressions the syntax proves to be no tensors. A store into one of them is no write site."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

CONTAINER, NUMBER, TEXT = "container", "number", "text"
_BY_SYNTAX = {
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp), CONTAINER),
    ast.JoinedStr: TEXT,
}
_BY_TYPE = {
    **dict.fromkeys(("list", "dict", "set", "tuple", "List", "Dict", "Set", "Tuple", "sorted", "bytearray"), CONTAINER),
    **dict.fromkeys(("OrderedDict", "defaultdict", "Counter", "deque", "vars", "globals", "locals"), CONTAINER),
    **dict.fromkeys(("int", "float", "bool", "len", "ord"), NUMBER),
    **dict.fromkeys(("str", "repr", "chr"), TEXT),
}
_BY_METHOD = {
    **dict.fromkeys(("item", "numel", "nelement", "dim", "element_size"), NUMBER),
    **dict.fromkeys(("tolist", "split", "state_dict"), CONTAINER),
}
_ONLY_OF_CONTAINERS = frozenset({"items", "keys", "get", "pop", "setdefault", "append", "extend", "insert"})
_NUMBER_MODULES = ("math", "time", "random")


@dataclass(slots=True)
class Bindings:
    """What the variables of a function, the attributes of a class or the globals of a module are assigned."""

    values: dict[str, list[tuple[ast.expr | str | None, Bindings]]] = field(default_factory=dict)
    """Each an expression or its kind, with the variables that it sees. None stands for any value."""
    containers: set[str] = field(default_factory=set)
    """Those on which a method is called that only lists and dicts have."""
    updates: Counter[str] = field(default_factory=Counter)
    """How many of a name's values are only added to it, which does not show what a buffer or an inherited one is."""
    outer: Bindings | None = None
    attributes: Bindings | None = None
    receiver: str | None = None
    relatives: list[Bindings] = field(default_factory=list)
    """For a class's attributes: those of its bases and heirs in the file, and those assigned on other objects."""
    readers: dict[str, set[str]] = field(default_factory=dict)
    """For a class's attributes: the keys of the methods that read each."""
    _kinds: dict[str, str | None] = field(default_factory=dict)

    def clear(self) -> None:
        """Its values refer back to it, and would keep the file's tree in memory until the next collection."""
        self.values.clear()
        if self.attributes:
            self.attributes.values.clear()
            self.attributes.relatives.clear()

    def home(self, target: ast.expr) -> tuple[Bindings, str] | None:
        """Where a variable or an attribute of `self` is kept."""
        if type(target) is ast.Name:
            is_own = target.id in self.values or self.outer is None
            return (self if is_own or self.outer is None else self.outer), target.id
        if type(target) is ast.Attribute and type(target.value) is ast.Name and target.value.id == self.receiver:
            return (self.attributes, target.attr) if self.attributes else None
        return None

    def is_assigned(self, expression: ast.expr) -> bool:
        """Whether it is a variable, a parameter or an attribute of `self`, and so no import or definition."""
        home = self.home(expression)
        return home is not None and home[1] in home[0].values

    def bind(self, target: ast.expr, value: ast.expr | str | None) -> None:
        if isinstance(target, (ast.Tuple, ast.List)):
            is_parallel = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
            for at, item in enumerate(target.elts):
                self.bind(item, value.elts[at] if is_parallel and isinstance(value, ast.Tuple) else None)
        elif type(target) is ast.Starred:
            self.bind(target.value, CONTAINER)
        elif type(target) is ast.Name:
            self.values.setdefault(target.id, []).append((value, self))
        elif home := self.home(target):
            home[0].values.setdefault(home[1], []).append((value, self))

    def update(self, target: ast.expr, value: ast.expr) -> None:
        self.bind(target, value)
        if home := self.home(target):
            home[0].updates[home[1]] += 1

    def bind_items(self, target: ast.expr, iterable: ast.expr) -> None:
        """For a loop, whose counter is a number."""
        name = iterable.func.id if type(iterable) is ast.Call and type(iterable.func) is ast.Name else ""
        if name == "enumerate" and type(target) is ast.Tuple and len(target.elts) == 2:
            self.bind(target.elts[0], NUMBER)
            self.bind(target.elts[1], None)
        else:
            self.bind(target, NUMBER if name == "range" else None)

    def note_call(self, receiver: ast.expr, method: str) -> None:
        if method in _ONLY_OF_CONTAINERS and (home := self.home(receiver)):
            home[0].containers.add(home[1])

    def kind(self, expression: ast.expr | str | None) -> str | None:
        """CONTAINER, NUMBER or TEXT; None if it may be a tensor; "" for None, which says nothing."""
        if expression is None or isinstance(expression, str):
            return expression
        if type(expression) is ast.Constant:
            value = expression.value
            return "" if value is None else TEXT if isinstance(value, (str, bytes)) else NUMBER
        if type(expression) is ast.BinOp:
            kinds = self.kind(expression.left), self.kind(expression.right)
            return next((kind for kind in (TEXT, CONTAINER) if kind in kinds), NUMBER if None not in kinds else None)
        if type(expression) is ast.UnaryOp:
            return self.kind(expression.operand)
        if type(expression) is ast.IfExp:
            return _common(iter((self.kind(expression.body), self.kind(expression.orelse))))
        if type(expression) is ast.Call:
            return self._result(expression)
        if type(expression) is ast.Subscript:
            return NUMBER if getattr(expression.value, "attr", "") == "shape" else None
        if home := self.home(expression):
            return home[0]._variable(home[1])
        return (
            CONTAINER
            if getattr(expression, "attr", "") in ("__dict__", "environ")
            else _BY_SYNTAX.get(type(expression))
        )

    def _result(self, call: ast.Call) -> str | None:
        function = call.func
        if type(function) is ast.Name:
            return None if self.is_assigned(function) else _BY_TYPE.get(function.id)
        if type(function) is not ast.Attribute:
            return None
        owner = getattr(function.value, "id", "")
        if owner == self.receiver and function.attr != "state_dict":
            return None  # a layer may have any name
        if (owner in _NUMBER_MODULES and not self.is_assigned(function.value)) or (
            function.attr == "size" and call.args
        ):
            return NUMBER
        if self.kind(function.value) == TEXT and function.attr not in _BY_METHOD:
            return TEXT
        return _BY_TYPE.get(function.attr) if owner == "collections" else _BY_METHOD.get(function.attr)

    def _variable(self, name: str) -> str | None:
        if name not in self._kinds:
            found = self.values.get(name) or [(None, self)]
            shared = [each for other in self.relatives for each in other.values.get(name, ())]
            self._kinds[name] = ""  # in `total += 1`, the old value adds nothing
            before = set(self._kinds)
            assigned = len(found) - self.updates[name] - sum(_is_none(value) for value, _ in found)
            kind = _common(scope.kind(value) for value, scope in found + shared) if assigned else None
            if kind is None:  # what was concluded from the guess above does not stand
                self._kinds = {each: self._kinds[each] for each in before}
            # A call of `append` speaks for one value only: the next may be what `torch.stack` has made of the list.
            is_shown = name in self.containers and assigned <= 1
            self._kinds[name] = CONTAINER if is_shown else kind or None
        return self._kinds[name]


def _is_none(value: ast.expr | str | None) -> bool:
    return type(value) is ast.Constant and value.value is None


def _common(kinds: Iterator[str | None]) -> str | None:
    found = ""
    for kind in kinds:
        if kind is None:
            return None
        found = NUMBER if kind == NUMBER else found or kind  # only a number can be a tensor's operand or index
    return found


def annotated_kind(annotation: ast.expr | None) -> str | None:
    if isinstance(annotation, ast.BinOp):
        return _common(map(annotated_kind, (annotation.left, annotation.right)))
    if isinstance(annotation, ast.Subscript):
        return annotated_kind(annotation.slice if ast.unparse(annotation.value) == "Optional" else annotation.value)
    if isinstance(annotation, ast.Constant):
        return "" if annotation.value is None else None
    return _BY_TYPE.get(annotation.id) if isinstance(annotation, ast.Name) else None
