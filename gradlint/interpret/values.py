"""The values that the interpreter computes with."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from gradlint.model.guards import ALWAYS, Guard
from gradlint.source import ir

if TYPE_CHECKING:
    from gradlint.interpret.counters import Count
    from gradlint.interpret.run import Evaluation, Frame, Run
    from gradlint.source.resolver import ModulePath


class Value:
    """One that holds others has no `repr` of its fields, which would take in a whole run."""

    __slots__ = ()


Arguments = list[Value]
Keywords = dict[str, Value]
Options = list[tuple[Guard, Value]]
Origin = Callable[[], str]
"""Says where the project sets a string."""
Model = Callable[["Run", Arguments, Keywords], Value]


@dataclass(slots=True, eq=False)
class Const(Value):
    value: Any
    count: Count | None = None
    """Set if it is computed from a loop's counter."""
    origin: Origin | None = None


NONE = Const(None)
TRUE = Const(True)
FALSE = Const(False)
NOT_IMPLEMENTED = Const(NotImplemented)
MISSING = Const(None)
"""Stands in a choice for an attribute or a key that is absent on some paths."""


FROM_CALLER = "caller"
FROM_OUTSIDE = "outside"


@dataclass(frozen=True)
class Member:
    """The constant for a member of an enum that has no other type, and so is not equal to its value."""

    cls: Class
    key: Hashable
    name: str = field(compare=False)
    value: Value = field(compare=False)

    def __str__(self) -> str:
        return f"{self.cls.name}.{self.name}"

    def __repr__(self) -> str:
        """As Python's. The default would spell out the class, and with it every object of the run."""
        return f"<{self}: {self.value.value!r}>" if type(self.value) is Const else f"<{self}>"


class Sum(NamedTuple):
    """`base + offset`, or its remainder."""

    base: Unknown
    offset: int
    modulus: Value | None = None


class Unknown(Value):
    """A value that is not known. It has an identity, so two tests of it agree."""

    __slots__ = (
        "as_tensor",
        "facts",
        "hint",
        "is_computed",
        "key",
        "kind",
        "members",
        "offers",
        "origin",
        "parent",
        "provenance",
        "reason",
        "recipe",
        "site",
        "sum",
        "usual",
    )

    def __init__(self, reason: str, site: Evaluation | None = None, kind: str = "") -> None:
        self.reason = reason
        self.site = site
        self.kind = kind
        """"" if it can be anything, else number, flag, text, spread (any number of items), sequence, mapping or
        array (NumPy's, which nothing else holds)."""
        self.origin = ""
        """FROM_CALLER if it is a part of an entry point's data; FROM_OUTSIDE if no caller could know it either."""
        self.is_computed = False
        """It is the result of an operator."""
        self.sum: Sum | None = None
        """What it is computed from, should it be a number. Its comparisons are those of the base."""
        self.facts: dict[Hashable, Guard] = {}
        self.members: dict[Hashable, Value] = {}
        """Its attributes and items, and the results of arithmetic on it, once asked for."""
        self.parent: Unknown | None = None
        self.key: Hashable = None
        """Its key among the parent's members."""
        self.hint: Value | None = None
        """A default or an annotated class, for when nothing can be done without a guess."""
        self.usual: Const | None = None
        self.offers: tuple[Const, ...] = ()
        """For an option: its default and its choices."""
        self.recipe: tuple[Callable[..., Const | None], list[Value]] | None = None
        """For a string that is computed from others: how it would be, if they were constants."""
        self.provenance: Any = None
        self.as_tensor: Any = None
        """These two belong to the library: what the value depends on, and what it is if it is the library's."""

    def member(self, key: Hashable, kind: str = "") -> Value:
        known = self.members.get(key)
        if known is None:
            known = self.members[key] = self.derived(kind)
            known.key = key
        return known

    def keys(self) -> tuple[str, ...]:
        """`("a", "b")` for `x.a["b"]`: the names by which it was reached."""
        key = self.key[-1] if type(self.key) is tuple else self.key
        return (*self.parent.keys(), key) if self.parent is not None and isinstance(key, str) else ()

    def derived(self, kind: str = "") -> Unknown:
        child = Unknown(self.reason, self.site, kind)
        child.parent, child.provenance, child.origin = self, self.provenance, self.origin
        return child


@dataclass(slots=True, eq=False, repr=False)
class Choice(Value):
    """One of several values. The guards exclude each other, and no option is itself a choice."""

    options: Options


@dataclass(slots=True, eq=False, repr=False)
class Sequence(Value):
    kind: str
    """list, tuple, set, deque or iterator."""
    items: list[Value]
    present: list[Guard] | None = None
    """When each item is there; None if all always are."""
    open: bool = False
    """It may have more items than these, as after a loop that was cut short."""
    born: Guard = ALWAYS
    time: int = 0
    fields: tuple[str, ...] = ()
    cls: Class | None = None
    rest: Unknown | None = None
    """Stands for its length and its other items while they are not known."""
    spare: list[Value] | None = None
    """Further items of an open sequence, for a user that shows it to be longer."""
    is_early: bool = False
    """It is an iterator that ran a model for all its items at once, which Python does only as each is asked for."""
    most: int | None = None
    """A deque's `maxlen`."""
    head: int = 0
    """How many items it had before a loop that was cut short added to them."""


