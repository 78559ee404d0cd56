"""Logs as they come give the result of the clean one."""

import html
import io
import json
import re
import textwrap
import tracemalloc
from functools import partial
from itertools import chain, zip_longest

import pytest
from commandline import gradlint, notebook, write
from failed_job import (
    BACKWARD,
    FORWARD,
    LOG,
    MESSAGE,
    MODEL,
    PROJECT,
    STALE,
    TRACEBACK,
    TRAIN,
    WARNED,
    WARNING,
    frames,
    suspects,
    traceback,
    why,
)

from gradlint.runner.check import Checker
from gradlint.why import command, log
from gradlint.why.errors import Saved, read_failure


def prefixed(prefix, text=LOG):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def interleaved(*texts):
    return "".join(chain.from_iterable(zip_longest(*(each.splitlines(True) for each in texts), fillvalue="")))


def ipython(heading):
    shown = "".join(
        f"{heading(path, line, name)}\n    {line - 1} pass\n--> {line} {source}\n    {line + 1} late *= 2\n\n"
        for path, line, name, source in BACKWARD
    )
    return f"{WARNING}{'-' * 75}\nRuntimeError      Traceback (most recent call last)\n{shown}{MESSAGE}"


def from_pytest(shown):
    summary = f"FAILED test_net.py::test_step - {MESSAGE[:130]}...\n"
    warnings = f"===== warnings summary =====\ntest_net.py::test_step\n{prefixed('  ', WARNING)}"
    return f"===== FAILURES =====\n______ test_step ______\n\n{shown}{warnings}== short test summary info ==\n{summary}"


def pytest_long():
    shown = [(f"    def {name}():\n>       {source}\n", f"\n{path}:{line}: ") for path, line, name, source in BACKWARD]
    outer = "".join(f"{source}{place}\n_ _ _ _ _ _ _ _\n\n" for source, place in shown[:-1])
    return from_pytest(f"{outer}{shown[-1][0]}E       {MESSAGE}{shown[-1][1]}RuntimeError\n")


def from_rich():
    rows = (
        row
        for path, line, name, source in BACKWARD
        for row in (f"{path}:{line} in {name}", "", f"   {line - 1} │   pass", f"❱  {line} │   {source}", "")
    )
    box = "".join(f"│ {row:100} │\n" for row in rows)
    return f"{WARNING}╭──── Traceback (most recent call last) ────╮\n{box}╰────╯\n{textwrap.fill(MESSAGE, 80)}\n"


def coloured(text):
    text = re.sub(r'File (".*"), line (\d+), in (.*)', "File \033[35m\\1\033[0m, line \033[35m\\2\033[0m, in \\3", text)
    return re.sub(r"(RuntimeError|FloatTensor|\[4, 3\]|loss\.backward)", "\033[1;31m\\1\033[0m", text)


