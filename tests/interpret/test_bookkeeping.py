"""Working programs that look like bugs unless Python's and torch's own bookkeeping is followed."""

import textwrap

import pytest
from judged import agree, program

IMPORTS = "import collections, contextlib, copy, dataclasses, enum, functools, itertools, operator, os, weakref\n"
PROGRAMS = {
    "statistics that a layer and the function share in training": """
        norm = nn.BatchNorm1d(3)
        y = nn.functional.batch_norm(net(x), norm.running_mean, norm.running_var, norm.weight, norm.bias, True)
        (y + norm(net(x))).sum().backward()
    """,
    "a record that is rebuilt through its class": """
        import pickle
        batch = pickle.loads(pickle.dumps([x, x]))
        batch = type(batch)([x.clone(), x.clone()])
        for step in range(3):
            (net(batch[0]) * batch[1]).sum().backward()
    """,
    "an attribute of a tensor that one branch resets": """
        net.weight.fast = net.weight * 2
        net.weight.fast.sum().backward()
        is_reset = "KEEP" not in os.environ
        if is_reset:
            net.weight.fast = net.weight * 3
        else:
            net.weight.fast = net.weight.fast + 1
        if is_reset:
            net.weight.fast.sum().backward()
    """,
    "a reset of all the objects of a class": """
        class Cell(nn.Module):
            every = []
            def __init__(self):
                super().__init__()
                self.state = 0
                Cell.every.append(self)
            def forward(self, x):
                self.state = (x + self.state).tanh()
                return self.state
        model = nn.Sequential(*[nn.Linear(3, 3) for _ in range(8)], *[Cell() for _ in range(8)])
        for step in range(300):
            for at in range(len(Cell.every)):
                Cell.every[at].state = 0
            model(x).sum().backward()
    """,
    "a reset of many layers by their positions": """
        class Cell(nn.Module):
            state = 0
            def forward(self, x):
                self.state = (x + self.state).tanh()
                return self.state
        model = nn.Sequential(*[nn.Linear(3, 3) for _ in range(8)], Cell(), net)
        for step in range(3):
            for at in range(len(model)):
                if isinstance(model[at], Cell):
                    model[at].state = 0
            model(x).sum().backward()
    """,
    "norms that update their statistics": """
        for norm in (nn.SyncBatchNorm(3), nn.LazyBatchNorm1d(), nn.LazyInstanceNorm1d()):
            (norm(net(norm(x[..., None].repeat(1, 1, 3)))) ** 2).sum().backward()
        mean, variance = torch.zeros(3), torch.ones(3)
        y = nn.functional.instance_norm(net(x)[..., None].repeat(1, 1, 3), mean, variance) ** 2
        mean += 1
        y.sum().backward()
    """,
    "a tensor that passes for a Variable": """
        from torch.autograd import Variable
        def cut(h): return Variable(h.data) if isinstance(h, Variable) else h
        for step in range(3):
            x = net(cut(x)).tanh()
            x.sum().backward()
    """,
    "the type of a tensor": """
        y = net(x).exp()
        if type(y) is not torch.Tensor or type(net.weight) is not nn.Parameter:
            y += 1
        y.sum().backward()
    """,
    "two passes through a function that may detach": """
        from torch.autograd.functional import _grad_postprocess
        for step in range(3):
            (x,) = _grad_postprocess((x,), False)
            net(x).sum().backward()
            x = net(x).tanh()
            x.sum().backward()
    """,
    "a chain of cases that sets a variable in each pass": """
        for name in os.environ.get("LOSSES", "exp+tanh").split("+"):
            if name == "exp":
                y = net(x).exp()
            elif name == "tanh":
                y = net(x).tanh()
            y.sum().backward()
    """,
    "an enum that picks the path": """
        class M(enum.Enum):
            TRAIN = enum.auto()
            EVAL = enum.auto()
        def f(mode):
            y = net(x).exp()
            if mode is M.EVAL: y.mul_(2)
            return y
        f(M.TRAIN).sum().backward()
        f(M.EVAL)
    """,
    "a test of grad_fn": """
        def act(y): return y.mul_(2) if y.grad_fn is None else y * 2
        act(net(x).exp()).sum().backward()
    """,
    "a layer replaced in _modules": """
        m = nn.Sequential(net, nn.Sigmoid(), nn.ReLU(True))
        m._modules["2"] = nn.ReLU()
        m(x).sum().backward()
    """,
    "layers replaced throughout": """
        def rep(m):
            for n, c in m._modules.items():
                rep(c)
                if c.__class__.__name__ == "ReLU": m._modules[n] = nn.ReLU()
        m = nn.Sequential(net, nn.Sequential(nn.Sigmoid(), nn.ReLU(True)))
        rep(m)
        m(x).sum().backward()
    """,
    "set_submodule": """
        m = nn.Sequential(net, nn.Sigmoid(), nn.ReLU(True))
        m.set_submodule("2", nn.ReLU())
        m(x).sum().backward()
    """,
    "cleared hooks": """
        m = nn.Sigmoid()
        m.register_forward_hook(lambda _, i, o: o.mul_(2))
        m._forward_hooks.clear()
        m(net(x)).sum().backward()
    """,
    "a hook as a context": """
        m = nn.Sigmoid()
        with m.register_forward_hook(lambda _, i, o: o.mul_(2)): m(net(x))
        m(net(x)).sum().backward()
    """,
    "a layer popped from a ModuleDict": """
        m = nn.ModuleDict(dict(a=net, b=nn.Sigmoid(), c=nn.ReLU(True)))
        m.pop("c")
        y = x
        for l in m.values(): y = l(y)
        y.sum().backward()
    """,
    "a layer deleted from a ModuleDict": """
        m = nn.ModuleDict(dict(a=net, b=nn.Sigmoid(), c=nn.ReLU(True)))
        del m["c"]
        y = x
        for l in m.values(): y = l(y)
        y.sum().backward()
    """,
    "islice": """
        y = x
        for l in itertools.islice([net, nn.Sigmoid(), nn.ReLU(True)], 2): y = l(y)
        y.sum().backward()
    """,
    "layers in sorted order": """
        y = net(x)
        for k, l in sorted({"b": nn.Sigmoid(), "a": nn.ReLU(True)}.items()): y = l(y)
        y.sum().backward()
    """,
    "a set holds a loss once": """
        y = net(x).exp().sum()
        s = set()
        s.add(y)
        s.add(y)
        for l in s: l.backward()
    """,
    "a deleted slice": """
        q = []
        for i in range(9):
            q.append(net(x).exp().sum())
            if len(q) == 3:
                sum(q).backward()
                del q[:3]
    """,
    "an emptied list": """
        q = []
        for i in range(4):
            q.append(net(x).exp().sum())
            sum(q).backward()
            q[:] = []
    """,
    "a removed loss": """
        q = []
        for i in range(4):
            l = net(x).exp().sum()
            q.append(l)
            sum(q).backward()
            q.remove(l)
    """,
    "popitem": """
        q = {}
        for i in range(4):
            q[i] = net(x).exp().sum()
            sum(q.values()).backward()
            q.popitem()
    """,
    "a cleared cache": """
        @functools.lru_cache(None)
        def w(): return net.weight.exp()
        for i in range(3):
            w().sum().backward()
            w.cache_clear()
    """,
    "a __setattr__ that detaches": """
        class S:
            def __setattr__(self, k, v): self.__dict__[k] = v.detach()
        s = S()
        s.h = x
        for i in range(3):
            y = net(s.h).tanh()
            s.h = y
            y.sum().backward()
    """,
    "a __copy__ that clones": """
        class A:
            def __copy__(self):
                a = A()
                a.y = self.y.clone()
                return a
        a = A()
        a.y = net(x).exp()
        copy.copy(a).y.mul_(2)
        a.y.sum().backward()
    """,
    "dispatch on a type": """
        @functools.singledispatch
        def prep(t): return t
        @prep.register
        def _(t: torch.Tensor): return t.clone()
        y = net(x).exp()
        prep(y).mul_(2)
        y.sum().backward()
    """,
    "a length and a truth agree": """
        extra = os.environ.get("EXTRA_LOSSES", "").split()
        y = net(x).exp()
        y.sum().backward(retain_graph=len(extra) > 0)
        if extra: y.mean().backward()
    """,
    "a loop over what may be empty": """
        extra = os.environ.get("EXTRA_LOSSES", "").split()
        y = net(x).exp()
        y.sum().backward(retain_graph=len(extra) > 0)
        for _ in extra: y.mean().backward(retain_graph=True)
    """,
    "a range that may be empty": """
        n = int(os.environ.get("EXTRA_LOSSES", 0))
        y = net(x).exp()
        y.sum().backward(retain_graph=n > 0)
        for _ in range(n): y.mean().backward(retain_graph=True)
    """,
    "one query twice": """
        m = torch.rand(2, 3) > 2
        y = net(x).exp()
        z = y.clone() if m.any() else y
        if m.any(): z[m] = 0
        z.sum().backward()
    """,
    "one number twice": """
        m = torch.rand(2, 3) > 2
        y = net(x).exp()
        z = y.clone() if m.sum().item() > 0 else y
        if m.sum().item() > 0: z[m] = 0
        z.sum().backward()
    """,
    "a table that the program fills itself": """
        acc = {}
        for i in range(5):
            acc.setdefault("a", 0.)
            acc["a"] += net(x).exp()
        acc["a"].sum().backward()
    """,
    "methodcaller": """
        h = (x, x)
        for e in range(3):
            y = net(h[0] + h[1]).tanh()
            h = (y, y * 2)
            y.sum().backward()
            h = tuple(map(operator.methodcaller("detach"), h))
    """,
    "detached _buffers": """
        class M(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("h", torch.zeros(2, 3))
            def forward(self, t):
                self.h = net(self.h + t).tanh()
                return self.h
        m = M()
        for e in range(3):
            m(x).sum().backward()
            for k, v in m._buffers.items(): m._buffers[k] = v.detach()
    """,
    "a weak set of layers": """
        class N(nn.Module):
            all = weakref.WeakSet()
            def __init__(self):
                super().__init__()
                self.v = 0
                N.all.add(self)
            def forward(self, t):
                self.v = (self.v + t).tanh()
                return self.v
        m = nn.Sequential(net, N())
        for e in range(3):
            m(x).sum().backward()
            for n in N.all: n.v = 0
    """,
    "a weight swapped in _parameters": """
        w = net.weight
        x.requires_grad_()
        net._parameters["weight"] = w.clone()
        y = net(x)
        with torch.no_grad(): w.mul_(2)
        y.sum().backward()
    """,
    "a deleted gradient": """
        a = nn.Linear(3, 3)
        x.requires_grad_()
        o = torch.optim.SGD([*a.parameters(), *net.parameters()], lr=.1)
        h = net(x)
        a(h).sum().backward(retain_graph=True)
        for p in net.parameters(): del p.grad
        o.step()
        h.sum().backward()
    """,
    "a context class as a decorator": """
        class NG(contextlib.ContextDecorator):
            def __enter__(self):
                self.p = torch.is_grad_enabled()
                torch.set_grad_enabled(False)
            def __exit__(self, *a): torch.set_grad_enabled(self.p)
        @NG()
        def f(t): return net(t).exp().mul_(2)
        net(f(x)).sum().backward()
    """,
    "a context manager as a decorator": """
        @contextlib.contextmanager
        def ng():
            with torch.no_grad(): yield
        @ng()
        def f(t): return net(t).exp().mul_(2)
        net(f(x)).sum().backward()
    """,
    "a setting stored among tensors": """
        given = [net(x), torch.ones(2, 3), None]
        given[int(os.environ.get("POSITION", 2))] = False
        for row, target in zip(given[1], torch.zeros(2, 3)):
            target.copy_(row)
        given[0].sum().backward()
    """,
    "the fields of a dataclass": """
        @dataclasses.dataclass
        class S:
            h: torch.Tensor
            c: torch.Tensor
            def detach(self):
                for f in dataclasses.fields(self): setattr(self, f.name, getattr(self, f.name).detach())
        s = S(x, x)
        for t in range(5):
            s.h = net(s.h + s.c).tanh()
            s.c = s.h * 2
            s.c.sum().backward()
            s.detach()
    """,
    "the names of an object": """
        class S: pass
        s = S()
        s.h = x
        for t in range(5):
            s.h = net(s.h).tanh()
            s.h.sum().backward()
            for k in dir(s):
                if torch.is_tensor(getattr(s, k)): setattr(s, k, getattr(s, k).detach())
    """,
    "next on a generator that runs the model": """
        def batches():
            for i in range(9): yield net(x).exp()
        g = batches()
        o = torch.optim.SGD(net.parameters(), lr=.1)
        x.requires_grad_()
        for i in range(3):
            next(g).sum().backward()
            o.step()
    """,
    "zip with such a generator": """
        def batches():
            for i in range(9): yield net(x).exp()
        o = torch.optim.SGD(net.parameters(), lr=.1)
        x.requires_grad_()
        for i, y in zip(range(3), batches()):
            y.sum().backward()
            o.step()
    """,
    "enumerate of such a generator": """
        def batches():
            for i in range(9): yield net(x).exp()
        o = torch.optim.SGD(net.parameters(), lr=.1)
        x.requires_grad_()
        for i, y in enumerate(batches()):
            y.sum().backward()
            o.step()
    """,
    "a map that runs the model": """
        o = torch.optim.SGD(net.parameters(), lr=.1)
        x.requires_grad_()
        for y in map(net, [x, x, x]):
            y.sum().backward()
            o.step()
    """,
    "an expression that runs the model": """
        o = torch.optim.SGD(net.parameters(), lr=.1)
        x.requires_grad_()
        for y in (net(b) for b in [x, x, x]):
            y.sum().backward()
            o.step()
    """,
    "an __iter__ that runs the model": """
        class L:
            def __iter__(self):
                for i in range(3): yield net(x)
        o = torch.optim.SGD(net.parameters(), lr=.1)
        x.requires_grad_()
        for y in L():
            y.sum().backward()
            o.step()
    """,
    "a short deque": """
        losses = collections.deque(maxlen=1)
        for step in range(3):
            losses.append(net(x).exp().sum())
            sum(losses).backward()
    """,
}
FAULTY = {
    "a count that is capped": """
        size = 0
        for step in range(500):
            size = min(size + 1, 400)
            if size > 100:
                y = net(x).exp()
                y += 1  # fails
                y.sum().backward()
    """,
    "the result of a synchronised norm": """
        y = nn.SyncBatchNorm(3)(net(x))
        z = y.sin()
        y += 1  # fails
        z.sum().backward()
    """,
    "a chain of cases that may keep the old value": """
        y = net(x).exp()
        for name in os.environ.get("LOSSES", "exp+other").split("+"):
            if name == "exp":
                y = net(x).exp()
            elif name == "tanh":
                y = net(x).tanh()
            y.sum().backward()  # fails
    """,
    "a loop over what is left of a list": """
        y = net(x).exp()
        others = list(range(int(os.environ.get("DOMAINS", 3))))
        others.remove(0)
        for domain in others:
            y *= 2  # fails
        y.sum().backward()
    """,
    "a list that runs the model ahead of the steps": """
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for y in list(map(net, [x.requires_grad_(), x])):
            y.sum().backward()
            optimizer.step()  # fails
    """,
    "a query after a write": """
        mask, y = torch.zeros(2, 3, dtype=torch.bool), net(x).exp()
        z = y.clone() if mask.any() else y
        mask[0] = True
        if mask.any():
            z[mask] = 0  # fails
        z.sum().backward()
    """,
    "a deque with room for an old loss": """
        losses = collections.deque(maxlen=2)
        for step in range(3):
            losses.append(net(x).exp().sum())
            sum(losses).backward()  # fails
    """,
    "a slice that leaves an old loss": """
        losses = [net(x).exp().sum(), net(x).exp().sum()]
        sum(losses).backward()
        losses[:1] = [net(x).exp().sum()]
        sum(losses).backward()  # fails
    """,
}


@pytest.mark.parametrize("name", PROGRAMS | FAULTY)
def test_gradlint_agrees_with_torch(tmp_path, name, without_repairs):
    agree(tmp_path, program(IMPORTS + textwrap.dedent((PROGRAMS | FAULTY)[name])))
