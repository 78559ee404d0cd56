"""The state of one entry point's run, and what the interpreter asks of the library that it is given.

There is one state. Both arms of an undecided branch run on it, and whatever they change is guarded by their
condition.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from gradlint.index.call_graph import CallGraph
from gradlint.index.project import Project
from gradlint.interpret.focus import Focus
from gradlint.interpret.values import (
    Arguments,
    Choice,
    Class,
    Function,
    Instance,
    Keywords,
    Options,
    Origin,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard, Logic, OutOfBudgetError
from gradlint.model.limits import LIMITS
from gradlint.source import ir
from gradlint.source.bindings import Outline
from gradlint.source.module import ParsedModule

if TYPE_CHECKING:
    from gradlint.interpret.counters import Loop


@dataclass(slots=True, eq=False)
class Frame:
    unit: ParsedModule
    parent: Frame | None
    """The lexically enclosing scope; None for a module."""
    live: Guard = ALWAYS
    """The paths that have entered it and not yet returned."""
    variables: dict[str, Value] = field(default_factory=dict)
    function: Function | None = None
    site: Evaluation | None = None
    """The call that made it."""
    time: int = 0
    receiver: Value | None = None
    outer_names: dict[str, str] | None = None
    returns: Options = field(default_factory=list)
    on_yield: Callable[[Value], None] | None = None
    cls: Class | None = None
    """For a class body."""
    pending: Outline | None = None
    """For a module or a class body: names get their values when they are first used."""
    resolved: set[str] | None = None
    binding: tuple[tuple[str, ...], int] | None = None
    """The names of the object that is getting its value, and the position of the statement."""
    replaced: dict[str, list[tuple[int, Value]]] | None = None
    """For a script: the earlier values of its variables, and when each was replaced."""
    as_of: int = 0
    """For a class body or a default, which runs on demand: when Python would have run it."""
    partly_bound: dict[str, Guard] = field(default_factory=dict)
    """The paths on which a variable has a value, if not on all. To read it on any other would raise."""
    is_comprehension: bool = False
    broke: Guard = NEVER
    continued: Guard = NEVER
    at_exit: tuple[Callable[[], None], ...] = ()
    began: int = 0
    """The work that had been done when it was entered, and that of the calls in it which were given up."""


@dataclass(slots=True, eq=False)
class Evaluation:
    """One evaluation of a call, an operator, a subscript or an assignment, with the values of its operands."""

    frame: Frame
    node: ir.Node
    first: Value | None = None
    """The receiver, the left operand, or the subscripted or assigned value."""
    arguments: Arguments | tuple[Value, ...] = ()
    keywords: Keywords | None = None
    target: ir.Subscript | None = None
    """For an assignment to a subscript."""

    def given(self) -> Arguments:
        """Its arguments, whether by position or by keyword."""
        return [*self.arguments, *(self.keywords or {}).values()]


Lookup = tuple[dict[Any, Value], Any, Value, int]
"""One read of an attribute or a global: its table, name and value, and when the object was made."""


class Library(Protocol):
    """Gives meaning to foreign values, and to unknown ones that may turn out to be foreign."""

    def external(self, name: str) -> Value | None: ...

    def implied_base(self, definition: ir.Class) -> Class | None:
        """What a class with an unresolved base probably derives from."""

    def is_model(self, value: Value) -> bool: ...

    def is_training(self) -> bool:
        """Whether what runs now could be a part of training, and not only of serving."""

    def has_computed_since(self, time: int) -> bool: ...

    def has_used_weights_since(self, time: int) -> bool: ...

    def has_trained_since(self, time: int) -> bool: ...

    def has_kept_graph_since(self, time: int) -> bool: ...

    def doubt_writes_across(self, yields: list[int]) -> None:
        """A generator has been run ahead of its user, who could have saved, at these times, what it wrote next."""

    def end_paths(self) -> None:
        """The current paths exit or raise, and are ruled out. What has failed in training on them still counts."""

    def are_alike(self, values: list[Value]) -> bool:
        """Whether any of these can stand for an item whose position is not known."""

    def holds_data(self, values: list[Value]) -> bool: ...

    def forget(self, value: Instance, names: set[str]) -> None:
        """Make these attributes unknown, on an object and on the submodules that it holds."""

    def copied(self, value: Value, deep: bool) -> Value | None: ...

    def operate(self, operator: str, operands: Arguments) -> Value | None: ...

    def update(self, operator: str, target: Value, operand: Value) -> Value | None: ...

    def index(self, value: Value, index: Value) -> Value | None: ...

    def store(self, target: Value, index: Value, value: Value) -> Value | None:
        """Returns the target as it is after the write, or None to decline."""

    def iterate(self, value: Value, count: int | None) -> Sequence | None: ...

    def length(self, value: Value) -> Value | None: ...

    def call_on_choice(self, receiver: Choice, name: str, arguments: Arguments, keywords: Keywords) -> Value | None:
        """One method call for all options, where that gives one result instead of one for each."""

    def foreign_attribute(self, owner: Value, name: str) -> Value | None: ...

    def set_attribute(self, owner: Value, name: str, value: Value) -> None: ...

    def unknown_call(self, callee: Value, arguments: Arguments, keywords: Keywords, reason: str) -> Value: ...

    def unknown_from(self, values: list[Value], reason: str) -> Unknown:
        """An unknown that depends on these values."""

    def one_of(self, values: list[Value], reason: str, is_unlisted: bool = False) -> Unknown:
        """An unknown that is among these values, or like them, and so need not be one whose graph is spent."""

    def is_next(self, index: Value, items: Sequence) -> bool:
        """Whether an earlier index from the same source has been used up, and this one picks an unrelated item."""

    def is_drawn(self, index: Value) -> bool:
        """Whether it was drawn at random since the last backward pass, and so may repeat an earlier draw."""

    def is_spent(self, value: Value) -> bool:
        """Whether it was computed by a graph that a backward pass has run through."""

    def was_detached(self, value: Value, since: int) -> bool:
        """Whether a tensor in it has been detached in place."""

    def tested(self, value: Unknown, kind: Value, guard: Guard) -> Guard:
        """When `isinstance(value, kind)` holds. The guard is the answer unless the library knows better."""

    def replayed(self, function: Function, given: Arguments, keywords: Keywords, inline: Callable[[], Value]) -> Value:
        """The result of a call, from a like one if there was one."""

    def forget_calls(self) -> None:
        """What code is run has changed, so no call so far may be replayed."""

    def retained(self, value: Value) -> None:
        """The value is stored where it outlives the running function."""

    def stored_out_of_sight(self, owner: Unknown, value: Value) -> None:
        """The value is put into an object that is not known, whose code may use it."""

    def moved(self, place: ir.Node, value: Value, holder: Value | None = None) -> None:
        """The value is assigned, or is taken from a list or a dict."""

    def keep_excluded(self) -> None:
        """Paths that have raised are about to go on. What has happened so far did not happen on them."""

    def caught(self, since: int) -> None:
        """The running function handles the errors that its own statements have raised since then."""

    def at_import(self) -> AbstractContextManager[None]:
        """Resets global modes while a module's or a class's name gets its value."""


class Builtins(Protocol):
    """The models of Python's built-in names and standard library."""

    dict_class: Class
    list_class: Class

    def builtin(self, name: str) -> Value | None: ...

    def external(self, name: str) -> Value | None: ...

    def method(self, owner: Value, name: str) -> Value | None:
        """A bound method of a string, a list or a dict."""

    def query(self, owner: Value, name: str, arguments: Arguments) -> Value | None:
        """The method that this call on an unknown must be, if it changes nothing and so always gives the same."""


