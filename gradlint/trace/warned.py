"""torch pins a warning on its caller, which is now the tracer. It is issued again for the caller that was meant."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

from gradlint.trace import recording, sites, tracer

Function = Callable[..., Any]

_TRACER = r"gradlint\.trace\."
_let_through = functools.partial(warnings.filterwarnings, "always", module=_TRACER)


def redirect(wrap: Function) -> Callable[[], None]:
    """Returns a function that removes the tracer's filter."""
    # `showwarning` will not do: `catch_warnings` and `logging` replace that.
    wrap(warnings, "_showwarnmsg", _issue_again)
    wrap(warnings, "filterwarnings", _keep_first)
    wrap(warnings, "simplefilter", _keep_first)
    _let_through()
    return _remove_filter


def _keep_first(real: Function) -> Function:
    """The program's filters name its modules, so they may judge a warning only once it has been redirected."""

    def add(*arguments: Any, **keywords: Any) -> None:
        real(*arguments, **keywords)
        _let_through()

    return add


def _remove_filter() -> None:
    filters: Any = warnings.filters
    with contextlib.suppress(ValueError):
        filters.remove(("always", None, Warning, re.compile(_TRACER), 0))


def _issue_again(real: Function) -> Function:
    def show(warning: warnings.WarningMessage) -> None:
        frame = sites.caller_behind_tracer(sites.here().f_back) if sites.is_tracer(warning.filename) else None
        if frame is None:
            real(warning)
            return
        for module in (tracer, recording):
            vars(module).get("__warningregistry__", {}).clear()  # the next line to cause it has not been told yet
        names = frame.f_globals
        place = frame.f_code.co_filename, frame.f_lineno, names.get("__name__", "<string>")
        warnings.warn_explicit(warning.message, warning.category, *place, names.setdefault("__warningregistry__", {}))

    return show
