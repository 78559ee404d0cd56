"""Fix generated programs safely, and compare what they compute with the programs as written.

There are two generators: the single files of tests/differential, and the projects of projects.py.
The long run, from the repository's root: python -m tests.fixes.fix_soundness --files 5000 --projects 5000 --seed 1
"""

import argparse
import contextlib
import functools
import gc
import itertools
import signal
import sys
from collections import Counter
from pathlib import Path
from random import Random
from unittest import mock

import torch
from torch.overrides import BaseTorchFunctionMode, TorchFunctionMode

from gradlint.analysis.analyser import Analyser
from gradlint.fixes.loop import fix
from gradlint.rules import RULES, findings_for
from gradlint.source.document import document_from_text
from tests.differential.generate import distinct
from tests.differential.oracle import run, same
from tests.fixes import project_soundness
from tests.fixes.project_soundness import HARMED
from tests.fixes.projects import project

DEFAULT = tuple(code for code, rule in RULES.items() if not rule.opt_in)
analyser = functools.cache(Analyser)


def fixed(source, codes):
    """The source after --fix, and the findings that are left."""

    def check(document, overrides):
        return findings_for(analyser().analyse(document, opt_in="GL901" in codes).events, codes)

    document = document_from_text(str(Path(__file__).resolve().with_name("program.py")), source)
    result = fix([document], check, unsafe=False, writable=lambda path: True)
    return result.documents.get(document.path, document).text, result.remaining


class Lenient(TorchFunctionMode):
    """Gives the pieces of a split as plain slices, and records `out=` as a copy. Both keep every alias."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        if torch.is_grad_enabled() and isinstance(keywords.get("out"), torch.Tensor):
            out = keywords.pop("out")
            result = function(*arguments, **keywords)
            # A comparison has no gradient, so torch takes its `out=` as it is.
            return function(*arguments, **keywords, out=out) if result.dtype == torch.bool else out.copy_(result)
        result = function(*arguments, **keywords)
        name = getattr(function, "__name__", "")
        if name in ("chunk", "split", "split_with_sizes", "unbind"):
            whole, *rest = arguments
            dim = keywords.get("dim", (rest[0 if name == "unbind" else 1 :] or [0])[0])
            if name == "unbind":
                return tuple(whole.select(dim, index) for index in range(len(result)))
            sizes = [piece.size(dim) for piece in result]
            return tuple(whole.narrow(dim, sum(sizes[:index]), size) for index, size in enumerate(sizes))
        return result


def as_written(source):
    """What the program means: saved tensors are copied, and the restrictions that keep aliases intact are lifted."""
    with Lenient(), mock.patch("torch.inference_mode", torch.no_grad):
        return run(source, copy_saved=True)


@contextlib.contextmanager
def unchecked():
    with Lenient(), torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda copy: copy):
        yield


def with_checkpoints(source):
    """The original with the same restrictions lifted. `as_written` also leaves out its checkpoints, which can raise."""
    with unchecked(), mock.patch("torch.inference_mode", torch.no_grad):
        return run(source)


def agree(left, right):
    """Variables that the program never reads again may differ, so values are those of the losses and the output."""
    losses, printed = [], []
    for outcome in (left, right):
        losses.append({name: value for name, value in outcome.values.items() if ":loss" in name})
        words = outcome.printed.split()
        with contextlib.suppress(ValueError):
            words = [float(word) for word in words]
        printed.append(words)
    same_output = len(printed[0]) == len(printed[1]) and all(
        a == b or abs(a - b) <= 1e-4 * max(1, abs(b)) for a, b in zip(*printed, strict=True)
    )
    return same_output and same(*losses) and same(left.gradients, right.gradients)


def verdict(source, codes=DEFAULT):
    """What became of a program, and its fixed source. A verdict that starts with HARMED is a failure."""
    after, remaining = fixed(source, codes)
    faults = [finding for finding in remaining if finding.code in DEFAULT]
    if after == source:
        return "has findings but no safe fix" if faults else "needs no fix", after
    if fixed(after, codes)[0] != after:
        return f"{HARMED}: a second run changes it", after
    # Under any function mode `autograd.grad` is entered twice, so the passes are numbered alike only with one here too.
    with BaseTorchFunctionMode():
        before, now = run(source), run(after)
    if before.kind == "invalid":
        return "is invalid", after
    if before.kind == "runs" and now.kind != "runs":
        return f"{HARMED}: it ran, and now does not", after
    meant, true = as_written(source), as_written(after)
    if meant.kind == "runs" and not (true.kind == "runs" and agree(meant, true)):
        return f"{HARMED}: it computes something else", after
    if faults:
        return "is partly fixed", after
    if now.kind == "invalid" and meant.kind != "runs" and ("not finite" in now.message or now.message == meant.message):
        return "is invalid", after
    if now.kind == "invalid" and with_checkpoints(source).message == now.message:
        return "is invalid", after
    if now.kind == "invalid":
        return f"{HARMED}: it raises an unrelated error", after
    if now.kind != "runs":
        return "is fixed, but has a further bug that gradlint misses", after
    if meant.kind != "runs":
        return "is fixed and runs; torch gives the original no meaning to compare with", after
    if not agree(meant, now) and not (before.kind == "runs" and agree(before, now)):
        return "is fixed, but has a further bug that gradlint and torch miss", after
    return "is fixed, with the values and gradients of the original", after


def file_verdicts(seed, codes=DEFAULT):
    """For each generated file: its verdict, and its text before and after."""
    for source in distinct(seed):
        outcome, after = verdict(source, codes)
        yield outcome, source, after


def project_verdicts(seed):
    random, seen = Random(seed), set()
    while True:
        files = project(random)
        if (text := joined(files)) not in seen:
            seen.add(text)
            outcome, after = project_soundness.verdict(files, unchecked)
            yield outcome, text, joined(after)


def joined(files):
    return "".join(f"# {name}.py\n{text}" for name, text in files.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=0, help="how many single files")
    parser.add_argument("--projects", type=int, default=0, help="how many projects")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--opt-in", action="store_true", help="also fix GL901 and GL902 in the single files")
    parser.add_argument("--out", type=Path, default=Path("build/fix-soundness"), help="where failures go")
    options = parser.parse_args()
    torch.set_num_threads(1)
    codes = tuple(RULES) if options.opt_in else DEFAULT
    gc.freeze()  # or every full collection walks all of torch
    gc.set_threshold(50_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runs = {
        "project": itertools.islice(project_verdicts(options.seed), options.projects),
        "file": itertools.islice(file_verdicts(options.seed, codes), options.files),
    }
    counts = Counter()
    with contextlib.suppress(KeyboardInterrupt):  # what has been counted is still printed
        for index, results in enumerate(itertools.zip_longest(*runs.values())):
            for kind, (outcome, before, after) in (pair for pair in zip(runs, results, strict=True) if pair[1]):
                counts[kind, outcome.partition("\n")[0]] += 1
                if outcome.startswith(HARMED) or "further bug" in outcome:
                    options.out.mkdir(parents=True, exist_ok=True)
                    (options.out / f"{kind}-{options.seed}-{index}.txt").write_text(before)
                    (options.out / f"{kind}-{options.seed}-{index}.fixed.txt").write_text(f"{after}# {outcome}\n")
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{count:>6}  {kind} {outcome}")
    return int(any(outcome.startswith(HARMED) for _, outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
