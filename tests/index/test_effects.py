"""A call is skipped, or made for one layer of each kind, only if the rest would change nothing."""

import pytest
from judged import agree, program

QUEUE = """
from collections import deque
def change(q, h):
    {}
h = net(x).exp()
q = {}
change(q, h)
q[0].add_(1){}
h.sum().backward()
"""
FROZEN = """
def freeze(given=None):
    {}
def unused():
    return net.weight.sum()
freeze()
net.weight.mul_(2)
"""
SWITCHED_OFF = """
def change(layer):
    layer.inplace = False
def switch_off(layer):
    {}
model = nn.Sequential(net, nn.Tanh(), nn.ReLU(True), nn.Tanh(), nn.ReLU(True))
model.apply(switch_off)
model(x).sum().backward()
"""
PROGRAMS = {
    "popleft": QUEUE.format("q.popleft()", "deque([h, h.clone()])", ""),
    "appendleft": QUEUE.format("q.appendleft(h)", "deque([h.clone()])", "  # fails"),
    "del": QUEUE.format("del q[0]", "[h, h.clone()]", ""),
    "+=": QUEUE.format("q += [h]", "[]", "  # fails"),
    "a loop over a global": FROZEN.format("for each in net.parameters(): each.requires_grad = False"),
    "either of two": FROZEN.format("model = net if given is None else given; model.weight.requires_grad = False"),
    "the first parameter": FROZEN.format("next(net.parameters()).requires_grad_(False)"),
    "a parameter by name": FROZEN.format("net.get_parameter('weight').requires_grad_(False)"),
    "apply with setattr": SWITCHED_OFF.format("setattr(layer, 'inplace', False)"),
    "apply with a helper": SWITCHED_OFF.format("change(layer)"),
    "a model of hundreds of layers": """
        import copy
        model = nn.Identity()
        for _ in range(3):
            model = nn.Sequential(*[copy.deepcopy(model) for _ in range(8)])
        model = nn.Sequential(model, net)
        model.requires_grad_(False)
        net.weight.mul_(2)
    """,
    "a loop over hundreds of weights": """
        import copy
        model = nn.Linear(3, 3)
        for _ in range(3):
            model = nn.Sequential(*[copy.deepcopy(model) for _ in range(7)])
        for each in nn.Sequential(model, net).parameters():
            each.requires_grad = False
        net.weight.mul_(2)
    """,
    "an engine's backward pass": """
        import sys, types
        sys.modules["engines"] = types.SimpleNamespace(run=net, backward=torch.Tensor.backward)
        from engines import run
        engine = sys.modules.pop("engines")
        h = net(x).exp()
        loss = run(h)[0][0]
        h += 1  # fails
        engine.backward(loss)
    """,
    "a gradient that is given to an unknown tensor": """
        import pickle
        squash, scores = pickle.loads(pickle.dumps((nn.Tanh(), torch.ones_like(x, requires_grad=True))))
        advantage = squash(net(x))
        scores.backward(advantage)
        advantage.sum().backward()
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_torch(tmp_path, name):
    agree(tmp_path, program(PROGRAMS[name]))


def test_a_write_at_import_breaks_the_importers_backward_pass(tmp_path):
    features = "import torch\nh = torch.ones(2, requires_grad=True).sigmoid()\nh += 1  # fails"
    agree(tmp_path, {"features.py": features, **program("from features import h\nh.sum().backward()")})
