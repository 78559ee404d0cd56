"""Projects in which the obvious fix for one script would harm another. Both scripts run under torch."""

import re
from textwrap import indent

import pytest

pytest.importorskip("torch")

from tests.fixes.fix_soundness import unchecked
from tests.fixes.project_soundness import HARMED, run, verdict

HEAD = "import contextlib\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
START = "torch.manual_seed(0)\nx, box = nn.Linear(3, 3)(torch.randn(2, 3)), []\n"
NET = """\
class Net(nn.Module):
    def __init__(self, act=nn.Sigmoid, scale=0.5):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.act = act()
        self.relu = nn.ReLU(inplace=True)
        self.scale = scale
        self.register_buffer("level", torch.rand(3))
    def forward(self, x, extra=None):
{}
"""
RELU = "return self.relu(self.fc(x).tanh())"


def net(body, rest=""):
    return NET.format(indent(body, " " * 8)) + rest


def served(call, setup="model = Net()"):
    return f"{setup}\nwith torch.no_grad():\n    result = {call}"


def widened(source, operand="x"):
    """In the other script, `y` has a narrower dtype than the operand."""
    body = f"y = {source}.exp()\ny += {operand}\nreturn y"
    return net(body), "Net()(x, torch.ones(2, 3))", served("model(x, torch.ones(2, 3).bfloat16())")


def shared(view):
    """In the other script, `y` is the caller's tensor."""
    body = f"y = self.fc(x).exp() if self.training else {view}\ny += 1\nreturn y"
    return net(body), "Net()(x)", served("model(x)", "model = Net().eval()")


def stored(statement, setup="box = {}", call="model(x, box)"):
    """In the other script, a container holds `y`."""
    body = f"y = self.fc(x).exp()\nif extra is not None:\n{indent(statement, '    ')}\ny += 1\nreturn y"
    return net(body), "Net()(x)", served(call, f"model = Net()\n{setup}")


def taken_apart(statements):
    """The other script gets at the model's layers, and keeps what goes into the in-place one."""
    return IN_ORDER, "Net()(x)", served("x", f"model = Net()\ntorch.set_grad_enabled(False)\n{statements}")


def in_turn(layers):
    return taken_apart(f"for layer in {layers}:\n    box.append(x := layer(x))")


def watched(registration):
    return taken_apart(f"def hook(layer, given, y):\n    box.append(y)\n{registration}\nmodel(x)")


def on_other_path(before, write="y += 1", after="return seen"):
    """Only a global that the other script sets leads to the path on which the write is seen."""
    body = f"y = self.fc(x).exp()\n{before}\n{write}\nif OTHER:\n    {after}\nreturn y"
    return "OTHER = False\n" + net(body), "Net()(x)", "import library\nlibrary.OTHER = True\n" + served("model(x)")


def swapped(statements, act="nn.Tanh()", used="self.act", rest=""):
    """The other script makes `act` return its input, which the write then reaches."""
    library = net(f"y = {used}(x)\ny += 1\nreturn y * x", rest).replace("act()", act)
    return library, "Net()(x)", served("model(x)", f"model = Net()\n{statements}")


def in_sequence(statements):
    return swapped(statements, "nn.Sequential(nn.Identity(), nn.Tanh())")


def told_apart(expression, setup=""):
    """A helper saves its argument twice, and would notice a copy in its place."""
    helper = f"def weigh(y, scale, table):\n    return y * scale + y.sin() * scale + {expression}\n"
    body = f"scales = [self.level]\n{setup}\nz = weigh(x, scales[0], extra)\nscales[0].add_(1)\nreturn z"
    return helper + net(body), "Net()(x, {})", served("model(x, {})")


