"""Which of a function's variables may share memory at a place, on any path and in any pass of its loops.

The interpreter follows only the paths that the program at hand takes. A fix has to hold on the others too.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import libcst as cst

from gradlint.fixes.aliases import effects, expressions, layers, library
from gradlint.fixes.aliases.effects import Effect
from gradlint.fixes.aliases.liveness import may_be_cut_short
from gradlint.fixes.aliases.memory import (
    ANY_SLOT,
    ATTRIBUTES,
    EMPTY,
    NO_TENSOR,
    NONE,
    PLAIN,
    Memory,
    Piece,
    Region,
    contained,
    dtype_of,
    gathered,
    is_outside,
    is_written_out,
    items_of,
    joined,
    new_dtype,
    outside,
    overlap,
    part,
    races,
    union,
    with_dtype,
)
from gradlint.fixes.aliases.origin_kinds import Found, Kind
from gradlint.fixes.aliases.origins import Origins
from gradlint.fixes.aliases.project import Project
from gradlint.fixes.aliases.scopes import Function, home_of, is_captured, is_rebound_inside, owner_of, parameters
from gradlint.fixes.aliases.variables import STORED, Variables, merged, narrowed, pattern, without
from gradlint.fixes.tree import (
    COMPREHENSIONS,
    Unproven,
    assigned,
    blocks,
    callee,
    dotted,
    header,
    keyword,
    statements,
    walk,
    words,
)
from gradlint.model.limits import LIMITS

_COPY = "copy"
_ARITHMETIC = frozenset({Kind.ARRAY, Kind.NONE, Kind.NUMBER, Kind.TENSOR})
_ENABLING_GRAD = words("enable_grad set_grad_enabled")


@dataclass(frozen=True)
class Moment:
    """One time that a node has been evaluated. For an assignment or a loop, its targets are not yet bound."""

    values: effects.Values
    """Of the node's parts, and of all before it."""
    variables: Variables


@dataclass(frozen=True)
class Copy:
    """What may become of a copy that takes the place of an expression."""

    is_kept: bool
    """It may outlive its statement."""
    is_written: bool
    """Its own statement may write it."""
    is_outdated: bool
    """The original may be written before the copy is used."""


