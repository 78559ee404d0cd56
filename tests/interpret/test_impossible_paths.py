"""No finding rests on a path that raises first, or on a lookup that cannot come out that way."""

import pytest
from judged import agree, lay_out, program

from gradlint.runner.check import Checker, Task

OPTIONS = """
import os, sys
def launch(given):
    if "-a" in given or "-b" in given or "-c" in given or "-d" in given or "-e" in given:
        return
    if "-f" in given or "-g" in given or "-h" in given or "-i" in given or "-j" in given:
        return
    main()
launch(sys.argv)
"""


def test_a_variable_without_a_value_raises_however_many_tests_lead_there(tmp_path):
    body = """
def main():
    kind = sys.argv[1] if sys.argv[1:] else "wgan"
    for step in range(2):
        if kind == "gan":
            loss = net(x).sigmoid().sum()
        elif kind.find("wgan") >= 0:
            loss = net(x).tanh().sum()
        loss.backward()
    """
    agree(tmp_path, program(body + OPTIONS))


def test_a_write_behind_a_check_that_raises(tmp_path):
    body = """
def main():
    size, h = int(os.path.normpath("3")), net(x).exp()
    if size != 3:
        if "-q" in sys.argv:
            print("wrong size")
        raise ValueError(size)
    elif "-r" in sys.argv:
        return
    if size != 3:
        h += 1
    h.sum().backward()
    """
    agree(tmp_path, program(body + OPTIONS))


@pytest.mark.parametrize("is_stored", [True, False])
def test_what_has_been_stored_into_is_not_none(tmp_path, is_stored):
    body = f"""
    import pickle
    cache, other = pickle.loads(pickle.dumps(({"{}" if is_stored else None}, None)))
    if cache is None and other is not None:
        cache = {{}}
    {"cache['seen'] = 1" * is_stored}
    h = net(x).exp()
    if cache is None:
        h += 1{"  # fails" * (not is_stored)}
    h.sum().backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize("reset", ["cell.state = 0", "pass"])
def test_a_global_table_has_no_entry_for_a_new_model(tmp_path, reset):
    helpers = f"""
    import weakref
    CELLS = weakref.WeakKeyDictionary()

    def reset(model):
        if model not in CELLS:
            CELLS[model] = [each for each in model.modules() if hasattr(each, "state")]
        for cell in CELLS[model]:
            {reset}
    """
    body = f"""
    from helpers import reset
    net.state = 0
    for _ in range(2):
        net.state = (net.state + net(x)).exp()
        net.state.sum().backward(){"  # fails" * (reset == "pass")}
        reset(net)
    """
    agree(tmp_path, {"helpers.py": helpers} | program(body))


@pytest.mark.parametrize("key", ["first", "second"])
def test_a_tensor_is_a_key_for_itself_alone(tmp_path, key):
    body = f"""
    first, second, h = net(x), net(x), net(x).exp()
    done = {{}}
    done[first] = True
    first += 1
    if {key} in done:
        h += 1{"  # fails" * (key == "first")}
    h.sum().backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize("update", ["total += weight", "total = total + weight"])
def test_a_helper_adds_up_the_same_in_each_pass_of_its_callers_loop(tmp_path, update):
    body = f"""
    import os
    def weight_of(*weights):
        total = 0
        for weight in weights:
            {update}
        return total

    for _ in range(int(os.path.normpath("3"))):
        if weight_of(0.5, 2.0):
            h = net(x).exp()
        h.sum().backward()
    """
    agree(tmp_path, program(body))


def test_a_record_that_type_builds_from_unknown_members_is_no_model(tmp_path):
    body = """
    import collections, pickle
    def record(name, fields):
        base = collections.namedtuple(name, fields)
        return type(name, (base,), {each.upper(): 0 for each in base._fields})

    Batch = record("Batch", ["rows"])
    def train(model, optimizer, rows):
        batch = Batch(rows=rows)
        for _ in range(2):
            optimizer.zero_grad()
            (model(x) * batch.rows).sum().backward()
            optimizer.step()

    model, optimizer = pickle.loads(pickle.dumps((net, torch.optim.SGD(net.parameters()))))
    other = pickle.loads(pickle.dumps(optimizer))
    train(model, optimizer, x)
    train(model, other, x)
    """
    agree(tmp_path, program(body))


def test_an_update_of_a_variable_without_a_value_carries_no_graph_to_the_next_call(tmp_path):
    body = """
    import sys
    def loss_of(h):
        if sys.argv[1:]:
            total += h.exp().sum()
            return total
        return h.sum()

    for _ in range(2):
        loss_of(net(x)).backward()
    """
    agree(tmp_path, program(body))


def test_a_counter_that_a_helper_is_given_and_returns_stays_one(tmp_path):
    body = """
    def train(step):
        step += 1
        h = net(x).exp()
        if step >= 100:
            h += 1  # fails
        h.sum().backward()
        return step

    step = 0
    for _ in range(200):
        step = train(step)
    """
    agree(tmp_path, program(body))


