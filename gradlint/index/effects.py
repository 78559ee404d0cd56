"""What a definition may do, with all that it uses, going by the summaries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, islice

from gradlint.index.call_graph import CallGraph, Place
from gradlint.index.summary import Scope
from gradlint.model.limits import LIMITS

FRAMEWORK_STEPS = ("training_step", "compute_loss")
COMPUTED_IMPORTS = ("import_module", "__import__", "instantiate")
EXPANDERS = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid")
_SWITCHES = ("add_module", "eval", "register_", "requires_grad_", "setattr", "spectral_norm", "train", "weight_norm")
"""How the calls begin that change what a layer does."""


def _any(graph: CallGraph, places: Iterator[Place], test: Callable[[Scope], object], if_many: bool) -> bool:
    found = any(test(graph.scope(each)) for each in islice(places, LIMITS.scopes))
    return found or (if_many and next(places, None) is not None)


def _has_backward(scope: Scope) -> bool:
    """One inside a custom Function is no sign of training."""
    return scope.name != "backward" and any(site.kind == "backward" for site in scope.sites)


def imports_by_name(scope: Scope) -> bool:
    return any(name.rpartition(".")[2] in COMPUTED_IMPORTS for name in scope.called)


def is_inert(graph: CallGraph, place: Place) -> bool:
    """Whether it writes no tensor, runs no backward pass, and changes neither its arguments nor a global."""
    return not _any(graph, graph.reachable(place), lambda scope: scope.sites or scope.changes, if_many=True)


def only_initialises(graph: CallGraph, place: Place) -> bool:
    """Whether it changes no more than the values of a layer's weights."""
    return not _any(graph, graph.runnable(place), _reconfigures, if_many=True)


def _reconfigures(scope: Scope) -> bool:
    names = (name.rpartition(".")[2] for name in scope.attributes + scope.called)
    return bool(set(scope.stored) - {"data"}) or any(name.startswith(_SWITCHES) for name in names)


def only_configures(graph: CallGraph, place: Place) -> bool:
    """Whether it is a function that changes objects, and runs no model."""

    def computes(scope: Scope) -> bool:
        return scope.calls_argument or _has_backward(scope) or (scope.shows_arithmetic and not _reconfigures(scope))

    # What it only names, such as a method that it puts into a class, does not run.
    called = graph.places(place.path, graph.scope(place).called)
    running = chain([place], *map(graph.runnable, called))
    is_function = graph.scope(place).kind == "function"
    return is_function and not (is_inert(graph, place) or _any(graph, running, computes, if_many=True))


def may_use_tensors(graph: CallGraph, place: Place) -> bool:
    return _any(graph, graph.reachable(place), lambda scope: scope.shows_tensors, if_many=True)


def may_differentiate(graph: CallGraph, place: Place) -> bool:
    return _any(graph, graph.runnable(place), _has_backward, if_many=False)


def may_fit(graph: CallGraph, place: Place) -> bool:
    return _any(graph, graph.runnable(place), lambda scope: "fit" in scope.attributes, if_many=False)


def backward_passes(graph: CallGraph, place: Place) -> Iterator[Place]:
    return (each for each in islice(graph.runnable(place), LIMITS.scopes) if _has_backward(graph.scope(each)))


def may_train(graph: CallGraph, place: Place) -> bool:
    """As `may_differentiate`, or through a framework, or by code that it finds under a computed name."""

    def trains(scope: Scope) -> bool:
        return imports_by_name(scope) or scope.name in FRAMEWORK_STEPS or _has_backward(scope)

    return _any(graph, graph.runnable(place), trains, if_many=True)


def may_keep_expansion(graph: CallGraph, place: Place) -> bool:
    """Whether a constructor, or the scope itself, expands a tensor. A write to one fails with no backward pass."""

    def expands(scope: Scope) -> bool:
        is_kept = scope.name == "__init__" or scope is graph.scope(place)
        return is_kept and any(name.rpartition(".")[2] in EXPANDERS for name in scope.attributes + scope.called)

    return _any(graph, graph.runnable(place), expands, if_many=True)


def stored_attributes(graph: CallGraph, place: Place, scopes: int) -> set[str]:
    """What it may assign on the objects that it is given. A constructor that it calls has a new object for `self`."""
    found = [graph.scope(each) for each in islice(graph.runnable(place), scopes)]
    rebuilds = found[0].name == "__init__" or any(each.rebuilds for each in found)
    stores = (each.stored_outside if each.name == "__init__" and not rebuilds else each.stored for each in found)
    return {name for names in stores for name in names}


def returns_its_argument(graph: CallGraph, place: Place) -> bool:
    """Whether a decorator hands back the function that it is given, as those that register or document one do."""
    pending = [place]
    for each in pending:
        scope = graph.scope(each)
        if scope.calls_argument or scope.kind not in ("function", "method"):
            return False
        for name in set(scope.returned) - {"="}:
            callees = graph.places(each.path, [name]) if name else []
            if not callees:
                return False
            pending += [callee for callee in callees if callee not in pending]
    return True
