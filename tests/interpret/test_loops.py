"""A loop that is cut short stands for all its passes, and its last pass is told from the others."""

import pytest
from judged import agree, program

UNKNOWN = "import random\nn = random.randint(12, 12)\n"
LOOPS = {
    "known": "for i in range(12):",
    "unknown": "for i in range(n):",
    "descending": "for i in reversed(range(n)):",
    "unknown start": "for i in range(n - 12, n):",
    "enumerated": "for i, _ in enumerate(random.choices('ab', k=12)):",
    "enumerated rows": "for i, _ in enumerate(torch.ones(n, 3)):",
    "enumerated generator": "def rows():\n    yield from range(n)\nfor i, _ in enumerate(rows()):",
    "own counter": "i = 0\nfor _ in range(n):\n    i += 1",
    "while": "i = 0\nwhile i < 12:\n    i += 1",
}


@pytest.mark.parametrize("test", ["i >= 5", "i == 9", "i / 12 > 0.5", "i in (7, 8)", "late(i)"])
@pytest.mark.parametrize("loop", LOOPS)
def test_branch_of_a_later_pass_is_entered(tmp_path, loop, test):
    if test.startswith("i /") and loop in ("descending", "enumerated rows"):
        test = "i - 6 > 0"
    body = f"""
    h = net(x).relu()
    if {test}:
        h += 1  # fails
    h.sum().backward()
"""
    agree(tmp_path, program(f"{UNKNOWN}def late(epoch):\n    return epoch > 8\n{LOOPS[loop]}{body}"))


@pytest.mark.parametrize("test", ["i >= 12", "i == 40", "i % 2 == 0 and i % 4 == 1", "i > 5 and i < 3"])
def test_branch_of_no_pass_is_not_entered(tmp_path, test):
    body = f"""
        for i in range(12):
            h = net(x).relu()
            if {test}:
                h += 1
            h.sum().backward()
    """
    agree(tmp_path, program(body))


def test_two_late_passes_run_in_a_row(tmp_path):
    body = """
        class Agent:
            steps, state = 0, x

            def learn(self):
                if self.steps > 30:
                    self.state = net(self.state).tanh()
                    self.state.sum().backward()  # fails
                self.steps += 1

        agent = Agent()
        for _ in range(40):
            agent.learn()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize("start", ["0", "n"])
@pytest.mark.parametrize("period", ["2", "4", "5", "n // 3"])
@pytest.mark.parametrize("other", ["t == 37", "t > 20 and t % 7 == 0"])
def test_periodic_tests_stay_in_step(tmp_path, start, period, other):
    body = f"""
state, k = x, {period}
for t in range({start}, 60):
    if t % k == 0:
        state = state.detach()
    state = net(state).tanh()
    if (t + 1) % k == 0:
        state.sum().backward()
    if {other}:
        print(t)
"""
    agree(tmp_path, program(UNKNOWN + body))


@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(n):\n    losses[i].backward(retain_graph=i < n - 1)",
        "for i in range(12):\n    losses[i].backward(retain_graph=i != 11)",
        "for i in range(n - 1, -1, -1):\n    losses[i].backward(retain_graph=i > 0)",
        "for i, loss in enumerate(losses):\n    loss.backward(retain_graph=i + 1 < len(losses))",
        "for i, loss in enumerate(losses, 1):\n    loss.backward(retain_graph=i != n)",
        "for i in range(n):\n    losses[i].backward(retain_graph=i <= n - 2)",
        "order = torch.arange(n)\nfor i in order:\n    losses[i].backward(retain_graph=bool(i != order[-1]))",
        "for i in range(n):\n    losses[i].backward(retain_graph=i > n - 1)  # fails",
        "for i in range(n):\n    losses[i].backward(retain_graph=i < n - 1)\nlosses[0].backward()  # fails",
        "for i in range(12):\n    losses[i].backward(retain_graph=i < 11)\nlosses[0].backward()  # fails",
    ],
)
def test_only_the_last_pass_frees_the_graph(tmp_path, loop):
    agree(tmp_path, program(f"{UNKNOWN}losses = net(torch.ones(n, 3)).exp().sum(1)\n{loop}\n"))


@pytest.mark.parametrize("test", ["i < self.depth - 1", "i != len(self.layers) - 1", "i < self.hidden", "i >= 0"])
def test_last_layer_is_told_by_its_index(tmp_path, test):
    body = f"""
