"""Draws the README's picture from a real run. From the repository's root: python docs/picture.py"""

import io
import re
import subprocess
from pathlib import Path

from rich.console import Console
from rich.text import Text

COMMAND = ["gradlint", "fixtures/cases/core_hidden_state_across_steps/bug.py"]

output = subprocess.run([*COMMAND, "--no-cache", "--color", "always"], capture_output=True, text=True).stdout
console = Console(record=True, width=118, file=io.StringIO())
console.print(Text.from_ansi(f"$ {' '.join(COMMAND)}\n{output}".rstrip()))
picture = console.export_svg(title="gradlint", unique_id="gradlint")
Path("docs/output.svg").write_text(re.sub(r"\s*@font-face \{[^}]*\}", "", picture))
