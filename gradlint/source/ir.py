"""The small tree that the interpreter runs. It holds no LibCST nodes, which take twenty times the memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from typing import NamedTuple

from gradlint.source.bounds import Imported


@dataclass(slots=True, eq=False, repr=False)
class Node:
    source: int
    """The `id` of the LibCST node that it was lowered from, for as long as that lives."""


@dataclass(slots=True, eq=False, repr=False)
class Expression(Node):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Statement(Node):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Name(Expression):
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Constant(Expression):
    value: object


@dataclass(slots=True, eq=False, repr=False)
class Opaque(Expression):
    """Syntax whose value is not modelled, with the expressions inside it."""

    parts: tuple[Expression, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class Postponed(Expression):
    """The value of a variable of a module or a class, which is parsed when it is first needed."""

    lower: Callable[[], Expression]


@dataclass(slots=True, eq=False, repr=False)
class Attribute(Expression):
    value: Expression
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Subscript(Expression):
    value: Expression
    index: Expression


@dataclass(slots=True, eq=False, repr=False)
class Slice(Expression):
    bounds: tuple[Expression | None, Expression | None, Expression | None]


@dataclass(slots=True, eq=False, repr=False)
class Starred(Expression):
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Call(Expression):
    function: Expression
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str | None, Expression], ...]


@dataclass(slots=True, eq=False, repr=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression
    feeds_back: bool = False
    """It is assigned to its left operand, as in `n = n + 1` and `n = min(n + 1, most)`."""


@dataclass(slots=True, eq=False, repr=False)
class Unary(Expression):
    operator: str
    operand: Expression


@dataclass(slots=True, eq=False, repr=False)
class Logical(Expression):
    operator: str
    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class Compare(Expression):
    operator: str
    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class Conditional(Expression):
    test: Expression
    then: Expression
    otherwise: Expression


@dataclass(slots=True, eq=False, repr=False)
class Display(Expression):
    kind: str
    items: tuple[Expression, ...]


@dataclass(slots=True, eq=False, repr=False)
class DictDisplay(Expression):
    pairs: tuple[tuple[Expression | None, Expression], ...]


@dataclass(slots=True, eq=False, repr=False)
class Clause(Node):
    target: Expression
    iterable: Expression
    tests: tuple[Expression, ...]


@dataclass(slots=True, eq=False, repr=False)
class Comprehension(Expression):
    """For a dict, `element` is the tuple of key and value."""

    kind: str
    element: Expression
    clauses: tuple[Clause, ...]


@dataclass(slots=True, eq=False, repr=False)
class Formatted(Expression):
    parts: tuple[Expression, ...]


@dataclass(slots=True, eq=False, repr=False)
class Field(Expression):
    """A part of an f-string that has a conversion or a format. `layout` gives the text after its expression."""

    value: Expression
    layout: Expression


@dataclass(slots=True, eq=False, repr=False)
class Walrus(Expression):
    target: Expression
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Yield(Expression):
    value: Expression | None
    delegates: bool


@dataclass(slots=True, eq=False, repr=False)
class Parameter(Node):
    name: str
    default: Expression | None
    annotation: Expression | None


@dataclass(slots=True, eq=False, repr=False)
class Body:
    """The statements of one scope. Nested definitions have bodies of their own."""

    statements: tuple[Statement, ...] = ()
    definitions: list[Function | Class] = field(default_factory=list)
    outer_names: dict[str, str] = field(default_factory=dict)
    yields: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Signature:
    positional: tuple[Parameter, ...]
    keyword_only: tuple[Parameter, ...]
    rest: str | None
    options: str | None
    names: frozenset[str]


class Heading(NamedTuple):
    source: int
    decorators: tuple[Expression, ...]
    bases: tuple[Expression, ...] = ()


class Definition(Statement):
    """All but its name may be parsed and lowered only when it is first needed."""

    __slots__ = ("_heading", "_is_decorated", "key", "name")

    def __init__(self, name: str, heading: Callable[[], Heading], is_decorated: bool) -> None:
        self.name, self._heading, self._is_decorated = name, heading, is_decorated
        self.key = ""
        """That of its scope in the index. A definition inside a function has none."""

    @property
    def heading(self) -> Heading:
        return self._heading()

    @property
    def source(self) -> int:  # type: ignore[override]
        return self._heading().source

    @property
    def decorators(self) -> tuple[Expression, ...]:
        return self._heading().decorators if self._is_decorated else ()


class Function(Definition):
    __slots__ = ("_lower", "_lowered")

    def __init__(
        self,
        name: str,
        heading: Callable[[], Heading],
        lower: Callable[[], tuple[Signature, Body]],
        is_decorated: bool = True,
    ) -> None:
        super().__init__(name, heading, is_decorated)
        self._lower = lower
        self._lowered: tuple[Signature, Body] | None = None

    def parts(self) -> tuple[Signature, Body]:
        if self._lowered is None:
            self._lowered = self._lower()
        return self._lowered

    @property
    def body(self) -> Body:
        return (self._lowered or self.parts())[1]


@dataclass(slots=True, eq=False, repr=False)
class Lambda(Expression):
    function: Function


class Class(Definition):
    __slots__ = ("_lower", "_lowered")

    def __init__(
        self, name: str, heading: Callable[[], Heading], lower: Callable[[], Body], is_decorated: bool = True
    ) -> None:
        super().__init__(name, heading, is_decorated)
        self._lower = lower
        self._lowered: Body | None = None

    @property
    def bases(self) -> tuple[Expression, ...]:
        return self._heading().bases

    @property
    def body(self) -> Body:
        if self._lowered is None:
            self._lowered = self._lower()
        return self._lowered


@dataclass(slots=True, eq=False, repr=False)
class Evaluate(Statement):
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Assign(Statement):
    targets: tuple[Expression, ...]
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Declare(Statement):
    """An annotated name."""

    name: str
    annotation: Expression
    value: Expression | None


@dataclass(slots=True, eq=False, repr=False)
class Augmented(Statement):
    operator: str
    target: Expression
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Delete(Statement):
    target: Expression


@dataclass(slots=True, eq=False, repr=False)
class Return(Statement):
    value: Expression | None


@dataclass(slots=True, eq=False, repr=False)
class Raise(Statement):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Assert(Statement):
    test: Expression


@dataclass(slots=True, eq=False, repr=False)
class Break(Statement):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Continue(Statement):
    pass


@dataclass(slots=True, eq=False, repr=False)
class If(Statement):
    test: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]
    closes_types: bool = False
    """It ends a chain of `isinstance` tests of one name, whose author lists every type that it can have."""
    chain_binds: frozenset[str] = frozenset()
    """If it ends a chain that has no `else`: the variables and attributes that it and the arm before it assign."""


@dataclass(slots=True, eq=False, repr=False)
class For(Statement):
    target: Expression
    iterable: Expression
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


@dataclass(slots=True, eq=False, repr=False)
class While(Statement):
    test: Expression
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


@dataclass(slots=True, eq=False, repr=False)
class With(Statement):
    context: Expression
    target: Expression | None
    body: tuple[Statement, ...]


@dataclass(slots=True, eq=False, repr=False)
class Try(Statement):
    """The `else` block is part of `body`."""

    body: tuple[Statement, ...]
    handlers: tuple[tuple[Statement, ...], ...]
    cleanup: tuple[Statement, ...]
    caught: tuple[frozenset[str], ...]
    """The last names of each handler's exceptions."""