class Stack(nn.Module):
    def __init__(self, depth, hidden):
        super().__init__()
        self.depth, self.hidden = depth, hidden
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(depth))

    def forward(self, value):
        for i, layer in enumerate(self.layers):
            value = layer(value).relu() if {test} else layer(value)
        value += 1{"  # fails" * (test == "i >= 0")}
        return value

Stack(n, random.randint(11, 11))(x).sum().backward()
"""
    agree(tmp_path, program(UNKNOWN + body))


def test_cheap_loop_over_many_items_is_not_cut(tmp_path):
    body = """
        layers = nn.ModuleList([nn.Linear(3, 3) for _ in "abcdefghijklmnopqrstuvwxyzABCDEFGH"])
        for weight in layers.parameters():
            weight.requires_grad = False
        layers[20].bias.add_(1)
        net(x).sum().backward()
    """
    agree(tmp_path, program(body))


CARRIED = """
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
state, gate = torch.zeros(2, 3), torch.ones(2, 3)
"""


@pytest.mark.parametrize("loop", ["known", "unknown", "enumerated rows", "while"])
@pytest.mark.parametrize(
    "body",
    [
        "state = net(state).tanh()\n    state.sum().backward(retain_graph=True)\n    optimizer.step()  # fails",
        "state = net(state.detach()).tanh()\n    state.sum().backward(retain_graph=True)\n    optimizer.step()",
        "gate.mul_(0.9)  # fails\n    state = state * gate + net(x)\nstate.sum().backward()",
        "gate.mul_(0.9)\n    state = state + gate + net(x)\nstate.sum().backward()",
    ],
    ids=["a step", "a step after detach", "a factor", "a term"],
)
def test_state_that_starts_without_a_graph_may_break_only_in_the_third_pass(tmp_path, loop, body):
    agree(tmp_path, program(f"{UNKNOWN}{CARRIED}{LOOPS[loop]}\n    {body}"))


@pytest.mark.parametrize("loop", ["known", "unknown", "own counter", "while"])
@pytest.mark.parametrize(("reset", "mark"), [("state = state.detach()", ""), ("pass", "  # fails")])
def test_a_backward_pass_that_runs_every_few_steps_has_a_second_turn(tmp_path, loop, reset, mark):
    body = f"""
    state = net(state + x).tanh()
    if i % 4 == 3:
        state.sum().backward(){mark}
        {reset}
"""
    agree(tmp_path, program(f"{UNKNOWN}{CARRIED}{LOOPS[loop]}{body}"))


@pytest.mark.parametrize(
    ("kept", "used", "mark"),
    [
        ("[]", "kept[-10:]", ""),
        ("[]", "kept[-(n - 2) :]", ""),
        ("[]", "kept[-50:]", "  # fails"),
        ("collections.deque(maxlen=10)", "kept", ""),
        ("collections.deque(maxlen=50)", "kept", "  # fails"),
    ],
)
def test_skipped_passes_push_old_items_out_of_a_window(tmp_path, kept, used, mark):
    body = f"""
import collections
kept = {kept}
for i in range(100):
    kept.append(net(x).sum())
    _, step = divmod(i, 10)
    if step == 9:
        sum({used}).backward(){mark}
"""
    agree(tmp_path, program(UNKNOWN + body))


@pytest.mark.parametrize(
    ("ending", "mark"),
    [("kept.clear()", ""), ("del kept[:]", ""), ("kept[:] = [0.0 for _ in range(n)]", "  # fails")],
)
def test_a_list_that_a_loop_fills_is_empty_once_it_is_cleared(tmp_path, ending, mark):
    body = f"""
kept = []
for i in range(n):
    if not kept:
        state = state.detach()
    state = net(state + x).tanh()
    kept.append(state.sum())
    if len(kept) >= 3:
        sum(kept).backward(){mark}
        {ending}
"""
    agree(tmp_path, program(UNKNOWN + CARRIED + body))


@pytest.mark.parametrize(
    "use",
    [
        "for i, loss in enumerate(losses):\n    if i:\n        loss.backward()",
        "for i in range(len(losses)):\n    if i % 3 == 2:\n        losses[i].backward()",
    ],
    ids=["item", "index"],
)
def test_a_later_item_of_a_list_has_a_graph_of_its_own(tmp_path, use):
    agree(tmp_path, program(f"{UNKNOWN}losses = [net(x).sum() for _ in range(n)]\n{use}"))


@pytest.mark.parametrize(("write", "mark"), [("front.copy_(x)", "  # fails"), ("front = x.clone()", "")])
def test_buffers_that_take_turns_are_written_again_in_the_third_pass(tmp_path, write, mark):
    body = f"""
