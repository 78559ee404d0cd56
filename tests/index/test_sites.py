"""The index lists every write that the interpreter would find, in code that no program leads to."""

import textwrap

import pytest
from judged import agree, unseen

MODEL = """
import operator
import torch
import torch.nn.functional as F
from torch import nn
{top}
class Net({base}):
    def __init__(self, {parameters}):
        super().__init__()
        self.linear = nn.Linear(3, 3)
{build}

    def forward(self, x):
{forward}

{methods}
"""
THROUGH_ACT = "return self.act(self.linear(x).tanh())  # fails"


def model(forward=THROUGH_ACT, build="", parameters="", top="", base="nn.Module", methods="", steps=1, given=""):
    def body(text, depth=2):
        return textwrap.indent(textwrap.dedent(text), "    " * depth)

    source = MODEL.format(
        top=textwrap.dedent(top),
        base=base,
        parameters=parameters,
        build=body(build),
        forward=body(forward),
        methods=body(methods, 1),
    )
    driver = f"import net; model = net.Net({given})\nfor _ in range({steps}): model(x).sum().backward()"
    return {"net.py": source, **unseen(driver)}


MODELS = {
    "a variable named like a module": model("time = self.linear(x)\nh = time.exp()\nh += 1  # fails\nreturn h"),
    "a writer as a default": model(build="self.act = act", parameters="act=F.relu_"),
    "a writer in a table": model(build="self.act = ACTS['relu']", top="ACTS = {'relu': torch.relu_}"),
    "a writer under another name": model(
        "return rl(self.linear(x).tanh())  # fails", top="from torch import relu_ as rl"
    ),
    "a bound writer": model("h = self.linear(x).exp()\nadd = h.add_\nadd(1)  # fails\nreturn h"),
    "a writer by name": model("h = self.linear(x).exp()\ngetattr(h, 'add_')(1)  # fails\nreturn h"),
    "a writer of operator": model("return operator.iadd(self.linear(x).exp(), 1)  # fails"),
    "an overload": model("return torch.ops.aten.add_.Tensor(self.linear(x).exp(), x)  # fails"),
    "an initialiser's old name": model("h = self.linear(x).exp()\nnn.init.constant(h, 0)  # fails\nreturn h"),
    "a layer under another name": model(build="self.act = Act(True)", top="from torch.nn import ReLU as Act"),
    "a flag for a class that is given": model(build="self.act = kind(0.2, True)", parameters="kind=nn.LeakyReLU"),
    "a flag in a dict of options": model(build="options = {'inplace': True}\nself.act = nn.ReLU(**options)"),
    "a flag that a subclass sets": model(
        build="self.act = Capped()",
        top="""
        class Capped(nn.Hardtanh):
            def __init__(self):
                super().__init__(0, 20, True)
        """,
    ),
    "a nested target": model("h = self.linear(x).exp()\n(h[0], _), _ = (1.0, 2), 3  # fails\nreturn h"),
    "an operand that may be a name": model(
        "h = self.linear(x).exp()\nh *= self.scale  # fails\nreturn h",
        build="self.scale = scale",
        parameters="scale: str | float = 2.0",
    ),
    "a number that a base class replaces": model(
        "self.compute(x)\nself.total += 1  # fails\nreturn self.total",
        build="self.total = 0",
        base="Base",
        top="""
        class Base(nn.Module):
            def compute(self, x):
                self.total = self.linear(x).exp()
        """,
    ),
    "state that is kept as a pair": model(
        "h, c = self.cell(x, self.state)\nself.state = (h, c)  # fails\nreturn h",
        build="self.cell, self.state = nn.LSTMCell(3, 3), None",
        steps=2,
    ),
    "state that a helper keeps": model(
        "h = self.linear(x + self.state).tanh()\nself.keep(h)\nreturn h",
        build="self.state = torch.zeros(3)",
        methods="def keep(self, h):\n    self.state = h  # fails",
        steps=2,
    ),
    "a helper of the constructor that a holder calls too": model(
        "y = self.part(self.linear(x))\nself.part.clip()\nreturn y",
        build="self.part = Clipped()",
        top="""
        class Clipped(nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = nn.Linear(3, 3)
                self.clip()

            def clip(self):
                with torch.no_grad():
                    self.linear.weight.clamp_(-0.1, 0.1)  # fails

            def forward(self, x):
                return self.linear(x)
        """,
    ),
    "a layer that is a default, and a setting that is none": model(
        """
        h = self.linear(x)
        if self.mode != "all":
            h[:1] = self.norm(h[:1])  # fails
        return h
        """,
        build="self.mode, self.norm = mode, norm(3)",
        parameters="mode='all', norm=nn.LayerNorm",
        given="'first'",
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_torch(tmp_path, name):
    agree(tmp_path, MODELS[name])
