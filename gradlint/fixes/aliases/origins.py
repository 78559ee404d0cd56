"""What an expression may stand for, traced back through assignments, attributes, imports and every caller.

The order of statements is ignored, so the answer holds on every path. What cannot be traced is `Kind.UNKNOWN`.
"""

from __future__ import annotations

import builtins
import os
from collections.abc import Iterable
from functools import partial

import libcst as cst

from gradlint.fixes.aliases import classes, containers, library, results, uses
from gradlint.fixes.aliases.fixpoint import Solver
from gradlint.fixes.aliases.origin_kinds import (
    NOTHING,
    UNKNOWN,
    ArrayIf,
    Computed,
    Defined,
    Found,
    Instance,
    Items,
    Kind,
    Layer,
    Library,
    Origin,
    Package,
    Passed,
    one,
)
from gradlint.fixes.aliases.outline import ANY_GLOBAL
from gradlint.fixes.aliases.project import Project
from gradlint.fixes.aliases.reflection import accesses
from gradlint.fixes.aliases.scopes import (
    Function,
    arguments_for,
    by_position,
    class_of,
    has_decorator,
    home_of,
    is_bound,
    occurrences,
    scope_of,
)
from gradlint.fixes.tree import BY_IDENTITY, Tree, callee, dotted, is_number, positional

_PLAIN_DECORATORS = ("staticmethod", "classmethod", "property", "abstractmethod", "override", "dataclass")
_ANNOTATIONS = {"int": Kind.NUMBER, "float": Kind.NUMBER, "bool": Kind.NUMBER, "Tensor": Kind.TENSOR}


