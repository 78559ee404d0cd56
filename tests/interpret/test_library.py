"""Values that Python's own library computes decide a branch as they do when the program runs."""

import pytest
from judged import agree, lay_out, program, reported

IMPORTS = """
import collections, enum, dataclasses, fnmatch, itertools, random, re
@dataclasses.dataclass
class Inner:
    on: bool = True
@dataclasses.dataclass
class Outer:
    inner: Inner
class Phase(enum.Enum):
    FIRST = 3
    SECOND = 1
class Level(enum.IntEnum):
    LOW = 1
class Kind(str, enum.Enum):
    SUM = "sum"
"""
TRUE = (
    "sorted(['a', 'b'], reverse=True)[0] == 'b'",
    "sorted([2, 10, 1])[0] == 1",
    "sorted({'a': 2, 'b': 1}.items(), key=lambda pair: pair[1])[0][0] == 'b'",
    "sorted([(1, 2), (1, 1)])[0][1] == 1",
    "next(itertools.count(start=1)) == 1",
    "max({'a': 2, 'b': 1}) == 'b'",
    "collections.ChainMap({'a': 1}, {'a': 0, 'b': 0})['a']",
    "dataclasses.asdict(Outer(Inner()))['inner']['on']",
    "random.random() >= 0.0",
    "random.random() < 1",
    "random.choice(['a', 'b']) != 'c'",
    "nn.Conv1d(3, 4, 1)(x[..., None]).size(1) == 4",
    "list(Phase)[0] is Phase.FIRST",
    "Phase.FIRST != 3",
    "Phase(3) is Phase.FIRST",
    "Phase.FIRST.value == 3 and Phase.FIRST.name == 'FIRST'",
    "{Phase.FIRST: True, 3: False}[Phase.FIRST]",
    "Level.LOW == 1 and Kind.SUM == 'sum'",
    "torch.int32 != torch.int64",
    "re.compile('CONV', re.I | re.M).match('conv1')",
    "re.search('CONV', 'conv1', flags=re.IGNORECASE)",
    "re.match(r'(body|neck)\\.\\d+', 'body.0.weight')",
    "re.search('^head', 'body.0.weight') is None",
    "re.compile('.*weight').fullmatch('body.0.weight')",
    "fnmatch.fnmatch('body.0.weight', 'body.*')",
)


@pytest.mark.parametrize(("negation", "mark"), [("", "  # fails"), ("not ", "")])
@pytest.mark.parametrize("test", TRUE)
def test_a_condition_is_decided(tmp_path, test, negation, mark, without_repairs):
    agree(tmp_path, program(f"{IMPORTS}y = net(x).exp()\nif {negation}({test}):\n    y += 1{mark}\ny.sum().backward()"))


@pytest.mark.parametrize("pattern", ["(a*)*b", "(a|a)+b", ".*" * 20 + "b", "(a|a)" * 20 + "b", "("])
def test_a_pattern_that_could_take_long_is_not_tried(tmp_path, pattern, without_repairs):
    test = f"re.search({pattern!r}, {'a' * 100!r})"
    body = f"import re\ny = net(x).exp()\nif {test}:\n    y += 1  # fails\ny.sum().backward()"
    marked = lay_out(tmp_path, program(body))
    assert reported(tmp_path) == marked


@pytest.mark.parametrize(("turns", "mark"), [("'dg'", ""), ("'dgg'", "  # fails")])
def test_turns_that_are_taken_in_a_cycle_keep_their_order(tmp_path, turns, mark, without_repairs):
    body = f"""
    import itertools
    for turn in itertools.islice(itertools.cycle(list({turns})), 12):
        if turn == "d":
            fake = net(x).exp()
        else:
            fake.sum().backward(){mark}
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(
    "change",
    [
        "items = collections.deque([other], maxlen=1)\nitems.extend([y])",
        "table = collections.OrderedDict(a=other, b=y)\ntable.move_to_end('a')\nitems = list(table.values())",
        "names = {'a', 'b'}\nnames.discard('a')\nitems = [other if 'a' in names else y]",
    ],
)
def test_a_container_changes_as_it_does_in_python(tmp_path, change, without_repairs):
    write = "items[0].add_(1)  # fails\ny.sum().backward()"
    agree(tmp_path, program(f"{IMPORTS}y, other = net(x).exp(), net(x)\n{change}\n{write}"))


@pytest.mark.parametrize(("decorator", "mark"), [("taichi.kernel", ""), ("taichi.data_oriented", "  # fails")])
def test_the_body_of_a_kernel_does_not_run_on_tensors(tmp_path, decorator, mark, without_repairs):
    source = f"import taichi\n@{decorator}\ndef fill(values):\n    values[0] = 0.5{mark}\nfill(net.weight)"
    marked = lay_out(tmp_path, program(source))
    assert reported(tmp_path) == marked
