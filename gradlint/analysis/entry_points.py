"""Which entry points run a scope, and which lie one step further out. All of it follows from the index."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, takewhile, tee

from gradlint.analysis.reports import Entry
from gradlint.index import effects
from gradlint.index.call_graph import CallGraph, Place
from gradlint.index.summary import MAIN_METHODS, STEP_HOOKS, Scope, Site

CONSTRUCTOR = "__init__"
FOR_INFERENCE = re.compile(r"(?:on_)?(?:validation|test|predict)_(?:step|epoch|batch)\w*|predict(?:_proba)?")
_HOOK = re.compile(r"on_(?:fit|train|before|after)_\w+")
_PREPARING = ("setup", "configure_model", "configure_optimizers", "on_fit_start", "on_train_start")
"""Lightning calls these before its steps and its other hooks, in this order."""
_GRAD_OFF = ("no_grad", "inference_mode")


class EntryPoints:
    def __init__(self, graph: CallGraph) -> None:
        self.graph = graph
        self._callers: dict[tuple[Entry, bool], Iterator[Entry]] = {}
        self._methods: dict[Place, dict[str, list[Scope]]] = {}
        self._in_steps: dict[str, bool] = {}
        self._effects: dict[tuple[object, Place], bool] = {}

    @cached_property
    def is_application(self) -> bool:
        """Whether the project has a program that leads to a backward pass, be it its own or Lightning's."""
        passes = [*self.graph.scopes_with("backward", _starts_backward)]
        if any(self.trains(Entry(*program)) for program in self.graph.programs_using(passes)):
            return True
        if passes and self._loads_code_by_name():  # as a launcher does with the trainer that its options name
            return True
        steps = self._training_steps()
        fitters = self.graph.scopes_with("Trainer", _fits) if steps else ()  # whose model a configuration may name
        return any(self.has(effects.may_fit, program) for program in self.graph.programs_using(chain(steps, fitters)))

    def _training_steps(self) -> list[Place]:
        return [*self.graph.scopes_with("training_step", lambda scope: scope.name == "training_step")]

    def _loads_code_by_name(self) -> bool:
        """Whether a main program does. A library's modules do so too, to register things as they are imported."""
        return any(self.graph.summary(each.path).has_main_block for each in self._loading_programs())

    def _loading_programs(self) -> Iterator[Place]:
        loaders = (self.graph.scopes_with(word, effects.imports_by_name) for word in effects.COMPUTED_IMPORTS)
        return self.graph.programs_using(chain(*loaders))

    def programs_running(self, path: str) -> Iterator[Place]:
        """Those that use a file or what it patches, and then those with a registry or a computed import."""
        graph = self.graph
        places = [Place(path, scope.key) for scope in graph.summary(path).scopes]
        patched = graph.used_by(places[0]) if graph.scope(places[0]).stored_outside else []
        yield from graph.programs_using([*places, *patched])
        yield from graph.programs_using(user for place in places for user in graph.registry_users(place))
        yield from self._loading_programs()

    @cached_property
    def is_for_serving(self) -> bool:
        """Whether the project cannot train, and has a program that leads to a call with grad off."""
        if any(self.graph.scopes_with("backward", _starts_backward)) or self._training_steps():
            return False
        served = (self.graph.scopes_with(word, _turns_grad_off) for word in _GRAD_OFF)
        return any(self.graph.programs_using(chain(*served)))

    @cached_property
    def uses_cuda(self) -> bool:
        return any(self.graph.scopes_with("cuda", _names_cuda))

    @cached_property
    def needs_cuda(self) -> bool:
        """Whether it is an application that uses CUDA without ever asking if there is any, or naming the CPU."""
        if not (self.is_application and self.uses_cuda) or any(self.graph.scopes_with("is_available", _asks_for_cuda)):
            return False
        summaries = map(self.graph.summary, sorted(self.graph.project.files_with("is_available")))
        if any("is_available" in each.by_member for each in summaries):  # it may be imported under another name
            return False
        return not any(self.graph.scopes_with("device", lambda scope: "cpu" in scope.labels))

    def is_offered(self, entry: Entry) -> bool:
        """Whether it is a model that a library which can train exports, so that its users are not in the project."""
        if entry.method not in MAIN_METHODS or self.is_application or any(c.method for c in self.callers(entry)):
            return False
        return any(self.graph.scopes_with("backward", _starts_backward)) and self.graph.is_exported(entry.place)

    def is_published(self, entry: Entry) -> bool:
        """Whether it is a model that others install and import, to build it with settings of their own."""
        is_exported = entry.method in MAIN_METHODS and self.graph.is_exported(entry.place.outermost)
        return is_exported and self.graph.project.is_distributed()

    def methods(self, cls: Place) -> dict[str, list[Scope]]:
        if cls not in self._methods:
            found = self.graph.methods(cls).items()
            self._methods[cls] = {name: list(map(self.graph.scope, places)) for name, places in found}
        return self._methods[cls]

    def scopes(self, entry: Entry) -> list[Scope]:
        """The scope of an entry point; for a method, also those of the methods that it uses."""
        if not entry.method:
            return [self.graph.scope(entry.place)]
        methods, names = self.methods(entry.place), [entry.method]
        for name in names:
            used = (each for scope in methods.get(name, ()) for each in scope.own if each in methods)
            names += [each for each in dict.fromkeys(used) if each not in names]
        return [scope for name in names for scope in methods.get(name, ())]

    def own(self, place: Place, site: Site | None = None) -> list[Entry]:
        """The entry points that run a scope, or that use what it builds. Given a site, those that can reach that."""
        scope = self.graph.scope(place)
        if scope.kind == "class":
            return self._drivers(place)
        if scope.kind != "method":
            return [Entry(*place)]
        cls = Place(place.path, scope.owner)
        builds = site is None or site.kind in ("layer", "keeps")
        if builds and self._is_construction(cls, scope.name):
            return self._drivers(cls)
        return [Entry(*cls, scope.name)]

    def _drivers(self, cls: Place) -> list[Entry]:
        """The methods by which an object is used: no other calls them, and they use parts that `forward` does not."""
        methods, own = self.methods(cls), self.graph.summary(cls.path).members.get(cls.key, {})
        used = {each for name, scopes in methods.items() for scope in scopes for each in scope.own if each != name}
        found = [Entry(*cls, name) for name in methods if name in MAIN_METHODS and name not in used - {"forward"}]
        covered = {part for entry in found for scope in self.scopes(entry) for part in scope.own}
        for name in methods:
            entry = Entry(*cls, name)
            if name in MAIN_METHODS or name in used or (name.startswith("_") and name not in own):
                continue
            scopes = self.scopes(entry)
            uses_parts = name in own and any(set(scope.own_called) - methods.keys() - covered for scope in scopes)
            if name != CONSTRUCTOR and (uses_parts or _differentiates(scopes)):
                found.append(entry)
        # A base without source, such as `nn.Sequential`, may bring the forward pass.
        return found or [Entry(*cls, "forward" if self.graph.scope(cls).bases else CONSTRUCTOR)]

    def _inner_callers(self, cls: Place, name: str) -> list[str]:
        methods = self.methods(cls).items()
        return [other for other, scopes in methods if other != name and any(name in scope.own for scope in scopes)]

    def reads_state(self, entry: Entry) -> bool:
        """Whether a method reads what a method assigns later than the constructor, so that its calls may differ."""
        later = (scopes for name, scopes in self.methods(entry.place).items() if name != CONSTRUCTOR)
        stored = {name for scopes in later for scope in scopes for name in scope.stored}
        return any(stored.intersection(scope.own) for scope in self.scopes(entry))

    def calls_inherited_layer(self, cls: Place) -> bool:
        """Whether a class's own methods call a part that a base assigns where it builds an in-place layer."""
        own = [self.graph.scope(each) for each in self.graph.members(cls)]
        called = {name for scope in own for name in scope.own_called} - {name for scope in own for name in scope.stored}
        bases = self.graph.lineage(cls)[1:] if called else []
        inherited = (self.graph.scope(each) for base in bases for each in self.graph.members(base))
        return any(called.intersection(it.stored) and any(s.kind == "layer" for s in it.sites) for it in inherited)

    def is_helper(self, entry: Entry) -> bool:
        return entry.method not in ("", *MAIN_METHODS) and bool(self._inner_callers(entry.place, entry.method))

    def _is_construction(self, cls: Place, name: str, seen: tuple[str, ...] = ()) -> bool:
        """Whether a method is the constructor, or one that only the constructor uses."""
        if name == CONSTRUCTOR or name in MAIN_METHODS:
            return name == CONSTRUCTOR
        callers = self._inner_callers(cls, name)
        is_inner = bool(callers) and all(c in seen or self._is_construction(cls, c, (*seen, name)) for c in callers)
        return is_inner and not self._is_called_in_steps(name)

    def _is_called_in_steps(self, name: str) -> bool:
        """Whether a forward pass or a training loop calls a method of this name on another object."""

        def calls(scope: Scope) -> bool:
            return name in scope.attributes and (scope.is_main or _differentiates([scope]))

        if name not in self._in_steps:
            self._in_steps[name] = not name.startswith("_") and any(self.graph.scopes_with(name, calls))
        return self._in_steps[name]

    def only_constructs(self, place: Place, seen: tuple[Place, ...] = ()) -> bool:
        """Whether a scope runs only while objects are being built, which is before any forward pass."""
        scope = self.graph.scope(place)
        if scope.kind == "method":
            return self._is_construction(Place(place.path, scope.owner), scope.name)
        users = self.graph.users(place) if scope.kind == "function" else []
        return bool(users) and all(user in seen or self.only_constructs(user, (*seen, place)) for user in users)

    def is_relay(self, entry: Entry, is_unrecorded: bool = False) -> bool:
        """Whether its run could show nothing that the runs of its callers would not."""
        scope = self.graph.scope(entry.place)
        if scope.kind == "program":
            return not scope.acts and all(site.kind == "layer" for site in scope.sites)
        if scope.kind == "variable" or not self.uses_tensors(entry.place):
            return True
        if entry.method == "forward" and self._is_abstract(entry.place):
            return True
        scopes = self.scopes(entry)
        if entry.method in MAIN_METHODS + STEP_HOOKS or _differentiates(scopes, or_steps=True):
            return False
        if is_unrecorded and not any(each.returned for each in scopes[:1]):
            return not self.main_caller(entry)  # it hands on no graph that such a write could spoil
        if entry.method:
            return entry.method not in self.graph.summary(entry.path).members.get(entry.key, {})
        return scope.passes_options and not scope.sites and not scope.shows_arithmetic

    def _is_abstract(self, cls: Place) -> bool:
        """Whether it neither builds nor runs anything, like the common base of a family of models."""
        graph, lineage = self.graph, self.graph.lineage(cls)
        bodies = (own for each in lineage for own in graph.summary(each.path).bounds or () if own.name == each.key)
        if "forward" in self.methods(cls) or any(each.name == "forward" for body in bodies for each in body.members):
            return False
        if CONSTRUCTOR in graph.summary(cls.path).members.get(cls.key, {}):
            return False
        bases = ((each.path, base) for each in lineage for base in graph.scope(each).bases)
        unread = (base for path, base in bases if set(lineage).isdisjoint(graph.places(path, [base])))
        return all(base.rpartition(".")[2] in ("ABC", "Module") for base in unread)

    def trains(self, entry: Entry) -> bool:
        if entry.method:
            return _differentiates(self.scopes(entry))
        return self.has(effects.may_differentiate, entry.place)

    def main_caller(self, entry: Entry, seen: tuple[Entry, ...] = ()) -> Entry | None:
        """For a main function, which is given nothing but settings: the one scope of its script that leads to it."""
        scope, summary = self.graph.scope(entry.place), self.graph.summary(entry.path)
        if scope.kind != "function" or scope.calls_argument or any(site.on_argument for site in scope.sites):
            return None
        users = [summary.scopes[at] for at in summary.using.get(scope.name, ())]
        found = [Entry(entry.path, each.key) for each in users if each is not scope and each.kind != "variable"]
        if not summary.scopes[0].acts or not found or entry in seen or (scope.returned and not self.trains(entry)):
            return None
        is_started = not found[0].key or (len(found) == 1 and self.main_caller(found[0], (*seen, entry)))
        return found[0] if is_started else None

    def has_backward(self, entry: Entry) -> bool:
        return _differentiates(self.scopes(entry))

    def only_serves(self, entry: Entry) -> bool:
        """Whether it neither leads to a backward pass nor hands on a graph for one."""
        if entry.method or self.graph.scope(entry.place).returned:
            return False
        return not self.has(effects.may_train, entry.place)

    def is_only_served(self, entry: Entry) -> bool:
        """Whether programs lead to it, and none of them may train."""
        programs = self.graph.programs_using([entry.place]) if entry.key else ()
        return {self.only_serves(Entry(*each)) for each in programs} == {True}

    def uses_tensors(self, place: Place) -> bool:
        return self.has(effects.may_use_tensors, place)

    def has(self, effect: Callable[[CallGraph, Place], bool], place: Place) -> bool:
        if (effect, place) not in self._effects:
            self._effects[effect, place] = effect(self.graph, place)
        return self._effects[effect, place]

    def callers(self, entry: Entry, is_unrecorded: bool = False) -> Iterator[Entry]:
        """The nearest entry points further out. An unrecorded write cannot matter to those that only construct.

        They are found as they are asked for, since a library's helper can have thousands.
        """
        key = Entry(entry.path, entry.key, entry.method), is_unrecorded
        self._callers[key], found = tee(self._callers.get(key) or self._past_relays(*key))
        return found

    def _past_relays(self, entry: Entry, is_unrecorded: bool) -> Iterator[Entry]:
        seen, relays = {entry}, [entry]
        for inner in relays:
            for each in self._direct(inner, is_unrecorded):
                if each not in seen:
                    seen.add(each)
                    if self.is_relay(each, is_unrecorded):
                        relays.append(each)
                    else:
                        yield each

    def _direct(self, entry: Entry, is_unrecorded: bool) -> Iterator[Entry]:
        cls, name = entry.place, entry.method
        if not entry.key:
            return
        if name and self._is_construction(cls, name):
            drivers = [] if is_unrecorded else self._drivers(cls)
            yield from drivers
            if entry not in drivers:
                return
        elif name:
            inner = self._inner_callers(cls, name)
            yield from (Entry(*cls, each) for each in inner if not (is_unrecorded and self._is_construction(cls, each)))
            if _differentiates(self.scopes(entry), or_steps=True):
                users = (user for user in self.graph.users(cls.outermost) if self.graph.scope(user).kind == "class")
                yield from (Entry(*heir, name) for heir in users if cls in self.graph.lineage(heir))
            # In a library, an update that no `forward` makes can only matter to a backward pass, which has its own run.
            is_chore = is_unrecorded and name not in ("backward", *STEP_HOOKS) and not self.is_application
            holders = (Entry(*user.outermost, "forward") for user in self.graph.users(cls.outermost) if is_chore)
            is_chore &= not any(name in scope.attributes for holder in holders for scope in self.scopes(holder))
            if name not in MAIN_METHODS and (is_chore or not self.is_used_outside(cls, name)):
                return
        askers = self.graph.registry_users(cls.outermost)
        for user in (*self.graph.users(cls.outermost), *(askers if askers and self.is_application else ())):
            # A class that names itself, as in `super(Net, self)`, is not its own caller.
            if user.outermost != cls and not (is_unrecorded and not name and self.only_constructs(user)):
                yield from self._naming(user, name)

    def _naming(self, user: Place, method: str) -> list[Entry]:
        """Of the methods of a class that holds an object, those that call this one of its methods, if any do."""
        entries = self.own(user)
        if method in ("", *MAIN_METHODS):
            return entries
        holder = entries[0].place
        others = [Entry(*holder, name) for name in self.methods(holder) if entries[0].method and name != CONSTRUCTOR]
        outermost = [each for each in entries if any(method in scope.attributes for scope in self.scopes(each))]
        return outermost or [each for each in others if method in self.scopes(each)[0].attributes] or entries

    def is_used_outside(self, cls: Place, name: str) -> bool:
        if name.startswith("__") or name == "backward" or _HOOK.fullmatch(name):
            return True  # Python, autograd or Lightning calls it
        lineage = set(self.graph.lineage(cls))
        users = self.graph.scopes_with(name, lambda scope: name in scope.attributes or name in scope.own)
        for user in users:
            scope = self.graph.scope(user)
            owner = Place(user.path, scope.owner)
            if name in scope.attributes or (owner not in lineage and cls in self.graph.lineage(owner)):
                return True
        return False

    def setup(self, entry: Entry) -> list[str]:
        """The methods to run after the constructor, because they freeze weights or alone assign what it reads."""
        methods = self.methods(entry.place)
        scopes = [*self.scopes(entry), *self.scopes(Entry(entry.path, entry.key, CONSTRUCTOR))]
        lacking = {name for scope in self.scopes(entry) for name in scope.own} - methods.keys()
        trains = self.has_backward(entry)  # a forward pass may well be meant to run with an attribute left at None
        lacking -= {name for scope in scopes for name in scope.stored if not (trains and name in scope.cleared)}
        found = []
        for name in methods if lacking else ():
            own = self.scopes(Entry(entry.path, entry.key, name))
            stored = lacking.intersection(each for scope in own for each in scope.stored if each not in scope.cleared)
            is_outermost = not self._inner_callers(entry.place, name) and name not in MAIN_METHODS
            if stored and is_outermost and not name.startswith("_") and not _differentiates(own, or_steps=True):
                found.append(name)
                lacking -= stored
        is_hook = entry.method == "training_step" or _HOOK.fullmatch(entry.method)
        earlier = takewhile(entry.method.__ne__, _PREPARING if is_hook else ())
        freezing = (name for name in earlier if any(map(_freezes, self.scopes(Entry(entry.path, entry.key, name)))))
        return [*dict.fromkeys((*found, *freezing))]


