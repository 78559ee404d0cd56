"""Fix copies of timm and kornia with the opt-in rules on, and compare timm's fixed models with the originals.

From the repository's root, with torchvision and pillow importable: python -m tests.fixes.fix_libraries FOLDER
A FOLDER that an earlier run has filled is not fixed afresh.
"""

import argparse
import ast
import difflib
import importlib
import multiprocessing
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.yardstick.common import release

RELEASES = {"timm": "1.0.31", "kornia": "0.9.0"}
FIX = ["gradlint", "--extend-select", "GL901,GL902", "--fix", "--output-format", "concise", "."]
SMALL = re.compile("atto|femto|pico|nano|xxs|tiny|_xs|small|_s\\b|_ti|b0|18|26|_0[0-9]|_t\\b")
WANTED = 20


def sources(folder):
    return {path.relative_to(folder): path.read_bytes() for path in sorted(folder.rglob("*.py"))}


def fix(folder):
    done = subprocess.run(FIX, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1) or "GL001" in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return (done.stdout + done.stderr).splitlines()[-1]


def changed_lines(old, new):
    matcher = difflib.SequenceMatcher(None, old.splitlines(), new.splitlines(), autojunk=False)
    return {line + 1 for tag, _, _, start, end in matcher.get_opcodes() if tag != "equal" for line in range(start, end)}


def import_timm(folder):
    import torch

    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    try:
        importlib.import_module("torchvision.extension")
    except RuntimeError:
        # A CUDA build of torchvision cannot load its operators into a CPU build of torch. timm uses none of them.
        for name in [name for name in sys.modules if name.startswith("torchvision")]:
            del sys.modules[name]
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    return importlib.import_module("timm")


def outputs(folder, modules, lines):
    """For a small model of each module: its name, its outputs and gradient, and which of `lines` it ran."""
    import torch

    timm, results, ran = import_timm(folder), {}, set()

    def trace(frame, event, argument):
        file = frame.f_code.co_filename
        if frame.f_lineno in lines.get(file, ()):
            ran.add((file, frame.f_lineno))
        return trace if file in lines else None

    for module in modules:
        for name in sorted(timm.list_models(module=module), key=lambda name: not SMALL.search(name))[:1]:
            ran.clear()
            torch.manual_seed(0)
            sys.settrace(trace)
            model = timm.create_model(name)
            batch = torch.randn(2, *model.pretrained_cfg["input_size"])
            with torch.no_grad():
                evaluated = model.eval()(batch)
            trained = model.train()(batch)
            sys.settrace(None)
            trained.square().mean().backward()
            gradient = torch.stack([each.grad.norm() for each in model.parameters() if each.grad is not None])
            results[module] = name, [each.detach().numpy() for each in (evaluated, trained, gradient)], set(ran)
    return results


def main():
    import numpy as np

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", type=int, default=26, help="how many of the changed model files to try")
    options = parser.parse_args()
    folder, before = options.folder.resolve(), {}
    is_new = not folder.exists()
    for package, version in RELEASES.items():
        before |= sources(release(package, version))
        if is_new:
            shutil.copytree(release(package, version) / package, folder / package)
    if is_new:
        print("first run:", fix(folder))
    after = sources(folder)
    changed = [path for path in after if after[path] != before[path]]
    for path in changed:
        ast.parse(after[path], path)
    print(f"{len(changed)} files changed, and all parse")
    print("second run:", fix(folder), flush=True)
    idempotent = sources(folder) == after

    lines = {str(folder / path): changed_lines(before[path], after[path]) for path in changed}
    modules = [path.stem for path in changed if path.parent == Path("timm/models")][: options.models]
    results = []
    for root, traced in ((release("timm", RELEASES["timm"]), {}), (folder, lines)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(process.submit(outputs, root, modules, traced).result())
    files, different = set(), 0
    for module, (name, values, ran) in results[1].items():
        pairs = zip(results[0][module][1], values, strict=True)
        same = all(np.allclose(old, new, rtol=1e-4, atol=1e-5 * np.abs(old).max()) for old, new in pairs)
        print(f"{name}: ran {len(ran)} changed lines; {'same' if same else 'DIFFERENT'}")
        files |= {file for file, _ in ran}
        different += not same
    print(f"{len(results[1])} models ran changed lines of {len(files)} files; {different} differ")
    return int(not idempotent or different > 0 or len(files) < WANTED)


if __name__ == "__main__":
    sys.exit(main())
