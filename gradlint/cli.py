"""The command line: its options, and how a run ends."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence

from gradlint import __version__
from gradlint.model.limits import LIMITS

_COMMANDS = """\
commands:
  gradlint [check] [PATHS]    report writes that break the backward pass
  gradlint why LOG [PATHS]    name the write behind torch's error in a log, or in - for standard input
  gradlint audit [PATHS]      list every in-place write with its verdict and the reason
  gradlint explain [CODE]     describe a rule, or list them all
  gradlint run SCRIPT [ARGS]  run a script, notebook or command and name the guilty write
  gradlint server             serve an editor, by the Language Server Protocol

exit status: 0 clean or all fixed, 1 findings, 2 bad usage or an internal error
"""
_FAILED = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141

_NAMES = ("check", "why", "audit", "explain", "run", "server")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = words.pop(0) if words and words[0] in _NAMES else "check"
    if command == "run":
        from gradlint.trace.command import main as run

        return run(words)
    if arguments is None:  # the process is ours, and little that it loads is garbage before it ends
        gc.set_threshold(LIMITS.uncollected)
        atexit.register(gc.freeze)
        if command != "server":  # as on Ctrl-C, the workers and the temporary files go first
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(command, words)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except OSError as error:
        from gradlint.report.terminal import complain

        complain(str(error))
        _discard_output()
        return _FAILED
    except Exception:
        import traceback

        print(f"{traceback.format_exc()}gradlint: internal error", file=sys.stderr)
        return _FAILED


def _discard_output() -> None:
    """Python flushes once more as it exits, which would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(command: str, words: list[str]) -> int:
    from gradlint import commands
    from gradlint.report.terminal import complain
    from gradlint.settings.selection import UsageError

    parser, run = {
        "check": (_check_parser, commands.check),
        "why": (_why_parser, _why),
        "audit": (_audit_parser, commands.audit),
        "explain": (_explain_parser, commands.explain),
        "server": (_server_parser, _serve),
    }[command]
    # Paths and options may be mixed, but argparse then mistakes what follows `--`.
    options = parser().parse_args(words) if "--" in words else parser().parse_intermixed_args(words)
    try:
        if misplaced := [
            word for word in getattr(options, "paths", ()) if word in _NAMES and not os.path.lexists(word)
        ]:
            raise UsageError(f"no such file or folder: {misplaced[0]}; as a command, it goes before every option")
        with _output_to(getattr(options, "output_file", None)):
            return run(options)
    except UsageError as error:
        complain(str(error))
        return _FAILED


def _why(options: argparse.Namespace) -> int:
    from gradlint.commands import options_of
    from gradlint.why.command import why

    return why(options, options_of(options))


def _serve(options: argparse.Namespace) -> int:
    from gradlint.commands import options_of
    from gradlint.server.command import start

    return start(options_of(options))


@contextlib.contextmanager
def _output_to(file: str | None) -> Iterator[None]:
    """The file is opened only once the run has ended, so that a usage error leaves an earlier report as it was."""
    if file is None:
        yield
        return
    output = io.BytesIO()
    with contextlib.redirect_stdout(io.TextIOWrapper(output, "utf-8", "backslashreplace", write_through=True)):
        yield
        os.makedirs(os.path.dirname(file) or os.curdir, exist_ok=True)
        with open(file, "wb") as stream:
            stream.write(output.getvalue())


def _check_parser() -> argparse.ArgumentParser:
    from gradlint.report import FORMATS

    parser = _file_parser("gradlint", "Find the in-place write that breaks a PyTorch backward pass.", FORMATS)
    parser.epilog = _COMMANDS
    parser.add_argument("--statistics", action="store_true", help="count findings by rule, and exhausted budgets")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no summary")

    group = _add_selection(parser)
    group.add_argument("--ignore-noqa", action="store_true", help="disregard suppression comments")

    group = parser.add_argument_group("old findings")
    for flag, text in (
        ("--write-baseline", "record the findings in .gradlint-baseline.json, which hides them from now on"),
        ("--prune-baseline", "remove the findings that are gone from the baseline, and add none"),
        ("--no-baseline", "also report what the baseline holds"),
        ("--add-ignore", "add a suppression comment for each finding"),
    ):
        group.add_argument(flag, action="store_true", help=text)

    group = parser.add_argument_group("fixes")
    group.add_argument("--fix", action="store_true", help="apply the repairs that keep every computed value")
    group.add_argument("--unsafe-fixes", action="store_true", help="include repairs that guess at your intent")
    group.add_argument("--diff", action="store_true", help="print the repairs as a patch and change nothing")
    group.add_argument("--exit-non-zero-on-fix", action="store_true", help="exit 1 if a file was changed")
    return parser


