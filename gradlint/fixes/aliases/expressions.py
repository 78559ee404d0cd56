"""The memory of an expression, and what evaluating it does to a function's variables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import libcst as cst

from gradlint.fixes.aliases import effects, library
from gradlint.fixes.aliases.liveness import exposes
from gradlint.fixes.aliases.memory import (
    ANY_SLOT,
    EMPTY,
    NO_TENSOR,
    NONE,
    PLAIN,
    DTypes,
    Joined,
    Memory,
    allocation,
    bounding_names,
    contained,
    dtype_of,
    is_allocation,
    is_written_out,
    joined,
    new_dtype,
    outside,
    part,
    union,
    with_dtype,
)
from gradlint.fixes.aliases.origin_kinds import Defined, Instance, Items, Kind
from gradlint.fixes.aliases.scopes import is_constant
from gradlint.fixes.aliases.variables import Variables, merge_into, narrowed
from gradlint.fixes.tree import BY_IDENTITY, COMPREHENSIONS, bound_names, children, dotted, is_number, walk

if TYPE_CHECKING:
    from gradlint.fixes.aliases.sharing import Flow

_BITWISE = (cst.BitAnd, cst.BitOr, cst.BitXor, cst.BitInvert)
_OF_CONTAINERS = (cst.Add, cst.Multiply, cst.BitOr)


def memory_of(flow: Flow, node: cst.CSTNode, variables: Variables) -> Memory:
    if dotted(node) == "None":
        return frozenset({NONE})
    if is_number(node) or isinstance(node, cst.SimpleString):
        return frozenset({PLAIN})
    if isinstance(node, cst.Name):
        return _variable(node, variables)
    if isinstance(node, cst.Attribute):
        return _attribute(flow, node, variables)
    if isinstance(node, cst.Subscript):
        return _subscript(flow, node, variables)
    if isinstance(node, cst.Call):
        return _call(flow, node, variables)
    if isinstance(node, cst.IfExp | cst.BooleanOperation):
        return _conditional(flow, node, variables)
    if isinstance(node, cst.Tuple | cst.List | cst.Set | cst.Dict):
        return _display(flow, node, variables)
    if isinstance(node, COMPREHENSIONS):
        return _comprehension(flow, node, variables)
    if isinstance(node, cst.BinaryOperation):
        sides: list[cst.CSTNode] = [node.left, node.right]
        operands = [flow.evaluate(side, variables) for side in sides]
        flow.tensors.update(sides if isinstance(node.operator, cst.MatrixMultiply) else ())
        return overloaded(flow, node, sides, variables) or arithmetic(node.operator, operands, sides)
    if isinstance(node, cst.UnaryOperation):
        operand = flow.evaluate(node.expression, variables)
        own = operand if isinstance(node.operator, cst.Plus) else arithmetic(node.operator, [operand])
        return overloaded(flow, node, [node.expression], variables) or own
    if isinstance(node, cst.NamedExpr):
        memory = flow.evaluate(node.value, variables)
        flow.bind(node.target, memory, variables)
        flow.keep(memory, variables)  # liveness does not see this binding
        return memory
    parts: list[cst.CSTNode] = [node.params] if isinstance(node, cst.Lambda) else children(node)
    inner = evaluate_within(flow, parts, variables)
    if isinstance(node, cst.Comparison):
        compared = (each.comparator for each in node.comparisons if isinstance(each.operator, BY_IDENTITY))
        flow.keep(
            inner if any(dotted(each) not in ("None", "True", "False") for each in compared) else EMPTY, variables
        )
        return allocation(frozenset()) | {PLAIN}
    if isinstance(node, cst.BaseString):
        return frozenset({PLAIN})
    flow.keep(inner, variables)
    return outside(node)


def evaluate_within(flow: Flow, nodes: list[cst.CSTNode], variables: Variables) -> Memory:
    """Evaluate the outermost expressions among these nodes and below them."""
    found = []
    for node in nodes:
        if isinstance(node, cst.BaseExpression):
            found.append(flow.evaluate(node, variables))
        elif isinstance(node, cst.Param):
            found.append(flow.evaluate(node.default, variables) if node.default else EMPTY)
        else:
            found.append(evaluate_within(flow, children(node), variables))
    return union(found)


def overloaded(flow: Flow, node: cst.CSTNode, operands: list[cst.CSTNode], variables: Variables) -> Memory:
    """The result of an operator that may run a method of one of the project's classes, if it may."""
    doubtful = [each for each in operands if PLAIN in flow.values[each]]
    if not flow.aliases.project.has_operators() or not any(map(flow.aliases.origins.may_be_instance, doubtful)):
        return EMPTY
    done = effects.of_unknown_code(node, union(flow.values[each] for each in operands))
    flow.undergo(done, variables)
    return done.result