class Origins:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.solve = Solver().solve

    def reach(self, name: cst.Name) -> list[cst.CSTNode]:
        """The expressions at which what a name is given ends up."""
        return uses.ends(self, uses.readers(self, name))

    def of(self, node: cst.CSTNode) -> Found:
        return self.solve(node, lambda: containers.with_edits(self, node, _traced(self, node)))

    def of_all(self, nodes: Iterable[cst.CSTNode]) -> Found:
        return NOTHING.union(*map(self.of, nodes))

    def objects(self, found: Found) -> Found:
        """With the callers' arguments in place of parameters. A setting may give a constructor any layer."""
        return self._expanded(found, one(Kind.CHOSEN))

    def kinds(self, node: cst.CSTNode) -> Found:
        """What the project's callers make of an expression: a tensor, a number, None, a container."""
        found = self.of(node)  # all mentions of a variable share the answer
        return self.solve(("kinds", found), lambda: self._kinds(found))

    def may_be_instance(self, node: cst.CSTNode) -> bool:
        return Instance in map(type, self.kinds(node))

    def may_be_own_member(self, node: cst.Attribute) -> bool:
        """Whether it may only have the name of a tensor's attribute, as `self.shape` has."""
        is_defined = self.project.has_member(node.attr.value)
        return self.may_be_instance(node.value) if is_defined else Instance in map(type, self.of(node.value))

    def _kinds(self, found: Found) -> Iterable[Origin]:
        for each in self._expanded(found, UNKNOWN):
            if isinstance(each, Computed):
                yield from _arithmetic([self.kinds(operand) for operand in each.operands])
            elif isinstance(each, ArrayIf):
                yield from self.kinds(each.receiver) & {Kind.ARRAY}
            else:
                yield Kind.TENSOR if each is Kind.CHOSEN else Kind.UNKNOWN if isinstance(each, Library) else each

    def _expanded(self, found: Found, uncalled: Found) -> Found:
        def given(parameter: cst.Param) -> Found:
            return self._expanded(_passed(self, parameter, uncalled), uncalled)

        passed = [each for each in found if isinstance(each, Passed)]
        answers = (self.solve((each, uncalled), partial(given, each.parameter)) for each in passed)
        return found.difference(passed).union(*answers) if passed else found

    def variable(self, tree: Tree, scope: cst.CSTNode, name: str) -> Found:
        def answer() -> Found:
            own: list[cst.CSTNode] = [*occurrences(tree, scope, name)]
            if scope is not tree.module:
                return self.held(own)
            found = self.held(own + self._changes_elsewhere(tree, name, own))
            is_patched = Defined in map(type, found) and _is_set_by_name(self.project, tree, name)
            return found | UNKNOWN if is_patched or self.project.may_store_unseen(name, by_name=True) else found

        return self.solve((scope, name), answer)

    def _changes_elsewhere(self, home: Tree, name: str, own: list[cst.CSTNode]) -> list[cst.CSTNode]:
        """Other files may set a module's variable, or add to its container. Any module with such a variable counts."""
        nodes = (node for tree in self.project.trees_storing(name) for node in tree.attributes.get(name, ()))
        found: list[cst.CSTNode] = [node for node in nodes if Package in map(type, self.objects(self.of(node.value)))]
        if any(isinstance(each, Items) for each in self.held(own)):
            others = (tree for tree in self.project.trees_naming(name) if tree is not home)
            mentions = (node for tree in others for node in occurrences(tree, tree.module, name))
            found += [node for node in mentions if containers.additions(self.project, node)]
        return found

    def held(self, mentions: Iterable[cst.CSTNode]) -> Found:
        """What a variable or an attribute may hold, given all its mentions."""
        found, added = set[Origin](), []
        for mention in mentions:
            if is_bound(self.project.tree_of(mention), mention):
                found |= self.bound(mention)
            else:
                added += containers.additions(self.project, mention)
        if added and any(isinstance(each, Items | Layer) for each in found):
            found.add(Items(tuple(added)))
        return frozenset(found)

    def bound(self, target: cst.CSTNode) -> Found:
        """The value that a target is given."""
        tree = self.project.tree_of(target)
        parent = tree.parent(target)
        if isinstance(parent, cst.AssignTarget):
            parent = tree.parent(parent)
        if isinstance(parent, cst.Assign | cst.AnnAssign | cst.NamedExpr):
            return self.of(parent.value) if parent.value else NOTHING
        if isinstance(parent, cst.AugAssign):
            lists = frozenset(each for each in self.of(parent.value) if isinstance(each, Items))
            return lists | self.keys(parent.value) if lists else one(Computed((parent.target, parent.value)))
        if isinstance(parent, cst.For | cst.CompFor):
            return self._in_turn(parent.iter)
        if isinstance(parent, cst.Element):
            unpacking = tree.parent(parent)
            assert isinstance(unpacking, cst.Tuple | cst.List)
            index, zipped = list(unpacking.elements).index(parent), _zipped(self, tree.parent(unpacking), unpacking)
            if not zipped:
                return self._unpacked(self.bound(unpacking), unpacking, index)
            return self._in_turn(source) if (source := zipped[index]) else one(Kind.NUMBER)
        if isinstance(parent, cst.Param):
            return _parameter(self, tree, parent)
        if isinstance(parent, cst.FunctionDef | cst.ClassDef):
            return one(Defined(parent)) if isinstance(parent, cst.ClassDef) or is_plain(self, parent) else UNKNOWN
        alias = tree.enclosing(target, cst.ImportAlias)
        return _imported(self, tree, alias) if alias else UNKNOWN

    def _unpacked(self, found: Found, targets: cst.Tuple | cst.List, index: int) -> Found:
        def is_matched(items: Items) -> bool:
            nodes = (*items.nodes, *targets.elements)
            return len(items.nodes) == len(targets.elements) and all(
                isinstance(node, cst.Element) and isinstance(self.project.parent(node), cst.Tuple) for node in nodes
            )

        matched = [each for each in found if isinstance(each, Items) and is_matched(each)]
        rest = found.difference(matched)
        return self.of_all(each.nodes[index] for each in matched) | self.elements(rest) | self._keys(rest)

    def _in_turn(self, iterated: cst.CSTNode) -> Found:
        return self.elements(self.of(iterated)) | self.keys(iterated)

    def keys(self, iterated: cst.CSTNode) -> Found:
        """What iterating gives besides the `elements`: a dictionary's keys, which are not traced."""
        return (
            NOTHING
            if isinstance(iterated, cst.Call) and callee(iterated) == "values"
            else self._keys(self.of(iterated))
        )

    def _keys(self, found: Found) -> Found:
        entries = (node for each in self.objects(found) if isinstance(each, Items) for node in each.nodes)
        return UNKNOWN if any(containers.has_key(self.project, node) for node in entries) else NOTHING

    def elements(self, found: Found) -> Found:
        """What indexing or iterating gives."""
        parts = set[Origin]()
        for each in self._expanded(found, UNKNOWN):
            if isinstance(each, Items):
                parts |= self.of_all(each.nodes)
            elif isinstance(each, Layer):
                parts |= self.of_all(each.constructor.args)
            elif isinstance(each, Computed | ArrayIf):
                parts.add(each)
            elif each in (Kind.TENSORS, Kind.NESTED):
                parts |= {Kind.TENSOR, each} - {Kind.TENSORS}
            elif each is not Kind.NONE:
                parts.add(each if isinstance(each, Kind) else Kind.UNKNOWN)
        return frozenset(parts)

    def attribute(self, found: Found, name: str) -> Found:
        if name == "ndim":
            return one(Kind.NUMBER)
        is_method = library.operator(f"Tensor.{name}") is not None or name in ("backward", "cuda", "save_for_backward")
        members = set[Origin]()
        # Only a tensor has a tensor's methods, which spares the search for callers.
        for each in found if is_method else self._expanded(found, UNKNOWN):
            if isinstance(each, Library):
                members |= {Library(f"{each.name}.{name}"), *_patches(self, each, name)}
            elif isinstance(each, Package):
                members |= _exported(self, each.stem, name)
            elif isinstance(each, Instance | Defined):
                own = classes.member(self, each, name)
                members |= own | containers.edits_of_heir(self, each, own) if name == "forward" else own
            elif isinstance(each, Layer):
                members |= {each} if name == "forward" else {Kind.TENSOR} if name == "weight" else UNKNOWN
            elif is_method and not isinstance(each, Items):
                members.add(Library(f"Tensor.{name}"))
            elif (each is Kind.TENSOR or isinstance(each, ArrayIf)) and name in (*library.VIEWS, "real", "imag"):
                members.add(each)
            elif each is not Kind.NONE:
                members |= {Kind.UNKNOWN, each} if each is Kind.ARRAY else UNKNOWN
        return frozenset(members)


