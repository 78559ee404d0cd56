"""What `gradlint why` makes of an error, and how it ends."""

import json
import os
import re
import textwrap
import traceback as tracebacks

import pytest
from commandline import BUG, FIXED, ROOT, gradlint, in_process, startup, write
from failed_job import BACKWARD, LOG, MESSAGE, PROJECT, STALE, WARNED, frames, suspects, traceback, why

from gradlint.report import FORMATS

HEAD = "import torch\nfrom torch import nn\nfrom vendor import build\n"
# Programs in which the check sees nothing, since `build` hands out what they work on. `#` marks the guilty line.
UNREAD = {
    "result": ("GL101 guess", """
        y = build('Tanh')(build('x'))
        z = build('Linear', 3, 3)(build('x'))
        z += 1
        y *= 2  #
        (y + z).sum().backward()
    """),
    "handed on": ("GL101 guess", """
        x = torch.ones(3, requires_grad=True)
        keep, scale = build('Identity'), build('Linear', 3, 3)
        z = scale(x)
        z += 1
        y = keep(x.exp())
        y += z  #
        y.sum().backward()
    """),
    "needs grad": ("GL101 proven", """
        y = build('x').sigmoid()
        y += 1  #
        y.sum().backward()
    """),
    "token ids": ("GL101 guess", """
        ids, bias = torch.zeros(2, dtype=torch.long), torch.zeros(2, 3)
        y = build('Embedding', 4, 3)(ids)
        y = y + build('Identity')(bias)
        bias += 1
        ids += 1  #
        y.sum().backward()
    """),
    "layer": ("GL101 guess", """
        net = nn.Sequential(
            build('Sigmoid'),
            build('ReLU', inplace=True),  #
        )
        net(build('x') * torch.ones(3)).sum().backward()
    """),
    "layer from a factory": ("GL101 guess", """
        def make(name, **options):
            return build(name, **options)

        net = nn.Sequential(
            make('Sigmoid'),
            make('ReLU', inplace=True),  #
        )
        net(build('x') * torch.ones(3)).sum().backward()
    """),
    "step": ("GL102 guess", """
        net, opt = build('trained')
        loss = net.forward(build('x')).sum()
        loss.backward(retain_graph=True)
        opt.step()  #
        loss.backward()
    """),
    "freed": ("GL103 proven", """
        y = build('x').exp().sum()
        y.backward()
        y.backward()  #
    """),
    "leaf": ("GL201 proven", """
        x = build('x')
        x.data.mul_(2)
        x.mul_(2)  #
    """),
    "leaf in a container": ("GL201 guess", """
        net = nn.Sequential(
            build('ReLU', inplace=True),  #
        )
        net(build('x'))
    """),
    "view": ("GL202 proven", """
        a, b = build('pieces')
        a += 1  #
    """),
    "spoilt view": ("GL202 guess", """
        y = build('x') * 2
        a = y.chunk(3)[0]
        y += 1  #
        a.exp()
    """),
    "expanded": ("GL203 proven", "build('expanded').add_(1)  #"),
    "out": ("GL204 proven", "torch.exp(build('x'), out=torch.empty(3))  #"),
    "inference write": ("GL205 proven", "build('served').add_(1)  #"),
    "inference save": ("GL205 proven", "y = build('served') * build('x')  #"),
    "unbatched": ("GL206 proven", """
        def f(row):
            torch.zeros(3).add_(row)  #

        build('vmap')(f)(torch.ones(2, 3))
    """),
    "captured": ("GL206 proven", """
        seen = torch.zeros(3)
        def f(x):
            seen.add_(x)  #
            return x.sum()

        build('grad')(f)(torch.ones(3))
    """),
}  # fmt: skip