class Run:
    library: Library
    python: Builtins

    def __init__(self, project: Project, budget: int = LIMITS.work) -> None:
        self.project, self.budget = project, budget
        self.graph = CallGraph(project)
        self.logic = Logic(budget * LIMITS.operations_per_step)
        self.guard = ALWAYS
        self.raised = NEVER
        """Paths that raised since the innermost branch began."""
        self.modules: dict[str, Frame] = {}
        self.frame = self.module_frame(project.main)
        self.site = Evaluation(self.frame, ir.Node(0))
        self.stack: list[Frame] = []
        self.entered: dict[ir.Function, tuple[ParsedModule, bool]] = {}
        """Each with its file, and whether it ever ran as a part of training."""
        self.built: dict[ir.Class, tuple[ParsedModule, Instance]] = {}
        self.open_ended: dict[Function, None] = {}
        """Those that took a default although they were given keywords that are not known."""
        self.nested: list[tuple[Guard, Function | Class]] = []
        """The definitions that were made inside functions."""
        self.executed: dict[ir.Node, Evaluation] = {}
        """The latest run of each call, augmented or subscript assignment, and subscript that read a container."""
        self.unresolved: dict[ir.Node, Value] = {}
        """The calls of something that is not known and the stores into such a thing, with that value."""
        self.lookups: list[Lookup] = []
        self.stores: list[int] = []
        """When each object was made that has been changed. These two logs show whether a call can be replayed."""
        self.escaped: list[Value] = []
        """What was stored in any object, or given to unknown code."""
        self.swept: set[ir.Node] = set()
        """The long loops that have run in full and stored nothing."""
        self.keepers: set[Value] = set()
        """The layers whose pass of a loop has left a graph in some object. To skip one would leave that graph there."""
        self.abandoned: Frame | None = None
        """A running call that has been given up. No statement runs until it has ended."""
        self.cut_off: set[ir.Function] = set()
        """The functions that were running in such a call, and so did not get to their end."""
        self.half_built: set[Value] = set()
        """The objects whose constructors were not followed to their end. Their settings and parts are guesses."""
        self.too_costly: set[ir.Function] = set()
        self.with_weights: set[ir.Function] = set()
        """Those of them that had used trained weights by the time that they were given up."""
        self.focus: Focus | None = None
        self.has_lost_models = False
        """A choice among too many was widened, so that the calls of some are not followed."""
        self.has_gaps = False
        """One of those was more than a chore."""
        self.allowance = LIMITS.chore
        """The work at which the running calls are next weighed."""
        self.may_replay = self.has_replayed = False
        self.steps = 0
        self.discarded: ir.Node | None = None
        """The latest expression that is a statement of its own."""
        self.clock = 1
        self.stays_local = False
        """Only the entry point's own statements run. What is safe so is safe whatever its callees do."""
        self.must_return = False
        """Nothing is differentiated before the entry point returns, so a part of the budget is held back for that."""
        self.truncated = False
        """The budget ran out, or a call lay too deep to be followed."""
        self.unfinished: list[int] = []
        """When each loop began in which it ran out."""
        self.inexact_since = 0
        """When the innermost loop that will be cut short began."""
        self.repeats = 1
        """The product of the lengths of the enclosing loops."""
        self.hurries = False
        """A costly loop has made a full pass, so in its next ones the loops inside it of unknown length make one."""
        self.looped: set[ir.Node] = set()
        self.loop: Loop | None = None
        """The innermost running loop that is cut short."""
        self.thinned: Loop | None = None
        """The innermost running loop of known length which may skip passes."""
        self.picks: dict[Value, Origin] = {}
        """The classes and functions that a setting has chosen by name."""
        self.blind_picks: dict[ir.Node, dict[Guard, Unknown]] = {}
        """For each look-up in a loop that is cut short: its guesses at names for which the project offers none."""
        self.listed: dict[Evaluation, tuple[Loop, int, set[str]]] = {}
        """The objects that were built for a name in an unknown list, each with the loop, its pass and that name."""
        self.memo: dict[Hashable, Value] = {}
        self.repeatable: dict[Hashable, tuple[Guard, Value]] = {}
        """Results of calls, and the paths on which they were worked out."""
        self.tested: dict[Guard, Unknown] = {}
        """The unknown whose truth each of these atoms stands for."""
        self.flags: dict[Unknown, Guard] = {}
        """The unknowns that were compared with `True` or `False`, and when each is a Boolean."""
        self.asked: dict[Unknown, None] = {}
        """Those that were compared with a constant, or asked for their type."""
        self.text_queries: dict[Unknown, dict[Unknown, tuple[str, tuple[object, ...]]]] = {}
        """For an unknown string: the results of its methods, each with the method's name and constant arguments."""
        self.fallbacks: dict[tuple[Unknown, str], Value] = {}
        """The defaults that `getattr` was given for the attributes of unknowns."""
        self.unpatched: dict[tuple[Hashable, str], tuple[Value, ParsedModule, float]] = {}
        """By a module or a class, and a name: what that stood for at first, and the statement that then assigned it."""
        self.loaded: dict[str, Guard] = {}
        """The files that a program has imported so far, itself first, and when. No other entry point has any."""
        self.grafts: dict[str, dict[Class, Value]] = {}
        """By attribute: what the program has stored into modelled classes."""
        self.patches_seen: dict[tuple[str, str | None], int] = {}
        """How many of `unpatched` came before a module imported a name; for None, before its imports had ended."""
        self.lazy_imports: set[ir.Statement] = set()
        """Those of the program, each of which can wait until its name is used."""
        self.unlikely: list[Guard] = []
        """Paths that are run, so that their writes are seen, but on which no finding may rest."""
        self.conditions: dict[Hashable, Guard] = {}

    def module_frame(self, unit: ParsedModule) -> Frame:
        if unit.path not in self.modules:
            self.modules[unit.path] = Frame(unit, None, pending=unit.outline(), resolved=set())
        return self.modules[unit.path]

    def work(self) -> int:
        return self.steps + (len(self.logic.conjunctions) + self.clock) // LIMITS.operations_per_step

    def spend(self, steps: int) -> bool:
        """Returns whether the running calls are due to be weighed."""
        self.steps += steps
        if (work := self.work()) > self.budget:
            raise OutOfBudgetError
        return work > self.allowance

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def unknown(self, reason: str, kind: str = "") -> Unknown:
        return Unknown(reason, self.site, kind)

    def condition(self, key: Hashable) -> Guard:
        """An undecided condition that is the same wherever its key recurs."""
        if key not in self.conditions:
            self.conditions[key] = self.logic.atom()
        return self.conditions[key]

    def under(self, guard: Guard) -> Guard:
        """The current paths on which the guard holds; NEVER if there are none."""
        if guard == ALWAYS:
            return self.guard
        narrowed = self.logic.both(self.guard, guard)
        return narrowed if self.logic.feasible(narrowed) else NEVER