OTHER = traceback([("/scratch/job/train.py", 3, "<module>", "from nets.model import Net")], "OSError: no space\n")
SECOND_TIME = "RuntimeError: Trying to backward through the graph a second time, but the buffers are freed.\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
JUPYTER = ipython(lambda path, line, name: f"File {path}:{line}, in {name}(model, batch)")
FORMS = {
    "rank prefix": WARNING + prefixed("[rank0]: ", TRACEBACK),
    "time prefix": prefixed("2025-03-01T10:22:31.120Z "),
    "logger prefix": prefixed("[2025-03-01 10:22:31,120][train.py:12][ERROR] - "),
    "level prefix": prefixed("Error: "),
    "time and rank": prefixed("10:22:31 [default3]:[rank3]: "),
    "interleaved ranks": interleaved(prefixed("[rank0]: "), "x\n" * 3 + prefixed("[rank1]: ")),
    "one rank fails otherwise": interleaved(prefixed("0: "), prefixed("1: ", "x\n" * 12 + OTHER * 3)),
    "ranks without prefixes": interleaved(LOG, "x\n" * 3 + LOG),
    "warning of no rank": interleaved(WARNING, prefixed("[rank1]: ", TRACEBACK)),
    "rank on a warning's first line": "[rank0]:" + WARNING + prefixed("[rank0]: ", TRACEBACK),
    "numbered lines": "".join(f"{number}: {line}" for number, line in enumerate(LOG.splitlines(True))),
    "mpi": interleaved(prefixed("[1,0]<stderr>:"), prefixed("[1,1]<stderr>:", "x\n" * 14 + OTHER)),
    "ray": prefixed("\033[36m(RayTrainWorker pid=812, ip=10.0.0.4)\033[0m "),
    "hosts": interleaved(prefixed("node1: "), prefixed("node2: ", "x\n" * 14 + OTHER)),
    "colour": coloured(LOG),
    "colour that lost its escapes": coloured(LOG).replace("\033", ""),
    "progress bar": "\r 10%|█  | 1/10\033[A" + WARNING + "\r 20%|██ | 2/10" + TRACEBACK,
    "jupyter": JUPYTER,
    "old jupyter": coloured(ipython(lambda path, line, name: f"{path} in {name}(model, batch)")),
    "jupyter without line breaks": JUPYTER.replace("\n", " "),
    "vs code": re.sub(r"--> (\d+)", r"--> <a href='vscode-notebook-cell:/a.ipynb#W1?line=7'>\1</a>", JUPYTER),
    "vs code as markdown": re.sub(r"--> (\d+)", r"--> [\1](https://vscode-remote.net/a.py:7)", JUPYTER),
    "pytest": pytest_long(),
    "pytest without line breaks": pytest_long().replace("\n", " "),
    "pytest --tb=short": from_pytest(
        "".join(f"{path}:{line}: in {name}\n    {source}\n" for path, line, name, source in BACKWARD) + f"E   {MESSAGE}"
    ),
    "rich": from_rich(),
    "raised while handling": OTHER + DURING + LOG,
    "then another exception": LOG + DURING + OTHER,
    "then a retry": LOG + DURING + traceback(BACKWARD[:1], SECOND_TIME),
    "wrapped by a launcher": LOG + "\nThe above exception was the direct cause of the following exception:\n\n" + OTHER,
    "from a worker": WARNING + traceback(BACKWARD[:1], f"RuntimeError: Caught in replica 0.\nOriginal {TRACEBACK}"),
    "warning after the error": TRACEBACK + WARNING,
    "spaces for line breaks": " ".join(LOG.split()),
    "no line breaks": "".join(line.strip() for line in LOG.splitlines()),
    "wrapped by a terminal": "".join(f"{line[at : at + 47]}\n" for line in LOG.split("\n") for at in range(0, 400, 47)),
    "curly quotes": re.sub(r'"(.*)"', r"“\1”", LOG).replace(" ", "\xa0").replace("__init__", "init"),
    "html": html.escape(LOG),
    "numeric entities": LOG.replace('"', "&#34;"),
    "quoted in a mail": prefixed("> "),
    "windows": LOG.replace("/scratch/job", "C:/Users/Ana Díaz/job").replace("/", "\\").replace("\n", "\r\n"),
    "powershell": LOG.replace("\n", "\r\n").encode("utf-16"),
    "relative paths": LOG.replace("/scratch/job/", ""),
    "installed project": LOG.replace("/scratch/job/nets", "/usr/lib/python3/dist-packages/nets"),
    "renamed script": LOG.replace("train.py", "train_v2.py"),
    "edited since": LOG.replace("line 15,", "line 13,").replace("line 8,", "line 30,"),
    "no source lines": re.sub(r"(?m)^    .*\n", "", LOG),
    "json lines": "".join(json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in LOG.splitlines(True)),
    "json after a prefix": "10:22:31 ERROR " + json.dumps({"exception": LOG}),
    "indented json": json.dumps({"events": [{"message": line} for line in LOG.splitlines()]}, indent=1),
    "csv": "".join('17,"{}"\n'.format(line.replace('"', '""')) for line in LOG.splitlines()),
    "saved notebook": json.dumps({"outputs": [{"traceback": coloured(LOG).splitlines()}]}, indent=1),
    "stray bytes": b"\xff\xfe\x80 epoch\n" + LOG.encode(),
    "torch 1.5": LOG.replace("Backward0", "Backward").replace("Triggered internally", "print_stack"),
    "torch 2.13": LOG.replace("output 0 of SigmoidBackward0", "output 0 of Sigmoid"),
    "far apart": WARNING + "step 1: loss 0.25, ReLU(inplace=True)\n" * 40_000 + TRACEBACK + "cleaning up\n" * 90_000,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write(folder, PROJECT)
    with pytest.MonkeyPatch.context() as patch:  # the project is parsed once, and not by new workers for each log
        patch.setattr(command, "Workspace", partial(command.Workspace, checker=Checker()))
        yield folder


@pytest.fixture(scope="module")
def clean(project):
    return why(project, LOG)


def test_the_clean_log_needs_both_its_stacks(project, clean):
    assert suspects(clean)[0] == "nets/model.py:16 GL101 guess"
    assert "the backward pass in the traceback needs it; anomaly mode points at this save" in clean.stdout
    assert suspects(why(project, TRACEBACK))[0] == "nets/model.py:14 GL101 guess"


@pytest.mark.parametrize("form", FORMS)
def test_form(project, clean, form):
    done = why(project, FORMS[form])
    assert (done.returncode, done.stdout, done.stderr) == (1, clean.stdout, "")


def test_standard_input(project, clean):
    done = gradlint(project, "why", "-", "--output-format", "concise", stdin=LOG)
    assert (done.returncode, done.stdout) == (1, clean.stdout)


@pytest.mark.parametrize(
    ("heading", "file"),
    [
        ("Cell In[7], line {}", "/tmp/ipykernel_311/2750134.py"),
        ("<ipython-input-7-3f2a> in step()", "<ipython-input-3-9c>"),
    ],
)
def test_cells_are_found_by_their_text(tmp_path, heading, file):
    stack = [(file, line, name, source) for path, line, name, source in FORWARD if "job" in path]
    shown = "".join(f"{heading.format(line)}\n----> {line} {source}\n" for _, line, _, source in BACKWARD[:2])
    text = f"{WARNED}{frames(stack)}RuntimeError   Traceback (most recent call last)\n{shown}{MESSAGE}"
    done = why(tmp_path, text, files={"lab.ipynb": notebook(MODEL, TRAIN.replace("from nets.model import Net", ""))})
    assert suspects(done)[0] == "lab.ipynb:cell 2:16 GL101 guess"
    assert "the backward pass in the traceback needs it; anomaly mode points at this save" in done.stdout
    assert "gradlint run lab.ipynb" in done.stdout


def failure(text):
    return read_failure(io.BytesIO(text.encode()))


@pytest.mark.parametrize(
    ("details", "saved", "node"),
    [
        ("", None, ""),
        (": [torch.cuda.LongTensor [35, 1]] is at version 2; expected version 0 instead.", ("Long", (35, 1), 2, 0), ""),
        (": [CUDABoolType [4]] is at version 3; expected version 2 instead.", ("Bool", (4,), 3, 2), ""),
        (": [CUDABFloat16Type []], which is output 0 of TBackward, is at ver", ("BFloat16", ()), "T"),
        (": [MPSFloatType [N]], which is output 1 of struct torch::CopySlices,", ("Float", (None,)), "CopySlices"),
        (": [torch.HalfTensor [2]], which is output 0 of LeakyReluBackward1,", ("Half", (2,)), "LeakyRelu"),
    ],
)  # fmt: skip
def test_details(details, saved, node):
    found = failure(f"RuntimeError: {STALE}{details}")
    assert (found.kind, found.saved, found.node) == ("stale", saved and Saved(*saved), node)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (SECOND_TIME, "freed"),
        ("a leaf Variable that requires grad has been used in an in-place operation.", "leaf"),
        ("leaf variable has been moved into the graph interior", "interior"),
        ('diff_view_meta->output_nr_ == 0 INTERNAL ASSERT FAILED at "variable.cpp":134', "view"),
        ("A view was created in no_grad mode and is being modified inplace with grad mode enabled.", "view"),
        ("Inference tensors do not track version counter.", "inference save"),
        ("vmap: add_(self, *extra_args) is not possible because there exists a Tensor `other`", "unbatched"),
        ("output with shape [3] doesn't match the broadcast shape [2, 3]", None),
    ],
)
def test_wording_of_other_releases(message, kind):
    assert getattr(failure(f"RuntimeError: {message}"), "kind", None) == kind


