"""Where the graph of a function or method can go: its users with grad on, and theirs, found by name."""

from __future__ import annotations

from typing import NamedTuple

from gradlint.index import effects
from gradlint.index.call_graph import CallGraph, Place
from gradlint.model.limits import LIMITS


class Reach(NamedTuple):
    relays: list[Place]
    """The definition itself, and the users that have users."""
    steps: list[Place]
    """The methods at which the search stops, since training calls them with no caller that names them."""
    ends: list[Place]
    """The tests and scripts that neither hand on nor differentiate what they compute."""
    is_served: bool
    """One of the relays is also used with grad off."""


def reach(graph: CallGraph, place: Place) -> Reach | None:
    """None if it has no users, or if one of them may differentiate the graph or hand it to code that is not seen."""
    found, steps, ends, is_served = [place], [], [], False
    for each in found:
        scope = graph.scope(each)
        if scope.kind == "method" and (scope.is_main or scope.name in effects.FRAMEWORK_STEPS):
            steps.append(each)
            continue
        if not each.key and _has_only_namesakes(graph, each, place):
            continue
        uses = _uses(graph, each)
        is_handed_on = not uses and (each == place or (each.key and scope.returned))
        if is_handed_on or len(found) > LIMITS.scopes or (each != place and effects.may_differentiate(graph, each)):
            return None
        if scope.kind == "function" and (graph.has_unseen_users(each) or any(_hands_over(graph, *it) for it in uses)):
            return None
        ends += [] if uses else [each]
        with_grad = [user for user, names in uses if not (names and set(names) <= set(graph.scope(user).without_grad))]
        is_served |= len(with_grad) < len(uses)
        found += [user for user in with_grad if user not in found]
    return Reach([each for each in found if each not in steps + ends], steps, ends, is_served)


def _hands_over(graph: CallGraph, user: Place, names: list[str]) -> bool:
    """Whether a module's top level names a function without calling it, as when it registers one."""
    scope = graph.scope(user)
    return scope.kind in ("program", "variable") and not set(names) <= set(scope.called)


def _uses(graph: CallGraph, place: Place) -> list[tuple[Place, list[str]]]:
    """Each user, with the names by which it uses a definition. Methods go by name."""
    scope = graph.scope(place)
    if scope.name == "__init__":  # what it computes or builds goes wherever the object does
        return [(user, []) for user in graph.users(place.outermost) if user.outermost != place.outermost]
    if scope.kind == "method":
        users = graph.scopes_with(scope.name, lambda each: scope.name in each.own or scope.name in each.attributes)
        return [(user, [scope.name]) for user in users if user != place and not _means_own(graph, user, place)]
    found = graph.users(place) if scope.kind == "function" else []
    return [(user, [n for n in graph.scope(user).names if place in graph.meanings(user.path, n)]) for user in found]


def _has_only_namesakes(graph: CallGraph, program: Place, method: Place) -> bool:
    """Whether a script defines methods of that name itself, and has no way to the class of this one."""
    scope = graph.scope(method)
    has_own = any(each.kind == "method" and each.name == scope.name for each in graph.summary(program.path).scopes)
    return scope.kind == "method" and has_own and program not in graph.programs_using([method])


def _means_own(graph: CallGraph, user: Place, method: Place) -> bool:
    """Whether it only calls a method of that name which its own, unrelated class has."""
    name, scope = graph.scope(method).name, graph.scope(user)
    if name in scope.attributes or scope.kind != "method":
        return False
    own, other = Place(user.path, scope.owner), Place(method.path, graph.scope(method).owner)
    return name in graph.methods(own) and other not in graph.lineage(own) and own not in graph.lineage(other)
