"""Configuration that a program loads from YAML, JSON and TOML files."""

from __future__ import annotations

import os
from collections.abc import Hashable
from typing import Any

from gradlint.index import data_files
from gradlint.index.data_files import Located, mentions
from gradlint.interpret import containers, facts, guesses
from gradlint.interpret.choices import merge
from gradlint.interpret.models.paths import File
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Arguments,
    Choice,
    Class,
    Const,
    Keywords,
    Mapping,
    Model,
    Options,
    Unknown,
    Value,
    constant,
    string,
)
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.model.limits import LIMITS
from gradlint.source import data
from gradlint.source.document import Document

REASON = "it comes from a configuration file that is not known"
MAX_FILES = 32
MAX_ALTERNATIVES = 4
"""For one setting. Further ones make up an unknown."""
MAX_DEPTH = 24
MERGES = ("merge_from_file", "merge_from_list", "merge_from_other_cfg")
SETTING_KINDS: dict[type, str] = {bool: "flag", int: "number", float: "number", str: "text"}


def table(run: Run, entries: dict[Hashable, Value], is_open: bool, dotted: bool) -> Mapping:
    result = containers.mapping(run, entries, is_open)
    result.is_dotted = dotted
    return result


def joined(run: Run, trees: list[Any], dotted: bool, keys: tuple[object, ...] = ()) -> Value:
    """One value for what several configurations hold at the same place: a choice only where they differ."""
    kinds: dict[object, list[int]] = {}
    for at, tree in enumerate(trees):
        kinds.setdefault(_kind(tree), []).append(at)
    if len(kinds) == 1:
        return _alike(run, trees, dotted, keys)
    if all(facts.is_number(tree) for tree in trees):
        return run.unknown("it differs between the project's configurations", "number")
    # Settings that change in the same files change together.
    groups = list(kinds.values())
    selector = run.memo.setdefault(("configurations", *map(tuple, groups)), run.unknown(REASON))
    assert type(selector) is Unknown
    alternatives: Options = []
    left = ALWAYS
    for at, group in enumerate(groups[:MAX_ALTERNATIVES]):
        guard = left if group is groups[-1] else facts.equals(run, selector, at)
        alternatives.append((guard, _alike(run, [trees[each] for each in group], dotted, keys)))
        left = run.logic.without(left, guard)
    return merge(run, [*alternatives, *([(left, _unknown_at(run, keys))] if left != NEVER else [])])


def _kind(tree: Any) -> object:
    """Dicts that name the same class are joined key by key, and lists of one length item by item."""
    if isinstance(tree, dict):
        return tuple(repr(tree[key]) for key in sorted(data_files.ANY_KEYS) if key in tree)
    if isinstance(tree, list):
        return len(tree)
    return tree if tree is MISSING or tree is data.UNREAD else repr(tree)


def _alike(run: Run, trees: list[Any], dotted: bool, keys: tuple[object, ...]) -> Value:
    tree = trees[0]
    if isinstance(tree, Value):
        return tree
    if (
        tree is data.UNREAD
        or len(keys) > MAX_DEPTH
        or (dotted and isinstance(tree, str) and ("${" in tree or tree == "???"))
    ):
        return _unknown_at(run, keys)
    if isinstance(tree, dict):
        present = dict.fromkeys(key for each in trees for key in each)
        entries = {
            key: joined(run, [each.get(key, MISSING) for each in trees], dotted, (*keys, key)) for key in present
        }
        return table(run, entries, False, dotted)
    if isinstance(tree, list):
        items = [
            joined(run, [each[at] for each in trees], dotted, (*keys, at)) for at in range(len(tree))[: LIMITS.items]
        ]
        return containers.sequence(run, "list", items, len(items) < len(tree))
    return Const(str(tree), origin=guesses.origin_of(run, tree.setting)) if type(tree) is Located else constant(tree)


def _unknown_at(run: Run, keys: tuple[object, ...]) -> Value:
    value: Value = run.unknown(REASON)
    for key in keys:
        value = value.member(("[]", key)) if type(value) is Unknown else value
    return value


def _meant(run: Run, path: Value, kind: str) -> list[Document]:
    """The file at a known path. For an option, those that the project offers, and the ones beside them."""
    near = [os.path.dirname(each) for each in (run.project.path, run.frame.unit.path)]
    texts = [str(guess.value.value) for guess in guesses.possible(run, path)]
    found = {each.path: each for text in texts if (each := data_files.found_at(run.project, text, near))}
    if type(path) is not Const and found:
        folders = tuple({os.path.join(os.path.dirname(each), "") for each in found})
        first = data_files.tree_of(next(iter(found.values())), kind)
        for each in run.project.data_documents() if isinstance(first, dict) else ():
            is_beside = each.path.startswith(folders) and data.format_of(each.path) == kind and len(found) <= MAX_FILES
            if is_beside and isinstance(tree := data.parse(each.text, kind), dict) and tree.keys() & first.keys():
                found[each.path] = each
    return list(found.values())


def loader(kind: str, dotted: bool = False, takes_path: bool = False) -> Model:
    def load(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        source = next(iter((*arguments, *keywords.values())), NONE)
        if type(source) is File or takes_path:
            documents = _meant(run, source.path if type(source) is File else source, kind)
            trees = [data_files.tree_of(document, kind) for document in documents]
        else:
            trees = [data.parse(text, kind)] if (text := string(source)) is not None else []
        return joined(run, trees, dotted) if 0 < len(trees) <= MAX_FILES else run.unknown(REASON)

    return load


def _dotted(run: Run, value: Value, depth: int = 4) -> Value:
    """A copy in which dicts, also nested ones, have their items as attributes."""
    if type(value) is Choice:
        return Choice([(guard, _dotted(run, option, depth)) for guard, option in value.options])
    if type(value) is not Mapping or not depth:
        return value
    return table(run, {key: _dotted(run, slot, depth - 1) for key, slot in value.entries.items()}, value.open, True)


def _attribute_dict(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    if not arguments:
        return _dotted(run, containers.mapping(run, dict(keywords.items()), "**" in keywords))
    is_usable = isinstance(arguments[0], (Choice, Mapping, Unknown)) and not keywords
    return _dotted(run, arguments[0]) if is_usable else run.unknown(REASON)


def merge_settings(run: Run, tree: Unknown) -> None:
    """yacs puts a file or a command line over the defaults, so none stands that one of the project's files names."""
    documents, pending = run.project.data_documents(), [tree]
    for node in pending:
        for key, old in list(node.members.items()):
            if type(old) is Unknown and old not in pending:
                pending.append(old)
            elif type(old) is Const and type(key) is str and any(mentions(each, key) for each in documents):
                new = node.members[key] = node.derived(SETTING_KINDS.get(type(old.value), ""))
                new.key, new.usual = key, old if type(old.value) is str else None


ATTRIBUTE_DICT = Class("EasyDict", construct=_attribute_dict, opaque=True)
MODELS: dict[str, Model] = {
    **dict.fromkeys(("json.load", "json.loads"), loader("json")),
    **dict.fromkeys(("tomli.load", "tomli.loads", "tomllib.load", "tomllib.loads", "toml.loads"), loader("toml")),
    **dict.fromkeys(("yaml.full_load", "yaml.load", "yaml.safe_load", "yaml.unsafe_load"), loader("yaml")),
    **dict.fromkeys(("munch.munchify", "omegaconf.OmegaConf.create"), _attribute_dict),
    "omegaconf.OmegaConf.load": loader("yaml", dotted=True, takes_path=True),
    "toml.load": loader("toml", takes_path=True),
}