def raised_by(source):
    torch = pytest.importorskip("torch")
    with torch.inference_mode():
        served = torch.ones(3)
    x, net = torch.ones(3, requires_grad=True), torch.nn.Linear(3, 3)

    class Descent:  # torch's optimizers import its compiler, which takes seconds
        def step(self):
            net.weight.detach().sub_(net.weight.grad)

    made = {"x": x, "pieces": (x * 2).chunk(2), "expanded": torch.ones(1).expand(3), "served": served}
    made |= {"trained": (net, Descent()), "vmap": torch.func.vmap, "grad": torch.func.grad}

    def build(name, *arguments, **keywords):
        return made[name] if name in made else getattr(torch.nn, name)(*arguments, **keywords)

    with pytest.raises(RuntimeError) as raised:
        code = compile(source.read_text().replace("from vendor import build", ""), source, "exec")
        exec(code, {"build": build})
    return "".join(tracebacks.format_exception(raised.type, raised.value, raised.tb.tb_next))


@pytest.mark.parametrize("name", UNREAD)
def test_torchs_error_decides_what_the_check_could_not(tmp_path, name):
    verdict, program = UNREAD[name]
    lines = (HEAD + textwrap.dedent(program)).split("\n")
    guilty = next(number for number, line in enumerate(lines, 1) if line.endswith("#"))
    write(tmp_path, {"main.py": "".join(line.rstrip(" #") + "\n" for line in lines)})
    assert in_process(tmp_path).returncode == 0
    assert suspects(why(tmp_path, raised_by(tmp_path / "main.py")))[0] == f"main.py:{guilty} {verdict}"


def stale(details, *stack):
    return traceback(stack, f"RuntimeError: {STALE}: {details} instead.\n")


SOFTMAX = stale(
    "[torch.FloatTensor [3, 3]], which is output 0 of Softmax, is at version 1; expected version 0",
    ("/work/main.py", 6, "<module>", "weights.sum().backward()"),
)
TWO_FAULTS = """\
import torch


def encode(table, ids):
    vectors = torch.nn.functional.embedding(ids, table).relu()
    vectors += 1
    ids += 1
    return vectors


encode(torch.ones(4, 3, requires_grad=True), torch.zeros(35, 1, dtype=torch.long)).sum().backward()
"""


def test_the_message_picks_among_findings(tmp_path):
    write(tmp_path, {"main.py": TWO_FAULTS})
    ids = why(tmp_path, stale("[torch.cuda.LongTensor [35, 1]] is at version 1; expected version 0"))
    assert suspects(ids) == ["main.py:7 GL101 proven"]
    assert "an embedding saved are the token ids" in ids.stdout.split("\n")[0]
    relu = stale(
        "[torch.FloatTensor [35, 1, 3]], which is output 0 of ReluBackward0, is at version 1; expected version 0"
    )
    assert suspects(why(tmp_path, relu)) == ["main.py:6 GL101 proven"]


def test_a_weight_one_version_ahead_is_a_step(tmp_path):
    log = stale("[torch.FloatTensor [8, 1]], which is output 0 of TBackward, is at version 2; expected version 1")
    opening = why(tmp_path, log).stdout.split("\n")[0]
    assert opening.count(". ") == 1
    assert "a weight one version ahead is an optimizer step" in opening


def test_a_dormant_write_wakes_when_anomaly_mode_shows_its_save(tmp_path):
    served = (
        "import torch\n\ndef sharpen(scores):\n    weights = scores.softmax(-1)\n    weights *= 2\n    return weights\n"
    )
    write(tmp_path, {"main.py": served + "\nwith torch.no_grad():\n    sharpen(torch.ones(3, 3))\n"})
    assert in_process(tmp_path).returncode == 0
    message = SOFTMAX.splitlines(keepends=True)[-1]
    assert suspects(why(tmp_path, message)) == ["main.py:5 GL101 guess"]
    warning = WARNED.replace("Sigmoid", "Softmax") + frames([("main.py", 4, "sharpen", "weights = scores.softmax(-1)")])
    assert suspects(why(tmp_path, warning + message)) == ["main.py:5 GL101 proven"]