def _why_parser() -> argparse.ArgumentParser:
    from gradlint.report import FORMATS

    description = "Read torch's error in a log, and list the likeliest writes behind it."
    parser = _file_parser("gradlint why", description, FORMATS, takes_log=True)
    parser.epilog = "exit status: 0 no suspect, 1 a suspect, 2 no such error in the log, bad usage or an internal error"
    parser.set_defaults(select=None, extend_select=None, ignore=None, no_baseline=True)
    return parser


def _audit_parser() -> argparse.ArgumentParser:
    description = "List every in-place tensor write as breaking, safe or undecided, with the reason."
    parser = _file_parser("gradlint audit", description, ("text", "json"))
    parser.add_argument(
        "--verdict", action="append", choices=("breaks", "undecided", "safe"), help="list only these writes; repeatable"
    )
    parser.set_defaults(select=None, extend_select=None, ignore=None, ignore_noqa=True, no_baseline=True)
    return parser


def _explain_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gradlint explain", description="Describe a rule, or list them all.")
    parser.add_argument("rule", nargs="?", metavar="CODE", help="a rule's code or name")
    return parser


def _server_parser() -> argparse.ArgumentParser:
    description = "Serve an editor on standard input and output, by the Language Server Protocol."
    parser = argparse.ArgumentParser("gradlint server", description=description, allow_abbrev=False)
    parser.add_argument("--stdio", action="store_true", help="changes nothing; some editors pass it")
    _add_selection(parser).add_argument("--no-baseline", action="store_true", help="do not tone down what it holds")
    _add_settings(parser)
    return parser


def _add_selection(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("rules")
    for flag, text in (
        ("--select", "check only these codes or prefixes, separated by commas"),
        ("--extend-select", "check these too, such as the opt-in GL9 rules"),
        ("--ignore", "do not check these"),
    ):
        group.add_argument(
            flag, metavar="CODES", type=_some_codes if flag == "--select" else _codes, action="extend", help=text
        )
    return group


def _add_settings(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("files and settings")
    add = group.add_argument
    add("--config", metavar="FILE", help="take [tool.gradlint] from this file")
    add("--isolated", action="store_true", help="read no pyproject.toml")
    add("--source-root", metavar="FOLDER", action="append", help="look for imported modules here too")
    add("--python", metavar="PATH", help="read installed packages from this environment or interpreter")
    for flag, text in (
        ("--exclude", "skip these, in place of the configured ones"),
        ("--extend-exclude", "skip these too"),
    ):
        add(flag, metavar="PATTERNS", type=_patterns, action="extend", help=text)
    return group


def _file_parser(
    name: str, description: str, formats: Sequence[str], takes_log: bool = False
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        name,
        usage=f"%(prog)s [OPTIONS] {'LOG ' * takes_log}[PATHS]",
        description=description,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    if takes_log:
        add("log", metavar="LOG", help="what the failed program printed, or - for standard input")
    piped = "" if takes_log else ", or - for standard input"
    add("paths", nargs="*", metavar="PATHS", help=f"files and folders{piped} (default: .)")
    add("-V", "--version", action="version", version=f"gradlint {__version__}")
    add("--output-format", choices=formats, default=formats[0], help=f"default: {formats[0]}")
    add("-o", "--output-file", metavar="FILE", type=_output_file, help="write the report here, not to standard output")
    add("--color", choices=("auto", "always", "never"), default="auto", help="default: on a terminal, but for NO_COLOR")
    add("--exit-zero", action="store_true", help="exit 0 even if there are findings")
    add("-v", "--verbose", action="store_true", help="name the cells passed over; print an internal error's traceback")

    add = _add_settings(parser).add_argument
    add("--force-exclude", action="store_true", help="skip excluded files even if they are named")
    add("--no-respect-gitignore", dest="gitignore", action="store_false", help="also check what git ignores")
    if not takes_log:
        add("--stdin-filename", metavar="PATH", help="check standard input as if it were this file")

    add = parser.add_argument_group("speed").add_argument
    add("-j", "--jobs", metavar="N", type=_positive, help="the most worker processes (default: the usable cores)")
    add("-n", "--no-cache", action="store_true", help="neither read nor write the cache")
    add("--cache-dir", metavar="FOLDER", help="default: .gradlint_cache in the project's root")
    return parser


def _codes(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _some_codes(text: str) -> list[str]:
    if not _codes(text):  # an unset variable in CI must not pass as clean
        raise argparse.ArgumentTypeError("expected at least one code")
    return _codes(text)


def _patterns(text: str) -> list[str]:
    return [pattern.strip() for pattern in text.split(",") if pattern.strip()]


def _output_file(text: str) -> str:
    if not text or text.lower().endswith((".py", ".ipynb")):  # as in `gradlint -o *.py`
        raise argparse.ArgumentTypeError(f"expected a file for the report, not {text!r}")
    return text


def _positive(text: str) -> int | None:
    if text == "auto":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return int(text)