@dataclass(slots=True, eq=False, repr=False)
class Mapping(Value):
    entries: dict[Hashable, Value]
    open: bool = False
    born: Guard = ALWAYS
    time: int = 0
    factory: Callable[[], Value] | None = None
    """Makes the value for a missing key, as in a `defaultdict`."""
    rest: Unknown | None = None
    is_dotted: bool = False
    """Its items are its attributes too."""
    look_up: Callable[[str], Value | None] | None = None
    """Finds, or puts in, the entry for a name that is not there yet."""
    on_store: Callable[[str, Value], None] | None = None
    """For a module's namespace: makes the store there too."""


@dataclass(slots=True, eq=False, repr=False)
class Slice(Value):
    start: Value
    stop: Value
    step: Value


@dataclass(slots=True, eq=False, repr=False)
class Range(Value):
    start: Value
    stop: Value
    step: Value


@dataclass(slots=True, eq=False, repr=False)
class Function(Value):
    definition: ir.Function
    scope: Frame
    time: int = 0
    defaults: dict[str, Value] = field(default_factory=dict)
    attributes: dict[str, Value] = field(default_factory=dict)


@dataclass(slots=True, eq=False, repr=False)
class Native(Value):
    """A callable that is modelled in Python rather than interpreted."""

    name: str
    model: Model
    binds: bool = False
    """Found on a class, it takes the instance as its first argument."""
    attributes: dict[str, Value] | None = None


@dataclass(slots=True, eq=False, repr=False)
class Bound(Value):
    function: Value
    receiver: Value


@dataclass(slots=True, eq=False, repr=False)
class Descriptor(Value):
    kind: str
    """property, cached_property, staticmethod or classmethod."""
    function: Value
    setter: Value | None = None


@dataclass(slots=True, eq=False, repr=False)
class Class(Value):
    name: str
    ancestors: tuple[Class, ...] = ()
    """The method resolution order, without the class itself."""
    attributes: dict[str, Value] = field(default_factory=dict)
    scope: Frame | None = None
    definition: ir.Class | None = None
    opaque: bool = False
    """It has a base that could not be resolved."""
    construct: Model | None = None
    """For a built-in class whose instances are not `Instance`s."""
    record: bool = False
    """A dataclass."""
    patches: dict[str, Callable[[], None]] = field(default_factory=dict)
    """By attribute: what runs its module's later stores into it, once that is first looked up."""

    def inherits(self, other: Class) -> bool:
        return self is other or other in self.ancestors


@dataclass(slots=True, eq=False, repr=False)
class Instance(Value):
    cls: Class
    born: Guard
    time: int
    site: Evaluation | None
    attributes: dict[str, Value] = field(default_factory=dict)
    payload: Any = None
    """The state of a modelled base class, such as the items of a dict."""
    rest: Unknown | None = None
    """Stands for the attributes that were not seen being set."""
    open: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Super(Value):
    cls: Class
    receiver: Value


@dataclass(slots=True, eq=False, repr=False)
class Module(Value):
    location: ModulePath


@dataclass(slots=True, eq=False, repr=False)
class External(Value):
    """A dotted name from outside the project that has no model."""

    name: str


@dataclass(slots=True, eq=False, repr=False)
class Generator(Value):
    frame: Frame
    manages_context: bool = False
    as_decorator: Value | None = None
    items: Sequence | None = None
    """What it yields, once it has been run to the end."""
    adapters: tuple[Callable[[Value], Value], ...] = ()
    """Those that each item goes through on its way out, as under `enumerate`."""


class Foreign(Value):
    """A value that belongs to the library. Each method may decline by returning None."""

    __slots__ = ()

    def attribute(self, run: Run, name: str) -> Value | None:
        return None

    def set_attribute(self, run: Run, name: str, value: Value) -> None:
        return None

    def call(self, run: Run, arguments: Arguments, keywords: Keywords) -> Value | None:
        return None

    def truth(self, run: Run) -> Guard:
        return ALWAYS

    def identity(self) -> object:
        """What `is` compares."""
        return self

    def is_constant(self) -> bool:
        """Whether it differs from every other constant whose identity does."""
        return False

    def own_key(self) -> object | None:
        """The object that it is, if that is known and as a key equals no other."""
        return None

    def is_older_than(self, other: Value) -> bool:
        """For two references to one object."""
        return False

    def is_instance(self, cls: Class) -> bool:
        return False

    def is_container(self) -> bool:
        """Whether it has a length, and items to iterate over."""
        return False

    def own_class(self) -> Class | None:
        return None

    def within(self, run: Run, body: Callable[[Value], None]) -> None:
        """Run the body of a `with` statement."""
        body(self)


def constant(value: object) -> Const:
    return NONE if value is None else TRUE if value is True else FALSE if value is False else Const(value)


def integer(value: Value | None) -> int | None:
    return value.value if type(value) is Const and type(value.value) is int else None


def string(value: Value | None) -> str | None:
    return value.value if type(value) is Const and type(value.value) is str else None


def number(value: Value | None) -> float | None:
    return value.value if type(value) is Const and type(value.value) in (int, float) else None
