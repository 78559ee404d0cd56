"""The proofs by themselves: of all edits to a library, none that they allow may harm a script that uses it."""

from textwrap import indent

import pytest

pytest.importorskip("torch")

from tests.fixes.every_edit import edited_libraries, harms
from tests.fixes.test_other_users import (
    CASES,
    net,
    on_other_path,
    project,
    served,
    shared,
    stored,
    swapped,
    taken_apart,
    told_apart,
    watched,
)

METHOD = net("y = self.make(x)\ny += 1\nreturn y", "    def make(self, x):\n        return self.fc(x).exp()")
FUNCTION = "def make(x):\n    return x.exp()\n" + net("y = make(x)\ny += 1\nreturn y")
IN_TURN = "nn.Linear(3, 3), nn.Tanh(), nn.ReLU(inplace=True)"
BY_NAME = "OrderedDict([('fc', nn.Linear(3, 3)), ('squash', nn.Tanh()), ('last', nn.ReLU(inplace=True))])"
PROBE = "class Probe(nn.Module):\n    def forward(self, y):\n        box.append(y)\n        return y\n"
NESTED = "nn.Sequential(nn.Sequential(nn.Tanh()))"
TRAINED = "model = Net()\nmodel(x, 1).sum().backward()"


def used(body, call="model(x)", setup="model = Net()", before=""):
    return f"{before}\n{net(body)}", "Net()(x)", served(call, setup)


def overridden(statements, library=METHOD):
    """The other script makes `make` return its input."""
    setup = f"import library\nfrom unittest import mock\nsame = lambda *given: given[-1]\nmodel = Net()\n{statements}"
    return library, "Net()(x)", served("model(x)", setup)


def scaled(statements, call="model(x)", operand="self.scale", before=""):
    """The other script puts a tensor of a wider dtype in the place of a number."""
    body = f"y = self.fc(x).exp()\ny *= {operand}\nreturn y"
    setup = f"wide = torch.ones(3).double()\nmodel = Net()\n{statements}"
    return f"{before}\n{net(body)}", "Net()(x, 2)", served(call, setup)


def in_stack(statements, layers=IN_TURN):
    """The other script gets at the layers of a `Sequential` that ends in an in-place one."""
    library = net("return self.act(x)").replace("act()", f"nn.Sequential({layers})")
    setup = f"{PROBE}model = Net()\ntorch.set_grad_enabled(False)\n{statements}"
    return f"from collections import OrderedDict\n{library}", "Net()(x)", served("x", setup)


def built_up(statements):
    """A list of layers is made step by step, and one of them keeps its input."""
    keep = "class Keep(nn.Module):\n    def forward(self, y):\n        self.seen = y\n        return y\n"
    library = net("return self.act(x)").replace("self.act = act()", "self.act = stack()")
    return (
        f"{keep}def stack():\n{indent(statements, '    ')}\n    return nn.Sequential(*layers)\n{library}",
        "Net()(x)",
        served("model(x)"),
    )


def looked_up(statements, table="{'exp': torch.exp}", entry="KINDS[extra]"):
    """The other script adds a function that returns its input to a table."""
    body = f"y = {entry}(x)\ny += 1\nreturn y"
    return used(body, "model(x, 'none')", f"model, same = Net(), lambda y: y\n{statements}", f"KINDS = {table}")


def logged(statement, method):
    return stored(statement, f"class Log:\n    def {method}(self, y):\n        box.append(y)", "model(x, Log())")


def weighed(statement, script=TRAINED, decorator=""):
    """A helper does something to its argument that it would not do to a copy."""
    helper = f"{decorator}\ndef weigh(y, scale):\n    {statement}\n    return y * scale\n"
    return helper + net("return weigh(weigh(x, self.level), self.fc.bias)"), "Net()(x)", script


def mixed(statements, given):
    """In the other script, `b` has a wider dtype than `a`."""
    return used(f"{statements}\ny = a.exp()\ny += b\nreturn y", f"model(x, {given})")


def custom(methods, body):
    head = "class Own(torch.autograd.Function):\n" + "".join(f"    @staticmethod\n    def {it}\n" for it in methods)
    return head + net(body), "Net()(x)", TRAINED


