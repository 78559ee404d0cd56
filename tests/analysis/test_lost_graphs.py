"""A graph is followed to its backward pass however the program carries it there."""

import pytest
from judged import agree, lay_out, program, run_main, unseen

from gradlint.runner.check import Checker, Task

SPOILED = "y = net(x).sigmoid()\ny += 1  # fails\n"
WAYS = {
    "a method that is not modelled": "y.to_sparse_coo().to_dense().sum().backward()",
    "a key with an unknown part": """
import random
outputs = {("scale", 0): y, ("mask", 0): x}
outputs["scale", random.randrange(1)].sum().backward()
""",
    "an entry under an unknown key": """
import os
losses = {os.path.normpath("total"): y.sum()}
losses["total"].backward()
""",
    "the update of an unknown dict": """
import pickle
batch = pickle.loads(pickle.dumps({}))
batch.update({"loss": y.sum()})
batch["loss"].backward()
""",
    "an unknown number that is added to": """
import pickle
total = pickle.loads(pickle.dumps(0))
total += y.sum()
(total / 2).backward()
""",
    "a method under custom_fwd": """
class Head(nn.Module):
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def total(self, rows):
        return rows.sum()
Head().total(y).backward()
""",
}


@pytest.mark.parametrize("way", WAYS)
def test_the_way_to_the_loss(tmp_path, way):
    agree(tmp_path, program(SPOILED + WAYS[way]))


def test_a_key_that_cannot_be_equal_leads_to_no_other_entry(tmp_path):
    ending = """
import random
outputs = {("scale", 0): y, ("mask", 0): net(x)}
outputs["mask", random.randrange(1)].sum().backward()
"""
    agree(tmp_path, program(SPOILED.replace("  # fails", "") + ending))


HEAD = """
import torch
from torch import nn

class Head(nn.Linear):
    def forward(self, x, batch):
        y = super().forward(x).sigmoid()
        y += 1  # fails
        {store}
"""
STORES = {
    "batch['out'] = y": ("{}", "batch['out']"),
    "batch.update(out=y)": ("{}", "batch['out']"),
    "batch.out = y": ("nn.Module()", "batch.out"),
    "batch[:, :3] = y": ("torch.zeros(2, 3)", "batch"),
}


@pytest.mark.parametrize("store", STORES)
def test_a_module_leaves_its_result_in_an_argument(tmp_path, store):
    made, result = STORES[store]
    driver = f"from head import Head; batch = {made}; Head(3, 3)(x, batch); {result}.sum().backward()"
    agree(tmp_path, {"head.py": HEAD.format(store=store), **unseen(driver)})


def test_a_module_adds_its_result_to_an_unknown_dict_that_it_returns(tmp_path):
    head = HEAD.format(store="import pickle; losses = pickle.loads(self.empty); losses['own'] = y; return losses")
    driver = "import head, pickle; h = head.Head(3, 3); h.empty = pickle.dumps({}); h(x, 0)['own'].sum().backward()"
    agree(tmp_path, {"head.py": head, **unseen(driver)})


@pytest.mark.parametrize(
    "store",
    [
        "batch.update(out=y); return super().forward(x).sum()",
        "batch['out'] = y; return super().forward(x).sum()",
        "batch['out'] = y; batch['out'] = y.detach(); batch['loss'] = super().forward(x).sum()",
    ],
)
def test_what_a_module_leaves_for_a_log_is_not_differentiated(tmp_path, store):
    driver = "from head import Head; batch = {}; loss = Head(3, 3)(x, batch); batch.get('loss', loss).backward()"
    agree(tmp_path, {"head.py": HEAD.format(store=store).replace("  # fails", ""), **unseen(driver)})


def test_an_unknown_meter_need_not_keep_a_graph(tmp_path):
    loop = """
    def train(model, loader, optimizer, meters):
        for x in loader:
            loss = model(x).sum()
            optimizer.zero_grad()
            (loss / meters["loss"]).backward()
            optimizer.step()
            meters.update(loss=loss)
    """
    meters = "type('Meters', (), {'update': lambda *_, **__: None, '__getitem__': lambda *_: 2.0})()"
    driver = f"from loop import train; train(net, [x, x], torch.optim.SGD(net.parameters()), {meters})"
    agree(tmp_path, {"loop.py": loop, **unseen(driver)})


def test_an_unknown_key_among_losses_and_metrics(tmp_path):
    ending = """
import os
out = {os.path.normpath("loss"): net(x).sum(), os.path.normpath("metric"): y}
out[os.path.normpath("./loss")].backward()
"""
    agree(tmp_path, program(SPOILED.replace("  # fails", "") + ending))


UNPROVEN = {
    "a list that becomes a tensor": """
class Model(nn.Linear):
    def forward(self, x):
        parts = []
        parts.append(super().forward(x))
        parts = torch.stack(parts).tanh()
        parts += 1  # fails
        return parts
""",
    "a buffer that is only counted up": """
class Model(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("steps", torch.ones(()))

    def forward(self, x):
        y = super().forward(x) / self.steps
        self.steps += 1  # fails
        return y
""",
}


@pytest.mark.parametrize("model", UNPROVEN)
def test_the_index_takes_no_tensor_for_a_list_or_a_number(tmp_path, model):
    driver = "from model import Model; Model(3, 3)(x).sum().backward()"
    files = {"model.py": "import torch\nfrom torch import nn\n" + UNPROVEN[model]}
    agree(tmp_path, {**files, **unseen(driver)})