def may_run_protocol(flow: Flow, node: cst.CSTNode, memory: Memory) -> bool:
    """Whether using the value may run a method of the project's that no call names, as indexing does."""
    project, origins = flow.aliases.project, flow.aliases.origins
    if PLAIN not in memory or memory <= NO_TENSOR or not project.protocols():
        return False
    parent = project.parent(node)
    if isinstance(parent, cst.Call | cst.Return):
        return False
    names = [each for each in project.protocols() if each == "__getattr__" or not isinstance(parent, cst.Attribute)]
    instances = frozenset(each for each in (origins.kinds(node) if names else ()) if isinstance(each, Instance))
    return any(Defined in map(type, origins.attribute(instances, name)) for name in names)


def arithmetic(operator: cst.CSTNode, operands: list[Memory], nodes: Iterable[cst.CSTNode] = ()) -> Memory:
    dtypes = [dtype_of(each) for each in operands]
    if all(each <= NO_TENSOR for each in operands):
        return frozenset({PLAIN})
    own: DTypes = frozenset() if isinstance(operator, _BITWISE) and not any(dtypes) else effects.promoted(dtypes, nodes)
    # A list can be repeated by a tensor too.
    has_items = any(region.slot is not None for each in filter(is_written_out, operands) for region in each)
    if not (has_items or all(PLAIN in each for each in operands)):
        return allocation(own)
    return (joined(operands, own) if isinstance(operator, _OF_CONTAINERS) else allocation(own)) | {PLAIN}


def _variable(node: cst.Name, variables: Variables) -> Memory:
    """Whichever of several dtypes it has here, it has the same one the next time that it is read."""
    memory = variables.get(node.value)
    if memory and len({each.dtypes for each in memory - NO_TENSOR}) > 1 and not is_written_out(memory):
        memory = variables[node.value] = with_dtype(memory, new_dtype(node))
    return outside(node) if memory is None else memory


def _attribute(flow: Flow, node: cst.Attribute, variables: Variables) -> Memory:
    owner = flow.evaluate(node.value, variables)
    flow.note_write(owner if node.attr.value in library.BY_IDENTITY else EMPTY)
    is_of_tensors = node.attr.value in (*library.METADATA, *library.VIEWS)
    if is_of_tensors and not (PLAIN in owner and flow.aliases.origins.may_be_own_member(node)):
        return part(owner, node) | (owner & NO_TENSOR) if node.attr.value in library.VIEWS else frozenset({PLAIN})
    # A property may write, and a copy lacks the attributes that the program gave to the original.
    flow.note_write(outside() if flow.aliases.project.has_function(node.attr.value) else EMPTY)
    flow.keep(_passed(owner), variables)
    if dotted(node) in variables:
        return variables[dotted(node)]
    # A local value has attributes only as a named tuple has; a gradient is held by its tensor.
    own = with_dtype(contained(owner, ANY_SLOT), new_dtype(node))
    is_field = node.attr.value in ("values", "indices") and dotted(node.value) != "self"
    return own | NO_TENSOR if is_field else with_dtype(own | outside(), new_dtype(node))


def _passed(memory: Memory) -> Memory:
    return frozenset(each for each in memory if isinstance(each.root, cst.Param))


def _subscript(flow: Flow, node: cst.Subscript, variables: Variables) -> Memory:
    owner = flow.evaluate(node.value, variables)
    keys = evaluate_within(flow, list(node.slice), variables)
    selected = part(owner, node if _has_fixed_bounds(flow, node) else node.slice[0])
    if indexes_a_tensor(node, owner):
        return selected
    if keys - NO_TENSOR and any(isinstance(each, Items | Instance) for each in flow.aliases.origins.kinds(node.value)):
        flow.keep(keys, variables)  # a dictionary tells a tensor from its copy
    return item(owner, selected, node)