def test_a_save_that_hangs_on_needing_grad_is_only_a_guess(tmp_path):
    program = (
        "import torch\nfrom vendor import load\nmask, done = load(), load()\nmask[:, 1:] = mask[:, 1:] * done[:, :-1]\n"
    )
    write(tmp_path, {"main.py": program + "loss = (mask * torch.ones(3, requires_grad=True)).sum()\nloss.backward()\n"})
    details = "[torch.FloatTensor [2, 3]], which is output 0 of AsStrided, is at version 1; expected version 0"
    assert suspects(why(tmp_path, stale(details, ("main.py", 6, "<module>", "loss.backward()")))) == [
        "main.py:4 GL101 guess"
    ]


def test_another_script_with_the_same_fault_is_not_blamed(tmp_path):
    assert suspects(why(tmp_path, SOFTMAX, files={"a.py": BUG, "main.py": BUG})) == ["main.py:5 GL101 proven"]


def test_a_model_that_no_name_leads_to_is_still_proven(tmp_path):
    model = (
        "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return x.softmax(-1).mul_(2)\n"
    )
    main = "import vendor\n\n\n\nweights = vendor.run('net.yaml')\nweights.sum().backward()\n"
    assert suspects(why(tmp_path, SOFTMAX, files={"main.py": main, "net.py": model})) == ["net.py:4 GL101 proven"]


@pytest.mark.parametrize("statement", ["p += 1", "p.clamp_(0, 1)"])
def test_a_line_that_has_moved_is_sought_in_its_own_function(tmp_path, statement):
    main = f"def first(p):\n    {statement}\ndef second(p):\n    {statement}\n"
    log = traceback([("main.py", 2, "second", statement)], "RuntimeError: a leaf Variable that requires grad")
    assert suspects(why(tmp_path, log, files={"main.py": main})) == ["main.py:4 GL201 proven"]


def test_a_framework_may_run_the_backward_pass(tmp_path):
    main = "import vendor\nfabric = vendor.start()\nfabric.backward(vendor.loss())\n"
    stack = [("main.py", 3, "<module>", "fabric.backward(vendor.loss())"), ("site-packages/f/f.py", 9, "backward", "")]
    log = traceback(stack, "RuntimeError: Trying to backward through the graph a second time")
    assert suspects(why(tmp_path, log, files={"main.py": main})) == ["main.py:3 GL103 proven"]


def test_the_line_that_starts_a_trainer_is_no_proof(tmp_path):
    stack = [("main.py", 2, "<module>", "vendor.fit()"), ("site-packages/lightning/pytorch/fit.py", 9, "fit", "")]
    log = traceback(stack, "RuntimeError: Trying to backward through the graph a second time")
    assert suspects(why(tmp_path, log, files={"main.py": "import vendor\nvendor.fit()\n"})) == ["main.py:2 GL103 guess"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("exp(): functions with out=... arguments don't support automatic differentiation", ["main.py:4 GL204 guess"]),
        ("leaf variable has been moved into the graph interior", ["main.py:5 GL201 guess"]),
        ("Inplace update to inference tensor outside InferenceMode is not allowed.", []),
    ],
)
def test_a_message_without_its_traceback(tmp_path, message, expected):
    main = "import torch, vendor\nx = vendor.load()\nx.mul_(2)\ntorch.exp(x, out=vendor.room())\nx[:, 0] = 1\n"
    assert suspects(why(tmp_path, message, files={"main.py": main}))[:1] == expected


def test_comments_and_settings_hide_no_suspect(tmp_path):
    files = {
        "main.py": BUG.replace("(2.0)", "(2.0)  # noqa"),
        "pyproject.toml": '[tool.gradlint]\nignore = ["GL101"]\n',
    }
    assert suspects(why(tmp_path, SOFTMAX, files=files)) == ["main.py:5 GL101 proven"]


