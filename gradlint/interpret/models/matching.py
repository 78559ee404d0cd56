"""`re` and `fnmatch` on known strings, by which programs pick the parameters to freeze."""

from __future__ import annotations

import fnmatch
import functools
import re
import warnings

from gradlint.interpret import calls, operators
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, Const, Keywords, Model, Native, Value, constant, integer, string
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.model.limits import LIMITS

_FORK = re.compile(r"[*+?{]|\|[^()]*\)")
_REPEATED_GROUP = re.compile(r"\)[*+{]")
SEARCHES = ("fullmatch", "match", "search")


def _is_quick(pattern: str, text: str) -> bool:
    """Each repeat or group of alternatives multiplies the time of a search, and a repeated group has no bound."""
    is_short = max(len(pattern), len(text)) <= LIMITS.pattern
    return is_short and len(_FORK.findall(pattern)) <= LIMITS.forks and not _REPEATED_GROUP.search(pattern)


def _search(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    found = operators.memoized(run, f"re.{name}", [*arguments, *keywords.values()], "")
    given = calls.named(arguments, keywords, "pattern", "string", "flags")
    pattern, text, flags = string(given[0]), string(given[1]), integer(given[2] or Const(0))
    if pattern is None or text is None or flags is None or flags & re.DEBUG or not _is_quick(pattern, text):
        return found
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            is_match = getattr(re, name)(pattern, text, flags)
    except (re.error, OverflowError, ValueError):
        return found
    match = run.unknown("it is the match of a pattern")
    match.facts |= {"true": ALWAYS, ("==", None): NEVER}
    return match if is_match else NONE


def _compile(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    def search(name: str, run: Run, given: Arguments, more: Keywords) -> Value:
        pattern, flags = calls.named(arguments, keywords, "pattern", "flags")
        if len(given) != 1 or more:
            return operators.memoized(run, name, [compiled, *given, *more.values()], "")
        return _search(name, run, [pattern or NONE, *given, flags or Const(0)], {})

    compiled = run.unknown("it is a compiled pattern")
    compiled.members |= {name: Native(name, functools.partial(search, name)) for name in SEARCHES}
    return compiled


def _glob(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    text, pattern = map(string, arguments) if len(arguments) == 2 else (None, None)
    if text is None or pattern is None or not _is_quick(pattern, text):
        return operators.memoized(run, "fnmatch", [*arguments, *keywords.values()], "flag")
    return constant(fnmatch.fnmatchcase(text, pattern))


FLAGS = {f"re.{name}": Const(flag.value) for name, flag in re.RegexFlag.__members__.items()}
MODELS: dict[str, Model] = {
    **{f"re.{name}": functools.partial(_search, name) for name in SEARCHES},
    **dict.fromkeys(("fnmatch.fnmatch", "fnmatch.fnmatchcase"), _glob),
    "re.compile": _compile,
}