def _zipped(origins: Origins, loop: cst.CSTNode, targets: cst.Tuple | cst.List) -> list[cst.BaseExpression | None]:
    """What each target of a loop over `zip` or `enumerate` goes through; None for the count. Empty for other loops."""
    call = loop.iter if isinstance(loop, cst.For | cst.CompFor) else None
    if not isinstance(call, cst.Call) or origins.of(call.func) != {Library(f"builtins.{callee(call)}")}:
        return []
    given: list[cst.BaseExpression | None] = [each.value for each in positional(call)]
    sources = {"zip": given, "enumerate": [None, *given[:1]]}.get(callee(call), [])
    is_spread = any(each.star for each in call.args) or cst.StarredElement in map(type, targets.elements)
    return sources if len(sources) == len(targets.elements) and not is_spread else []


def _patches(origins: Origins, module: Library, name: str) -> Found:
    """What the project puts in the place of one of torch's functions or classes."""
    if module.name in library.NAMESPACES and origins.project.may_store_unseen(name, by_name=True):
        return UNKNOWN
    trees = origins.project.trees_storing(name) if module.name in library.NAMESPACES else []
    stores = (node for tree in trees for node in tree.attributes.get(name, ()) if is_bound(tree, node))
    return origins.held([node for node in stores if module in origins.of(node.value)])


def _is_set_by_name(project: Project, home: Tree, name: str) -> bool:
    """As by `setattr(module, name, wrapped)`, or through `globals()`."""
    is_own = any(each.is_store and not each.owner and each.may_name(name) for each in accesses(home))
    return is_own or project.may_store_unseen(ANY_GLOBAL, by_name=True)


def is_plain(origins: Origins, function: cst.FunctionDef | cst.ClassDef) -> bool:
    """Whether its decorators neither wrap it in the project's own code nor register it."""
    for each in function.decorators:
        decorator = each.decorator.func if isinstance(each.decorator, cst.Call) else each.decorator
        from_torch = all(isinstance(it, Library) and it.name.startswith("torch.") for it in origins.of(decorator))
        if not from_torch and dotted(decorator).rpartition(".")[2] not in _PLAIN_DECORATORS:
            return False
    return True


