"""Each codemod by itself. «Guillemets» mark the node that it is given."""

import textwrap

import pytest

from gradlint.fixes.codemods import Views, edits_for
from gradlint.fixes.tree import Refusal
from gradlint.model.findings import Change, Repair, Span
from gradlint.source.document import document_from_text
from gradlint.source.text import place

HEAD = "import torch\nimport torch.nn.functional as F\n"


def apply(codemod, marked, safe=False, **others):
    text = marked.replace("«", "").replace("»", "")
    document = document_from_text("/program.py", text)
    span = Span(document.path, *place(text, marked.index("«")), *place(text, marked.index("»") - 1))
    files = {f"/{name}.py": document_from_text(f"/{name}.py", text) for name, text in others.items()}
    views = Views(lambda path: files.get(path, document), lambda path: files)
    result = document.edited(edits_for(Repair((Change(codemod, span),), safe), views)[document.path]).text
    compile(result, "result", "exec")
    return result


def function(body):
    """`x` is a new tensor, and is returned unless the body returns."""
    ending = "" if "return" in body else "\nreturn x"
    return f"{HEAD}def f(self, a, b, mask=None):\n" + textwrap.indent(f"x = a.exp()\n{body}{ending}\n", "    ")


OUT_OF_PLACE = [
    ("«x += a»", "x = x + a"),
    ("«x+=a»  # why", "x=x+a  # why"),
    ("«x /= a + b»", "x = x / (a + b)"),
    ("«x += a + b»", "x = x + (a + b)"),
    ("«x -= a * b»", "x = x - a * b"),
    ("«x *= a @ b»", "x = x * (a @ b)"),
    ("«x *= -a»", "x = x * -a"),
    ("«x **= a ** b»", "x = x ** (a ** b)"),
    ("«x &= a > b»", "x = x & (a > b)"),
    ("«x += a if b else 1»", "x = x + (a if b else 1)"),
    ("«x *= (\n    a  # one\n    + b\n)»", "x = x * (\n    a  # one\n    + b\n)"),
    ("if a: «x += 1»; b()", "if a: x = x + 1; b()"),
    ("«x.masked_fill_(a, 0)»", "x = x.masked_fill(a, 0)"),
    ("«x.mul_(2)».add_(1).relu_()", "x = x.mul(2).add(1).relu()"),
    ("«x.sigmoid_().mul_(b)»", "x = x.sigmoid().mul(b)"),
    ("«x.mul_(2)».add_(b)", "x = x.mul(2).add_(b)"),
    ("(\n    «x.mul_(2)»\n    .abs_()\n)", "x = (\n    x.mul(2)\n    .abs()\n)"),
    ("x = «x.clamp_(0, 1)».sum()", "x = x.clamp(0, 1).sum()"),
    ("return b(«x.clamp_(0, 1)», x.shape)", "return b(x.clamp(0, 1), x.shape)"),
    ("return «b.tanh().mul_(x)»", "return b.tanh().mul(x)"),
    ("«x.zero_()»", "x = torch.fill(x, 0)"),
    ("«x.fill_(value=b)»", "x = torch.fill(x, b)"),
    ("«torch.relu_(x)»", "x = torch.relu(x)"),
    ("x = «F.relu(x, inplace=True)»", "x = F.relu(x, inplace=False)"),
    ("«F.dropout(x, 0.1, True, True)»", "x = F.dropout(x, 0.1, True, False)"),
    ("«torch.add(a, b, out=x)»", "x = torch.add(a, b)"),
    ("«torch.add(a, out=x, other=b)»", "x = torch.add(a, other=b)"),
    ("«torch.add(\n    a,  # one\n    b,\n    out=x,\n)»", "x = torch.add(\n    a,  # one\n    b,\n)"),
    ("y = x\n«x += 1»\ny = a\nreturn x, y", "y = x\nx = x + 1\ny = a\nreturn x, y"),
    ("q, k = x.chunk(2)\n«q *= 2»\nreturn q, k", "q, k = x.chunk(2)\nq = q * 2\nreturn q, k"),
    ("q, k = x[:b], x[b:]\n«q *= 2»\nreturn q, k", "q, k = x[:b], x[b:]\nq = q * 2\nreturn q, k"),
    ("for _ in b:\n    y = x\n    x = b(x)\n    «x += y»", "for _ in b:\n    y = x\n    x = b(x)\n    x = x + y"),
    ("a = b(a)\n«a += x»\nreturn a", "a = b(a)\na = a + x\nreturn a"),
]
SEEN_BY_OTHERS = [
    "«a += x»\nreturn a",
    "if b:\n    x = a\n«x += 1»",
    "x = self.proj(a) if b else a\n«x += 1»",
    "if b:\n    x = self.cache\n«x.add_(1)»",
    "x = a.contiguous().view(-1)\n«x += 1»",
    "x = torch.reshape(a, (-1,))\n«x += 1»",
    "x = F.dropout(a)\n«x += 1»",
    "x = TABLE.view(x.shape)\n«x += 1»",
    "y = x if b else a\n«x += 1»\nreturn x, y",
    "y = x[0]\n«x += 1»\nif b:\n    print(y)",
    "y = x\n«x += 1»\nif b:\n    y = a\nreturn x, y",
    "y = x\nfor _ in b:\n    print(y)\n    «x += 1»",
    "y = x\nwhile b(y):\n    «x += 1»",
    "y = x\nfor _ in b:\n    «x += 1»\n    if a:\n        break\n    y = a\nreturn x, y",
    "y = x\ntry:\n    «x += 1»\n    y = b(x)\nexcept OSError:\n    print(y)",
    "y = x\ng = lambda: y\n«x += 1»\nreturn x, g",
    "y = x\nreturn «x.add_(1)» * y",
    "q, k = x[:3], x[2:]\n«q *= 2»\nreturn q, k",
    "q, k = x[:, :b], x[b:]\n«q *= 2»\nreturn q, k",
    "pair = x, x\nq, k = pair\n«q *= 2»\nreturn q, k",
    "if b:\n    self.last = x\n«x += 1»",
    "if b:\n    a.append(x)\n«x += 1»",
    "both = [x, a]\n«x += 1»\nreturn x, both",
    "for row in x:\n    «row += 1»\n    print(row)",
    "global x\n«x.add_(1)»".replace("x", "g") + "\nreturn g",
    "«x += 1»\nreturn a",
    "with torch.no_grad():\n    «x += 1»",
    "x.retain_grad()\n«x += 1»",
    "b[0, 1] = x\n«x += 1»",
    "b.update(locals())\n«x += 1»",
    "y = x\n«x += 1»\nreturn x, locals()",
    "y = x\n«x += 1»\nwith suppress(KeyError):\n    y = b[0]\nreturn x, y",
    "with b:\n    «x += 1»",
    "torch.set_grad_enabled(b)\n«x += 1»",
]
NO_SUCH_FORM = [
    "«x[0] *= b»",
    "«x[0] = b»",
    "«self.total += x»",
    "«x[0].add_(1)»",
    "«x.data.add_(1)»",
    "«x.gt_(0)»",
    "«x += b.float()»",
    "«x += a.sum(0)»",
    "x = x * b.mean()\n«x += a * b»",
    "«x.bernoulli_()»",
    "«x.copy_(b)»",
    "y = «x.add_(1)»\nreturn x, y",
    "return x * «x.add_(1)»",
    "«x.add_(1)».mul_(x)",
    "return [«x.add_(1)» for _ in b]",
    "«b(x, True)»",
]
WRITE_TO_COPY = [
    ("# rim\n«x[0] = 0»\nx[1] = 0", "# rim\nx = x.clone()\nx[0] = 0\nx[1] = 0"),
    ("«x[0][1] *= b»", "x = x.clone()\nx[0][1] *= b"),
    ("if b: «x[0] = 0»", "if b: x = x.clone(); x[0] = 0"),
    ("«x += b»", "x = x.clone()\nx += b"),
    ("«x.copy_(b)»", "x = x.clone().copy_(b)"),
    ("«x[0].add_(b)»", "x = x.clone()\nx[0].add_(b)"),
    ("x = «self.relu(x)»", "x = self.relu(x.clone())"),
    ("y = «x.add_(1)»\nreturn x, y", "x = x.clone()\ny = x.add_(1)\nreturn x, y"),
    ("for i in b:\n    «x[i] = 0»", "x = x.clone()\nfor i in b:\n    x[i] = 0"),
    ("for i in b:\n    «x[i] = 0»\n    a(x)", "for i in b:\n    x = x.clone()\n    x[i] = 0\n    a(x)"),
]
CLONE = [
    ("b(«x»)", "b(x.clone())"),
    ("x = «a ** b»", "x = (a ** b).clone()"),
    ("x = («a ** b») + 1", "x = (a ** b).clone() + 1"),
    ("x = «self.bank.detach()» @ a", "x = self.bank.detach().clone() @ a"),
    ("b(x, mask=«mask»)", "b(x, mask=mask.clone() if isinstance(mask, torch.Tensor) else mask)"),
    ("x = x * «b»", "x = x * (b.clone() if isinstance(b, torch.Tensor) else b)"),
    ("x = x.masked_fill(«mask», 0)", "x = x.masked_fill(mask.clone(), 0)"),
    ("if torch.is_tensor(b):\n    x = x * «b»", "if torch.is_tensor(b):\n    x = x * b.clone()"),
    ("h = x if b else None\nb(«h»)", "h = x if b else None\nb(h.clone() if h is not None else None)"),
    ("h = x if b else None\nif h is not None: b(«h»)", "h = x if b else None\nif h is not None: b(h.clone())"),
]
GUESSES = [
    ("no-grad", "«a -= b»  # step", "with torch.no_grad():\n    a -= b  # step"),
    ("no-grad", "«a.add_(\n    b,\n)»", "with torch.no_grad():\n    a.add_(\n        b,\n    )"),
    ("no-grad", "with torch.no_grad():\n    a -= 1\n«b -= 1»", "with torch.no_grad():\n    a -= 1\n    b -= 1"),
    ("detach-tensor", "b(«a»)", "b(a.detach())"),
    ("detach-tensor", "b(«mask»)", "b(mask.detach() if mask is not None else None)"),
    ("detach-target", "«self.keys»[0] = x", "self.keys = self.keys.detach()\nself.keys[0] = x"),
    ("detach-target", "for s in b:\n    «s».zero_()", "for s in b:\n    s.detach_().zero_()"),
    ("retain-graph", "«x.backward()»", "x.backward(retain_graph=True)"),
    ("retain-graph", "«x.backward(retain_graph=False)»", "x.backward(retain_graph=True)"),
    ("retain-graph", "«torch.autograd.grad(x, a)»", "torch.autograd.grad(x, a, retain_graph=True)"),
    ("retain-graph", "«x.backward(\n    a,  # seed\n)»", "x.backward(\n    a,  # seed\n    retain_graph=True,\n)"),
    ("out-of-place", "«a += x»\nreturn a", "a = a + x\nreturn a"),
    ("write-to-copy", "«a[0] = x»\nreturn a", "a = a.clone()\na[0] = x\nreturn a"),
    ("result-only", "x = «F.relu(self.weight, True)»", "x = F.relu(self.weight, False)"),
    ("copy-result", "«torch.mm(a, b, out=x.t())»", "x.t().copy_(torch.mm(a, b))"),
    ("copy-result", "«torch.cat([a, a.exp()], out=x.t())»", "x.t().copy_(torch.cat([a, a.exp()]))"),
]
REFUSED = [
    *(("out-of-place", body) for body in SEEN_BY_OTHERS + NO_SUCH_FORM),
    *(("write-to-copy", body) for body in SEEN_BY_OTHERS),
    ("write-to-copy", "x = 0\nfor y in b:\n    «x += y»"),
    ("write-to-copy", "b and «x[0].add_(1)»"),
    ("clone", "b(*«a»)"),
    ("clone", "x, _ = «a.max(1)»"),
    ("clone", "«x[0]» *= b"),
    ("clone", "b(«x.clone()»)"),
    ("clone", "x = «x» * x.relu_()"),
    ("clone", "x = «self.mask» * b(self)"),
    ("clone", "def slope(u, at):\n    return torch.autograd.grad(u, at)[0] * at\nx = slope(x, «a»)"),
    ("clone", "def mix(p, q):\n    return p + 1 if p is q else p * q\nx = mix(«a», a)"),
    ("detach-tensor", "total = 0\nfor y in b:\n    total = «total» + y"),
    ("detach-tensor", "state = (a, b)\nb(«state»)"),
    ("copy-result", "x = torch.empty(0)\n«torch.mm(a, b, out=x)»"),
    ("copy-result", "«torch.mm(a, b, out=mask)»"),
    ("copy-result", "«torch.max(a, 0, out=(x, b))»"),
    ("copy-result", "x = torch.empty(b.shape)\n«torch.cat([a.long(), b], out=x)»"),
    ("no-grad", "x = «a.relu_()» * b"),
    ("retain-graph", "«x.backward(a, b)»"),
    ("retain-graph", "«x.backward(**b)»"),
    ("out-of-place", "«a.add_(x)»"),
    ("out-of-place", "«g.add_(x)»\nreturn g"),
    ("result-only", "a = «a.sub_(b)»\nreturn a"),
    ("result-only", "self.weight = «self.weight.clamp_(0, 1)»"),
]