class Aliases:
    """Answers questions about one state of a project."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.origins = Origins(project)
        self._summaries: dict[Function, Effect | None] = {}
        self._flows: dict[tuple[cst.CSTNode, bool], Flow | None] = {}
        self._entered: set[Hashable] = set()
        self._hooked: list[Found] | None = None
        self._work = 0

    def renew_budget(self) -> None:
        self._work = 0

    def spend(self, regions: int) -> None:
        self._work += regions
        if self._work > LIMITS.regions:
            raise Unproven("its loops, views and layers are too many to follow")

    def flow_through(self, node: cst.CSTNode) -> Flow:
        if not (flow := self._flow(node, is_copied=False)).seen:
            raise Unproven("no path leads there")
        return flow

    def _flow(self, node: cst.CSTNode, is_copied: bool) -> Flow:
        key = node, is_copied
        if key not in self._flows:
            self._flows[key] = None
            self.renew_budget()
            self._flows[key] = (Flow(self, node, copied=node) if is_copied else Flow(self, node, goal=node)).run()
        if (flow := self._flows[key]) is None:
            raise Unproven("its function could not be followed")
        return flow

    def moments(self, node: cst.CSTNode) -> list[Moment]:
        return self.flow_through(node).seen

    def copy_of(self, node: cst.CSTNode) -> Copy:
        flow = self._flow(node, is_copied=True)
        held = (flow.kept | flow.named | flow.returned, flow.written_at_copy)
        is_kept, is_written = (any(region.root == _COPY for region in memory) for memory in held)
        return Copy(is_kept, is_written, flow.is_copy_outdated)

    def summary(self, function: Function) -> Effect | None:
        """None while it is being worked out, as in a recursion, and for a body that runs later or in its own mode."""
        if function not in self._summaries:
            self._summaries[function] = None
            is_deferred = getattr(function, "asynchronous", None) or any(
                isinstance(node, cst.Yield) for node in walk(function.body)
            )
            if not is_deferred and not _enables_grad(function):
                flow = Flow(self, function.body).run()
                self._summaries[function] = effects.summarised(flow.returned, flow.kept, flow.written)
        return self._summaries[function]

    def hooked(self) -> list[Found]:
        """The modules of each forward hook that gets hold of tensors."""
        if self._hooked is None:
            self._hooked = []
            before, found = dict(self._summaries), None
            try:
                hooks = layers.hook_registrations(self.origins)
                found = [modules for modules, hook in hooks if effects.touches_tensors(self, hook)]
            finally:
                self._summaries, self._hooked = before, found  # summaries made meanwhile knew of no hook
        return self._hooked or []

    @contextmanager
    def entering(self, container: Hashable) -> Iterator[bool]:
        """Gives False for a container that may hold itself."""
        is_new = container not in self._entered
        self._entered.add(container)
        try:
            yield is_new
        finally:
            self._entered -= {container} if is_new else set()


class Flow:
    """One run over the function that holds a node."""

    def __init__(
        self, aliases: Aliases, inside: cst.CSTNode, goal: cst.CSTNode | None = None, copied: cst.CSTNode | None = None
    ) -> None:
        self.aliases = aliases
        self.values: dict[cst.CSTNode, Memory] = {}
        self.seen: list[Moment] = []
        self.tensors: set[cst.CSTNode] = set()
        """The expressions that are handed to what takes nothing but a tensor."""
        self.kept = self.written = self.named = self.returned = self.written_at_copy = EMPTY
        self.viewed = self.reshaped = self.written_if_reshaped = EMPTY
        """After the goal: what went into `view`, what went into a call that may copy, and what of that was written."""
        self.writes: set[Region] = set()
        """As `written`, with all their steps."""
        self.leaves = EMPTY
        """What the function makes in order to collect gradients in it."""
        self._tree = aliases.project.tree_of(inside)
        self._scope = owner_of(self._tree, inside)
        self._goal, self._copied, self._is_at_copy = goal, copied, False
        self._around_copy = set(self._tree.ancestors(copied)) if copied else set()
        self._original, self.is_copy_outdated = EMPTY, False
        self._jumps: list[list[Variables | None]] = []
        self._tries: list[list[Variables | None]] = []

    def run(self) -> Flow:
        scope = self._scope
        given = parameters(scope) if isinstance(scope, Function) else []
        variables: Variables = {}
        for parameter in given:
            self.bind(parameter.name, outside(parameter, root=parameter), variables)
        if isinstance(scope, cst.Lambda):
            self.returned = self.evaluate(scope.body, variables)
        else:
            assert isinstance(scope, cst.Module | cst.FunctionDef | cst.ClassDef)
            if self._block(scope if isinstance(scope, cst.Module) else scope.body, variables) is not None:
                self.returned |= {NONE}
        return self

    def evaluate(self, node: cst.CSTNode, variables: Variables) -> Memory:
        memory = expressions.memory_of(self, node, variables)
        self.aliases.spend(len(memory))
        if node is self._copied:
            self._original, self._is_at_copy = memory - NO_TENSOR, True
            memory = (memory & NO_TENSOR) | {Region(_COPY)}
        if isinstance(node, cst.Call) and (callee(node) in library.LEAF_MAKERS or keyword(node, "requires_grad")):
            self.leaves |= memory - NO_TENSOR
        if self.seen and isinstance(node, cst.Call):
            self.viewed |= memory - NO_TENSOR if callee(node) in ("view", "view_as") else EMPTY
            self.reshaped |= memory - NO_TENSOR if callee(node) in library.RESHAPES else EMPTY
            self.written_if_reshaped |= memory - NO_TENSOR if callee(node) in library.BY_STORAGE else EMPTY
        # Only a copy that waits to be used, here or in a caller, depends on writes to other memory.
        if (self._original or not (self._goal or self._copied)) and expressions.may_run_protocol(self, node, memory):
            self.note_write(outside())
        self.note_use(node, memory)
        self.values[node] = memory
        self._arrive(node, variables)
        return memory

    def keep(self, memory: Memory, variables: Variables) -> None:
        self.aliases.spend(len(memory))
        self.kept, variables[STORED] = gathered(self.kept, memory), gathered(variables.get(STORED, EMPTY), memory)

    def note_use(self, node: cst.CSTNode, result: Memory, written: Memory = EMPTY) -> None:
        """Once something has computed with the copy, it no longer matters what happens to the original."""
        self.is_copy_outdated |= races(node, written, self._original)
        if node in self._around_copy and all(region.root != _COPY for region in result):
            self._original = EMPTY

    def undergo(self, done: Effect, variables: Variables) -> None:
        self.keep(done.kept, variables)
        self.note_write(done.written)
        for name in [each for each in variables if "." in each] if ATTRIBUTES in done.written else ():
            del variables[name]

    def note_write(self, memory: Memory) -> None:
        self.aliases.spend(len(memory))
        is_exposed = is_outside(self._original) or overlap(self._original, self.kept)
        self.is_copy_outdated |= overlap(memory, self._original) or (is_outside(memory) and is_exposed)
        self.written = gathered(self.written, memory)
        self.written_if_reshaped |= memory if overlap(memory, self.reshaped) else EMPTY
        self.writes |= memory
        self.written_at_copy |= memory if self._is_at_copy else EMPTY

    def note_tensor(self, operand: cst.CSTNode, variables: Variables) -> None:
        self.tensors.add(operand)
        without(variables, operand, NO_TENSOR)

    def bind(self, target: cst.CSTNode, memory: Memory, variables: Variables) -> None:
        if isinstance(target, cst.Name):
            name, scope, tree = target.value, self._scope, self._tree
            for stale in [each for each in variables if each.startswith(f"{name}.")]:
                del variables[stale]
            home = home_of(tree, target)
            is_own = isinstance(home, COMPREHENSIONS) or (home is scope and not isinstance(scope, cst.ClassDef))
            is_shared = not is_own or is_captured(tree, home, name)
            variables[name] = memory if is_own and not is_rebound_inside(tree, home, name) else memory | outside()
            self.named |= {each for each in memory if each.root == _COPY}
            self.keep(memory if is_shared else EMPTY, variables)
        elif isinstance(target, cst.Tuple | cst.List):
            self._unpack(target, memory, variables)
        else:
            self._store(target, memory, variables)

    def bind_item(self, loop: cst.For | cst.CompFor, items: Memory, number: int, variables: Variables) -> None:
        self.keep(part(items, Piece(loop, -1)), variables)  # the iterator holds the other items
        self.bind(loop.target, expressions.item(items, part(items, Piece(loop, number)), loop.target), variables)

    def _unpack(self, target: cst.Tuple | cst.List, memory: Memory, variables: Variables) -> None:
        is_fixed = all(isinstance(each, cst.Element) for each in target.elements)
        for index, element in enumerate(target.elements):
            own = frozenset(each for each in memory if not is_fixed or each.slot in (None, ANY_SLOT, index))
            regions = expressions.item(memory, part(own, Piece(target, index)), element.value)
            is_rest = isinstance(element, cst.StarredElement)
            self.bind(element.value, contained(regions | outside(), ANY_SLOT) if is_rest else regions, variables)

    def _store(self, target: cst.CSTNode, memory: Memory, variables: Variables) -> None:
        """Assign to an attribute or a subscript. A tensor takes a copy of the value; anything else holds it."""
        if isinstance(target, cst.Subscript):
            owner = self.values[target.value]
            self.note_write(owner | part(owner, target))
            is_tensor = expressions.indexes_a_tensor(target, owner)
            keys = union(self.values[each.slice.value] for each in target.slice if isinstance(each.slice, cst.Index))
            if is_tensor or not (memory | keys) - NO_TENSOR:
                return
            if self.aliases.origins.kinds(target.value) == {Kind.TENSOR}:
                return
            self.keep(keys, variables)
        elif isinstance(target, cst.Attribute):
            self.keep(self.values[target.value], variables)  # a new tensor would lack the attribute
            self.written |= {ATTRIBUTES}
            for name, held in variables.items() if target.attr.value == "data" else ():
                variables[name] = with_dtype(held, new_dtype()) if overlap(held, self.values[target.value]) else held
        self.keep(memory, variables)
        if name := dotted(target):
            variables[name] = memory | with_dtype(outside() - NO_TENSOR, dtype_of(memory))

    def _arrive(self, node: cst.CSTNode, variables: Variables) -> None:
        if node is self._goal:
            self.seen.append(Moment(dict(self.values), dict(variables)))

    def _block(self, block: cst.Module | cst.BaseSuite, variables: Variables | None) -> Variables | None:
        for statement in statements(block):
            if variables is None:
                break
            self.aliases.spend(1 + len(variables))
            self._is_at_copy, self._original, state = False, EMPTY, dict(variables)
            variables = self._statement(statement, state)
            for passed in self._tries:
                passed.append(state)
        return variables

    def _statement(self, statement: cst.CSTNode, variables: Variables) -> Variables | None:
        """Changes `variables` as far as the statement's own expressions go, and returns those after it."""
        if isinstance(statement, cst.Assign | cst.AnnAssign | cst.AugAssign):
            self._assign(statement, variables)
            return variables
        if isinstance(statement, cst.If):
            return self._branch(statement, variables)
        if isinstance(statement, cst.For | cst.While):
            return self._loop(statement, variables)
        if isinstance(statement, cst.BaseCompoundStatement):
            return self._compound(statement, variables)
        if isinstance(statement, cst.Import | cst.ImportFrom | cst.Global | cst.Nonlocal):
            return variables
        memory = expressions.evaluate_within(self, header(statement), variables)
        if isinstance(statement, cst.Return):
            self.returned = union([self.returned, memory or frozenset({NONE})])
            self.keep(memory if any(map(_has_finally, self._tree.ancestors(statement))) else EMPTY, variables)
        elif isinstance(statement, cst.Raise):
            self.keep(memory, variables)
        elif isinstance(statement, cst.Break | cst.Continue) and self._jumps:
            self._jumps[-1].append(variables)
        if isinstance(statement, cst.Return | cst.Raise | cst.Break | cst.Continue):
            return None
        return narrowed(variables, statement.test, True) if isinstance(statement, cst.Assert) else variables

    def _assign(self, statement: cst.Assign | cst.AnnAssign | cst.AugAssign, variables: Variables) -> None:
        if statement.value is None:
            return
        is_update = isinstance(statement, cst.AugAssign)
        targets = [statement.target] if isinstance(statement, cst.AugAssign) else assigned(statement)
        old = self.evaluate(targets[0], variables) if is_update else EMPTY
        memory = self.evaluate(statement.value, variables)
        for target in (inner for each in targets if not is_update for inner in _stored_into(each)):
            self.evaluate(target, variables)
        self._arrive(statement, variables)
        self.note_use(statement, EMPTY, old)
        if isinstance(statement, cst.AugAssign):
            self.note_write(old)
            expressions.overloaded(self, statement, [statement.target, statement.value], variables)
            if PLAIN not in old:
                return
            # `total = 0` and then `total += loss` makes a new tensor, and `items += [x]` keeps one.
            origins = self.aliases.origins
            is_list = (is_outside(old) or is_written_out(old)) and not origins.kinds(statement.target) <= _ARITHMETIC
            added = joined([memory], frozenset()) if isinstance(statement.operator, cst.AddAssign) else items_of(memory)
            self.keep(memory if is_list else added if PLAIN in memory else EMPTY, variables)
            memory = expressions.arithmetic(statement.operator, [old & NO_TENSOR, memory]) | old - NO_TENSOR
        for target in targets:
            self.bind(target, memory, variables)

    def _branch(self, statement: cst.If, variables: Variables) -> Variables | None:
        self.evaluate(statement.test, variables)
        taken = self._block(statement.body, narrowed(variables, statement.test, True))
        otherwise = narrowed(variables, statement.test, False)
        if isinstance(statement.orelse, cst.If):
            return merged([taken, self._branch(statement.orelse, otherwise)])
        return merged([taken, self._block(statement.orelse.body, otherwise) if statement.orelse else otherwise])

    def _loop(self, loop: cst.For | cst.While, entry: Variables) -> Variables | None:
        items = self.evaluate(loop.iter, entry) if isinstance(loop, cst.For) else EMPTY
        self._arrive(loop, entry)
        variables, patterns = entry, list[Hashable]()
        while not patterns or pattern(variables) not in patterns:
            patterns.append(pattern(variables) if patterns else None)
            inner = dict(variables)
            if isinstance(loop, cst.For):
                for target in _stored_into(loop.target):
                    self.evaluate(target, inner)
                self.bind_item(loop, items, len(patterns), inner)
            else:
                self.evaluate(loop.test, inner)
            self._jumps.append([dict(inner)] if isinstance(loop, cst.While) else [])
            end = self._block(loop.body, inner)
            variables = merged([variables, end, *self._jumps.pop()]) or variables
        return merged([variables, self._block(loop.orelse.body, variables)]) if loop.orelse else variables

    def _compound(self, statement: cst.BaseCompoundStatement, variables: Variables) -> Variables | None:
        """A definition, `with`, `try` or `match`. What its header binds may be anything that the header holds."""
        parts = header(statement)
        self.keep(expressions.evaluate_within(self, parts, variables), variables)
        for node in (node for each in parts for node in walk(each)):
            if isinstance(node, cst.AsName | cst.MatchAs | cst.MatchStar) and node.name:
                self.bind(node.name, outside(), variables)
        if isinstance(statement, cst.FunctionDef | cst.ClassDef):
            return variables
        if isinstance(statement, cst.With) and not may_be_cut_short(statement):
            after = self._block(statement.body, variables)
            if after is not None and any(map(_enables_grad, parts)):
                self.keep(union(after.values()), after)  # a stand-in would be made with gradients off again
            return after
        # Any block may run or not, and a handler may take over after any statement before it.
        self._tries.append([variables])
        for block in blocks(statement):
            self._tries[-1].append(self._block(block, merged(self._tries[-1])))
        return merged(self._tries.pop())


def _enables_grad(code: cst.CSTNode) -> bool:
    """If its caller has switched gradients off, such code records for a tensor what it does not for a copy."""
    return any(dotted(node).rpartition(".")[2] in _ENABLING_GRAD for node in walk(code))


def _has_finally(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Try | cst.TryStar) and node.finalbody is not None


def _stored_into(target: cst.CSTNode) -> list[cst.CSTNode]:
    """The attributes and subscripts among the targets of an assignment."""
    if isinstance(target, cst.Tuple | cst.List):
        return [inner for each in target.elements for inner in _stored_into(each.value)]
    return [] if isinstance(target, cst.Name) else [target]
