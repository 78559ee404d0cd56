"""The small tree that the interpreter runs. Each node keeps its LibCST node, from which a position can be had."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import libcst


@dataclass(slots=True, eq=False, repr=False)
class Node:
    cst: libcst.CSTNode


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
    """Syntax whose value is not modelled."""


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
    """The statements of one scope, and what they mention. Nested definitions have bodies of their own."""

    statements: tuple[Statement, ...] = ()
    names: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    calls: list[Call] = field(default_factory=list)
    stores: list[Assign | Augmented] = field(default_factory=list)
    definitions: list[Function | Class] = field(default_factory=list)
    outer_names: dict[str, str] = field(default_factory=dict)
    yields: bool = False
    size: int = 0
    remainders: int = 0


@dataclass(slots=True, eq=False, repr=False)
class Signature:
    positional: tuple[Parameter, ...]
    keyword_only: tuple[Parameter, ...]
    rest: str | None
    options: str | None
    names: frozenset[str]


@dataclass(slots=True, eq=False, repr=False)
class Function(Statement):
    """A definition, whose signature and body are lowered when first needed."""

    name: str
    decorators: tuple[Expression, ...]
    lower: Callable[[], tuple[Signature, Body]]
    lowered: tuple[Signature, Body] | None = None

    def parts(self) -> tuple[Signature, Body]:
        if self.lowered is None:
            self.lowered = self.lower()
        return self.lowered

    @property
    def body(self) -> Body:
        return self.parts()[1]


@dataclass(slots=True, eq=False, repr=False)
class Lambda(Expression):
    function: Function


@dataclass(slots=True, eq=False, repr=False)
class Class(Statement):
    name: str
    bases: tuple[Expression, ...]
    decorators: tuple[Expression, ...]
    lower: Callable[[], Body]
    lowered: Body | None = None

    @property
    def body(self) -> Body:
        if self.lowered is None:
            self.lowered = self.lower()
        return self.lowered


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


@dataclass(slots=True, eq=False, repr=False)
class For(Statement):
    """`periodic` says that the body takes a remainder, so that some passes may differ from the first ones."""

    target: Expression
    iterable: Expression
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]
    periodic: bool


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


@dataclass(slots=True, eq=False, repr=False)
class Import(Statement):
    """Binds one name: to `module`, or to its `member`. A star import has the member `*`."""

    bound: str
    module: str
    level: int
    member: str | None