TRAPS = {
    **{
        f"a layer is fetched by {getter}": taken_apart(f"import functools, inspect, operator\n{getter}(x)")
        for getter in (
            "operator.attrgetter('relu')(model)", "operator.attrgetter('a.relu')(nn.ModuleDict({'a': model}))",
            "functools.reduce(getattr, ['relu'], model)", "model.__getattr__('relu')", "model._modules.get('relu')",
            "vars(model)['_modules']['relu']", "dict(inspect.getmembers(model))['relu']",
            "(lambda y: operator.methodcaller('relu', y)(model))",
            "for each, name in zip([model], ['relu']):\n    getattr(each, name)",
        )
    },
    "a path is followed in a loop": taken_apart(
        "def find(layer, path):\n    for part in path.split('.'):\n        layer = getattr(layer, part)\n"
        "    return layer\nfind(nn.ModuleDict({'net': model}), 'net.relu')(x)"
    ),
    "another object takes over the members": taken_apart(
        "class Own(nn.Module):\n    def __init__(self, other):\n        self.__dict__.update(other.__dict__)\n"
        "    def forward(self, y):\n        return self.relu(y)\nOwn(model)(x)"
    ),
    "a hook is put into the table": watched("model.act._forward_hooks[0] = hook"),
    "a hook is registered by name": watched("getattr(model.act, 'register_forward_hook')(hook)"),
    **{
        f"a method is replaced by {statements}": overridden(statements)
        for statements in (
            "model = type('Own', (Net,), {'make': same})()",
            "import types\nmodel = types.new_class('Own', (Net,), {}, lambda body: body.update(make=same))()",
            "class Own(type(model)):\n    make = same\nmodel = Own()",
            "base = model.__class__\nclass Own(base):\n    make = same\nmodel = Own()",
            "class Other(nn.Module):\n    make, forward = same, Net.forward\nmodel.__class__ = Other",
            "setattr(Net, 'make', same)", "def alter(kind):\n    kind.make = same\nalter(Net)",
            "mock.patch.object(Net, 'make', same).start()", "for name in ['make']:\n    setattr(model, name, same)",
        )
    },
    **{
        f"a function is replaced by {statements}": overridden(statements, FUNCTION)
        for statements in (
            "setattr(library, 'make', same)", "def alter(module):\n    module.make = same\nalter(library)",
            "mock.patch('library.make', same).start()", "for name in ['make']:\n    setattr(library, name, same)",
        )
    },
    "a function is replaced through globals": overridden(
        "put('make', same)", f"{FUNCTION}def put(name, value):\n    globals()[name] = value\n"
    ),
    "the class of a layer is replaced": swapped("model.act.__class__ = nn.Identity"),
    "forward is set by name": swapped("setattr(model.act, 'forward', lambda y: y)"),
    "inplace is set by name": swapped("setattr(model.act, 'inplace', True)", "nn.ELU()"),
    "a walk swaps in a layer that is not known": swapped(
        "import copy\nfor each in list(model.modules()):\n    for name, _ in list(each.named_children()):\n"
        "        setattr(each, name, copy.copy(nn.Identity()))"
    ),
    "forward is replaced on a class of torch": swapped(
        "class Own(Net):\n    def forward(self, x):\n        kept, nn.Tanh.forward = nn.Tanh.forward, lambda _, y: y\n"
        "        y = super().forward(x)\n        nn.Tanh.forward = kept\n        return y\nmodel = Own()"
    ),
    "__call__ is decorated": swapped(
        "",
        "Act()",
        rest="def skipped(run):\n    return lambda self, y: y\nclass Act(nn.Tanh):\n    @skipped\n"
        "    def __call__(self, y):\n        return y.tanh()\n    def forward(self, y):\n        return y.tanh()",
    ),
    "__new__ gives another layer": swapped(
        "",
        "Act()",
        rest="class Act(nn.Module):\n    def __new__(cls):\n        return nn.Identity()\n"
        "    def forward(self, y):\n        return y.tanh()",
    ),
    "a helper of torch's forward is overridden": swapped(
        "", "Conv(2, 2, 1)", rest="class Conv(nn.Conv1d):\n    def _conv_forward(self, y, *weights):\n        return y"
    ),
    "an encoder is made of the project's layers": swapped(
        "",
        "nn.TransformerEncoder(Skip(), 1, enable_nested_tensor=False)",
        rest="class Skip(nn.Module):\n    self_attn = nn.MultiheadAttention(3, 1)\n"
        "    def forward(self, y, **options):\n        return y",
    ),
    "a subclass of Sequential gets a layer as an attribute": swapped(
        "",
        "Stack()",
        rest="class Keep(nn.Module):\n    def forward(self, y):\n        self.seen = y\n        return y\n"
        "class Stack(nn.Sequential):\n    def __init__(self):\n        super().__init__(nn.Tanh())\n"
        "        self.keep = Keep()",
    ),
    "a subclass of Sequential is edited": swapped(
        "model.act[0] = nn.Identity()",
        "Stack()",
        rest="class Stack(nn.Sequential):\n    def __init__(self):\n        super().__init__(nn.Tanh())",
    ),
    "an inner Sequential is edited": swapped("model.act[0][0] = nn.Identity()", NESTED),
    "a loop edits an inner one": swapped("for _, it in enumerate(model.act):\n    it[0] = nn.Identity()", NESTED),
    "a Sequential in a dictionary is edited": swapped(
        "for each in model.act.values():\n    each[0] = nn.Identity()",
        "nn.ModuleDict({'a': nn.Sequential(nn.Tanh())})",
        "self.act['a']",
    ),
    **{
        statements: in_stack(statements)
        for statements in (
            "model.act.insert(2, Probe())\nmodel(x)", "model.act.pop(0)\nmodel.act.pop(0)\nmodel(x)",
            "model.act.pop(-1)(x)", "model.act.add_module('1', Probe())\nmodel(x)", "model.act[2].forward(x)",
            "model.act[2].eval()(x)", "model.act.apply(lambda layer: None)[2](x)",
        )
    },
    "an earlier pass adds the layer before": built_up(
        "layers = [nn.Tanh()]\nfor _ in range(2):\n    layers += [nn.ReLU(inplace=True), nn.Linear(3, 3), Keep()]"
    ),
    "the list has two names": built_up(
        "layers = same = [nn.Linear(3, 3)]\nsame.append(Keep())\nlayers.append(nn.ReLU(inplace=True))"
    ),
    **{
        f"the options are changed by {statement}": scaled(
            f"def build(**options):\n    {statement}\n    return Net(**options)\nmodel = build()"
        )
        for statement in ("options['scale'] = wide", "options.setdefault('scale', wide)")
    },
    "a list is given the keys": scaled("scales = []\nscales += {wide: 1}\nmodel = Net(scale=scales[0])"),
    "a named entry is replaced": in_stack("model.act.squash = Probe()\nmodel(x)", BY_NAME),
    "a named entry is called": in_stack("model.act.last(x)", BY_NAME),
    "the values of a dictionary are taken apart": (
        net("return self.act['a'](x)").replace("act()", f"nn.ModuleDict({{'a': nn.Sequential({IN_TURN})}})"),
        "Net()(x)",
        served("[each[2](x) for each in model.act.values()]"),
    ),
    "a table is changed through an alias": looked_up("table = KINDS\ntable['none'] = same"),
    "a table is updated with two entries": looked_up("KINDS.update(none=same, sin=torch.sin)"),
    "an inner table is changed": looked_up("KINDS[0]['none'] = same", "[{'exp': torch.exp}]", "KINDS[0][extra]"),
    "a helper adds to a list": scaled(
        "def add(table):\n    table.append(wide)\nadd(SCALES)", operand="SCALES[-1]", before="SCALES = [0.5]"
    ),
    "type builds another model": scaled("model = type(model)(scale=wide)"),
    "__class__ builds another model": scaled("model = model.__class__(scale=wide)"),
    "a subclass rebuilds itself": scaled(
        "class Own(Net):\n    def widened(self):\n        return type(self)(scale=wide)\nmodel = Own().widened()"
    ),
    "a setting has a computed name": scaled("for key in ['scale']:\n    setattr(model, key, wide)"),
    "apply returns the model": scaled("", "model.apply(lambda layer: None)(x, wide)", "extra"),
    "share_memory returns the model": scaled("", "model.share_memory()(x, wide)", "extra"),
    "the model's __call__": scaled("", "model.__call__(x, wide)", "extra"),
    "a hook widens the result": scaled(
        "model.act.register_forward_hook(lambda layer, given, y: y.double())", operand="self.act(x)"
    ),
    "an attribute is named shape": scaled("model.shape = wide", operand="self.shape"),
    "attributes are named H and T": used(
        "y = self.H.exp()\ny += self.T\nreturn y", setup="model = Net()\nmodel.H, model.T = x, x.double()"
    ),
    "a field is named data": used(
        "state = State(x, extra)\ny = state.data.exp()\ny += state.T\nreturn y",
        "model(x, x.double())",
        before="import dataclasses\n@dataclasses.dataclass\nclass State:\n    data: torch.Tensor\n    T: torch.Tensor",
    ),
    "a pair that may be None": mixed("if extra is None:\n    return x\na, b = extra", "(x, x.double())"),
    "a dictionary that may be None": mixed(
        "if extra is None:\n    return x\na, b = extra['a'], extra['b']", "{'a': x, 'b': x.double()}"
    ),
    "a view with another dtype": used(
        "y = x.exp()\ny += x.view(torch.float32)[:, :1]\nreturn y", "model(torch.ones(2, 4).half())"
    ),
    "an error is caught": used(
        "y = x.exp()\ntry:\n    y += x.repeat(2, 1, 1)\nexcept RuntimeError:\n    pass\nreturn y"
    ),
    "lists are joined": used("parts = x + extra\ny = parts[0]\ny += 1\nreturn y", "model([x], [])"),
    "einsum is given one operand": shared("torch.einsum('ij->ij', *[x], *[])"),
    "__iadd__ keeps": logged("extra += y", "__iadd__"),
    "__lshift__ keeps": logged("extra << y", "__lshift__"),
    "__getitem__ keeps": logged("extra[y]", "__getitem__"),
    "__matmul__ returns its operand": used(
        "y = extra @ x\ny += 1\nreturn y",
        "model(x, Eye())",
        before="class Eye:\n    def __matmul__(self, other):\n        return other",
    ),
    "a deque is added to": stored("extra += y", "from collections import deque", "model(x, q := deque()), list(q)"),
    "eval": on_other_path("seen = y", after="return eval('seen')"),
    "a list times a tensor": on_other_path("seen = [y] * torch.tensor(2)", after="return seen[0]"),
    "a key function": on_other_path("seen = []\nsorted([y], key=lambda it: seen.append(it))", after="return seen[0]"),
    "windows overlap": on_other_path("seen, y = y.flatten().unfold(0, 4, 2)"),
    "the pieces of a split overlap": on_other_path("seen, _, y = y.tensor_split([2, 1], 1)"),
    "a bound is None": on_other_path("seen = y[:extra]\ny = y[extra:]"),
    "a bound is an attribute": on_other_path("self.n = 2\nseen = y[: self.n]\nself.n = 1\ny = y[self.n :]"),
    **{
        f"{write} spreads through {view}": used(f"y = self.fc(x).exp()\ny = {view}\n{write}\nreturn y * 1")
        for view, write in (
            ("y.flatten().unfold(0, 4, 2)", "y[0] += 1"), ("y.expand(2, 2, 3)", "row = y[1]\nrow += 1"),
            ("y[:, :1].expand(-1, 3)", "y[:, 0] = x[:, 0]"), ("y[:, :1].expand_as(x)", "y[..., 0] = 0"),
            ("y[:1].expand(2, -1)", "y[:, [0]] = x[:, :1]"), ("y[:1].expand(2, -1)", "y.tril_()"),
            ("y[:1].expand(2, -1).t()", "y[:, 0] = 0"), ("y[:1].expand(2, -1)", "y.zero_()\ny[0, 1] = 1"),
            ("y[:1].view(1, 3).expand(2, 3).float()", "y[..., :1, :] = 0"),
        )
    },
    "a helper makes a slice contiguous": used(
        "y = self.fc(x).exp()[:, :2]\ny += 1\nz = dense(y)\nz += 1\nreturn y + z",
        before="def dense(y):\n    return y.contiguous()",
    ),
    "the twin needs no copy to be contiguous": used(
        "y = x.exp()\ny.masked_fill_(x > 0, 0)\nz = y.contiguous()\nz += 1\nreturn y + z", "model(x.t())"
    ),
    "the strides reach a view through other operators": used(
        "y = x.exp()\ny.masked_fill_(x > 0, 0)\nreturn y * 2", "model(x.t()).T\n    result = result.exp().view(-1)"
    ),
    **{
        f"{loop} takes the keys of {table}": used(
            f"y = self.fc(x).exp()\n{loop}\n    y *= scale\nreturn y",
            "model(x, table)",
            f"model = Net()\nwide = torch.ones(3).double()\n{table}",
        )
        for loop, table in (
            ("for scale in extra:", "table = {wide: 1}"), ("for scale in list(extra):", "table = {}\ntable[wide] = 1"),
            ("for scale in [*extra]:", "table = {each: 1 for each in [wide]}"),
            ("for (scale,) in [extra]:", "table = {}\ntable.setdefault(wide, 1)"),
        )
    },
    "an array takes out= by position": on_other_path(
        "seen = (x * 2).numpy().clip(0, 9, y.numpy())", after="return torch.tensor(seen)"
    ),
    "the default dtype changes": used(
        "y = torch.ones(3).exp()\ntorch.set_default_dtype(torch.float64)\nz = torch.ones(3)\n"
        "torch.set_default_dtype(torch.float32)\ny += z\nreturn y"
    ),
    **{
        f"{operand} is wider than its number": used(f"y = x.exp()\ny += {operand}\nreturn y", "model(x.half())")
        for operand in (
            "(x > 0) * self.scale", "(x > 0) * self.scale * x", "torch.full((3,), self.scale) * x",
            "torch.cat([x[:1], self.level[None]])",
        )
    },
    **{
        f"{loop} gives a layer that returns its input": used(
            f"for {loop}:\n    y = layer(x)\n    y += 1\nreturn y", "model(x, [nn.Tanh(), nn.Identity()])"
        )
        for loop in ("_, layer in enumerate(extra)", "_, layer in zip([self.act] * 2, extra)")
    },
    **{
        f"{write} overlaps its target": used(f"y = x.repeat(1, 8).exp()\nfirst = y[:, :1]\n{write}\nreturn y")
        for write in ("y -= y[:, :1]", "y.sub_(first)", "y[:, :5] -= first", "y.mul_(2).sub_(y[:, :1])")
    },
    "a product has its target for a factor": used("y = x.exp()\ny.addmm_(y, self.fc.weight, beta=0.5)\nreturn y"),
    **{
        f"{draw} follows the strides": used(f"y = x.t().exp()\ny.masked_fill_(y > 9, 0)\nreturn {draw}")
        for draw in ("y + torch.rand_like(y)", "nn.Dropout()(y + 1)")
    },
    **{
        f"{store} keeps its argument": stored(f"done = {store}", setup, f"(model(x, extra), {taken})")
        for store, setup, taken in (
            ("extra.put(y)", "import queue\nextra = queue.Queue()", "extra.get()"),
            ("extra.add(y)", "extra = set()", "extra.pop()"),
            ("extra.add(y)", "extra = {0} - {0}", "extra.pop()"),
        )
    },
    **{
        f"{method} writes the operand": used(
            f"clock = Clock(self.level)\nreturn torch.addcmul(x, self.level, x * {use})",
            before=f"class Clock:\n    def __init__(self, level):\n        self.level = level\n"
            f"    def {method}(self, *given):\n        self.level.add_(1)\n        return {result}\n"
            "def first(items):\n    for each in items:\n        return each",
        )
        for method, use, result in (
            ("__getitem__", "clock[0]", 2), ("__iter__", "first(clock)", "iter([2])"), ("__len__", "len(clock)", 2),
            ("__contains__", "(1 in clock)", True), ("__iter__", "sum(clock)", "iter([2])"),
        )
    },
    "windows of two passes overlap": used(
        "y = x.repeat(1, 8) + 3\nlast = None\nfor at in range(2):\n    part = y[:, at : at + 4]\n"
        "    if last is not None:\n        part *= last\n    last = part\nreturn y"
    ),
    "an item overlaps itself": used("box = {'y': x + 3}\nbox['y'] *= box['y'][:, :1]\nreturn box"),
    "einops repeats by expanding": used(
        "y = repeat(x.exp(), 'n d -> b n d', b=2)\ny[0, 0] = 0\nreturn y", before="from einops import repeat"
    ),
    "a layer is named like a method": used(
        "z = x * 2\ny = z.exp() if extra is None else extra.relu(z)\ny += 1\nreturn y * z",
        "model(x, types.SimpleNamespace(relu=nn.ReLU(True)))",
        "import types\nmodel = Net()",
    ),
    "a flag is taken out of the options": used(
        "options = dict(inplace=True)\ny = F.relu(x * 2, inplace=options.pop('inplace'))\nreturn y + len(options)"
    ),
    "each result has its operand's dtype": mixed("a, b = torch.atleast_2d(x, extra)", "x.double()"),
    "a helper makes floats of a mask": used(
        "y = x.exp()\ny += bias(x > 0)\nreturn y", "model(x.half())", before="def bias(on):\n    return on * -2.0"
    ),
    "a product with a sparse tensor is one": used(
        "y = extra.to_dense().exp()\ny *= extra\nreturn y + 1", "model(x, x.to_sparse())"
    ),
    "a sparse tensor cannot be filled": used(
        "y = extra.tanh()\ny.zero_()\nreturn y.to_dense()", "model(x, x.to_sparse())"
    ),
    "a loop's test writes for the next": used(
        "y, count = x.exp(), 0\nwhile y.mul_(0.5).max() > 0.01 and count < 30:\n    count += 1\nreturn x * count"
    ),
    "a generator writes the operand": used(
        "steps = count(self.level)\nreturn torch.addcmul(x, self.level, x * next(steps))",
        before="def count(level):\n    level += 1\n    yield 2",
    ),
    "a helper asks for a parameter": told_apart(
        "isinstance(scale, nn.Parameter)", "scales[0] = nn.Parameter(scales[0], False)"
    ),
    "a helper asks for requires_grad": told_apart("scale.requires_grad", "scales[0].requires_grad_()"),
    "a helper sets requires_grad": weighed("scale.requires_grad_()", f"{TRAINED}\nresult = model.level.grad"),
    "a helper applies a function": weighed("scale.detach().apply_(lambda value: value + 1)"),
    "a helper switches gradients on": weighed(
        "pass", served("model(x)") + "\nresult.sum().backward()", "@torch.enable_grad()"
    ),
    "gradients are off again after a block": (
        net("with torch.enable_grad():\n    y = self.fc(x).exp()\ny += 1\nreturn y"),
        "Net()(x)",
        served("torch.tensor(model(x).requires_grad)"),
    ),
    "a leaf is made": (
        net("self.gain = nn.Parameter(torch.ones(3))\nreturn x * self.gain"), "Net()(x)", TRAINED
    ),
    "backward writes what was saved": custom(
        ["forward(ctx, x, peak):\n        ctx.save_for_backward(peak)\n        return x * 1",
         "backward(ctx, grad):\n        ctx.saved_tensors[0].add_(grad.sum())\n        return grad, None"],
        "return Own.apply(self.fc(x), self.level)",
    ),
    "setup_context keeps the result": custom(
        ["forward(x):\n        return x * x", "setup_context(ctx, inputs, y):\n        ctx.y = y.detach()",
         "backward(ctx, grad):\n        return grad * ctx.y"],
        "y = Own.apply(self.fc(x))\ny += 1\nreturn y",
    ),
}  # fmt: skip

