"""A file's summary: plain data that depends on its text alone, and is cached by its digest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from gradlint.model.findings import Span
from gradlint.source.bounds import Bounds, Imported

MAIN_METHODS = ("forward", "__call__", "training_step")
"""Python, torch or a framework calls these, so no caller has to name them."""
STEP_HOOKS = ("on_before_zero_grad", "on_before_backward")
"""Lightning calls these between the forward and the backward pass."""
EPOCH_HOOKS = ("on_fit_start", "on_train_start", "on_train_epoch_start", "on_train_epoch_end")
"""Lightning never calls these between two steps of an epoch."""
OWN_FOLDER = "@"
"""In `Summary.search_path`, the folder of the file itself."""
SiteKind = Literal[
    "write",
    "unrecorded",  # a write that records no graph: an initialiser, or one through `.data` or under `no_grad`
    "layer",  # builds or names something that writes when it is called, as `nn.ReLU(inplace=True)` and `torch.relu_` do
    "step",
    "backward",
    "keeps",  # stores on `self` what may have a graph, which a later step would run through again
    "inference",  # enters inference mode, whose tensors may be neither written nor saved outside it
]


@dataclass(frozen=True, slots=True)
class Site:
    """A place at which a finding can start."""

    span: Span
    kind: SiteKind
    is_tensor: bool = True
    """The syntax fits nothing but a tensor or an array."""
    on_argument: bool = False
    """The target may be a parameter other than `self`, or a part of one."""
    on_self: bool = False
    attribute: str = ""
    """For the kind `keeps`; for a layer, the dotted name that is called."""


@dataclass(frozen=True, slots=True)
class Scope:
    """A function, method, class body, module variable, or the file's top level. It includes its nested functions."""

    key: str
    """`Net.forward`; `scale#2` for the second definition of a name; `=TABLE` for a variable; "" for the top level."""
    kind: Literal["function", "method", "class", "variable", "program"]
    first: int
    last: int
    sites: tuple[Site, ...] = ()
    names: tuple[str, ...] = ()
    """The dotted names that it uses and that are not its own variables."""
    called: tuple[str, ...] = ()
    """Those of them that it calls."""
    own: tuple[str, ...] = ()
    """The attributes that it reads from `self` or `super()`."""
    own_called: tuple[str, ...] = ()
    """Those of them that it calls, or whose items or methods it calls."""
    attributes: tuple[str, ...] = ()
    """Those that it reads from other objects."""
    without_grad: tuple[str, ...] = ()
    """The names and attributes that it uses only under `no_grad` or in inference mode."""
    stored: tuple[str, ...] = ()
    """The attributes that it assigns, on any object."""
    stored_outside: tuple[str, ...] = ()
    """Those of them that it assigns on another object than `self`."""
    globals: tuple[str, ...] = ()
    """The names that it declares global."""
    cleared: tuple[str, ...] = ()
    """Those of them to which it assigns nothing but `None`."""
    labels: tuple[str, ...] = ()
    """The identifiers that it passes to a call as its first argument, as when it asks a registry for a class."""
    bases: tuple[str, ...] = ()
    decorators: tuple[str, ...] = ()
    titles: tuple[str, ...] = ()
    """The strings in its decorators, under which a registry may know it."""
    rows: tuple[str, ...] = ()
    """The parameters of which it reads one row and writes into another, as a recurrence over a buffer does."""
    shows_tensors: bool = False
    """It uses torch, or a method or an index that only tensors and arrays have."""
    shows_arithmetic: bool = False
    """It computes with tensors, and does not only build layers."""
    changes: bool = False
    """It may change an object that it is given, or a global."""
    returned: tuple[str, ...] = ()
    """What it returns: `=` for a parameter or a nested function, the dotted name of what it calls, or else ""."""
    calls_argument: bool = False
    rebuilds: bool = False
    """It runs a constructor on an object that exists, as `Base.__init__(model)` does."""
    passes_options: bool = False
    """It hands its `**kwargs` on, so its own callers still choose the settings."""
    acts: bool = False
    """For the top level: it does more than define names."""

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2].partition("#")[0].removeprefix("=")

    @property
    def owner(self) -> str:
        """The key of the class that it is in, if any."""
        return self.key.rpartition(".")[0]

    @property
    def is_main(self) -> bool:
        return self.kind == "method" and self.name in MAIN_METHODS


@dataclass(frozen=True)
class Summary:
    bounds: tuple[Bounds, ...] | None
    """None if only LibCST reads the file."""
    scopes: tuple[Scope, ...]
    imports: tuple[Imported, ...]
    """From anywhere in the file."""
    search_path: tuple[str, ...] = ()
    """The folders that it adds to `sys.path`: from its own if they start with `@`, else from the working folder."""
    settings: tuple[tuple[tuple[str, ...], str], ...] = ()
    """The strings that its top level puts into a tree of settings, as `cfg.MODEL.HEAD = "mlp"` does, by their keys."""
    has_main_block: bool = False
    """Its top level has an `if __name__ == "__main__"`."""
    is_foreign: bool = False
    """It is written for another framework than torch, and so has no sites."""
    reflects: bool = False
    """The search for users looks into it whatever name is sought."""

    @cached_property
    def by_key(self) -> dict[str, Scope]:
        return {scope.key: scope for scope in self.scopes}

    @cached_property
    def members(self) -> dict[str, dict[str, list[Scope]]]:
        """For the key of each class, and "" for the module: its definitions and variables by name."""
        found: dict[str, dict[str, list[Scope]]] = {}
        for scope in self.scopes[1:]:
            found.setdefault(scope.owner, {}).setdefault(scope.name, []).append(scope)
        return found

    @cached_property
    def using(self) -> dict[str, list[int]]:
        """For each part of a dotted name, the positions of the scopes that use it."""
        found: dict[str, list[int]] = {}
        for position, scope in enumerate(self.scopes):
            for part in {part for name in scope.names + scope.decorators for part in name.split(".")}:
                found.setdefault(part, []).append(position)
        return found

    @cached_property
    def bindings(self) -> dict[str, list[Imported]]:
        """The imports by the name that they bind."""
        found: dict[str, list[Imported]] = {}
        for each in self.imports:
            found.setdefault(each.bound, []).append(each)
        return found

    @cached_property
    def by_member(self) -> dict[str | None, list[Imported]]:
        """The imports by the name that they take from their module."""
        found: dict[str | None, list[Imported]] = {}
        for each in self.imports:
            found.setdefault(each.member, []).append(each)
        return found

    def outline(self) -> object:
        """All that the call graph and the effects go by, which leaves out where things stand."""
        sites = [[replace(site, span=Span("", 0, 0, 0, 0)) for site in scope.sites] for scope in self.scopes]
        scopes = [replace(scope, first=0, last=0, sites=()) for scope in self.scopes]
        return scopes, sites, self.imports, self.search_path, self.settings, self.has_main_block, self.reflects

    @property
    def is_script(self) -> bool:
        """It is written to be started, not imported: it acts, and has no relative import."""
        return self.scopes[0].acts and not any(each.level for each in self.imports)