@pytest.mark.parametrize(
    ("codemod", "before", "after"),
    [
        *(("out-of-place", *pair) for pair in OUT_OF_PLACE),
        *(("write-to-copy", *pair) for pair in WRITE_TO_COPY),
        *(("clone", *pair) for pair in CLONE),
        *GUESSES,
    ],
)
def test_rewrite(codemod, before, after):
    assert apply(codemod, function(before)) == function(after)


@pytest.mark.parametrize(("codemod", "body"), REFUSED)
def test_refusal(codemod, body):
    with pytest.raises(Refusal) as refusal:
        apply(codemod, function(body), safe=codemod in ("out-of-place", "write-to-copy", "clone", "copy-result"))
    assert "lies at that place" not in str(refusal.value)


def test_a_guard_on_an_attribute_is_not_proven_where_models_are_scripted():
    source = function("x = F.layer_norm(x, [3], «self.gain»)")
    assert "self.gain.clone() if " in apply("clone", source, safe=True)
    with pytest.raises(Refusal, match="TorchScript"):
        apply("clone", source, safe=True, export="import torch\ntorch.jit.script(model)\n")


def test_unknown_code_may_keep_or_return_its_argument():
    source = function("y = b(x)\n«x += 1»\nif a:\n    print(y)")
    assert "x = x + 1" in apply("out-of-place", source)
    with pytest.raises(Refusal, match="stored elsewhere"):
        apply("out-of-place", source, safe=True)


