"""A `match` statement takes the case that Python takes, and binds the same parts."""

import pytest
from judged import agree, program

CASES = """
from dataclasses import dataclass

@dataclass
class Scale:
    factor: float
    inplace: bool = False

h = net(x).sigmoid()
match {subject}:
    case {pattern}:
        h.mul_(2){mark}
h.sum().backward()
"""


@pytest.mark.parametrize(
    ("pattern", "fits", "others"),
    [
        (
            "{'name': 'relu', 'inplace': True}",
            "dict(name='relu', inplace=True)",
            ["dict(name='relu', inplace=False)", "{}", "[1]"],
        ),
        ("('clip', low, *_)", "['clip', 0]", ["('clip',)", "('pad', 0)", "'clip'", "None"]),
        ("[*_, 'last']", "(1, 2, 'last')", ["('last', 1)", "[]"]),
        ("[a, b] if a < b", "(1, 2)", ["(2, 1)", "(1, 2, 3)"]),
        ("Scale(inplace=True)", "Scale(2, True)", ["Scale(2)", "2"]),
        ("int(0) | str('none')", "'none'", ["1", "'all'"]),
    ],
)
def test_only_a_subject_that_fits_takes_the_case(tmp_path, pattern, fits, others):
    for number, subject in enumerate([fits, *others]):
        mark = "" if number else "  # fails"
        agree(tmp_path / str(number), program(CASES.format(subject=subject, pattern=pattern, mark=mark)))


@pytest.mark.parametrize(("names", "mark"), [("part, _", "  # fails"), ("_, part", "")])
def test_a_name_is_bound_to_its_own_part(tmp_path, names, mark):
    body = f"""
    h = net(x).sigmoid()
    match dict(out=(h, h.clone())):
        case {{"out": ({names})}}:
            part.mul_(2){mark}
    h.sum().backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("before", "subject"), [("list = len = isinstance = 3", "[1, 2]"), ("pass", "range(2)")])
def test_any_sequence_fits_whatever_the_variables_are_called(tmp_path, before, subject):
    agree(tmp_path, program(before + CASES.format(subject=subject, pattern="[a, b]", mark="  # fails")))
