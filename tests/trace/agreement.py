"""Set the tracer against plain torch on generated programs: `python -m tests.trace.agreement --count 2000`."""

import argparse
import contextlib
import io
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import torch

from gradlint.trace import StaleSaveError, sites, watch
from tests.differential import oracle
from tests.differential.compare import CODES
from tests.differential.generate import draw, on_cuda

ORACLE = oracle.__file__


def traced(source, path):
    """Run a program from a file under the tracer. Gives its outcome and the findings."""
    path.write_text(source)
    with (
        mock.patch.object(oracle, "FILENAME", str(path)),
        # The oracle wraps `backward`, and its frames are no part of the program.
        mock.patch.object(sites, "owner", lambda file, real=sites.owner: "hidden" if file == ORACLE else real(file)),
        contextlib.suppress(StaleSaveError),
        watch(stream=io.StringIO()) as findings,
    ):
        outcome = oracle.run(source)
    return outcome, findings


def identical(left, right):
    def bits(tensor):
        return tensor.dtype, tensor.shape, tensor.contiguous().flatten().view(torch.uint8).tolist()

    return left.keys() == right.keys() and all(bits(left[name]) == bits(right[name]) for name in left)


def is_stale_piece(source, plain):
    """A stale save of a restricted view: torch raises the view's error while it words the one about the version."""
    if plain.kind != "multiview" or not is_backward(source.split("\n")[plain.line - 1]):
        return False
    return oracle.run(source, copy_saved=True).passes > plain.passes


def is_backward(line):
    return ".backward(" in line or "autograd.grad(" in line


def disagreement(source, plain, path):
    """What is wrong with the traced run of a program, given what plain torch did with it; "" if nothing is."""
    outcome, findings = traced(source, path)
    silent = [each for each in findings if "no error will appear" in each.message]
    loud = {each.code for each in findings if each not in silent}
    if any(each.location.path != str(path) for each in findings):
        return "a finding is outside the program"
    if plain.kind in ("runs", "silent"):
        if outcome.kind != "runs" or loud:
            return f"false alarm: {outcome.kind} {sorted(loud)}"
        if not identical(outcome.gradients, plain.gradients) or not identical(outcome.values, plain.values):
            return "the numbers differ"
        if silent and plain.kind == "runs" and not plain.overwritten:
            return "false alarm: no saved value changed"
        return "missed a wrong gradient" if plain.kind == "silent" and not silent else ""
    kind = "saved" if is_stale_piece(source, plain) else plain.kind
    if not loud & CODES[kind]:
        return f"missed: found {sorted(loud)}"
    if kind != "saved":
        return "" if (outcome.kind, outcome.line) == (plain.kind, plain.line) else "another error was raised"
    if any("was not seen" in each.message for each in findings):
        return "the write was not named"
    lines = source.split("\n")
    named = {place.location.line for each in findings for place in each.related if "needs it" in place.message}
    # In a custom Function, torch raises where its backward reads what it saved, and not at the call.
    is_custom = "saved_tensors" in lines[plain.line - 1]
    calls = {number for number, line in enumerate(lines, 1) if is_backward(line)}
    if not named & (calls if is_custom else {plain.line}):
        return "the backward pass was not named"
    # The run goes on from a stale save with a copy, so it must give the gradients of the program as written.
    if outcome.kind == "runs" and not silent:
        true = oracle.run(source, copy_saved=True)
        if true.kind == "runs" and not oracle.same(outcome.gradients, true.gradients):
            return "went on with wrong gradients"
    return ""


def compare(count, seed, folder, device="cpu"):
    """How many valid programs of each kind were run, and each disagreement with its program."""
    kinds, wrong = Counter(), []
    for source in draw(count + count // 20 + 5, seed):
        source = on_cuda(source) if device == "cuda" else source
        plain = oracle.judge(source)
        if plain.kind != "invalid" and kinds.total() < count:
            kinds[plain.kind] += 1
            if problem := disagreement(source, plain, folder / "program.py"):
                wrong.append((f"{plain.kind}: {problem}", source))
    return kinds, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/trace"), help="where disagreeing programs go")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        kinds, wrong = compare(options.count, options.seed, Path(folder).resolve(), options.device)
    for number, (problem, source) in enumerate(wrong):
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / f"{options.seed}-{number}.py").write_text(f"{source}\n# {problem}\n")
        print(f"{options.out}/{options.seed}-{number}.py: {problem}")
    print(", ".join(f"{kind} {number}" for kind, number in kinds.most_common()))
    print(f"agrees with torch on {kinds.total() - len(wrong)}/{kinds.total()} programs")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