@pytest.mark.parametrize("write", ["«x /= x.sum(0)»", "«x += a * 2»", "with torch.enable_grad():\n    «x += 1»"])
def test_the_plain_form_is_proven(write):
    assert "x = x " in apply("out-of-place", function(write), safe=True)


OVERRIDABLE = """\
from torch import nn
class Net(nn.Module):
    def make(self, a):
        return a.exp()
    def forward(self, a):
        x = self.make(a)
        «x += 1»
        return x
"""


@pytest.mark.parametrize("api", ["from program import Net as Base", "import program\nBase = program.Net"])
def test_a_subclass_has_a_say_under_another_name(api):
    user = "from api import Base\nclass Own(Base):\n    def make(self, a):\n        return a{}\n"
    assert "x = x + 1" in apply("out-of-place", OVERRIDABLE, safe=True, api=api, user=user.format(" * 2"))
    with pytest.raises(Refusal, match="may be an argument"):
        apply("out-of-place", OVERRIDABLE, safe=True, api=api, user=user.format(""))


def module(constructor, forward):
    return (
        "from torch import nn\nclass Net(nn.Module):\n    def __init__(self, **options):\n"
        f"        self.conv = nn.Linear(2, 2)\n        self.act = {constructor}\n"
        f"    def forward(self, a):\n        x = self.conv(a)\n{textwrap.indent(forward, ' ' * 8)}\n"
        "class Other(nn.Module):\n    def forward(self, a):\n        self.act(a)\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«nn.ReLU(inplace=True)»", "nn.ReLU(inplace=False)"),
        ("«nn.LeakyReLU(0.1, True)»", "nn.LeakyReLU(0.1, False)"),
        ("«nn.ReLU(**options)»", 'nn.ReLU(**{**options, "inplace": False})'),
        ("«activation()»", "activation(inplace=False)"),
        ("nn.Sequential(«nn.ReLU(True)»)", "nn.Sequential(nn.ReLU(False))"),
    ],
)
def test_layer(before, after):
    forward = "x = self.act(x)\nreturn self.act(self.conv(x))"
    assert apply("layer-out-of-place", module(before, forward)) == module(after, forward)


