"""What runs is the method that a decorator, a hook or an assignment has put in place."""

import textwrap

import pytest
from judged import agree, program

CLASSES = {
    "a decorator that wraps a method": """
        def wrapped(cls):
            inner = cls.forward
            cls.forward = lambda self, h: inner(self, GIVEN)
            return cls
        @wrapped
        class Shift(nn.Module):
            def forward(self, h):
                return h.add_(1)MARK
        shift = Shift()
    """,
    "a decorator that is given the methods' names": """
        def wrapped(*names):
            def decorate(cls):
                for name in names:
                    inner = getattr(cls, name)
                    setattr(cls, name, lambda self, h, inner=inner: inner(self, GIVEN))
                return cls
            return decorate
        @wrapped("forward")
        class Shift(nn.Module):
            def forward(self, h):
                return h.add_(1)MARK
        shift = Shift()
    """,
    "a decorator that returns a subclass": """
        def wrapped(cls):
            class Wrapped(cls):
                def forward(self, h):
                    return super().forward(GIVEN)
            return Wrapped
        @wrapped
        class Shift(nn.Module):
            def forward(self, h):
                return h.add_(1)MARK
        shift = Shift()
    """,
    "a base that wraps the methods of its heirs": """
        class Base(nn.Module):
            def __init_subclass__(cls):
                inner = cls.forward
                cls.forward = lambda self, h: inner(self, GIVEN)
        class Shift(Base):
            def forward(self, h):
                return h.add_(1)MARK
        shift = Shift()
    """,
    "an object that is given another class": """
        class Shift(nn.Module):
            def forward(self, h):
                return h.add_(1)MARK
        class Wrapped(Shift):
            def forward(self, h):
                return super().forward(GIVEN)
        shift = Shift()
        shift.__class__ = Wrapped
    """,
    "a decorator that only fills a gap": """
        def completed(cls):
            if "forward" not in cls.__dict__:
                cls.forward = lambda self, h: h.mul_(2)
            return cls
        @completed
        class Shift(nn.Module):
            def forward(self, h):
                return GIVEN.add_(1)MARK
        shift = Shift()
    """,
    "a decorator that records the constructor's arguments": """
        import inspect
        def recorded(cls):
            build = cls.__init__
            names = [*inspect.signature(build).parameters][1:]
            cls.__init__ = lambda self, *given: build(self, **dict(zip(names, given)))
            return cls
        @recorded
        class Shift(nn.Module):
            def __init__(self, prepare=lambda h: h):
                super().__init__()
                self.prepare = prepare
            def forward(self, h):
                return self.prepare(h).add_(1)MARK
        shift = Shift(lambda h: GIVEN)
    """,
    "a class that `type` makes": """
        class Shift(nn.Module):
            def forward(self, h):
                return self.prepare(h).add_(1)MARK
        shift = type("Prepared", (Shift,), {"prepare": lambda self, h: GIVEN})()
    """,
    "a partial method": """
        import functools
        class Shift(nn.Module):
            def shifted(self, prepare, h):
                return prepare(h).add_(1)MARK
            forward = functools.partialmethod(shifted, lambda h: GIVEN)
        shift = Shift()
    """,
    "a wrapper that picks from a mapping of its own": """
        import collections.abc, sys
        class Kernels(collections.abc.Mapping):
            __len__ = __iter__ = None
            def __getitem__(self, name):
                raise KeyError(name)
            def pick(self, name, default):
                return super().get(name, default)
        def wrapped(cls):
            inner = cls.forward
            cls.forward = lambda self, h: Kernels().pick(sys.argv[0], inner)(self, GIVEN)
            return cls
        @wrapped
        class Shift(nn.Module):
            def forward(self, h):
                return h.add_(1)MARK
        shift = Shift()
    """,
    "a wrapper without source": """
        def timed(cls):
            cls.forward = torch.profiler.record_function("step")(cls.forward)
            return cls
        @timed
        class Shift(nn.Module):
            def forward(self, h):
                return GIVEN.add_(1)MARK
        shift = Shift()
    """,
    "a descriptor that takes what is assigned": """
        class Kept:
            def __set_name__(self, cls, name):
                self.name = "_" + name
            def __get__(self, owner, cls):
                return getattr(owner, self.name)
            def __set__(self, owner, h):
                setattr(owner, self.name, GIVEN)
        class Shift:
            kept = Kept()
            def __call__(self, h):
                self.kept = h
                return self.kept.add_(1)MARK
        shift = Shift()
    """,
}


@pytest.mark.parametrize(("given", "mark"), [("h", "  # fails"), ("h.clone()", "")])
@pytest.mark.parametrize("name", CLASSES)
def test_agrees_with_torch(tmp_path, name, given, mark):
    source = textwrap.dedent(CLASSES[name]).replace("GIVEN", given).replace("MARK", mark)
    agree(tmp_path, program(source + "shift(net(x).exp()).sum().backward()"))