def _traced(origins: Origins, node: cst.CSTNode) -> Found:
    tree = origins.project.tree_of(node)
    if is_number(node):
        return one(Kind.NUMBER)
    if isinstance(node, cst.Name):
        return one(Kind.NONE) if node.value == "None" else _named(origins, tree, node)
    if isinstance(node, cst.BaseString):
        return one(Kind.TEXT)
    if isinstance(node, cst.Attribute):
        owner = node.value
        if isinstance(owner, cst.Call) and dotted(owner.func) == "super":
            return classes.inherited(origins, node)
        return origins.attribute(origins.of(owner), node.attr.value)
    if isinstance(node, cst.Subscript):
        return _subscripted(origins, tree, node)
    if isinstance(node, cst.Call):
        return results.result(origins, node)
    if isinstance(node, cst.Arg | cst.BaseElement | cst.BaseDictElement):
        found, call = origins.of(node.value), tree.parent(node)
        is_starred = isinstance(node, cst.StarredElement | cst.StarredDictElement)
        is_spread = is_starred or (isinstance(node, cst.Arg) and node.star)
        is_merged = isinstance(call, cst.Call) and callee(call) in ("extend", "update")
        is_by_key = getattr(node, "star", "") == "**" or isinstance(node, cst.StarredDictElement)
        if not (is_spread or is_merged):
            return found
        return origins.elements(found) | (NOTHING if is_by_key else origins.keys(node.value))
    if isinstance(node, cst.Tuple | cst.List | cst.Set | cst.Dict):
        return one(Items(tuple(node.elements)))
    if isinstance(node, cst.ListComp | cst.SetComp | cst.GeneratorExp | cst.DictComp):
        return one(Items((node.value if isinstance(node, cst.DictComp) else node.elt,)))
    if isinstance(node, cst.IfExp):
        return origins.of(node.body) | origins.of(node.orelse)
    if isinstance(node, cst.BooleanOperation):
        left = origins.of(node.left)
        return (left - {Kind.NONE} if isinstance(node.operator, cst.Or) else left) | origins.of(node.right)
    if isinstance(node, cst.BinaryOperation):
        lists = frozenset(each for each in origins.of_all((node.left, node.right)) if isinstance(each, Items))
        return lists or one(Computed((node.left, node.right)))
    if isinstance(node, cst.Comparison) and isinstance(node.comparisons[0].operator, BY_IDENTITY):
        return one(Kind.NUMBER)
    if isinstance(node, cst.Comparison):
        return one(Computed((node.left, *(each.comparator for each in node.comparisons))))
    if isinstance(node, cst.UnaryOperation):
        return one(Kind.NUMBER if isinstance(node.operator, cst.Not) else Computed((node.expression,)))
    if isinstance(node, cst.NamedExpr):
        return origins.of(node.value)
    return one(Defined(node)) if isinstance(node, cst.Lambda) else UNKNOWN


def _subscripted(origins: Origins, tree: Tree, node: cst.Subscript) -> Found:
    if is_bound(tree, node) and not isinstance(tree.parent(node), cst.AugAssign):
        return origins.bound(node)
    owner = node.value
    if isinstance(owner, cst.Attribute) and owner.attr.value == "shape" and not origins.may_be_own_member(owner):
        return one(Kind.NUMBER)
    found = origins.of(owner)
    if not any(isinstance(each.slice, cst.Slice) for each in node.slice):
        return origins.elements(found)
    # A slice of a container is a container, which may lack any of the items.
    return frozenset(Items(tuple(each.constructor.args)) if isinstance(each, Layer) else each for each in found)


def _arithmetic(operands: list[Found]) -> Found:
    """A tensor makes the result a tensor. Otherwise it is of the kind of some operand."""
    if not all(operands):
        return NOTHING
    if any(each - {Kind.NONE} == {Kind.TENSOR} for each in operands):
        return one(Kind.TENSOR)
    return NOTHING.union(*operands) - {Kind.NONE}


def _named(origins: Origins, tree: Tree, name: cst.Name) -> Found:
    home, binds = home_of(tree, name), partial(is_bound, tree)
    if any(origins.solve((is_bound, home, name.value), lambda: map(binds, occurrences(tree, home, name.value)))):
        return origins.variable(tree, home, name.value)
    if hasattr(builtins, name.value):
        return one(Library(f"builtins.{name.value}"))
    return _starred(origins, tree, name.value) or UNKNOWN


def _starred(origins: Origins, tree: Tree, name: str) -> Found:
    """What `from module import *` binds a name to."""
    stars = [each for each in tree.nodes if isinstance(each, cst.ImportFrom) and isinstance(each.names, cst.ImportStar)]
    modules = [_module(origins, tree, each) for each in stars]
    own = NOTHING.union(*(_defined_in(origins, each.stem, name) for each in modules if isinstance(each, Package)))
    return own or origins.attribute(frozenset(each for each in modules if isinstance(each, Library)), name)


def _imported(origins: Origins, tree: Tree, alias: cst.ImportAlias) -> Found:
    statement, path = tree.parent(alias), dotted(alias.name)
    if isinstance(statement, cst.ImportFrom):
        return origins.attribute(one(_module(origins, tree, statement)), path)
    return one(_absolute(origins, path if alias.asname else path.partition(".")[0]))


