"""What must hold on the path of a finding, and would make every guard larger if each test took it in."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterable, Iterator
from functools import reduce

from gradlint.interpret import facts, folding
from gradlint.interpret.models import instances
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Class, Const, External, Foreign, Function, Unknown, Value
from gradlint.model.guards import Guard

Clash = tuple[Guard, Guard]
"""Two answers that do not go together."""
_AFFIXES = {"startswith": str.startswith, "endswith": str.endswith}
_DISJOINT_TYPES = ("dict", "float", "int", "list", "set", "str", "tuple")


def of_findings(run: Run, paths: Iterable[Guard]) -> list[Guard]:
    """The premises that can bear on these paths."""
    logic = run.logic
    atoms = logic.unfolded_support(reduce(int.__or__, (logic.support[each] for each in paths), 0))
    clashes = (pair for pair in _clashes(run, atoms) if all(logic.support[each] & atoms for each in pair))
    impossible = (logic.both(*pair) for pair in clashes)
    flags = (_is_flag_or_name(run, value) for value in run.flags if not (value.members or value in run.text_queries))
    return [*flags, *dict.fromkeys(map(logic.negate, (*run.unlikely, *impossible)))]


def _is_flag_or_name(run: Run, value: Unknown) -> Guard:
    names = (guard for key, guard in value.facts.items() if type(_question(key)[1]) is str)
    return reduce(run.logic.either, names, run.flags[value])


def _of_count(run: Run, value: Unknown) -> Iterator[Clash]:
    """A number that is tested by `== 0` and `> 0`, and never for being negative, is a count."""
    tests = {key: guard for key, guard in value.facts.items() if type(key) is tuple and facts.is_number(key[-1])}
    if tests.keys() >= {("==", 0), ("<=", 0)} and ("<", 0) not in tests and all(key[-1] >= 0 for key in tests):
        yield tests["<=", 0], run.logic.negate(tests["==", 0])


def _clashes(run: Run, atoms: int) -> Iterator[Clash]:
    def is_asked(guard: Guard) -> bool:
        return bool(run.logic.support[guard] & atoms)

    for value in run.asked:
        asked = {key: guard for key, guard in value.facts.items() if is_asked(guard)}
        yield from _with_constants(run, value, asked)
        yield from _of_types(asked)
        yield from _of_count(run, value)
    for queries in run.text_queries.values():
        yield from _of_affixes(queries)
    conditions = {key: guard for key, guard in run.conditions.items() if is_asked(guard)}
    yield from _of_membership(run, conditions)
    yield from _of_identities(conditions)


def _with_constants(run: Run, value: Unknown, asked: dict[Hashable, Guard]) -> Iterator[Clash]:
    """As of `mode == "sum"` with `not mode`, and of `not rate` with `rate > 0`."""
    for key, holds in asked.items():
        symbol, constant = _question(key)
        if symbol == "==" and (type(constant) is str or facts.is_number(constant)):
            yield from ((holds, wrong) for wrong in _wrong_answers(run, value, constant))
        elif facts.is_number(constant) and "true" in asked and facts.COMPARISONS[symbol](0, constant):
            yield run.logic.negate(holds), run.logic.negate(asked["true"])


def _wrong_answers(run: Run, value: Value | None, constant: object) -> Iterator[Guard]:
    """Where a test of a value, or of what is computed from it, comes out otherwise than for this constant."""
    if type(value) is not Unknown:
        return
    for key, guard in list(value.facts.items()):
        if (answer := _answer(run, key, constant)) is not None:
            yield run.logic.negate(guard) if answer else guard
    for result, (method, given) in run.text_queries.get(value, {}).items():
        if type(constant) is str and (known := folding.text_method(constant, method, given, {})):
            yield from _wrong_answers(run, result, known.value)
    if isinstance(constant, (str, list, tuple)):
        for index in range(-len(constant), len(constant)) if value.members else ():
            yield from _wrong_answers(run, value.members.get(("[]", index)), constant[index])


def _answer(run: Run, key: Hashable, constant: object) -> bool | None:
    match key:
        case "true":
            return bool(constant)
        case ("is a", Class() as kind):
            return bool(instances.test(run, Const(constant), kind))
        case (str(symbol), other) if symbol in facts.COMPARISONS:
            with contextlib.suppress(TypeError):
                return facts.COMPARISONS[symbol](constant, other)
    return None


def _of_types(asked: dict[Hashable, Guard]) -> Iterator[Clash]:
    """Nothing is both a list and a dict, or two kinds of layer. A class that is unrelated to another may be a mixin."""
    kinds = {key[1]: guard for key, guard in asked.items() if type(key) is tuple and key[0] == "is a"}
    for one, other in itertools.combinations((each for each in kinds if type(each) is Class), 2):
        are_builtin = one.name in _DISJOINT_TYPES and other.name in _DISJOINT_TYPES
        are_related = not set(one.ancestors).isdisjoint(other.ancestors)
        if (are_builtin or are_related) and not (one.inherits(other) or other.inherits(one)):
            yield kinds[one], kinds[other]


def _of_affixes(queries: dict[Unknown, tuple[str, tuple[object, ...]]]) -> Iterator[Clash]:
    """A name does not start with both "vgg" and "resnet"."""
    for method, has_affix in _AFFIXES.items():
        affixes = [
            (given[0], result.facts["true"])
            for result, (name, given) in queries.items()
            if name == method and len(given) == 1 and type(given[0]) is str and "true" in result.facts
        ]
        for (one, has_one), (other, has_other) in itertools.combinations(affixes, 2):
            if not (has_affix(one, other) or has_affix(other, one)):
                yield has_one, has_other


def _of_membership(run: Run, conditions: dict[Hashable, Guard]) -> Iterator[Clash]:
    """What an object lacks is the default of `get` or `getattr`. A string has the parts of the one that it equals."""
    for key, has in conditions.items():
        match key:
            case (Unknown() as owner, "has", str(name)):
                lacks, item = run.logic.negate(has), owner.members.get(("[]", name))
                attribute = owner.members.get(name), run.fallbacks.get((owner, name))
                for member, default in (attribute, (item, getattr(item, "hint", None) or NONE)):
                    if type(member) is Unknown and member.parent is owner and type(default) is Const:
                        yield from ((lacks, wrong) for wrong in _wrong_answers(run, member, default.value))
                for question, equals in owner.facts.items():
                    if type(text := _question(question)[1]) is str:
                        yield equals, lacks if name in text else has


def _of_identities(conditions: dict[Hashable, Guard]) -> Iterator[Clash]:
    """One value is not two classes, functions, dtypes or constants of a package."""
    compared: dict[Hashable, dict[Hashable, Guard]] = {}
    for key, guard in conditions.items():
        for value, thing in itertools.permutations(key, 2) if type(key) is frozenset else ():
            if _is_constant(thing) and not _is_constant(value):
                compared.setdefault(value, {})[thing.identity() if isinstance(thing, Foreign) else thing] = guard
    for things in compared.values():
        yield from itertools.combinations(things.values(), 2)


def _is_constant(value: Hashable) -> bool:
    return isinstance(value, (Class, External, Function)) or (isinstance(value, Foreign) and value.is_constant())


def _question(key: Hashable) -> tuple[str, object]:
    """The symbol and the constant of a fact that is a comparison."""
    return key if type(key) is tuple and len(key) == 2 and key[0] in facts.COMPARISONS else ("", None)