def test_a_loop_over_an_attribute_that_nothing_sets_does_not_run(tmp_path):
    body = """
    import sys, types
    options, h = types.SimpleNamespace(extras=None), net(x).exp()
    if sys.argv[1:]:
        for extra in options.extras:
            h += 1
    h.sum().backward()
    """
    agree(tmp_path, program(body))


def test_two_tests_of_an_unknown_attribute_of_a_class_agree(tmp_path):
    body = """
    def is_hashed_by_identity(model):
        return type(model).__hash__ is object.__hash__

    h = net(x)
    if is_hashed_by_identity(net):
        h = h.exp()
    if not is_hashed_by_identity(net):
        h += 1
    h.sum().backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize("state", ["h", "(h, h)", "{0: h}"])
@pytest.mark.parametrize("is_reset", [True, False])
def test_unknown_code_may_reset_the_state_of_whichever_model_it_is_given(tmp_path, state, is_reset):
    body = f"""
    import sys
    reset = eval("lambda model: setattr(model, 'state', x)")
    model = nn.Linear(3, 3) if sys.argv[1:] else net
    model.state = x
    for _ in range(2):
        h = (model(x) + model.state[0]).exp()
        model.state = {state}
        h.sum().backward(){"  # fails" * (not is_reset)}
        {"reset(model)" * is_reset}
    """
    agree(tmp_path, program(body))


def test_a_move_that_copies_nothing_gives_the_same_key(tmp_path):
    body = """
    done, h = {net.weight: True}, net(x).exp()
    if net.weight.to("cpu").float().contiguous() in done:
        h += 1  # fails
    h.sum().backward()
    """
    agree(tmp_path, program(body))


def test_a_write_in_the_fallback_for_a_standard_module_is_undecided(tmp_path):
    body = """
    h = net(x).exp()
    try:
        import winreg
    except ImportError:
        h += 1
    h.sum().backward()
    """
    lay_out(tmp_path, program(body))
    outcome = Checker().check(Task(str(tmp_path / "main.py"), ("GL101",), audit=True), {})
    assert [each.verdict for each in outcome.verdicts] == ["undecided"]


INTERRUPTIBLE = "try:\n    {}\nexcept KeyboardInterrupt:\n    print('stopped')\n"


@pytest.mark.parametrize("launch", ["{}", INTERRUPTIBLE])
@pytest.mark.parametrize("test", ["'--a{0}' in sys.argv", "'--a{0}' in sys.argv and '--b{0}' in sys.argv"])
def test_no_old_value_outlives_a_chain_that_ends_in_a_raise_however_many_tests_lead_there(tmp_path, test, launch):
    ways_out = "".join(f"    if {test.format(number)}:\n        return\n" for number in range(12))
    body = f"""
import os, sys
def main():
    kind = os.path.normpath("l1")
{ways_out}
    for epoch in range(len(sys.argv)):
        for step in range(len(sys.argv)):
            losses, y = [], net(x)
            for row in range(min(2, len(sys.argv))):
                if kind == "l1":
                    loss = y[row].abs().sum()
                elif kind == "l2":
                    loss = y[row].square().sum()
                else:
                    raise ValueError(kind)
                losses.append(loss)
            sum(losses).backward()
"""
    agree(tmp_path, program(body + launch.format("main()")))


def test_an_expected_error_is_still_expected_inside_a_try(tmp_path):
    check = "with pytest.raises(RuntimeError): net.bias.add_(1)"
    agree(tmp_path, program(f"import pytest\n{INTERRUPTIBLE.format(check)}net.weight.add_(1)  # fails"))


@pytest.mark.parametrize("flag", ["game.is_over", "game.status['over']"])
def test_a_loop_ends_only_once_the_flag_of_its_object_is_set(tmp_path, flag):
    body = """
    import types
    game, state = types.SimpleNamespace(status={}), x
    for _ in range(3):
        game.is_over = False
        while not game.is_over:
            state = net(state)
            loss, game.is_over = state.sum(), torch.rand(1).item() < 0.5
            if game.is_over:
                state = state.detach()
        loss.backward()
    """
    agree(tmp_path, program(body.replace("game.is_over", flag)))


@pytest.mark.parametrize(
    ("start", "last", "mark"), [("pass", "b", ""), ("self.loss = net(x).exp().sum()", "c", "  # fails")]
)
def test_a_chain_that_gives_an_attribute_its_first_value_lists_all_cases(tmp_path, start, last, mark):
    body = f"""
    import pickle
    class Learner:
        def __init__(self):
            {start}
        def learn(self, kind):
            if kind == "a":
                self.loss = net(x).tanh().sum()
            elif kind == "b":
                self.loss = net(x).relu().sum()
            self.loss.backward(){mark}
    learner = Learner()
    for kind in pickle.loads(pickle.dumps(["a", "{last}"])):
        learner.learn(kind)
    """
    agree(tmp_path, program(body))
