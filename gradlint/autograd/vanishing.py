"""Where the gradients of a backward pass vanish, so that a saved tensor which has changed need not show in them."""

from __future__ import annotations

from collections.abc import Callable

from gradlint.autograd import regions, signs
from gradlint.autograd.state import Backward, Edge, Node, Save, Write

COPYING = frozenset({"clone", "contiguous", "double", "flip", "float", "roll", "sort"})
LINEAR = COPYING | {"+", "-", "+=", "-=", "add", "sub", "neg", "stack", "cat", "sum", "mean"}
"""They hand on a gradient that is the same for all elements as just such a one."""
MOVING = COPYING | {"indexadd", "indexing", "indexselect", "maskedfill", "subscript assignment"}
"""They hand each element of the gradient on as it is."""
NORMALISING = frozenset({"softmax", "softmin", "layernorm", "groupnorm", "batchnorm", "instancenorm"})
"""The sum of their result is constant, for a norm as long as its weights are all alike."""
IGNORE_OFFSET = frozenset({"softmax", "softmin", "logsoftmax", "crossentropy", "crossentropyloss", "layernorm"})
DIFFERENCES = frozenset({"-", "sub", "mseloss", "l1loss", "smoothl1loss", "huberloss"})
POWERS = frozenset({"**", "pow", "square", "norm"})
Stops = Callable[[Node, Edge], bool]


def can_show(save: Save, run: Backward) -> bool:
    """Whether any gradient of a pass depends on a saved tensor's values."""
    return _is_among(save, run, _live(run))


def must_show(write: Write, save: Save, run: Backward) -> bool:
    """Whether this change shows in one whatever the data."""
    node = save.node
    if not save.derived and regions.misses(write.tensor, node, save.tensor, run):
        return False
    if write.effect == "shifts" and save.role == "parameter" and _ignores_shift(save, run):
        return False
    if _normalises(node) and (save.role == "result" or save.memory is node.edges[0].tensor.memory):
        return node in surely_fed(run)  # the constant sum is just what a changed input or result breaks
    stops = _stopper(run)
    served = [edge for edge in node.edges if edge.node in (save.serves or ())]
    if served and all(stops(node, edge) for edge in served):
        return False
    return _is_among(save, run, _leading_on(run, surely_fed(run), stops))


def compares_twins(node: Node) -> bool:
    """Whether it hands opposite gradients to two tensors that are computed alike, so that these cancel."""
    name = signs.plain(node.operation) if len(node.edges) == 2 else ""
    if name not in DIFFERENCES:
        return name == "cosinesimilarity" and node.edges[0].tensor is node.edges[1].tensor
    one, other = map(_original, node.edges)
    if one.node is other.node:
        return regions.are_one(one.tensor, other.tensor)
    ours, theirs = ([each.tensor for each in edge.node.saves if each.role == "operand"] for edge in (one, other))
    is_one_layer = one.node.layer is not None and one.node.layer is other.node.layer
    return is_one_layer and bool(ours) and ours == theirs and not (one.tensor.is_view or other.tensor.is_view)


def _original(edge: Edge) -> Edge:
    """Where a gradient arrives unscaled, through copies, selections and sums with constants."""
    while not edge.tensor.is_view:
        node, name = edge.node, signs.plain(edge.node.operation)
        live = [each for each in node.edges if each.guard and not each.is_zero]
        if len(live) != 1 or not (live[0].hands_on == "same" or node.replaces or name in MOVING):
            break
        edge = live[0]
    return edge


def would_differ(write: Write, node: Node, run: Backward) -> bool:
    """Whether a pass gives another gradient for the lack of a write that belongs in the graph at this node."""
    if node not in run.reached:
        return True
    users = {signs.plain(each.operation) for each in _users(node, run)}
    if write.constant == 0 and users and users <= POWERS | {"abs"}:
        return False  # their own gradient is zero there
    return node in _leading_on(run, surely_fed(run), _stopper(run)) and not regions.misses(
        write.tensor, node, None, run
    )


def _users(node: Node, run: Backward) -> list[Node]:
    return [each for each in run.reached if any(edge.node is node for edge in each.edges)]


def _is_among(save: Save, run: Backward, nodes: set[Node]) -> bool:
    served = [node for node in save.serves or () if node in run.reached]
    return save.node in nodes and (not served or not nodes.isdisjoint(served))


def _live(run: Backward) -> set[Node]:
    """The nodes on a path from a root to a leaf along which a gradient can flow."""
    if run.live is None:
        run.live = _leading_on(run, flowing(run), _is_zero)
    return run.live


def flowing(run: Backward) -> set[Node]:
    """The nodes that may be handed more than zeros."""
    for node in run.reached:
        if node.zero_by is not None and node.zero_by.writes:
            node.edges = [edge._replace(is_zero=False) for edge in node.edges]
    return _from_roots(run, _live, _is_zero)


def is_undefined(node: Node, run: Backward) -> bool:
    """Whether all that a node is handed is the `None` of an unused input, which is not even a tensor of zeros."""
    if not any(edge.is_undefined for each in run.reached for edge in each.edges):
        return False
    found = {node for node, _ in run.starts}
    for each in (each for each in run.reached if each in found or each.handlers):  # a custom Function is given zeros
        found.update(edge.node for edge in each.edges if not edge.is_undefined)
    return node not in found