EARLIER = traceback(BACKWARD, SECOND_TIME)
RUNS = {
    "alike": EARLIER,
    "of a rank": prefixed("[rank0]: ", EARLIER),
    "in a chain": EARLIER + DURING + OTHER,
    "about another tensor": TRACEBACK.replace("Float", "Half"),
}


@pytest.mark.parametrize("earlier", RUNS)
def test_the_last_error_counts(project, clean, earlier):
    done = why(project, RUNS[earlier] + LOG)
    assert suspects(done) == suspects(clean)
    assert "the log's last error. It has 1 more" in done.stdout


def test_an_error_borrows_no_stack_from_an_earlier_one():
    assert failure(OTHER + MESSAGE) == failure(MESSAGE)
    assert failure(WARNING + traceback(BACKWARD, SECOND_TIME) + TRACEBACK).forward == ()
    without_anomaly_mode = TRACEBACK.partition("Hint")[0] + "Hint: enable anomaly detection to find the operation"
    assert failure(LOG + without_anomaly_mode).forward == ()


@pytest.mark.parametrize("offset", [20, 400, len(WARNING) + 30, len(LOG) - 270])
def test_an_error_across_two_blocks(offset):
    filler = "." * (log.BLOCK_BYTES - offset - 1) + "\n"
    assert failure(filler + LOG + filler * 8) == failure(LOG)


class Endless(io.RawIOBase):
    def __init__(self, filler, size):
        self.parts = chain([LOG.encode()], (filler for _ in range(size // len(filler))))

    def read(self, _):
        return next(self.parts, b"")


def test_memory_is_bounded_even_without_line_breaks():
    tracemalloc.start()
    try:
        found = read_failure(Endless(b"0.25," * (log.BLOCK_BYTES // 5), 2**25))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == failure(LOG)
    assert peak < 2**24