def test_at_most_five(tmp_path):
    program = "import torch\n" + "".join(f"def scale{n}(x):\n    x.mul_(2)\n" for n in range(8))
    assert len(suspects(why(tmp_path, f"RuntimeError: {STALE}", files={"main.py": program}))) == 5


def test_no_suspect(tmp_path):
    done = why(tmp_path, SOFTMAX, files={"main.py": FIXED})
    assert (done.returncode, suspects(done)) == (0, [])
    assert "No suspect" in done.stdout
    assert done.stdout.endswith("gradlint run main.py\n")


def test_a_log_of_another_project(tmp_path):
    assert "No frame of the traceback is in these files" in why(tmp_path, LOG, files={"main.py": FIXED}).stdout


def test_frames_of_libraries_alone_cast_no_doubt_on_the_project(tmp_path):
    log = f"E   {MESSAGE}{BACKWARD[-1][0]}:354: {MESSAGE}"  # as from `pytest --tb=line`
    assert "No frame" not in why(tmp_path, log, files=PROJECT).stdout


@pytest.mark.parametrize("output_format", FORMATS)
def test_formats(tmp_path, output_format):
    done = why(tmp_path, SOFTMAX, "--output-format", output_format, files={"main.py": BUG})
    assert done.returncode == 1
    assert "proven: `weights` is overwritten" in done.stdout
    assert "it is the output of Softmax" in done.stdout
    assert (done.stdout if output_format in ("full", "concise") else done.stderr).startswith("A FloatTensor of shape")
    if output_format in ("json", "sarif", "gitlab"):
        assert json.loads(done.stdout)
    if output_format == "full":
        assert "(gradlint --fix)" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["job.log"], "job.log holds none of torch's errors"),
        (["job.log.gz"], "unpack it first"),
        (["absent.log"], "cannot read the log absent.log: no such file"),
        (["."], "cannot read the log .: is a directory"),
        (["job.log", "absent"], "no such file or folder: absent"),
        ([], "required: LOG"),
    ],
)
def test_bad_input(tmp_path, arguments, message):
    write(tmp_path, {"job.log": traceback(BACKWARD, "KeyError: 'inplace'\n"), "job.log.gz": b"\x1f\x8b\x08\0"})
    done = in_process(tmp_path, "why", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_log_is_only_text(tmp_path):
    write(tmp_path, {"outside/helper.py": BUG, **{f"project/{name}": text for name, text in PROJECT.items()}})
    outside = [
        (str(tmp_path / "outside/helper.py"), 5, "f", "pass"),
        ("../outside/helper.py", 5, "f", "open('ran', 'w')"),
    ]
    message = MESSAGE.replace("Sigmoid", "\033]0;title\007Sig\033[2J\x9bmoid")
    watch = (
        "import sys\nsys.addaudithook(lambda event, a: event == 'open' and 'outside' in str(a[0]) and print('opened'))"
    )
    env = startup(tmp_path / "watch", watch)
    done = gradlint(tmp_path / "project", "why", "-", stdin=traceback([*BACKWARD, *outside], message), env=env)
    assert done.returncode == 1
    assert "the result of Sigmoid" in done.stdout
    assert "opened" not in done.stdout
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    assert not os.path.exists(tmp_path / "project/ran")


def test_the_manuals_example_is_real():
    shown = re.search(r"```console\n\$ .*\n((?s:.*?))```", (ROOT / "docs/why.md").read_text())[1]
    log = raised_by(ROOT / "fixtures/example.py")
    assert gradlint(ROOT, "why", "--no-cache", "-", "fixtures/example.py", stdin=log).stdout == shown


def test_checking_a_log_says_to_use_why(tmp_path):
    write(tmp_path, {"train.log": LOG, "broken.py": "def"})
    assert "gradlint why train.log" in in_process(tmp_path, "train.log").stdout
    assert "gradlint why" not in in_process(tmp_path, "broken.py").stdout