def test_a_write_behind_the_method_of_an_unknown_object_is_not_safe(tmp_path):
    script = "from somewhere import build\ny = build().head(x).sigmoid()\ny += 1\ny.sum().backward()"
    lay_out(tmp_path, program(script))
    outcome = Checker().check(Task(str(tmp_path / "main.py"), ("GL101",), audit=True), {})
    assert [each.verdict for each in outcome.verdicts] == ["undecided"]


UNSEEN_WAYS = {
    "a queue": "import queue\nwaiting = queue.Queue()\nwaiting.put(y)\nloss = net(x).sum() + waiting.get().sum()",
    "a computed attribute": "import os\nnet.total = y\nloss = getattr(net, os.path.normpath('total')).sum()",
    "a default dict": "import collections, os\nparts = collections.defaultdict(list)\n"
    "parts[os.path.normpath('a')].append(y)\nloss = torch.cat(parts['a']).sum()",
    "text that is evaluated": "loss = net(x).sum() + torch.tanh(eval('y' + ' ' * len(sys.argv))).sum()",
}


@pytest.mark.parametrize("way", UNSEEN_WAYS)
def test_a_write_is_not_safe_if_its_graph_may_come_back(tmp_path, way):
    lay_out(tmp_path, program(f"import sys\n{SPOILED}{UNSEEN_WAYS[way]}\nloss.backward()"))
    with pytest.raises(RuntimeError, match="inplace operation"):
        run_main(tmp_path)
    outcome = Checker().check(Task(str(tmp_path / "main.py"), ("GL101",), audit=True), {})
    assert [each.verdict for each in outcome.verdicts] == ["undecided"]


BANK = """
import torch

class Bank:
    def __init__(self):
        self.rows = torch.zeros(2, 3)

    def push(self, new):
        self.rows[:, :] = new
"""


@pytest.mark.parametrize(
    ("user", "verdict"),
    [("", "undecided"), ("from bank import Bank\nnet(x).sum().backward()\nBank().push(x)", "safe")],
    ids=["no caller", "a caller"],
)
def test_a_write_to_kept_state_is_safe_only_if_a_caller_shows_it(tmp_path, user, verdict):
    lay_out(tmp_path, {"bank.py": BANK, **program(user)})
    outcome = Checker().check(Task(str(tmp_path / "bank.py"), ("GL101",), audit=True), {})
    assert [each.verdict for each in outcome.verdicts] == [verdict]


def verdicts(folder, files):
    lay_out(folder, files)
    outcome = Checker().check(Task(str(folder / "main.py"), ("GL101",), audit=True), {})
    return [each.verdict for each in outcome.verdicts]


@pytest.mark.parametrize(
    ("empty", "store", "read"),
    [
        ("{}", "[t] = y", "[t]"),
        ("{}", "[f'step {t}'] = y", "[f'step {t}']"),
        ("[None] * 10", "[t] = y", "[t]"),
        ("collections.defaultdict(list)", "[t].append(y)", "[t][0]"),
    ],
)
def test_an_entry_of_a_pass_that_was_left_out_is_not_known_to_be_unused(tmp_path, empty, store, read):
    body = f"""
    import collections
    values = {empty}
    for t in range(10):
        y = net(x).relu()
        y *= 2
        values{store}
    loss = net(x).sum()
    for t in reversed(range(10)):
        loss = loss + values{read}.sum()
    loss.backward()
    """
    assert verdicts(tmp_path, program(body)) == ["undecided"]
    with pytest.raises(RuntimeError, match="inplace"):
        run_main(tmp_path)


def test_a_callback_may_write_before_the_backward_pass(tmp_path):
    body = """
    import kit
    def defer(queue):
        y = net(x).tanh()
        def scale():
            y.mul_(2)
        queue.add(scale)
        return y.sum()
    loss = defer(queue := kit.Queue())
    queue.flush()
    loss.backward()
    """
    assert verdicts(tmp_path, program(body)) == ["undecided"]


def test_a_model_among_more_than_are_told_apart(tmp_path):
    names = [f"Net{n}" for n in range(12)]
    net = "class {}(nn.Linear):\n    def forward(self, x):\n        y = super().forward(x).relu()\n        {}\n"
    ends = ["return y"] * 11 + ["return y.mul_(2)  # fails"]
    zoo = "from torch import nn\n" + "".join(map(net.format, names, ends))
    for half, part in enumerate((names[:6], names[6:])):
        zoo += f"def half{half}(name):\n" + "".join(f"    if name == '{n}': return {n}(3, 3)\n" for n in part)
    body = """
    import os, zoo
    name = os.environ.get("NET") or os.path.normpath("Net11")
    model = zoo.half1(name) if not os.environ.get("SMALL") else zoo.half0(name)
    model(x).sum().backward()
    """
    agree(tmp_path, {"zoo.py": zoo, **program(body)})


@pytest.mark.parametrize("read", ["self.layer0", "self.__getattr__('layer0')"])
def test_a_layer_that_is_set_and_read_by_the_special_methods(tmp_path, read):
    body = f"""
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.__setattr__("layer{{}}".format(0), nn.Sigmoid())
        def forward(self, x):
            return {read}(x).add_(1)  # fails
    Stack()(net(x)).sum().backward()
    """
    agree(tmp_path, program(body))
