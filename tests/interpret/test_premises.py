"""A finding rests on no two answers about one value that cannot both be given."""

from textwrap import dedent, indent

import pytest
from judged import agree, program

TESTED_TWICE = """
import pickle, types
value = pickle.loads(pickle.dumps({value}))
{preparation}
h = net(x)
if {saves}:
    h = h.relu()
if {writes}:
    h += 1{mark}
h.sum().backward()
"""
TENSOR = "net(value)"
EXCLUSIVE = [
    ('"soft"', '"so" not in value', 'value == "soft"', ""),
    ('"soft"', '"hard" in value', 'value == "soft"', ""),
    ('"resnet18"', 'not value.startswith("resnet")', 'value in ("resnet18", "resnet50")', ""),
    ('"resnet18"', 'value.startswith("vgg")', 'value.startswith("resnet")', ""),
    ('"a.py"', 'value.endswith(".txt")', 'value.endswith(".py")', ""),
    ('"soft"', 'value.lower() == "relu"', 'value == "soft"', ""),
    ('"a_b"', 'value.lower().split("_")[0] == "c"', 'value == "a_b"', ""),
    ("[1]", "isinstance(value, dict)", "isinstance(value, list)", ""),
    ("[1]", 'value == "relu"', "isinstance(value, list)", ""),
    ("[1]", "type(value) is dict", "type(value) is list", ""),
    ("net", "isinstance(value, nn.Conv2d)", "isinstance(value, nn.Linear)", ""),
    ('{"a": 1}', '"a" not in value', 'value.get("a") is not None', ""),
    ("types.SimpleNamespace(a=1)", 'not hasattr(value, "a")', 'getattr(value, "a", False)', ""),
    ("torch.float32", "value == torch.float16", "value == torch.float32", ""),
    ("x", "value.dtype == torch.float16", "value.dtype != torch.float16", TENSOR),
    ("x", "value.dtype == torch.float16", "value.dtype == torch.float32", TENSOR),
    ("x", "len(value.shape) == 3", "value.dim() == 2", TENSOR),
    ("x", "value.is_cuda", 'value.device.type == "cpu"', TENSOR),
    ('"batch"', 'value not in (True, "batch")', "value", ""),
]
COMPATIBLE = [
    ('"soft"', '"so" in value', 'value == "soft"', ""),
    ('"resnet18"', 'value.startswith("res")', 'value.startswith("resnet")', ""),
    ('"Soft"', 'value.lower() == "soft"', 'value == "Soft"', ""),
    ("net", "isinstance(value, nn.Module)", "isinstance(value, nn.Linear)", ""),
    ("True", "isinstance(value, int)", "isinstance(value, bool)", ""),
    ("{}", '"a" not in value', 'value.get("a", True)', ""),
    ("types.SimpleNamespace()", 'not hasattr(value, "a")', 'getattr(value, "a", True)', ""),
    ("torch.float16", "value == torch.half", "value == torch.float16", ""),
    ("x", "value.dtype != torch.float16", "value.dtype == torch.float32", TENSOR),
]


@pytest.mark.parametrize("row", EXCLUSIVE + COMPATIBLE, ids=lambda row: f"{row[1]}, {row[2]}")
def test_agrees_with_torch(tmp_path, row):
    parts = dict(zip(("value", "saves", "writes", "preparation"), row, strict=True))
    agree(tmp_path, program(TESTED_TWICE.format(**parts, mark="  # fails" if row in COMPATIBLE else "")))


@pytest.mark.parametrize("row", EXCLUSIVE, ids=lambda row: f"{row[1]}, {row[2]}")
def test_they_hold_however_many_tests_lead_there(tmp_path, row):
    parts = dict(zip(("value", "saves", "writes", "preparation"), row, strict=True))
    ways_out = "".join(f"    if '-a{at}' in sys.argv and '-b{at}' in sys.argv:\n        return\n" for at in range(12))
    body = indent(dedent(TESTED_TWICE.format(**parts, mark="")), "    ")
    agree(tmp_path, program(f"import sys\ndef main():\n{ways_out}{body}\nmain()"))


@pytest.mark.parametrize(
    ("first", "second", "mark"),
    [
        ("mask.sum() == 0", "mask.sum() > 0", ""),
        ("mask.sum() == 0", "0 != mask.sum()", ""),
        ("mask.sum().item() <= 1", "1 < mask.sum()", ""),
        ("mask.sum() == 0", "mask.sum() > 1", "  # fails"),
    ],
)
def test_comparisons_of_one_tensor_with_numbers_go_together(tmp_path, first, second, mark):
    body = f"""
    for mask in torch.ones(3, 3).triu():
        if {first}:
            loss = net(x).exp().sum()
        if {second}:
            loss = net(x).tanh().sum()
        loss.backward(){mark}
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("goal", "mark"), [("fast", ""), ("slow", "  # fails")])
def test_a_gradient_stops_at_the_input_that_its_own_path_names(tmp_path, goal, mark):
    body = f"""
    import sys
    slow = fast = net.bias.clone()
    if len(sys.argv) == 1:
        fast = net.bias * fast
    (slope,) = torch.autograd.grad(fast.sum(), {goal})
    (fast - slope).sum().backward(){mark}
    """
    agree(tmp_path, program(body))