@dataclass(slots=True, eq=False, repr=False)
class Import(Statement):
    """Binds one name: to `module`, or to its `member`. A star import has the member `*`."""

    bound: str
    module: str
    level: int
    member: str | None
    submodules: str = ""

    @property
    def names(self) -> Imported:
        return Imported(self.bound, self.module, self.level, self.member, self.submodules)


def numbered(name: str, seen: Counter[str]) -> str:
    """A definition's name within its key: `scale`, then `scale#2`."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}#{seen[name]}"


def dotted(node: Node | None) -> str:
    """`a.b` for `a.b`, and "" for what is no chain of names."""
    if type(node) is Attribute:
        return (owner := dotted(node.value)) and f"{owner}.{node.name}"
    return node.name if type(node) is Name else ""


@cache
def _children(kind: type[Node]) -> tuple[str, ...]:
    return tuple(each.name for each in fields(kind) if each.type not in ("int", "str", "bool", "object"))


def walk(statements: tuple[Node, ...]) -> list[Node]:
    """Every node, in an order that is the same for the same source."""
    found: list[Node] = []
    pending: list[object] = [statements]
    while pending:
        item = pending.pop()
        if not isinstance(item, Node):
            pending += item if isinstance(item, tuple) else ()
            continue
        found.append(item)
        if type(item) is Function:
            signature, body = item.parts()
            pending += (item.decorators, signature.positional, signature.keyword_only, body.statements)
        elif type(item) is Class:
            pending += (item.decorators, item.bases, item.body.statements)
        else:
            for name in _children(type(item)):  # type: ignore[arg-type]
                pending.append(getattr(item, name))
    return found
