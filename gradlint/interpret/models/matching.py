"""`re` and `fnmatch` on known strings, by which programs pick the parameters to freeze."""

from __future__ import annotations

import fnmatch
import functools
import re
import warnings

from gradlint.interpret import operators
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, Keywords, Model, Native, Value, constant, string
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
    pattern, text = map(string, arguments) if len(arguments) == 2 and not keywords else (None, None)
    if pattern is None or text is None or not _is_quick(pattern, text):
        return found
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            is_match = getattr(re, name)(pattern, text)
    except (re.error, OverflowError):
        return found
    match = run.unknown("it is the match of a pattern")
    match.facts |= {"true": ALWAYS, ("==", None): NEVER}
    return match if is_match else NONE


def _compile(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    def search(name: str, run: Run, given: Arguments, more: Keywords) -> Value:
        return _search(name, run, [*arguments, *given], keywords | more)

    compiled = run.unknown("it is a compiled pattern")
    compiled.members |= {name: Native(name, functools.partial(search, name)) for name in SEARCHES}
    return compiled


def _glob(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    text, pattern = map(string, arguments) if len(arguments) == 2 else (None, None)
    if text is None or pattern is None or not _is_quick(pattern, text):
        return operators.memoized(run, "fnmatch", [*arguments, *keywords.values()], "flag")
    return constant(fnmatch.fnmatchcase(text, pattern))


MODELS: dict[str, Model] = {
    **{f"re.{name}": functools.partial(_search, name) for name in SEARCHES},
    **dict.fromkeys(("fnmatch.fnmatch", "fnmatch.fnmatchcase"), _glob),
    "re.compile": _compile,
}
