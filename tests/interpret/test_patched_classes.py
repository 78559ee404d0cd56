"""What runs is the method that an assignment has put in place."""

import textwrap

import pytest
from judged import agree, program

CLASSES = {
    "a function that wraps a method": """
        def wrapped(cls):
            inner = cls.forward
            cls.forward = lambda self, h: inner(self, GIVEN)
            return cls
        class Shift(nn.Module):
            def forward(self, h):
                return h.add_(1)MARK
        shift = wrapped(Shift)()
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
    "a function that only fills a gap": """
        def completed(cls):
            if "forward" not in cls.__dict__:
                cls.forward = lambda self, h: h.mul_(2)
            return cls
        class Shift(nn.Module):
            def forward(self, h):
                return GIVEN.add_(1)MARK
        shift = completed(Shift)()
    """,
    "a wrapper without source": """
        def timed(cls):
            cls.forward = torch.profiler.record_function("step")(cls.forward)
            return cls
        class Shift(nn.Module):
            def forward(self, h):
                return GIVEN.add_(1)MARK
        shift = timed(Shift)()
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