def _freezes(scope: Scope) -> bool:
    return "requires_grad" in scope.stored or not {"requires_grad_", "freeze"}.isdisjoint(scope.attributes + scope.own)


def _fits(scope: Scope) -> bool:
    uses = (*scope.attributes, *(part for name in scope.names for part in name.split(".")))
    return "fit" in uses and "Trainer" in uses


def _names_cuda(scope: Scope) -> bool:
    return "cuda" in scope.attributes + scope.labels or any("cuda" in name.split(".") for name in scope.names)


def _asks_for_cuda(scope: Scope) -> bool:
    return any(name.endswith("is_available") for name in scope.attributes + scope.names)


def _turns_grad_off(scope: Scope) -> bool:
    """For the call of a model, and not in a layer or an initialiser."""
    is_named = any(name.endswith(_GRAD_OFF) for name in scope.names)
    return is_named and scope.kind != "method" and all(site.kind != "unrecorded" for site in scope.sites)


def _starts_backward(scope: Scope) -> bool:
    """Not as a custom Function does, or a layer that takes a gradient of its own."""
    is_named = any(name.endswith("backward") for name in scope.attributes + scope.called + scope.own)
    return is_named and scope.name != "backward" and _differentiates([scope])


def _differentiates(scopes: Iterable[Scope], or_steps: bool = False) -> bool:
    kinds = ("backward", "step") if or_steps else ("backward",)
    return any(site.kind in kinds for scope in scopes for site in scope.sites)