front, back, total = torch.zeros(2, 3), torch.zeros(2, 3), 0
for _ in range(n):
    {write}{mark}
    total = total + net(front).sum()
    front, back = back, front
total.backward()
"""
    agree(tmp_path, program(UNKNOWN + body))


@pytest.mark.parametrize(
    ("kept", "used"), [("[]", "kept[n - 12 :]"), ("collections.deque(maxlen=10)", "kept")], ids=["tail", "deque"]
)
def test_an_item_that_a_window_may_still_hold_is_differentiated(tmp_path, kept, used):
    body = f"""
import collections
kept, first = {kept}, net(x).exp()
kept.append(first)
for i in range(100):
    if i % 50 == 49 or i < 2:
        kept.append(net(x))
first += 1  # fails
sum({used}).sum().backward()
"""
    agree(tmp_path, program(UNKNOWN + body))


@pytest.mark.parametrize(
    "test", ["i // 100 == 2", "(i + 1) // 50 % 3 == 2", "int(i / 100) > 1", "min(1, i / 200) >= 1", "max(i, 9) == 250"]
)
@pytest.mark.parametrize(("passes", "mark"), [(300, "  # fails"), (90, "")])
def test_branch_under_a_schedule_is_entered_if_the_loop_gets_there(tmp_path, test, passes, mark):
    body = f"""
    for i in range({passes}):
        h = net(x).relu()
        if {test}:
            h += 1{mark}
        h.sum().backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("most", "mark"), [(1, ""), (2, "  # fails")])
def test_a_list_is_at_least_as_long_as_its_known_items(tmp_path, most, mark):
    body = f"""
    recent = []
    for _ in range(20):
        recent.append(net(x).tanh())
        if len(recent) > {most}:
            del recent[0]
        sum(recent).sum().backward(){mark}
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(
    ("update", "test"),
    [
        ("rate *= 0.95", "rate < 0.1"),
        ("rate -= 0.01", "rate < 0.5"),
        ("rate = rate * 2", "rate > 99"),
        ("pass", "i in {30: 1}"),
    ],
)
def test_branch_under_a_decayed_rate_or_a_milestone_is_entered(tmp_path, update, test):
    body = f"""
    rate = 1.0
    for i in range(200):
        h = net(x).relu()
        {update}
        if {test}:
            h += 1  # fails
        h.sum().backward()
    """
    agree(tmp_path, program(body))


def test_an_assignment_expression_binds_outside_its_comprehension(tmp_path):
    body = """
    gate, h = torch.ones(3), x
    [h := h * gate.mul_(0.9) + net(x) for _ in range(20)]  # fails
    h.sum().backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("first", "mark"), [("size", "  # fails"), ("size.clone()", "")])
def test_a_total_that_a_handler_starts(tmp_path, first, mark):
    body = f"""
    totals = {{}}
    for _ in range(20):
        size = net(x).norm()
        try:
            totals["size"] += size{mark}
        except KeyError:
            totals["size"] = {first}
    totals["size"].backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("rows", "mark"), [(12, "  # fails"), (5, "")])
def test_a_test_of_the_counter_is_reached_in_a_loop_over_a_tensor(tmp_path, rows, mark):
    body = f"""
    state = torch.zeros(3)
    for step, row in enumerate(torch.ones({rows}, 3), start=1):
        state = net(row + state).tanh()
        if step % 3 == 0:
            state.sum().backward(){mark}
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("cut", "mark"), [("t % k == 0", ""), ("t == 0", "  # fails")])
def test_an_unknown_period_stays_in_step_over_many_passes(tmp_path, cut, mark):
    body = f"""
kept, k = {{"net": net, "state": x}}, n // 3
for t in range(60):
    if {cut}:
        kept["state"] = kept["state"].detach()
    kept["state"] = kept["net"](kept["state"]).tanh()
    if (t + 1) % k == 0:
        kept["state"].sum().backward(){mark}
    if t == 37:
        print(t)
"""
    agree(tmp_path, program(UNKNOWN + body))
