"""A tensor that a loop saves in one pass and writes several passes later."""

import pytest
from judged import agree, lay_out, program

from gradlint.runner.check import Checker, Task

LOOPS = {
    "known": "for i in range(12):",
    "short and costly": "for i in range(6):\n    " + "; ".join(["x = x + 0"] * 70),
    "unknown": "for i, _ in enumerate(random.choices('ab', k=12)):",
    "while": "i = 0\nwhile i < random.randint(12, 12):\n    i += 1",
}
DELAYS = {
    "variables": ("a, b, c = new(), new(), new()", "c", "a, b, c = h, a, b"),
    "variables that start alike": ("a = b = c = d = new()", "d", "d = c; c = b; b = a; a = h"),
    "variables that start empty": ("a = b = c = None", "c is None or c", "a, b, c = h, a, b"),
    "attributes": ("net.a, net.b, net.c = new(), new(), new()", "net.c", "net.a, net.b, net.c = h, net.a, net.b"),
    "queue": ("past = deque([new(), new(), new()])", "past.popleft()", "past.append(h)"),
    "queue that starts alike": ("past = [new()] * 3", "past.pop(0)", "past.append(h)"),
    "dict": (
        "past = dict.fromkeys('abc', new())",
        "past['c']",
        "past['c'] = past['b']; past['b'] = past['a']; past['a'] = h",
    ),
    "bounded queue": ("past = deque([new(), new(), new()], maxlen=3)", "past[0]", "past.append(h)"),
    "queue of tuples": ("past = [(new(), 0)] * 3", "past.pop(0)[0]", "past.append((h, i))"),
    "queue of nested tuples": ("past = [((new(),), 0)] * 3", "past.pop(0)[0][0]", "past.append(((h,), i))"),
    "queue of objects": ("past = [Record(h=new())] * 3", "past.pop(0).h", "past.append(Record(h=h))"),
    "queue of nested objects": (
        "past = [Record(a=Record(h=new()))] * 3",
        "past.pop(0).a.h",
        "past.append(Record(a=Record(h=h)))",
    ),
    "queue of large records": (
        "past = [dict(h=new(), **dict.fromkeys('abcdefgijkl'))] * 3",
        "past.pop(0)['h']",
        "past.append(dict(h=h, **dict.fromkeys('abcdefgijkl')))",
    ),
    "queue of closures": (
        "hold = lambda held: lambda: held\npast = [hold(new())] * 3",
        "past.pop(0)()",
        "past.append(hold(h))",
    ),
    "queue of bound methods": ("past = [new().detach] * 3", "past.pop(0)()", "past.append(h.detach)"),
    "ordered dict": (
        "past = OrderedDict(a=new(), b=new(), c=new())",
        "past.popitem(last=False)[1]",
        "past[h.sum()] = h",
    ),
    "one record, built anew": ("s = Record(a=new(), b=new(), c=new())", "s.c", "s = Record(a=h, b=s.a, c=s.b)"),
    "slots that take turns": (
        "turns = cycle([Record(h=new()) for _ in range(3)])",
        "(slot := next(turns)).h",
        "slot.h = h",
    ),
    "ring in a dict": ("past = {0: new(), 1: new(), 2: new()}", "past[i % 3]", "past[i % 3] = h"),
    "slices": ("past = [new(), new(), new()]", "past[0]", "past = past[1:] + [h]"),
    "ring": ("past = [new(), new(), new()]", "past[i % 3]", "past[i % 3] = h"),
}


def delayed(loop, start, oldest, shift, made="tanh()", mark="  # fails"):
    return program(f"""
import random
from collections import OrderedDict, deque
from itertools import cycle
from types import SimpleNamespace as Record
new, loss = lambda: torch.zeros(2, 3), 0
{start}
{loop}
    {oldest}.mul_(0.5){mark}
    h = net(x).{made}
    loss = loss + h.sum()
    {shift}
loss.backward()
""")


@pytest.mark.parametrize(("made", "mark"), [("tanh()", "  # fails"), ("neg()", "")])
@pytest.mark.parametrize("delay", DELAYS)
@pytest.mark.parametrize("loop", LOOPS)
def test_the_loop_goes_on_until_the_write_meets_its_own_tensors(tmp_path, loop, delay, made, mark):
    agree(tmp_path, delayed(LOOPS[loop], *DELAYS[delay], made, mark))


@pytest.mark.parametrize(
    ("oldest", "shift"),
    [("past.pop(0)", "past.append(h)"), ("past.pop()", "past.insert(0, h)"), ("past[i % 20]", "past[i % 20] = h")],
)
def test_a_delay_beyond_the_passes_that_are_run_is_undecided(tmp_path, oldest, shift):
    start = f"past = [{', '.join(['new()'] * 20)}]"
    lay_out(tmp_path, delayed("for i in range(40):", start, oldest, shift))
    verdicts = Checker().check(Task(str(tmp_path / "main.py"), (), audit=True), {}).verdicts
    assert [(each.verdict, "later pass" in each.reason) for each in verdicts] == [("undecided", True)]


@pytest.mark.parametrize(("detach", "mark"), [("", "  # fails"), (".detach()", "")])
@pytest.mark.parametrize(
    ("start", "test", "oldest"),
    [("[x, x, x]", "True", "past.pop(0)"), ("[]", "len(past) > 3", "past.pop(0)"), ("[x, x, x]", "True", "past[-3]")],
)
def test_a_graph_that_waits_in_a_queue_while_the_optimizer_steps(tmp_path, start, test, oldest, detach, mark):
    body = f"""
    optimizer, past = torch.optim.SGD(net.parameters(), lr=0.1), {start}
    for _ in range(20):
        past.append(net(net(x)){detach})
        if {test}:
            (net(x) * {oldest}).sum().backward(retain_graph=True)
            optimizer.step(){mark}
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("detach", "mark"), [("", "  # fails"), (".detach()", "")])
def test_state_that_is_computed_after_the_backward_pass(tmp_path, detach, mark):
    body = f"""
    state = x
    for _ in range(20):
        (net(x) * state).sum().backward(){mark}
        state = net(state{detach}).tanh()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("made", "mark"), [("tanh()", "  # fails"), ("neg()", "")])
@pytest.mark.parametrize(
    ("start", "is_late", "advance"),
    [
        ("a = b = c = False", "c", "c = b; b = a; a = True"),
        ("phase = 'a'", "phase == 'd'", "phase = {'a': 'b', 'b': 'c', 'c': 'd', 'd': 'd'}[phase]"),
        ("scale = 1.0", "scale > 1000", "scale = scale * 2"),
    ],
)
def test_a_setting_that_takes_several_passes_to_change(tmp_path, start, is_late, advance, made, mark):
    body = f"""
    {start}
    for _ in range(20):
        h = net(x).{made}
        y = h if {is_late} else h + 1
        y.mul_(0.5){mark}
        y.sum().backward()
        {advance}
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize("slot", ["net.{}", "past['{}']"])
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(("made", "mark"), [("net(net(x))", "  # fails"), ("net(x)", "")])
def test_a_loss_on_its_way_through_slots_that_start_empty(tmp_path, slot, loop, made, mark):
    a, b, c = map(slot.format, "abc")
    body = f"""
import random
optimizer, past = torch.optim.SGD(net.parameters(), lr=0.1), {{}}
{a} = {b} = {c} = None
{LOOPS[loop]}
    {c} = {b}; {b} = {a}; {a} = {made}.sum()
    if {c} is not None:
        {c}.backward()
        optimizer.step(){mark}
"""
    agree(tmp_path, program(body))
