"""A write is found through the ways in which code hands a tensor on, and its pure twin is left alone."""

import textwrap

import pytest
from judged import agree, program

IMPORTS = "import collections, dataclasses, enum, itertools, operator, types\n"
IDIOMS = {
    "the owner of a bound method": """
        class A:
            def f(self): pass
        a = A()
        g = a.f
        g.__self__.y = net(x).exp()
        a.y.WRITE
        a.y.sum().backward()
    """,
    "a function bound by hand": """
        def f(self, y): y.WRITE
        net.f = f.__get__(net)
        y = net(x).exp()
        net.f(y)
        y.sum().backward()
    """,
    "one value under several keys": """
        table = dict.fromkeys(("a", "b"), net(x).exp())
        table["a"].WRITE
        table["b"].sum().backward()
    """,
    "attrgetter": """
        a = types.SimpleNamespace(y=net(x).exp())
        operator.attrgetter("y")(a).WRITE
        a.y.sum().backward()
    """,
    "itemgetter": """
        a = dict(y=net(x).exp(), z=1)
        y, z = operator.itemgetter("y", "z")(a)
        y.WRITE
        a["y"].sum().backward()
    """,
    "a dict whose items are attributes": """
        class D(dict):
            __getattr__ = dict.__getitem__
            __setattr__ = dict.__setitem__
        y = net(x).exp()
        q = D()
        q.a = y
        q["a"].WRITE
        y.sum().backward()
    """,
    "a changed named tuple": """
        T = collections.namedtuple("T", "a b")
        y = net(x).exp()
        T(y, 1)._replace(b=2)._asdict()["a"].WRITE
        y.sum().backward()
    """,
    "a changed dataclass": """
        @dataclasses.dataclass
        class T:
            a: torch.Tensor
            b: int = 0
        y = net(x).exp()
        dataclasses.replace(T(y), b=1).a.WRITE
        y.sum().backward()
    """,
    "starmap": """
        y = net(x).exp()
        list(itertools.starmap(lambda a, b: a.WRITE, [(y, 1)]))
        y.sum().backward()
    """,
    "chain.from_iterable": """
        y = net(x).exp()
        for t in itertools.chain.from_iterable([[y], []]): t.WRITE
        y.sum().backward()
    """,
    "product": """
        y = net(x).exp()
        for t, k in itertools.product([y], range(2)): t.WRITE
        y.sum().backward()
    """,
    "zip_longest": """
        y = net(x).exp()
        for t, k in itertools.zip_longest([y], [1]): t.WRITE
        y.sum().backward()
    """,
    "accumulate": """
        ys = list(itertools.accumulate([net(x), net(x)], lambda a, b: (a + b).exp()))
        ys[-1].WRITE
        ys[-1].sum().backward()
    """,
    "a table keyed by an enum": """
        class K(enum.Enum):
            A = "a"
            B = "b"
        y = net(x).exp()
        {K.A: lambda t: t.WRITE, K.B: lambda t: t}[K("a")](y)
        y.sum().backward()
    """,
    "a library's namespace": """
        y = nn.__dict__["Sigmoid"]()(net(x))
        y.WRITE
        y.sum().backward()
    """,
    "a descriptor": """
        class P:
            def __get__(self, o, t): return o._y
        class A:
            y = P()
        a = A()
        a._y = net(x).exp()
        a.y.WRITE
        a._y.sum().backward()
    """,
    "a class that builds another": """
        class A:
            def __new__(cls): return nn.Sigmoid()
        y = A()(net(x))
        y.WRITE
        y.sum().backward()
    """,
    "the probabilities of a distribution": """
        d = torch.distributions.Categorical(logits=net(x))
        p = d.probs
        p.WRITE
        p.sum().backward()
    """,
    "a soft Gumbel sample": """
        y = nn.functional.gumbel_softmax(net(x))
        y.WRITE
        y.sum().backward()
    """,
    "a hook that only stores": """
        S = {}
        m = nn.Sequential(net, nn.Sigmoid(), nn.Linear(3, 3))
        m[1].register_forward_hook(lambda _, i, o: S.__setitem__("a", o))
        y = m(x)
        S["a"].WRITE
        y.sum().backward()
    """,
    "joined layers": """
        m = nn.Sequential(net) + nn.Sequential(nn.Sigmoid())
        y = m(x)
        y.WRITE
        y.sum().backward()
    """,
    "a popped layer": """
        m = nn.Sequential(net, nn.Sigmoid(), nn.Linear(3, 3))
        m.pop(-1)
        y = m(x)
        y.WRITE
        y.sum().backward()
    """,
    "a deleted layer": """
        m = nn.Sequential(net, nn.Sigmoid(), nn.Linear(3, 3))
        del m[-1]
        y = m(x)
        y.WRITE
        y.sum().backward()
    """,
    "the built-in pow": """
        y = net(x)
        z = pow(y, 2)
        y.WRITE
        z.sum().backward()
    """,
}


@pytest.mark.parametrize(("method", "mark"), [("mul_", "  # fails"), ("mul", "")])
@pytest.mark.parametrize("name", IDIOMS)
def test_a_write_is_followed_through(tmp_path, name, method, mark, without_repairs):
    lines = textwrap.dedent(IDIOMS[name]).split("\n")
    marked = [line.replace("WRITE", f"{method}(2)") + mark if "WRITE" in line else line for line in lines]
    agree(tmp_path, program(IMPORTS + "\n".join(marked)))
