"""The interpreter computes what Python computes. The last line of each case is true, and decides which write runs."""

import textwrap

import pytest
from judged import agree, program

IMPORTS = """\
import collections, copy, dataclasses, enum, itertools, typing
from collections import abc, deque
from dataclasses import dataclass, field
"""
SEQUENCES = {
    "islice of a long range": "list(itertools.islice(range(100), 2, 4)) == [2, 3]",
    "islice of an endless count": "list(itertools.islice(itertools.count(), 3)) == [0, 1, 2]",
    "islice of a cycle": "list(itertools.islice(itertools.cycle('ab'), 1, 3)) == ['b', 'a']",
    "the end of a long range": "range(10, 100, 2)[-1] == 98",
    "a count goes on": "numbers = itertools.count()\nnext(numbers)\nnext(numbers) == 1",
    "versions are compared": "tuple(map(int, '1.13'.split('.'))) >= (1, 8)",
    "an unknown version is older or not": "own = (torch.seed(), 0)\nown < (1, 8) or own >= (1, 8)",
    "a subclass of list": "class Rows(list):\n    pass\nRows([1, 2]) == [1, 2]",
    "an inverted flag is true": "flags = (False, True)\n~flags[0] and ~flags[1] and ~3 == -4",
    "in a range": "2 in range(3) and 3 not in range(3) and 3 not in range(0, 9, 2)",
    "next leaves the list whole": "rows = [1, 2]\nnext(iter(rows))\nrows == [1, 2]",
    "next has a default": "next((each for each in [1, 2] if each > 5), None) is None",
    "a loop sees what it appends": "todo = [1]\nfor each in todo:\n    if each < 3:\n        todo.append(each + 1)\n"
    "todo == [1, 2, 3]",
    "a loop sees a later item that it has set": "rows, seen = [1, 2], []\nfor each in rows:\n    rows[1] = 5\n"
    "    seen.append(each)\nseen == [1, 5]",
    "a count after its loop": "count = 0\nfor _ in range(100):\n    count += 1\ncount == 100",
    "a count of some passes": "count = 0\nfor at in range(100):\n    if at < 3:\n        count += 1\ncount < 10",
    "a count up to a break": "n = 0\nfor at in range(100):\n    n += 1\n    if at == 5:\n        break\nn < 10",
    "a deque is matched": "match deque([1]):\n    case [first]:\n        pass\nfirst == 1",
    "a deque is extended past its length": "last = deque([1], maxlen=2)\nlast.extend([2, 3, 4])\nlist(last) == [3, 4]",
    "a deque starts too long": "list(deque([1, 2, 3], maxlen=2)) == [2, 3]",
    "a deque's copy keeps its length": "last = copy.copy(deque([1], 1))\nlast.append(2)\nlist(last) == [2]",
    "a deque tells its length": "deque(maxlen=2).maxlen == 2",
}
SETS_AND_DICTS = {
    "a set has each item once": "len({1, 1, 2}) == len(set([1, 2, 2])) == len({each % 2 for each in (1, 2, 3)}) == 2",
    "sets are equal in any order": "{1, 2} == {2, 1} != {1, 3}",
    "a difference": "{1, 2} - {2} == {1} == {1, 2}.difference([2])",
    "a union": "{1} | {1, 2} == {1, 2} == {1}.union([2])",
    "an intersection": "{1, 2} & {2, 3} == {2} == {1, 2}.intersection([2])",
    "keys less some": "list(dict(a=1, b=2).keys() - {'a'}) == ['b']",
    "a set is updated": "seen = {1}\nseen.update([1, 2])\nlen(seen) == 2",
    "a set's update is seen under another name": "seen = same = {1}\nseen |= {2}\nseen -= {1}\nsame == {2}",
    "a subset": "{1} <= {1, 2} and {1}.issubset([1]) and not {1, 3} <= {1, 2} and {1}.isdisjoint([2])",
    "a key that is put back": "table = dict(a=1, b=2)\ntable['a'] = table.pop('a')\nlist(table) == ['b', 'a']",
    "a key is moved to the front": "table = collections.OrderedDict(a=1, b=2)\ntable.move_to_end('b', last=False)\n"
    "list(table) == ['b', 'a']",
    "dicts are equal by their entries": "dict(a=1, b=2) == dict(b=2, a=1) != dict(a=1, b=3)",
    "a set of dtypes": "{torch.float16} != {torch.float16, torch.bfloat16}",
    "a set of one of two": "{'a' if torch.rand(()) > 0.5 else 'b'} != {'c'}",
    "an empty dict": "dict() == {} != dict(a=1)",
    "a defaultdict with entries": "collections.defaultdict(int, {'a': 2})['a'] == 2",
    "a defaultdict's copy has its factory": "copy.deepcopy(collections.defaultdict(list))['a'] == []",
    "an iterator's entries are pairs": "dict(each for each in [('a', 1)])['a'] == 1",
}
TYPES = {
    "a named tuple is of its class": "Pair = collections.namedtuple('Pair', 'a b')\nisinstance(Pair(1, 2), Pair)",
    "a named tuple's defaults": "collections.namedtuple('Pair', 'a b', defaults=[5])(1).b == 5",
    "a named tuple is made from a list": "collections.namedtuple('Pair', 'a b')._make([1, 2]).b == 2",
    "a union of types": "isinstance([], list | tuple) and not isinstance(1, list | None)",
    "a list of layers is iterable": "isinstance(nn.ModuleList(), abc.Iterable) and not isinstance(net, abc.Iterable)",
    "a tensor is iterable": "isinstance(x, abc.Iterable) and not isinstance(x, abc.Sequence)",
    "Callable": "isinstance(net, typing.Callable) and not isinstance(1, abc.Callable)",
    "Sized": "isinstance([], abc.Sized) and isinstance({}, abc.Collection) and isinstance(range(2), abc.Sequence)",
    "a deque is no list": "isinstance(deque(), deque) and not isinstance(deque(), (list, tuple))",
    "everything is an object": "isinstance(1, object) and isinstance(net, object)",
    "an abstract base": "class Rows(abc.Sequence):\n    __len__ = __getitem__ = None\nisinstance(Rows(), abc.Sequence)",
    "a defaultdict": "isinstance(collections.defaultdict(list), collections.defaultdict)",
}
CLASSES = {
    "a default is taken when the function is defined": "flag = True\ndef get(own=flag):\n    return own\nflag = False\n"
    "get()",
    "a lambda's default in a loop": "getters = []\nfor at in (1, 2):\n    getters.append(lambda own=at: own)\n"
    "getters[0]() == 1",
    "a class attribute": "flag = True\nclass A:\n    own = flag\nflag = False\nA.own",
    "a method's default": "flag = True\nclass A:\n    def get(self, own=flag):\n        return own\nflag = False\n"
    "A().get()",
    "a ClassVar is no field": "@dataclass\nclass A:\n    kind: typing.ClassVar[int] = 1\n    size: int = 2\n"
    "A(3).size == 3 and A(3).kind == 1",
    "a field outside the constructor": "@dataclass\nclass A:\n    first: int = field(default=1, init=False)\n"
    "    size: int = 2\nA(3).size == 3",
    "a field by keyword only": "@dataclass\nclass A:\n    first: int = field(default=1, kw_only=True)\n"
    "    size: int = 2\nA(3).size == 3 and A(first=4).first == 4",
    "an InitVar": "@dataclass\nclass A:\n    seed: dataclasses.InitVar[int]\n    def __post_init__(self, seed):\n"
    "        self.size = seed + 1\nA(3).size == 4",
    "records are equal by their fields": "@dataclass\nclass A:\n    size: int\nA(1) == A(1) != A(2)",
    "an enum's member by name": "class Kind(enum.Enum):\n    A = 1\nKind['A'] is Kind.A",
    "a record without eq": "@dataclass(eq=False)\nclass A:\n    size: int\nA(1) != A(1)",
    "NotImplemented": "class A:\n    def __eq__(self, other):\n        return NotImplemented\nA() != 1",
    "an own __eq__": "class A:\n    def __eq__(self, other):\n        return other == 'a'\nA() == 'a' and A() != 'b'",
    "a property by keywords": "class A:\n    size = property(fget=lambda self: 2)\nA().size == 2",
    "a property with a deleter": "class A:\n    @property\n    def size(self):\n        return 2\n    @size.deleter\n"
    "    def size(self):\n        pass\nA().size == 2",
    "a copy's stored method": "class A:\n    def __init__(self):\n        self.size, self.get = 1, self.own\n"
    "    def own(self):\n        return self.size\nb = copy.deepcopy(A())\nb.size = 2\nb.get() == 2",
}
MODULES = {
    "a slice keeps its names": "layers = nn.Sequential(net, nn.Tanh(), nn.ReLU())[1:]\n"
    "[name for name, _ in layers.named_children()] == ['1', '2']",
    "an insertion renames": "layers = nn.Sequential(nn.Tanh())\nlayers.insert(0, net)\n"
    "list(layers.state_dict())[0] == '0.weight'",
    "a shared child is listed once": "len(list(nn.Sequential(net, net).children())) == 1",
    "parameters of one level": "[name for name, _ in nn.Sequential(net).named_parameters('', False)] != ['0.weight']"
    " and not any(each is net.weight for each in nn.Sequential(net).parameters(False))",
    "a prefix": "next(net.named_parameters(prefix='net'))[0] == 'net.weight'",
    "a prefix of modules": "[name for name, _ in nn.Sequential(net).named_modules(prefix='a')] == ['a', 'a.0']",
    "a layer that is set again keeps its place": "model = nn.Sequential(net, nn.Tanh())\nmodel[0] = nn.ReLU()\n"
    "isinstance(next(model.children()), nn.ReLU)",
}
CASES = SEQUENCES | SETS_AND_DICTS | TYPES | CLASSES | MODULES