IN_ORDER = net("return self.relu(self.act(self.fc(x)))").replace("act()", "nn.Tanh()")
REPLAY = "class Replay:\n    def add(self, item):\n        box.append(item)\n        return len(box)"
# name: (the library, the call whose backward pass fails, the other script)
CASES = {
    "a dictionary with a pair for a key": stored("extra[0, 'y'] = y"),
    "a method that is named like a tensor's": stored("count = extra.add(y)", REPLAY, "model(x, Replay())"),
    "setdefault": stored("extra.setdefault('y', y)"),
    "update by keyword": stored("extra.update(y=y)"),
    "a union of dictionaries": stored("extra |= {'y': y}"),
    "a slice of a list": stored("extra[:] = [y]", ""),
    "a list of lists": stored("extra += [[y]]", ""),
    "a list that is added up": stored("extra += 2 * [y]", ""),
    "a list that is passed in a variable": stored("parts = list(y)\nextra += parts", ""),
    "locals": stored("extra.update(locals())\ndel extra['extra'], extra['self']"),
    "a callback": stored("extra(y)", "", "model(x, box.append)"),
    "an array": stored("extra.append(torch.from_numpy(y.numpy()))", ""),
    "a match": stored("match (y, 1):\n    case (first, 1):\n        extra.append(first)", ""),
    "a generator": stored("extra.extend(row for row in y)", ""),
    "an exception": stored("try:\n    raise KeyError(y)\nexcept KeyError as error:\n    extra += error.args", ""),
    "an error that is suppressed": (
        net(
            "y = z = self.fc(x).exp()\nwith contextlib.suppress(KeyError):\n    extra['key']\n    z = x\n"
            "y += 1\nreturn y * z"
        ),
        "Net()(x, {'key': 1})",
        served("model(x, {})"),
    ),
    **{
        f"{view} returns its operand": shared(view)
        for view in (
            "torch.as_tensor(x)", "x.type_as(x)", "x.real", "x.sum_to_size(2, 3)", "F.alpha_dropout(x)", "x.new(x)",
            "torch.broadcast_tensors(self.level, x)[1]", "sum([], x)", "torch.einsum(x, [0, 1], [1, 0])",
            "torch.Tensor.view(x, -1)", "F.rrelu(x, 0.1, 0.1, False, True)",
        )
    },
    "type_as": widened("self.fc(x).type_as(extra)"),
    "to another tensor": widened("self.fc(x).to(extra)"),
    "to a dtype": widened("self.fc(x).to(extra.dtype)"),
    "type": widened("self.fc(x).type(extra.dtype)"),
    "a dtype after the device": widened("self.fc(x).to('cpu', extra.dtype)"),
    "softmax with a dtype": widened("self.fc(x).softmax(-1, extra.dtype)"),
    "a dtype among spread options": widened("self.fc(x).cumsum(0, **{'dtype': extra.dtype})"),
    "a scalar tensor does not promote": widened("(extra * self.fc(x).mean())", "extra * x"),
    "a sum of bytes": (
        net("y = extra * 2\nz = self.fc(x) * y\ny += extra.sum(0)\nreturn z + y * 200"),
        "Net()(x, torch.ones(2, 3))",
        served("model(x, torch.ones(2, 3).byte())"),
    ),
    "embeddings of two dtypes": (
        net("i = torch.tensor([0, 1])\ny = F.embedding(i, extra).exp()\ny += F.embedding(i, x)\nreturn y"),
        "Net()(x, x * 2)",
        served("model(x, x.bfloat16())"),
    ),
    "integers that became floats": (
        net("y = (extra + x).exp()\ny += extra * 0.5 + x\nreturn y"),
        "Net()(x, torch.ones(3))",
        served("model(x.bfloat16(), torch.ones(3).long())"),
    ),
    "a class that is looked up by name": (
        net("y = self.fc(x).exp()\ny *= self.scale\nreturn y"),
        "Net()(x)",
        served("model(x)", "import library\nmodel = getattr(library, 'Net')(scale=torch.ones(3).double())"),
    ),
    "a setting that is changed later": (
        net("y = self.fc(x).exp()\ny *= self.scale\nreturn y"),
        "Net()(x)",
        served("model(x)", "model = Net()\nsetattr(model, 'scale', torch.ones(3).double())"),
    ),
    "gradients are off in a context that is chosen": (
        net("y = self.fc(x)\nif extra is None:\n    y = y.exp()\n"
            "with extra or contextlib.nullcontext():\n    y += 1\nreturn y * x"),
        "Net()(x)",
        "model = Net()\nresult = model(x, torch.no_grad())\nresult.sum().backward()",
    ),
    "a later operand writes the saved one": (
        net("y = self.fc(x)\nz = y * (self.relu(y) - 1 if extra else x)\nbox = [y]\ny += 1\nreturn z + box[0]"),
        "Net()(x)",
        served("model(x, True)"),
    ),
    "a later operand writes the saved buffer": (
        net("z = self.level * self.step(x, extra)\nself.level += 1\nreturn z",
            "    def step(self, x, reset):\n        if reset:\n            self.level.zero_()\n"
            "        return self.fc(x)"),
        "Net()(x)",
        served("model(x, True)"),
    ),
    "the callee asks which tensor it was given": (
        "def mix(a, b):\n    return a * a if a is b else a * b + 1\n"
        + net("y = self.fc(x)\nz = mix(y, y if extra else x)\nbox = [y]\ny += 1\nreturn z + box[0]"),
        "Net()(x)",
        served("model(x, True)"),
    ),
    "a layer of a parameter is named like a method": (
        "def head(model, x):\n    y = model.relu(x)\n    y += 1\n    return y\n"
        "class Smooth:\n    def relu(self, x):\n        return x.exp()\n" + net("return x"),
        "head(Smooth(), x)",
        served("head(model, x)"),
    ),
    "the children are run one by one": (
        net(RELU),
        "Net()(x)",
        served("x\n    for layer in model.children():\n        box.append(result := layer(result) - 1)\n"
               "        box.append(layer(result))"),
    ),
    "a layer is fetched by name": (net(RELU), "Net()(x)", served("getattr(model, 'relu')(x)")),
    "a layer is fetched by its path": (net(RELU), "Net()(x)", served("model.get_submodule('relu')(x)")),
    "a layer is fetched from _modules": (net(RELU), "Net()(x)", served("model._modules['relu'](x)")),
    **{
        f"a layer is replaced by {statement}": (
            net("y = self.fc(x)\nz = y * y\ny += 1\nreturn y + z"),
            "Net()(x)",
            served("model(x)", f"model = Net()\n{statement}"),
        )
        for statement in (
            "model._modules['fc'] = nn.Identity()", "model.add_module('fc', nn.Identity())",
            "model.set_submodule('fc', nn.Identity())", "model.fc.forward = lambda given: given",
            "del model.fc\nmodel.fc = lambda given: given", "model.fc = nn.Sequential()",
        )
    },
    "a method is replaced on the class": (
        net("y = self.make(x)\ny += 1\nreturn y", "    def make(self, x):\n        return self.fc(x).exp()"),
        "Net()(x)",
        served("model(x)", "Net.make = lambda self, given: given\nmodel = Net()"),
    ),
    "a function is replaced in its module": (
        "def make(x):\n    return x.exp()\n" + net("y = make(x)\ny += 1\nreturn y"),
        "Net()(x)",
        served("model(x)", "import library\nlibrary.make = lambda given: given\nmodel = Net()"),
    ),
    "a mixin comes first": (
        net("y = self.make(x)\ny += 1\nreturn y", "    def make(self, x):\n        return self.fc(x).exp()"),
        "Net()(x)",
        served("model(x)", "class Skip:\n    def make(self, x):\n        return x\n"
               "class Own(Skip, Net):\n    pass\nmodel = Own()"),
    ),
    "a class is made by a function": (
        net("y = self.make(x)\ny += 1\nreturn y", "    def make(self, x):\n        return self.fc(x).exp()"),
        "Net()(x)",
        served("model(x)", "def skipping(base):\n    class Own(base):\n        def make(self, x):\n"
               "            return x\n    return Own\nmodel = skipping(Net)()"),
    ),
    "a subclass registers another layer": (
        net("y = self.fc(x)\nz = y * y\ny += 1\nreturn y + z"),
        "Net()(x)",
        served("model(x)", "class Own(Net):\n    def __init__(self):\n        super().__init__()\n"
               "        for name in ['fc']:\n            setattr(self, name, nn.Identity())\nmodel = Own()"),
    ),
    "a layer comes from a table": (
        "KINDS = {'exp': nn.Sigmoid, 'none': nn.Identity}\n" + net("y = KINDS[extra]()(x)\ny += 1\nreturn y"),
        "Net()(x, 'exp')",
        served("model(x, 'none')"),
    ),
    "another file adds to the table": (
        "KINDS = {'exp': torch.exp}\n" + net("y = KINDS[extra](x)\ny += 1\nreturn y"),
        "Net()(x, 'exp')",
        served("model(x, 'none')", "KINDS['none'] = lambda given: given\nmodel = Net()"),
    ),
    "a function caches its result": (
        "import functools\n@functools.lru_cache\ndef table(size):\n    return torch.ones(size)\n"
        + net("y = torch.ones(3) if extra is None else table(3)\nz = self.fc(x) * y\ny += 1\nreturn z + y"),
        "Net()(x)",
        served("model(x, 1) + model(x, 1)"),
    ),
    "a custom function returns its input": (
        "class Through(torch.autograd.Function):\n    @staticmethod\n    def forward(ctx, x):\n"
        "        return x.view_as(x)\n" + net("y = Through.apply(x) if extra else x.exp()\ny += 1\nreturn y"),
        "Net()(x)",
        served("model(x, True)"),
    ),
    "a default is shared between calls": (
        net("return weigh(self.fc(x)) if extra is None else weigh(x, extra)",
            "def weigh(y, total=torch.ones(3)):\n    z = y * total\n    total += 1\n    return z"),
        "Net()(x)",
        served("model(x) + model(x) + model(x, 2)"),
    ),
    "a pair is passed through a wrapper": (
        "def pick(y, index):\n    z = y[index]\n    if torch.is_tensor(index):\n        index.zero_()\n    return z\n"
        + net("return pick(self.fc(x), extra)"),
        "Net()(x, torch.tensor([0, 1]))",
        served("torch.vmap(lambda row: pick(row, slice(2)))(x) + model(x, (0, 1))"),
    ),
    "the operand is a bound method's argument": (
        net("z = self.fc(x) * extra\nif torch.is_tensor(extra):\n    extra += 1\nreturn z"),
        "Net()(x, torch.ones(3))",
        served("[getattr(model, name)(x, 2) for name in ['forward']]"),
    ),
    "the operand comes from a dictionary": (
        net("z = self.fc(x) * extra['w']\nif torch.is_tensor(extra['w']):\n    extra['w'] += 1\nreturn z"),
        "Net()(x, {'w': torch.ones(3)})",
        served("model(x, {'w': 2})"),
    ),
    "the pieces of a split": stored("extra += y.chunk(2)", ""),
    "a dictionary that is joined": on_other_path("seen = {'y': y} | {}", after="return seen['y']"),
    "a key": on_other_path("seen = {}\nseen[y] = 1", after="return list(seen)[0]"),
    "an attribute of the tensor": on_other_path("y.scale = 2", after="return y * y.scale"),
    "a default": on_other_path("seen = y", "y += 1\ndef get(value=seen):\n    return value", "return get()"),
    "finally": on_other_path("try:\n    if OTHER:\n        return y\nfinally:", "    y += 1", "pass"),
    "new": on_other_path("seen = x.new(y)"),
    "set_": on_other_path("seen = torch.empty(0)\nseen.set_(y.detach())"),
    "a parameter": on_other_path("seen = nn.Parameter(requires_grad=False, data=y)"),
    "a shape": on_other_path("seen = y", "y.unsqueeze_(0)", "return y * seen.ndim"),
    "a bound that changes": on_other_path("n = 2\nseen = y[:n]\nn -= 1\ny = y[n:]"),
    "the bounds of two calls": on_other_path(
        "head, tail = (lambda t, n: t[:n]), (lambda t, n: t[n:])\nseen = head(y, 2)\ny = tail(y, 1)"
    ),
    "an expansion": on_other_path("if OTHER:\n    y = y[:1].expand(2, 3)", "y[0] = 0", "pass"),
    "strides": on_other_path("y = y.t() * 2 if OTHER else y", "y.masked_fill_(y > 1, 0)", "return y.t().view(-1)"),
    "a layer that is named like a method": on_other_path(
        "self.norm = nn.Identity()\nfor _, part in enumerate([self]):\n    seen = part.norm(y)"
    ),
    "a slice of the children": in_turn("list(model.children())[:3]"),
    "all modules": in_turn("[each for each in model.modules() if each is not model]"),
    "a list on one path": in_turn("([model.act, model.relu] if x.ndim else [])"),
    "__call__": taken_apart("model.relu.__call__(x)"),
    "a hook by keyword": watched("model.act.register_forward_hook(prepend=True, hook=hook)"),
    "a hook through a bound method": watched("register = model.act.register_forward_hook\nregister(hook)"),
    "a patched forward": watched("model.act.forward = lambda y: box.append(y) or y"),
    **{
        f"a {mode} keeps every result": taken_apart(
            f"from torch.{home} import {mode}\nclass Watch({mode}):\n"
            f"    def {method}(self, function, types, given=(), options=None):\n"
            "        box.append(function(*given, **(options or {})))\n        return box[-1]\n"
            "with Watch():\n    model(x)"
        )
        for home, mode, method in (
            ("overrides", "TorchFunctionMode", "__torch_function__"),
            ("utils._python_dispatch", "TorchDispatchMode", "__torch_dispatch__"),
        )
    },
    "a traced graph gives an inner result": taken_apart(
        "from torch.fx import symbolic_trace\ntraced = symbolic_trace(model)\n"
        "*_, inner, _, output = traced.graph.nodes\noutput.args = (inner,)\ntraced.recompile()\nbox.append(traced(x))"
    ),
    "replaced layers": watched("model._modules.update(fc=nn.Identity(), act=nn.Identity())"),
    "a loss promotes": (
        net("loss = x.norm()\nloss += F.binary_cross_entropy_with_logits(x, extra)\nreturn loss"),
        "Net()(x, torch.ones(2, 3))",
        served("model(x, torch.ones(2, 3).double())"),
    ),
    "inplace is off for another caller": (
        net("y = self.fc(x).tanh()\nF.relu(y, inplace=extra)\nreturn y"), "Net()(x, True)", served("model(x, False)")
    ),
    "the operand is a global that another file sets": (
        "WEIGHT = torch.ones(3)\n"
        + net("z = self.fc(x) * WEIGHT\nif torch.is_tensor(WEIGHT):\n    WEIGHT.add_(1)\nreturn z"),
        "Net()(x)",
        served("model(x)", "import library\nlibrary.WEIGHT = 2\nmodel = Net()"),
    ),
    "a helper writes the statistics": (
        "def norm(x, mean, var, training):\n    return F.batch_norm(x, mean, var, training=training)\n"
        + net("z = norm(self.fc(x), self.level * 0, self.level, self.training)\nself.level.clamp_(min=0.1)\nreturn z"),
        "Net().eval()(x)",
        served("model(x)"),
    ),
    "an embedding renormalises its weight": (
        net("z = F.embedding(torch.tensor([0]), extra, None, 0.5) * self.fc(x) * extra\nextra += 1\nreturn z"),
        "Net()(x, torch.ones(2, 3))",
        served("model(x, extra)", "model, extra = Net(), torch.ones(2, 3)"),
    ),
    "the twin would be contiguous for another caller": (
        net("y = x.exp()\ny.masked_fill_(x > 0, 0)\nreturn y"),
        "Net()(x)",
        served("model(x.t()).t().view(-1)"),
    ),
    "a fill of an expanded tensor works without gradients": (
        net("y = self.fc(x)[0].exp().expand(2, 3)\ny.masked_fill_(x > 0, 0)\nreturn y"),
        "Net()(x)",
        served("model(x)"),
    ),
    "the destination is resized for another caller": (
        net("y = torch.empty(2, 3)\nrows = [y]\ntorch.mul(x, 2, out=y)\nreturn rows[0]"),
        "Net()(x)",
        served("model(x[0])"),
    ),
    "one caller writes all of an expansion, and another one row": (
        net("return self.fc(x)[0].exp().expand(2, -1)"),
        "Net()(x).mul_(2)",
        served("model(x)\n    result[0] = 0"),
    ),
    "a layer is deleted": in_sequence("del model.act[-1]"),
    "a layer is popped": in_sequence("model.act.pop(-1)"),
    "a helper replaces a layer": in_sequence("def strip(layers):\n    layers[-1] = nn.Identity()\nstrip(model.act)"),
    "a layer is replaced by its name": in_sequence("setattr(model.act, '1', nn.Identity())"),
    "a walk replaces a layer": in_sequence(
        "for each in model.modules():\n    if isinstance(each, nn.Sequential):\n        each[-1] = nn.Identity()"
    ),
    "an entry is replaced as an attribute": swapped(
        "model.act.a = nn.Identity()", "nn.ModuleDict({'a': nn.Tanh()})", "self.act['a']"
    ),
    "a function calls its parameter self": swapped("def strip(self):\n    self.act = nn.Identity()\nstrip(model)"),
    "a method is borrowed": swapped(
        "class Other(nn.Module):\n    act = nn.Identity()\n    def forward(self, x):\n"
        "        return Net.forward(self, x)\nmodel = Other()"
    ),
    "attributes are set from keywords": swapped(
        "model.configure(act=nn.Identity())",
        rest="    def configure(self, **given):\n        for key, value in given.items():\n"
        "            setattr(self, key, value)",
    ),
    "the instance's dictionary is updated": swapped("model.__dict__.update(act=nn.Identity())"),
    "vars": swapped("vars(model)['act'] = nn.Identity()"),
    "__setattr__": swapped("object.__setattr__(model, 'act', nn.Identity())"),
    "a class of torch is replaced": swapped(
        "kept, nn.Tanh = nn.Tanh, nn.Identity\nmodel = Net()\nnn.Tanh = kept"
    ),
    "a wrapper forwards attributes": (
        net(RELU),
        "Net()(x)",
        "class Wrapper:\n    def __init__(self, inner):\n        self.inner = inner\n"
        "    def __getattr__(self, name):\n        return getattr(self.inner, name)\n"
        "    def __call__(self, x):\n        return self.relu(x) + x\n" + served("model(x)", "model = Wrapper(Net())"),
    ),
    "apply": taken_apart("model.apply(lambda layer: layer(x) if isinstance(layer, nn.ReLU) else None)"),
    "a helper joins tuples": on_other_path("join = lambda a, b: a + b\nseen = join((), (y,))", after="return seen[0]"),
    "an array has the same methods": (
        "def cut(x):\n    y = x.clip(0, 1) * 2\n    z = y * y\n    y[0] = 0\n    return z + y\n",
        "cut(x)",
        served("torch.tensor(cut(x.detach().numpy()))", ""),
    ),
    "an attribute of an argument": told_apart("scale.tag", "scales[0].tag = 3"),
    "an argument is a key": told_apart("table[scale]", "extra[scales[0]] = 3"),
    "a property writes the operand": (
        net("return self.level * (x * self.step)",
            "    @property\n    def step(self):\n        self.level += 1\n        return 2.0"),
        "(model := Net())(x) + model(x)",
        served("model(x)"),
    ),
    "the write's own arguments write": (
        net("y = x.tanh()\ny.add_(F.relu(y, self.training) * extra)\nreturn y"),
        "Net().eval()(x, torch.ones(3))",
        served("model(x, torch.ones(3).double())"),
    ),
    "the twin takes no scale": (net("y = x.tanh()\nF.elu_(y, scale=2.0)\nreturn y"), "Net()(x)", served("model(x)")),
    "the variable is unbound where the loop makes no pass": (
        net("if extra:\n    y = x.exp()\nfor row in range(extra):\n    y[row] = 0\nreturn y if extra else x"),
        "Net()(x, 2)",
        served("model(x, 0)"),
    ),
    "torch is imported later in the function": on_other_path("", "y.zero_()", "import torch.cuda"),
    "a container's result is asked for while its layers are traced": (
        "class Gain(nn.Module):\n    def forward(self, x):\n        return 2.0\n"
        "    def measured(self, x):\n        return x.mean()\n"
        "def annotate(value, **fields):\n    for key, field in fields.items():\n        setattr(value, key, field)\n"
        "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.gain = Gain()\n        self.net = nn.Sequential(self.gain)\n"
        "    def forward(self, x, log):\n        fixed = self.net(x)\n        annotate(fixed)\n"
        "        scale = self.gain.measured(x) if self.training else fixed\n        log.append(scale)\n"
        "        y = torch.mul(x, scale)\n        scale += 1\n        return y",
        "Net()(x, box)",
        served("model(x, box)", "model = Net().eval()"),
    ),
    "a sparse operand": (
        net("y = x.exp()\ny *= x.detach().to_sparse()\nreturn y + 1"), "Net()(x)", served("model(x)")
    ),
    "autocast spares a call with a destination": (
        net("y = torch.empty_like(x)\ntorch.mm(x, self.fc.weight, out=y)\nreturn y"),
        "Net()(x)",
        "with torch.autocast('cpu'), torch.no_grad():\n    result = Net()(x)",
    ),
}  # fmt: skip


def project(library, call, other):
    names = ", ".join(re.findall(r"^(?:def |class |(?=[A-Z]+ =))(\w+)", library, re.MULTILINE))
    start = f"{HEAD}from library import {names}\n{START}"
    failing = f"{start}result = {call}\nresult.sum().backward()\n"
    return {"library": f"{HEAD}{library}\n", "failing": failing, "other": f"{start}{other}\n"}


@pytest.mark.parametrize("name", CASES)
def test_no_script_is_harmed(name):
    files = project(*CASES[name])
    assert re.search("inplace|in-place|out=|single memory location", str(run(files, "failing")))
    assert not isinstance(works := run(files, "other"), Exception), works
    outcome, after = verdict(files, unchecked)
    assert not outcome.startswith(HARMED), f"{outcome}\n{after['library']}"
    assert outcome != "needs no fix"
