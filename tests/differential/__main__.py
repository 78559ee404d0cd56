"""The long run: compare gradlint with torch on many programs, and shrink the ones where they disagree."""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import sys
from collections import defaultdict
from pathlib import Path

import torch

from .compare import Comparison, analyser, compare, minimal, save, score
from .generate import draw, on_cuda


def varied(disagreements: list[Comparison], limit: int) -> list[Comparison]:
    """Up to `limit` of them, shortest first, taking from each sort in turn."""
    sorts = defaultdict(list)
    for found in sorted(disagreements, key=lambda found: len(found.source)):
        sorts[found.disagreement, found.crash].append(found)
    groups = [group[:1] if crash else group for (_, crash), group in sorted(sorts.items())]
    return [found for row in itertools.zip_longest(*groups) for found in row if found][:limit]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many distinct programs (default: %(default)s)")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--jobs", type=int, default=1, help="how many processes (default: %(default)s)")
    parser.add_argument("--shrink", type=int, default=200, help="how many disagreements (default: %(default)s)")
    parser.add_argument("--out", type=Path, help="the folder for them (default: build/differential/SEED)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.count < 1 or options.jobs < 1 or options.shrink < 0:
        parser.error("--count and --jobs must be positive, and --shrink must not be negative")
    folder = options.out or Path("build", "differential", str(options.seed))

    analyser()  # a broken installation should fail once, not count as a crash on every program
    sources = draw(options.count, options.seed)
    sources = list(map(on_cuda, sources)) if options.device == "cuda" else sources
    with multiprocessing.Pool(options.jobs, torch.set_num_threads, (1,)) as pool:
        total = score(pool.imap(compare, sources, chunksize=50))
        print(*total.lines(), sep="\n", flush=True)
        chosen = varied(total.disagreements, options.shrink)
        whole = [found for found in total.disagreements if found not in chosen]
        for found in itertools.chain(whole, pool.imap(minimal, chosen)):
            save(found, folder)
    if total.disagreements:
        print(f"{len(total.disagreements)} disagreements, {len(chosen)} of them shrunk: see {folder}")
    return 0 if total.passes else 1


if __name__ == "__main__":
    sys.exit(main())