def surely_fed(run: Backward) -> set[Node]:
    """The nodes that are handed a gradient whatever the data."""
    if run.fed is None:
        run.fed = _from_roots(run, surely_fed, _stopper(run))
    return run.fed


def _is_zero(_: Node, edge: Edge) -> bool:
    return edge.is_zero


def _stopper(run: Backward) -> Stops:
    even = _even(run)
    return lambda node, edge: (
        edge.is_zero or _may_vanish(node, edge, node in even) or regions.is_overwritten(node, edge, run)
    )


def _from_roots(run: Backward, outside: Callable[[Backward], set[Node]], stops: Stops) -> set[Node]:
    found = {node for node, _ in run.starts if run.outer is None or run.outer[1] in outside(run.outer[0])}
    for node in run.reached:
        if node.cancels:
            found.discard(node)
        if node in found:
            found.update(edge.node for edge in node.edges if not stops(node, edge))
    return found


def _leading_on(run: Backward, nodes: set[Node], stops: Stops) -> set[Node]:
    """Those of these nodes from which others of them lead to a leaf whose gradient is wanted."""
    found = set(nodes)
    for node in (each for each in reversed(run.reached) if not each.handlers):  # a handler may run a pass of its own
        following = [edge.node for edge in node.edges if not stops(node, edge)]
        is_wanted = (each in run.goals if run.goals else each not in run.reached for each in following)
        if node.edges and found.isdisjoint(each for each in following if each in run.reached) and not any(is_wanted):
            found.discard(node)
    return found


def _even(run: Backward) -> set[Node]:
    """The nodes whose gradient is the same all along the last dimension, as that of a plain sum is."""
    is_scalar = bool(run.roots) and all(root.layout.sizes == () for _, root in run.roots)
    starts_even = run.outer[1] in _even(run.outer[0]) if run.outer else is_scalar
    is_even = {node: starts_even for node, _ in run.starts}
    for node in run.reached:
        name = signs.plain(node.operation)
        is_scaled = name in signs.SCALINGS and not node.saves
        hands_on = is_even.get(node, False) and (name in LINEAR or is_scaled or _is_slope(node))
        for edge in () if node.cancels else node.edges:
            is_even[edge.node] = is_even.get(edge.node, True) and hands_on and _spans_rows(edge)
    return {node for node, holds in is_even.items() if holds}


def _ignores_shift(save: Save, run: Backward) -> bool:
    """One number added to every weight adds one number to each row of the result, and of the input's gradient."""
    nodes = save.block.nodes if save.derived and save.block else [save.node]
    users = [node for node in nodes if any(edge.tensor.memory is save.memory for edge in node.edges)] or [save.node]
    if all(signs.plain(node.operation) in signs.WITH_PRODUCTS and _is_centred(node, run) for node in users):
        return True
    is_product = signs.plain(save.node.operation) == "linear" and not save.derived
    return is_product and any(_is_normalised(edge.node) for edge in save.node.edges)


def _is_normalised(node: Node) -> bool:
    return _is_normalised(node.edges[0].node) if _is_slope(node) and node.edges else _normalises(node)


def _is_slope(node: Node) -> bool:
    """An activation that returns its input, as that is positive."""
    is_positive = all(signs.of(edge.tensor.memory) == "positive" for edge in node.edges)
    return signs.plain(node.operation) in signs.KEEP_POSITIVES and is_positive


def _is_centred(node: Node, run: Backward) -> bool:
    """Whether its gradient sums to zero, since all that uses its result ignores a common offset."""
    users = _users(node, run)
    return bool(users) and all(
        signs.plain(each.operation) in IGNORE_OFFSET or (each.edges[0].hands_on == "same" and _is_centred(each, run))
        for each in users
    )


def _spans_rows(edge: Edge) -> bool:
    own, whole = edge.tensor.layout.sizes, edge.tensor.base.layout.sizes
    return edge.tensor.region is None or bool(own and whole and own[-1] == whole[-1])


def _normalises(node: Node) -> bool:
    is_given_weights = len({each.memory for each in node.own_saves() if each.role == "operand"}) > 1
    return bool(node.edges) and signs.plain(node.operation).rstrip("123d") in NORMALISING and not is_given_weights


def _may_vanish(node: Node, edge: Edge, is_even: bool) -> bool:
    name = signs.plain(node.operation)
    if is_even and _normalises(node):
        return edge is node.edges[0]
    # Zeros stop the gradient if they are zeros both when they are saved and when they are read.
    own = [each for each in node.own_saves() if each.serves is None or edge.node in each.serves]
    zeros = [each.memory for each in own if signs.of(each.memory, each.time) == signs.of(each.memory) == "zero"]
    if name in signs.WITH_PRODUCTS:
        return len(zeros) > 1 or any(each is not edge.tensor.memory for each in zeros)
    return node.may_cancel or (name in POWERS and edge.tensor.memory in zeros)