def test_options_that_hold_only_the_flag_are_dropped():
    source = function('extra = {} if a else {"inplace": True}\nb.append(«nn.Dropout(0.1, **extra)»)')
    assert "b.append(nn.Dropout(0.1))" in apply("layer-out-of-place", source)


@pytest.mark.parametrize(
    "other_use", ["self.act(x)", "y = self.act(x)", "x = self.act(a)", "x = run(self.act, x)", "self.act(x[0])"]
)
def test_every_call_of_a_layer_must_allow_the_change(other_use):
    with pytest.raises(Refusal):
        apply("layer-out-of-place", module("«nn.ReLU(True)»", f"{other_use}\nreturn self.act(x)"), safe=True)


@pytest.mark.parametrize(
    ("head", "new_head", "name"),
    [
        ("import torch as th\n", None, "th.no_grad"),
        ("import torch.nn\n", None, "torch.no_grad"),
        ("from torch import no_grad\n", None, "no_grad"),
        ("import math\n\nfrom torch import nn\n", "import math\n\nimport torch\nfrom torch import nn\n", None),
        ("import math\n", "import math\n\nimport torch\n", None),
        ('"""Steps."""\n', '"""Steps."""\n\nimport torch\n', None),
        ("#!/bin/python\n", "#!/bin/python\nimport torch\n\n\n", None),
        ("if TYPE_CHECKING:\n\timport torch\n", "import torch\n\nif TYPE_CHECKING:\n\timport torch\n", None),
    ],
)
def test_torch_is_named_as_the_file_names_it(head, new_head, name):
    after = f"{new_head or head}def f(w):\n\twith {name or 'torch.no_grad'}():\n\t\tw -= 1\n"
    assert apply("no-grad", f"{head}def f(w):\n\t«w -= 1»\n") == after


def test_a_shadowed_torch_is_not_used():
    with pytest.raises(Refusal, match="means something else"):
        apply("no-grad", "import torch\ndef f(w, torch):\n    «w -= 1»\n")


def test_indenting_leaves_strings_alone():
    after = apply("no-grad", 'import torch\n«w -= f("""a\nb""",\n  1)»\n')
    assert after == 'import torch\nwith torch.no_grad():\n    w -= f("""a\nb""",\n      1)\n'


def test_code_that_an_f_string_prints_is_not_edited_safely():
    shown = HEAD + 'm = torch.ones(3)\nprint(f"{{torch.ones(3) * «m»{}}}")\nm += 1\n'
    assert "m.clone()" in apply("clone", shown.format(""), safe=True)
    with pytest.raises(Refusal, match="f-string"):
        apply("clone", shown.format("="), safe=True)
