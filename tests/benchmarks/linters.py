"""Times gradlint beside flake8 and ruff, and prints each ratio with its target. See docs/performance.md."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import tomllib

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "yardstick"))

from benchmarks import programs
from benchmarks.environments import ROOT, programs_of
from benchmarks.timing import Job, Timing, measure
from common import release
from repositories import folder_of, lay_out

VERSIONS = {"timm": "1.0.31", "transformers": "5.23.0"}
GRADLINT_OPTIONS = ("--isolated", "--output-format", "concise")


@dataclass(frozen=True)
class Row:
    title: str
    subject: Job
    baseline: Job
    target: float
    megabytes: float | None = None
    start_up: Job | None = None
    """Taken off both times, as it would flatter a ratio between two sizes."""
    bugs: int | None = None
    least: float = 0
    """The baseline counts as at least so many seconds."""


@dataclass(frozen=True)
class Inputs:
    """What is linted: copies in a scratch folder, outside any repository and its settings."""

    scratch: Path
    smoke: bool

    def library(self, name: str, copy: str = "") -> Path:
        folder = self.scratch / (name + copy)
        if not folder.exists():
            shutil.copytree(release(name, VERSIONS[name]) / name, folder / name)
            if self.smoke:
                kept = {_model_file(folder, name), *sorted(folder.rglob("*.py"))[:8]}
                for file in set(folder.rglob("*.py")) - kept:
                    file.unlink()
        return folder

    def generated(self, name: str, source: str, files: int) -> Job:
        folder = self.scratch / "generated" / name
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(files):
            (folder / f"model_{index}.py").write_text(source.replace("class Model", f"class Model{index}"))
        # The summary tries the repairs of small inputs only, the start-up's among them, which would skew the ratio.
        return gradlint(name, folder, "--jobs", "1", "--quiet", ".")


def _model_file(folder: Path, library: str = "timm") -> Path:
    """The library's model file that is nearest to 2,000 lines."""
    files = sorted((folder / library / "models").rglob("*.py"))
    return min(files, key=lambda file: abs(file.read_bytes().count(b"\n") - 2000))


def gradlint(name: str, folder: Path, *arguments: str | Path) -> Job:
    return Job(f"gradlint, {name}", (programs_of("gradlint") / "gradlint", *GRADLINT_OPTIONS, *arguments), folder)


def flake8(library: str, folder: Path) -> Job:
    return Job(f"flake8, {library}", (programs_of("flake8") / "flake8", "--isolated", library), folder)


def cold(inputs: Inputs, library: str, megabytes: float | None = None) -> Row:
    folder = inputs.library(library)
    return Row(f"{library}, cold / flake8", gradlint(library, folder, library), flake8(library, folder), 1.0, megabytes)


def cached(inputs: Inputs) -> Row:
    folder = inputs.library("timm")
    subject = replace(gradlint("timm cached", folder, "timm"), cache=inputs.scratch / "cache")
    command = (programs_of("ruff") / "ruff", "check", "--isolated", "--no-cache", "timm")
    return Row("timm, cached / ruff, uncached", subject, Job("ruff, timm", command, folder), 0.5)


def edited(inputs: Inputs, alone: bool) -> Row:
    name = "timm edited, one file" if alone else "timm edited"
    folder = inputs.library("timm", f"-edited-{alone}")
    file, cache = _model_file(folder), inputs.scratch / f"cache-edited-{alone}"

    def edit() -> None:
        file.write_bytes(file.read_bytes() + b"EDITED = True\n")

    subject = replace(gradlint(name, folder, file if alone else "timm"), cache=cache, prepare=edit)
    return Row(f"{name} / cold", subject, gradlint("timm", inputs.library("timm"), "timm"), 0.1)


def one_file(inputs: Inputs) -> Row:
    folder = inputs.library("timm")
    file = _model_file(folder)
    return Row(
        f"{file.name}, cold / all timm", gradlint(file.name, folder, file), gradlint("timm", folder, "timm"), 0.3
    )


def installed(inputs: Inputs) -> Row:
    def job(name: str, packages: Path | None) -> Job:
        folder = inputs.scratch / name.replace(" ", "-")
        (site := folder / ".venv/lib/python3.11/site-packages").mkdir(parents=True)
        (folder / ".venv/pyvenv.cfg").write_text("version = 3.11.0\n")
        (folder / "pyproject.toml").touch()
        (script := folder / "train.py").write_text(programs.FINE_TUNING)
        if packages:
            (site / "transformers").symlink_to(packages / "transformers")

        def edit() -> None:
            script.write_text(script.read_text() + "EDITED = True\n")

        return replace(gradlint(name, folder, "."), cache=folder / ".cache", prepare=edit)

    subject = job("transformers installed", inputs.library("transformers"))
    return Row("a small project, edited: transformers installed / not", subject, job("not installed", None), 2)


def applications(options: argparse.Namespace) -> list[Row]:
    """The working repositories of the yardstick."""
    listed = tomllib.loads((ROOT / "fixtures/calm.toml").read_text())["repo"]
    pins = [(each["repo"], each["commit"]) for each in listed]
    lay_out(pins, options)
    rows = []
    for repo, commit in pins:
        folder = folder_of(repo, commit)
        baseline = Job(f"flake8, {repo}", (programs_of("flake8") / "flake8", "--isolated", "."), folder)
        rows.append(Row(f"{repo} / flake8", gradlint(repo, folder, "."), baseline, 8, megabytes=500, least=0.5))
    return rows


