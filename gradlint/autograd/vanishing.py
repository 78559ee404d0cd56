"""Where the gradients of a backward pass vanish, so that a saved tensor which has changed need not show in them."""

from __future__ import annotations

from collections.abc import Callable

from gradlint.autograd import signs
from gradlint.autograd.state import Backward, Edge, Node, Save, Write

LINEAR = frozenset({"+", "-", "+=", "-=", "add", "sub", "neg", "clone", "contiguous", "stack", "cat", "sum", "mean"})
"""They hand on a gradient that is the same for all elements as just such a one."""
NORMALISING = frozenset({"softmax", "softmin", "layernorm", "groupnorm", "batchnorm", "instancenorm"})
"""The sum of their result is constant, for a norm as long as its weights are all alike."""
IGNORE_OFFSET = frozenset({"softmax", "softmin", "logsoftmax", "crossentropy", "crossentropyloss", "layernorm"})
POWERS = frozenset({"**", "pow", "square", "norm"})


def can_show(save: Save, run: Backward) -> bool:
    """Whether any gradient of a pass depends on a saved tensor's values."""
    return _is_among(save, run, _live(run))


def must_show(write: Write, save: Save, run: Backward) -> bool:
    """Whether this change shows in one whatever the data."""
    node = save.node
    if write.effect == "shifts" and save.role == "parameter" and _is_centred(node, run):
        return False  # the same number added to every weight is multiplied by a sum of zero
    if _normalises(node) and (save.role == "result" or save.memory is node.edges[0].tensor.memory):
        return node in _fed(run)  # the constant sum is just what a changed input or result breaks
    return _is_among(save, run, _leading_on(run, _fed(run)))


def is_fed(node: Node, run: Backward) -> bool:
    return node not in run.reached or node in _fed(run)


def _is_among(save: Save, run: Backward, nodes: set[Node]) -> bool:
    served = [node for node in save.serves or () if node in run.reached]
    return save.node in nodes and (not served or not nodes.isdisjoint(served))


def _live(run: Backward) -> set[Node]:
    """The nodes on a path from a root to a leaf along which a gradient can flow."""
    if run.live is None:
        for node in run.reached:
            if node.zero_by is not None and node.zero_by.writes:
                node.edges = [edge._replace(is_zero=False) for edge in node.edges]
        run.live = _leading_on(run, _from_roots(run, _live, lambda *_: False))
    return run.live


def _fed(run: Backward) -> set[Node]:
    """The nodes that are handed a gradient whatever the data."""
    if run.fed is None:
        even = _even(run)
        run.fed = _from_roots(run, _fed, lambda node, edge: _may_vanish(node, edge, node in even))
    return run.fed


def _from_roots(
    run: Backward, outside: Callable[[Backward], set[Node]], stops: Callable[[Node, Edge], bool]
) -> set[Node]:
    found = {node for node, _ in run.starts if run.outer is None or run.outer[1] in outside(run.outer[0])}
    for node in run.reached:
        if node.cancels:
            found.discard(node)
        if node in found:
            found.update(edge.node for edge in node.edges if not (edge.is_zero or stops(node, edge)))
    return found


def _leading_on(run: Backward, nodes: set[Node]) -> set[Node]:
    """Those of these nodes from which others of them lead to a leaf."""
    found = set(nodes)
    for node in reversed(run.reached):
        following = [edge.node for edge in node.edges if not edge.is_zero]
        if node.edges and not any(each in found or each not in run.reached for each in following):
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
        is_slope = name in signs.KEEP_POSITIVES and all(signs.of(e.tensor.memory) == "positive" for e in node.edges)
        hands_on = is_even.get(node, False) and (name in LINEAR or is_scaled or is_slope)
        for edge in node.edges:
            is_even[edge.node] = is_even.get(edge.node, True) and hands_on and _spans_rows(edge)
    return {node for node, holds in is_even.items() if holds}


def _is_centred(node: Node, run: Backward) -> bool:
    """Whether its gradient sums to zero, since all that uses its result ignores a common offset."""
    users = [signs.plain(each.operation) for each in run.reached if any(edge.node is node for edge in each.edges)]
    return bool(users) and IGNORE_OFFSET.issuperset(users)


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
    own = node.own_saves()
    zeros = [each.memory for each in own if signs.of(each.memory, each.time) == signs.of(each.memory) == "zero"]
    if name in signs.PRODUCTS:
        return len(zeros) > 1 or any(each is not edge.tensor.memory for each in zeros)
    if name == "where":
        return bool(zeros) and edge is node.edges[0] and len(node.edges) > 1
    return node.may_cancel or (name in POWERS and edge.tensor.memory in zeros)