@pytest.mark.parametrize("name", CASES)
def test_the_condition_is_decided(tmp_path, name, without_repairs):
    setup, _, condition = CASES[name].rpartition("\n")
    ending = f"""
        y, z = net(x).exp(), net(x).exp()
        if {condition}:
            y.mul_(2)  # fails
        else:
            z.mul_(2)
        (y + z).sum().backward()
    """
    agree(tmp_path, program(IMPORTS + setup + textwrap.dedent(ending)))


@pytest.mark.parametrize(
    ("items", "test"), [("range(100)", "each in range(5, 100, 5)"), ("itertools.islice(layers, 2, None)", "each")]
)
def test_a_later_pass_is_reached(tmp_path, items, test, without_repairs):
    source = f"""
        import itertools
        layers, y = [nn.Tanh() for _ in range(12)], net(x).exp()
        for each in {items}:
            if {test}:
                y.mul_(2)  # fails
        y.sum().backward()
    """
    agree(tmp_path, program(source))


def test_the_last_item_of_a_loop_that_may_stop_is_one_of_its_own(tmp_path, without_repairs):
    source = """
        states = [x]
        while len(states) < 3 or torch.rand(()) > 0.5:
            states.append(net(states[-1]).tanh())
        states[-1].mul_(2)  # fails
        states[-1].sum().backward()
    """
    agree(tmp_path, program(source))