def plugin(inputs: Inputs) -> Row:
    folder = inputs.library("timm")
    # flake8 stops if a required plugin is missing, rather than giving a flattering time.
    command = (programs_of("gradlint") / "flake8", "--isolated", "--require-plugins", "flake8-gradlint", "timm")
    subject = Job("flake8 with the plugin, timm", command, folder)
    return Row("flake8 on timm, with the plugin / without", subject, flake8("timm", folder), 2.0)


def more_files(inputs: Inputs) -> Row:
    files = 2 if inputs.smoke else 20
    large, small = (inputs.generated(f"{count} files", programs.long(50), count) for count in (10 * files, files))
    return Row("ten times the files", large, small, 12, start_up=_start_up(inputs), bugs=10 * files)


def more_classes(inputs: Inputs) -> Row:
    count = 2 if inputs.smoke else 20
    large, small = (inputs.generated(f"{each} classes", programs.many(each), 1) for each in (10 * count, count))
    return Row("ten times the classes", large, small, 12, start_up=_start_up(inputs), bugs=10 * count)


def larger(inputs: Inputs, what: str, program: Callable[[int], str], size: int, files: int) -> Row:
    files = 2 if inputs.smoke else files
    large, small = (inputs.generated(f"{what} {steps}", program(steps), files) for steps in (10 * size, size))
    return Row(f"ten times the {what}", large, small, 12, start_up=_start_up(inputs), bugs=files)


def _start_up(inputs: Inputs) -> Job:
    return inputs.generated("start-up", programs.long(1), 1)


ROWS: dict[str, Callable[[Inputs], Row]] = {
    "timm": lambda inputs: cold(inputs, "timm"),
    "transformers": lambda inputs: cold(inputs, "transformers", megabytes=1000),
    "cached": cached,
    "edited": lambda inputs: edited(inputs, alone=False),
    "edited-alone": lambda inputs: edited(inputs, alone=True),
    "one-file": one_file,
    "installed": installed,
    "plugin": plugin,
    "files": more_files,
    "classes": more_classes,
    "length": lambda inputs: larger(inputs, "length", programs.long, size=50, files=15),
    "branches": lambda inputs: larger(inputs, "branches", programs.branching, size=10, files=30),
    "depth": lambda inputs: larger(inputs, "call depth", programs.deep, size=3, files=100),
}
NAMES = ["calm", *ROWS]


def cells(row: Row, timings: dict[str, Timing]) -> list[str]:
    subject, baseline = timings[row.subject.name], timings[row.baseline.name]
    fixed = timings[row.start_up.name].seconds if row.start_up else 0
    target = f"{row.target:g}x" + (f", {row.megabytes:g} MB" if row.megabytes else "")
    if baseline.seconds <= fixed:
        return [row.title, "", target, "too short to tell from the start-up"]
    ratio = (subject.seconds - fixed) / max(baseline.seconds - fixed, row.least)
    verdict = "met" if ratio <= row.target and subject.megabytes < (row.megabytes or float("inf")) else "MISSED"
    if row.bugs is not None and subject.overwrites != row.bugs:
        verdict = f"VOID: {subject.overwrites} findings for {row.bugs} bugs"
    return [row.title, f"{ratio:.2f}x", target, verdict]


def print_table(*rows: list[str]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="ROW", nargs="+", action="extend", choices=NAMES, help=", ".join(NAMES))
    parser.add_argument("--mirrors", type=Path, help="for `calm`: a folder of clones, as the yardstick takes it")
    parser.set_defaults(remote="https://github.com")
    parser.add_argument("--rounds", type=int, default=3, help="how often each command runs (default: 3)")
    parser.add_argument("--smoke", action="store_true", help="tiny inputs, to see that the benchmark works")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(f"{platform.system()} {platform.machine()}, {cores} cores, Python {platform.python_version()}")
    print(f"Load at the start: {os.getloadavg()[0]:.1f}. Rounds: {options.rounds}.", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        names = dict.fromkeys(options.only or (ROWS if options.smoke else NAMES))
        calm = applications(options) if "calm" in names else []
        rows = calm + [ROWS[name](Inputs(Path(scratch), options.smoke)) for name in names if name in ROWS]
        jobs = [job for row in rows for job in (row.subject, row.baseline, row.start_up) if job]
        timings = measure(jobs, options.rounds)
    print_table(
        ["Command", "Median", "Spread", "Peak memory per process"],
        *([name, f"{t.seconds:.2f} s", f"{t.spread:.2f} s", f"{t.megabytes:.0f} MB"] for name, t in timings.items()),
    )
    print_table(["Work", "Ratio", "At most", "Result"], *(cells(row, timings) for row in rows))
    if calm:
        ours, theirs = (
            sum(timings[getattr(row, side).name].seconds for row in calm) for side in ("subject", "baseline")
        )
        print(
            f"\nAll the repositories: {ours:.0f} s, or {ours / theirs:.2f}x flake8's {theirs:.0f} s. The target is 2x."
        )
    if options.smoke:
        print("\nThe inputs were tiny: these figures mean nothing.")


if __name__ == "__main__":
    main()
