"""Scores `gradlint audit`: how much it decides, and whether it calls a breaking edit safe."""

import json
import re
import subprocess
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path

from common import FIXTURES, release, share
from releases import mutated


def verdicts(folder: Path, *paths: object) -> list[dict]:
    command = ["gradlint", "audit", "--no-cache", "--output-format", "json", *map(str, paths)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1) or json.loads(done.stdout)["unchecked"]:
        sys.exit(f"{done.stderr[-2000:]}\nthe audit failed, or left a file unchecked")
    return json.loads(done.stdout)["writes"]


def audit(options: Namespace) -> bool:
    """Are the writes in `forward` methods decided, and are the breaking edits kept from being called safe?"""
    counts, reasons = Counter[str](), Counter[str]()
    for pin in options.data.read_text().split():
        writes = [w for w in verdicts(release(*pin.split("==")), ".") if w["function"].endswith(".forward")]
        own = Counter(write["verdict"] for write in writes)
        print(f"{pin}: {own['breaks']} break, {own['safe']} safe, {own['undecided']} undecided")
        counts += own
        reasons.update(re.sub(r"`[^`]*`", "X", w["reason"]) for w in writes if w["verdict"] == "undecided")
    for reason, count in reasons.most_common(8):
        print(f"undecided, {count} times: {reason}")
    breaking = called_safe = 0
    for root, copies in mutated(FIXTURES / "mutants.tsv", breaking_only=True):
        found: dict[tuple[Path, int], set[str]] = {}
        for write in verdicts(root, *copies):
            found.setdefault((Path(write["location"]["path"]), write["location"]["line"]), set()).add(write["verdict"])
        for copy, (file, line, edit, _) in copies.items():
            breaking += 1
            if found.get((copy, line)) == {"safe"}:
                called_safe += 1
                print(f"called safe: {file}:{line} {edit}")
    decided = counts.total() - counts["undecided"]
    print(
        f"decided {decided}/{counts.total()} writes in forward methods ({share(decided, counts.total()):.1f}%); "
        f"called {called_safe}/{breaking} breaking edits safe"
    )
    return share(decided, counts.total()) >= options.recall and share(called_safe, breaking) <= options.false_alarms