def _module(origins: Origins, tree: Tree, statement: cst.ImportFrom) -> Library | Package:
    path = dotted(statement.module) if statement.module else ""
    if not statement.relative:
        return _absolute(origins, path)
    return Package(os.path.normpath(os.path.join(tree.path, *[".."] * len(statement.relative), *path.split("."))))


def _absolute(origins: Origins, path: str) -> Library | Package:
    """`sys.path` may hold any folder of the project, so a module of that name counts wherever it lies."""
    project, stem = origins.project, path.replace(".", os.sep)
    is_own = path.partition(".")[0] not in ("torch", "math") and (project.modules(stem) or project.has_folder(stem))
    return Package(stem) if is_own else Library(path)


def _exported(origins: Origins, stem: str, name: str) -> Found:
    inner = os.path.join(stem, name)
    is_module = origins.project.modules(inner) or origins.project.has_folder(inner)
    return _defined_in(origins, stem, name) | (one(Package(inner)) if is_module else NOTHING) or UNKNOWN


def _defined_in(origins: Origins, stem: str, name: str) -> Found:
    def answer() -> Iterable[Origin]:
        for tree in origins.project.modules(stem):
            is_own = any(is_bound(tree, each) for each in occurrences(tree, tree.module, name))
            yield from origins.variable(tree, tree.module, name) if is_own else _starred(origins, tree, name)

    return origins.solve((stem, name), answer)


def _parameter(origins: Origins, tree: Tree, parameter: cst.Param) -> Found:
    function = scope_of(tree, parameter.name)
    assert isinstance(function, Function)
    owner = class_of(tree, function)
    if owner is None or isinstance(function, cst.Lambda) or by_position(function)[:1] != [parameter]:
        return one(Passed(parameter))
    kin = classes.descendants(origins, owner)
    if has_decorator(function, "classmethod"):
        return frozenset(map(Defined, kin))
    return frozenset(map(Instance, kin)) | origins.of_all(classes.explicit_receivers(origins, owner, function))


def _passed(origins: Origins, parameter: cst.Param, uncalled: Found) -> Found:
    """What the project's calls give a parameter; `uncalled` if it has none, and no annotation says more."""
    function = scope_of(origins.project.tree_of(parameter), parameter.name)
    assert isinstance(function, Function)
    found = origins.of(parameter.default) if parameter.default else NOTHING
    if parameter is function.params.star_kwarg:
        found = containers.edited(origins, uses.readers(origins, parameter.name), found, is_plain=True)
    calls = uses.callers(origins, function)
    is_constructor = isinstance(function, cst.FunctionDef) and function.name.value == "__init__"
    found |= uncalled & {Kind.CHOSEN} if is_constructor else NOTHING
    if not calls:
        annotation = dotted(parameter.annotation.annotation) if parameter.annotation else ""
        declared = _ANNOTATIONS.get(library.last(annotation))
        if declared:
            return found | one(declared)
        # A constructor is given layers. Another function may as well be given a callback.
        return found | (uncalled if is_constructor or found - {Kind.NONE} else UNKNOWN)
    for each in calls:
        if each is None:
            found |= UNKNOWN
            continue
        given = arguments_for(each.call, function, parameter, each.implicit)
        if parameter in (function.params.star_arg, function.params.star_kwarg):
            found |= one(Items(tuple(given)))
        else:
            found |= NOTHING.union(*(_argument(origins, argument, parameter) for argument in given))
    return found


def _argument(origins: Origins, argument: cst.Arg, parameter: cst.Param) -> Found:
    """Of `**options`, only the entry with the parameter's name counts."""
    if argument.star != "**":
        return origins.of(argument)

    def answer() -> Iterable[Origin]:
        for options in origins.objects(origins.of(argument.value)) - {Kind.CHOSEN, Kind.NONE}:
            for node in options.nodes if isinstance(options, Items) else [None]:
                if isinstance(node, cst.Arg) and node.star == "**":
                    yield from _argument(origins, node, parameter)
                elif node is None or _key(node) in ("", parameter.name.value):
                    yield from origins.of(node) if node else UNKNOWN

    return origins.solve((argument, parameter), answer)


def _key(entry: cst.CSTNode) -> str:
    if isinstance(entry, cst.DictElement) and isinstance(entry.key, cst.SimpleString):
        return entry.key.raw_value
    return entry.keyword.value if isinstance(entry, cst.Arg) and entry.keyword else ""