@pytest.mark.parametrize(("taken", "mark"), [("states[-3]", ""), ("sum(states[-5:])", ""), ("states[0]", "  # fails")])
@pytest.mark.parametrize("around", ["if True:", "for _ in range(len(repr(net))):"])
def test_the_end_of_a_long_list_is_not_its_start(tmp_path, taken, mark, around, without_repairs):
    source = f"""
    {around}
        states = [net(x).exp()]
        for _ in range(100):
            states.append(net(x))
        states[0].mul_(2){mark}
        {taken}.sum().backward()
    """
    agree(tmp_path, program(source))


@pytest.mark.parametrize(
    ("state", "mark"),
    [
        ("{name: each for name, each in model.state_dict().items() if name.startswith('0.')}", ""),
        ("{name: each for name, each in model.state_dict().items() if name.startswith('1.')}", "  # fails"),
    ],
)
def test_only_the_listed_weights_are_loaded(tmp_path, state, mark, without_repairs):
    source = f"""
        model = nn.Sequential(net, nn.Linear(3, 3))
        y = model(x)
        model.load_state_dict({state}, strict=False){mark}
        y.sum().backward()
    """
    agree(tmp_path, program(source))


@pytest.mark.parametrize(("is_persistent", "mark"), [(False, ""), (True, "  # fails")])
def test_only_a_persistent_buffer_is_loaded(tmp_path, is_persistent, mark, without_repairs):
    source = f"""
        net.register_buffer("scale", torch.ones(3), persistent={is_persistent})
        y = net(x) * net.scale
        net.load_state_dict(net.state_dict()){mark}
        y.sum().backward()
    """
    agree(tmp_path, program(source))