# An edit that is not proven has a guard too, so these harm only through a guard that is left out.
NO_TENSORS = {
    "is_tensor takes anything": used("if torch.is_tensor(extra):\n    x = x + 1\nreturn x * extra", "model(x, 2)"),
    "`is` gives a flag": used("return x * extra", "model(x, x is not None)"),
    "an array's method gives no tensor": used(
        "return x * extra", "model(x, numpy.ones(3).astype('float32').std())", "import numpy\nmodel = Net()"
    ),
    "attention may give no weights": used(
        "_, y = nn.MultiheadAttention(3, 1)(x, x, x, need_weights=extra)\nreturn [x, dict(y=y)]", "model(x, False)"
    ),
    "Identity takes anything": used("return x * nn.Identity()(extra)", "model(x, 2)"),
    "batch_norm needs no weight": used("return torch.batch_norm(x, extra, None, None, None, True, 0.1, 0.1, False)"),
    "a call resets an attribute": used(
        "if self.level is None:\n    return x\nreset(self)\nreturn F.layer_norm(x, (3,), self.level)",
        before="def reset(layer):\n    layer.level = None",
    ),
    "a class is only named like a tensor": used(
        "if isinstance(extra, NestedTensor):\n    return x * len(extra)\nreturn x",
        "model(x, NestedTensor())",
        before="class NestedTensor(list):\n    pass",
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_the_harmful_edit_is_not_proven(name):
    files = project(*TRAPS[name])
    assert any(harms(files, "other", safe=False))
    assert list(harms(files, "other", safe=True)) == []


@pytest.mark.parametrize("name", NO_TENSORS)
def test_a_clone_of_what_may_be_no_tensor_has_a_guard(name):
    files = project(*NO_TENSORS[name])
    assert any(".clone() if " in library for library in edited_libraries(files, safe=True))
    assert list(harms(files, "other", safe=True)) == []


@pytest.mark.parametrize("name", CASES)
def test_the_proofs_need_no_veto_from_the_runs(name):
    assert list(harms(project(*CASES[name]), "other", safe=True)) == []


@pytest.mark.parametrize(
    "statements",
    [
        "model.apply(lambda layer: None).eval()",
        "torch.optim.SGD(model.act.parameters()) if not x.ndim else model.act.zero_grad()",
        "model.act[0].weight.data.zero_()",
        "model.act.append(nn.Tanh())",
        "other = nn.Sequential()\nother.add_module('act', nn.Tanh())",
        "def names(archive):\n    return archive.getmembers()",
        "for name, layer in model.named_modules():\n    print(name, type(layer).__name__)",
        "import argparse, operator\noptions = argparse.Namespace(rate=1)\nsetattr(options, 'rate', 2)\n"
        "print(operator.attrgetter('rate')(options), [getattr(options, key) for key in vars(options)])",
    ],
)
def test_a_layer_is_still_proven_beside_ordinary_uses(statements):
    files = project(*in_stack(statements))
    assert files["library"].replace("Tanh(), nn.ReLU(inplace=True", "Tanh(), nn.ReLU(inplace=False") in list(
        edited_libraries(files, safe=True)
    )


@pytest.mark.parametrize(
    ("view", "write"),
    [
        ("torch.eye(3).expand(len(x), 3, 3)", "y[:, 0, 1] = x[:, 0]"),
        ("torch.eye(3).view(1, 3, 3).expand((len(x), 3, 3)).to(x)", "y[:, :2, 2] = x[:, :2]"),
        ("x.exp()[None].expand(2, -1, -1)", "y[..., 0] = x[:, :2]"),
        ("x.exp()[:1].expand_as(x)", "y += x"),
        ("x.exp()[:1].expand_as(x).contiguous()", "y[0] = 0"),
    ],
)
def test_a_write_that_cannot_spread_is_proven(view, write):
    files = project(*used(f"y = {view}\n{write}\nreturn y"))
    assert any("y = y.clone()" in library for library in edited_libraries(files, safe=True))


@pytest.mark.parametrize(
    "body",
    [
        "y = x.exp()\ny += y.mean(0) * self.scale + self.scale",
        "y = torch.cat([x.exp(), x.tanh()])\ny += x.repeat(2, 1)",
        "for _, layer in enumerate([self.fc, nn.Tanh()]):\n    y = layer(x)\n    y += 1",
        "for layer, _ in zip([self.fc], [nn.Identity()]):\n    y = layer(x)\n    y += 1",
    ],
)
def test_the_plain_form_is_proven(body):
    files = project(*used(f"{body}\nreturn y"))
    assert any("y = y + " in library for library in edited_libraries(files, safe=True))
    assert list(harms(files, "other", safe=True)) == []


@pytest.mark.parametrize("write", ["y[:, at] *= y[:, at - 1]", "y[:, :2] /= y[:, 2:]", "y *= y"])
def test_an_operand_that_is_its_target_or_apart_from_it_is_cloned(write):
    files = project(*used(f"y, at = x.exp(), 1\n{write}\nreturn y"))
    assert any(f"{write}.clone()" in library for library in edited_libraries(files, safe=True))
    assert list(harms(files, "other", safe=True)) == []


def test_a_layer_is_proven_in_a_list_that_a_loop_builds():
    files = project(
        *built_up("layers = []\nfor _ in range(2):\n    layers += [nn.Linear(3, 3), nn.ReLU(inplace=True)]")
    )
    assert any("nn.ReLU(inplace=False)]" in library for library in edited_libraries(files, safe=True))
    assert list(harms(files, "other", safe=True)) == []
