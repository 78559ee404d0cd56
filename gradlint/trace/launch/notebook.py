"""Runs a notebook in its kernel, as `gradlint run book.ipynb` does. The file is left as it is."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from typing import Any

from gradlint.trace.cells import NOTEBOOK_VARIABLE


def main(path: str) -> int:
    # Jupyter is no dependency of gradlint's.
    nbclient, nbformat, kernels = map(importlib.import_module, ("nbclient", "nbformat", "jupyter_client.kernelspec"))
    path = os.environ[NOTEBOOK_VARIABLE] = os.path.abspath(path)
    try:
        notebook = nbformat.read(path, as_version=4)
    except Exception as error:  # which one depends on what is wrong with the JSON
        print(f"gradlint: error: cannot read {path}: {error}", file=sys.stderr)
        return 2
    kernel = notebook.metadata.get("kernelspec", {}).get("name")
    client = nbclient.NotebookClient(
        notebook,
        kernel_name=kernel if kernel in kernels.find_kernel_specs() else "python3",
        resources={"metadata": {"path": os.path.dirname(path)}},
        on_cell_executed=_show_outputs,
    )
    with tempfile.TemporaryDirectory() as sockets:
        if os.name == "posix":  # so that no port is opened
            manager = client.create_kernel_manager()
            manager.transport, manager.ip = "ipc", os.path.join(sockets, "kernel")
        try:
            client.execute()
        except nbclient.exceptions.CellExecutionError:
            return 1
        except nbclient.exceptions.DeadKernelError:
            print("gradlint: error: the notebook's kernel died", file=sys.stderr)
            return 1
    return 0


def _show_outputs(cell: Any, **_: Any) -> None:
    for output in cell.outputs:
        if output.output_type == "stream":
            print(output.text, end="", file=sys.stdout if output.name == "stdout" else sys.stderr, flush=True)
        elif output.output_type == "error":
            print(f"{output.ename}: {output.evalue}", file=sys.stderr, flush=True)
        elif "text/plain" in output.get("data", {}):
            print(output.data["text/plain"], flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