def _has_fixed_bounds(flow: Flow, node: cst.Subscript) -> bool:
    """Whether its slices' bounds are the same numbers wherever the function spells them alike."""
    tree, names = flow.aliases.project.tree_of(node), bounding_names(node)
    for name in names:
        parent = tree.parent(name)
        if isinstance(parent, cst.Attribute) and parent.attr.value not in library.METADATA:
            return False
        if isinstance(parent, cst.Slice) and Kind.NONE in flow.aliases.origins.kinds(name):
            return False
    return all(is_constant(tree, each) for each in names)


def indexes_a_tensor(node: cst.Subscript, owner: Memory) -> bool:
    """A dictionary takes several indices too, but no slice among them."""
    parts = (each.slice.value if isinstance(each.slice, cst.Index) else each.slice for each in node.slice)
    return PLAIN not in owner or (len(node.slice) > 1 and any(isinstance(it, cst.Slice | cst.Ellipsis) for it in parts))


def item(container: Memory, regions: Memory, source: cst.CSTNode) -> Memory:
    """What comes out of something that may be a container. Its items need not share a dtype, nor be tensors."""
    if PLAIN not in container:
        return regions
    whole = [each for each in container - NO_TENSOR if each.slot is None]
    if any(isinstance(each.root, Joined) for each in whole):
        regions |= outside()  # two lists may have been joined
    # The results of one operator do share their dtype.
    are_results = all(is_allocation(each.root) or cst.Call in map(type, each.steps[-1:]) for each in whole)
    return (regions if are_results and NONE not in container else with_dtype(regions, new_dtype(source))) | NO_TENSOR


def _call(flow: Flow, call: cst.Call, variables: Variables) -> Memory:
    receiver = effects.receiver_of(call)
    flow.evaluate(receiver or call.func, variables)
    for each in call.args:
        flow.evaluate(each.value, variables)
    done = effects.effect(flow.aliases, call, flow.values)
    flow.keep(union(held for name, held in variables.items() if exposes(call, name)), variables)
    if done.tensors:  # an operator reads its operands before it writes
        flow.note_use(call, done.result, done.written)
    flow.undergo(done, variables)
    for operand in done.tensors:
        flow.note_tensor(operand, variables)
    return done.result


def _conditional(flow: Flow, node: cst.IfExp | cst.BooleanOperation, variables: Variables) -> Memory:
    if isinstance(node, cst.IfExp):
        flow.evaluate(node.test, variables)
        taken, other = (narrowed(variables, node.test, outcome) for outcome in (True, False))
        memory = flow.evaluate(node.body, taken) | flow.evaluate(node.orelse, other)
    else:
        goes_on = isinstance(node.operator, cst.And)
        left = flow.evaluate(node.left, variables)
        taken, other = narrowed(variables, node.left, goes_on), dict(variables)
        memory = (left if goes_on else left - {NONE}) | flow.evaluate(node.right, taken)
    merge_into(variables, [taken, other])
    return memory


def _display(flow: Flow, node: cst.Tuple | cst.List | cst.Set | cst.Dict, variables: Variables) -> Memory:
    is_fixed = isinstance(node, cst.Tuple) and all(isinstance(each, cst.Element) for each in node.elements)
    held = [
        contained(evaluate_within(flow, [each], variables), index if is_fixed else ANY_SLOT)
        for index, each in enumerate(node.elements)
    ]
    return union([frozenset({PLAIN}), *held, EMPTY if isinstance(node, cst.Tuple) else _added_later()])


def _added_later() -> Memory:
    return contained(outside(), ANY_SLOT)


def _comprehension(flow: Flow, node: cst.BaseSimpleComp | cst.DictComp, variables: Variables) -> Memory:
    inner, held = dict(variables), EMPTY
    for number in range(2):
        clause: cst.CompFor | None = node.for_in
        while clause:
            flow.bind_item(clause, flow.evaluate(clause.iter, inner), number, inner)
            for condition in clause.ifs:
                flow.evaluate(condition.test, inner)
                inner = narrowed(inner, condition.test, True)
            clause = clause.inner_for_in
        held |= evaluate_within(flow, [node.key, node.value] if isinstance(node, cst.DictComp) else [node.elt], inner)
    own = {name.value for each in walk(node) if isinstance(each, cst.CompFor) for name in bound_names(each.target)}
    outer = {name: memory for name, memory in inner.items() if name not in own}
    merge_into(variables, [dict(variables), outer])
    is_lazy = isinstance(node, cst.GeneratorExp)
    return contained(held, ANY_SLOT) | {PLAIN} | (EMPTY if is_lazy else _added_later())
