"""Code that gradlint cannot read. Under torch, `kit` is a package of plain layers."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest

from gradlint.interpret.run import Frame
from tests.torch_api.snippets import HEAD, assert_agreement, assert_reported, each, verdict_of_last_write


@pytest.fixture(autouse=True)
def kit(monkeypatch):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Twin(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, x):
            return self.left(x), self.right(x)

    class Policy(Twin):
        def forward(self, x):
            return self.left(x), self.left(x).argmax(1)

    class Speaker(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(4, 4).requires_grad_(False)

        def get_input_embeddings(self):
            return self.table

        def enable_input_require_grads(self):
            self.get_input_embeddings().register_forward_hook(lambda _, __, result: result.requires_grad_())

    class World:
        state = torch.zeros(4)

        def observe(self, action):
            return action + 1

        def advance(self):
            self.state = self.state + 1

    package = SimpleNamespace(
        World=World,
        Layer=lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)),
        Block=lambda: nn.Sequential(nn.Linear(4, 4), nn.ReLU()),
        Dense=lambda: nn.Linear(4, 4),
        frozen=lambda: nn.Linear(4, 4).requires_grad_(False),
        freeze=lambda model: model.requires_grad_(False),
        optimizer=lambda model: torch.optim.SGD(model.parameters(), 0.1),
        Lion=torch.optim.SGD,
        Lookahead=lambda inner: SimpleNamespace(step=inner.step, zero_grad=inner.zero_grad),
        Schedule=lambda inner: SimpleNamespace(step=lambda: None),
        scaled=lambda loss, _: nullcontext(loss * 2),
        Twin=Twin,
        Policy=Policy,
        rivals=lambda x: (x.sin().sum(), nn.Linear(4, 4)(x.detach()).sum()),
        Speaker=Speaker,
        limits=(torch.full((4,), 2.0), torch.ones(4)),
        settings=lambda: SimpleNamespace(weight=0.5, buffer=lambda example: SimpleNamespace(draw=example.clone)),
        dtype=lambda: torch.float32,
        widen=lambda model: model.float(),
        look_at=lambda model: None,
        unfreeze=lambda model: model.requires_grad_(True),
        solve=lambda function, x: function(x),
        wrap=nn.Sequential,
        tool=lambda: SimpleNamespace(
            eval=torch.sin, backward=torch.sin, get=torch.randn, gain=torch.ones(4, requires_grad=True)
        ),
        Tokenizer=lambda: lambda text, return_tensors: {"mask": torch.ones(4, 4)},
        make=lambda y, _: SimpleNamespace(total=y.sum),
    )
    monkeypatch.setitem(sys.modules, "kit", package)


@each(
    result_of_a_layer_is_a_tensor="""
        import kit
        y = kit.Layer()(w)
        z = y * y
        y *= 2  # GL101
        z.sum().backward()
    """,
    items_of_a_result_are_apart="""
        import kit
        both = kit.Twin()(w)
        first, second = both[0], both[1]
        z = first * first
        second *= 2
        z.sum().backward()
    """,
    weight_of_a_layer="""
        import kit
        layer = kit.Dense()
        layer.weight[:, :] = c  # GL201
    """,
    weight_of_a_frozen_layer="""
        import kit
        layer, other = kit.Dense(), kit.Dense()
        layer.requires_grad_(False)
        kit.freeze(other)
        layer.weight.copy_(c)
        other.weight.copy_(c)
    """,
    weight_that_is_a_setting="""
        import kit
        x = w + 1
        y = x * kit.settings().weight
        x += 1
        y.sum().backward()
    """,
    layer_inside_own_module="""
        import kit
        critic = nn.Sequential(kit.Layer())
        optimizer = torch.optim.SGD(critic.parameters(), 0.1)
        loss = critic(w).sum()
        critic(c).sum().backward()
        optimizer.step()  # GL102
        loss.backward()
    """,
    outputs_need_not_share_weights="""
        import kit
        model = kit.Twin()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        left, right = model(c)
        left.sum().backward()
        optimizer.step()
        right.sum().backward()
    """,
    outputs_need_not_share_an_input="""
        import kit
        own, other = kit.rivals(w.exp())
        other.backward()
        own.backward()
    """,
    an_input_that_is_also_used_directly="""
        import kit
        features = w.exp()
        own, other = kit.rivals(features)
        own.backward()
        (other + features.sum()).backward()  # GL103
    """,
    model_with_its_own_optimizer_is_trained="""
        import kit
        maker, judge = kit.Layer(), kit.Layer()
        one, other = kit.optimizer(maker), kit.optimizer(judge)
        fake = maker(c)
        other.zero_grad()
        judge(fake).sum().backward()
        other.step()
        one.zero_grad()
        judge(fake).sum().backward()  # GL103
        one.step()
    """,
    shared_trunk_may_be_frozen="""
        import kit
        trunk, left, right = kit.frozen(), kit.Layer(), kit.Layer()
        one, other = kit.optimizer(left), kit.optimizer(right)
        features = trunk(c)
        one.zero_grad()
        left(features).sum().backward()
        one.step()
        other.zero_grad()
        right(features).sum().backward()
        other.step()
    """,
    arithmetic_is_fresh_memory="""
        import kit
        def scaled(x):
            high, low = kit.limits
            span = high - low
            span[kit.limits[0] > 9] = 1.0
            return x / span.type_as(x)
        (scaled(w) + scaled(w)).sum().backward()
    """,
    embeddings_made_leaves="""
        import kit
        model = kit.Speaker()
        model.enable_input_require_grads()
        tokens = model.get_input_embeddings()(torch.arange(4))
        tokens[0] = w[0]  # GL201
    """,
    own_embedding_that_is_trained="""
        import kit
        class Model(kit.Speaker):
            def __init__(self):
                super().__init__()
                self.own = nn.Embedding(4, 4)
            def get_input_embeddings(self):
                return self.own
            def forward(self, ids):
                tokens = self.own(ids)
                tokens[0] = w[0]
                return tokens
        model = Model()
        model.enable_input_require_grads()
        model(torch.arange(4)).sum().backward()
    """,
    batch_of_a_loader="""
        for batch in torch.utils.data.DataLoader(c, batch_size=4):
            loss = (batch * w).sum()
            batch /= 2  # GL101
            loss.backward()
    """,
)
def test_torch_agrees(source):
    assert_agreement(source)


@each(
    other_framework="if torch.__version__ == 'parrots': w += 1",
    old_release="if torch.__version__ < '1.10' or torch.__version__.startswith('0.4'): w += 1",
    parsed="from packaging import version\nif version.parse(torch.__version__) < version.parse('1.9'): w += 1",
    some_releases="if torch.__version__ >= (2, 4): w += 1  # GL201",
    tracing="if torch.jit.is_tracing() or torch.jit.is_scripting(): w += 1",
)
def test_tests_of_the_release_and_the_mode(source):
    assert_agreement(source)


@each(
    broadcast="rows, _ = torch.broadcast_tensors(torch.zeros(1, 4), c)\nrows += 1  # GL203",
    not_broadcast="_, whole = torch.broadcast_tensors(torch.zeros(1, 4), c)\nwhole += 1",
    tree="""
        from torch.utils._pytree import tree_map
        parts = {"gate": [w.tanh()], "count": (w + 1,)}
        tree_map(lambda each: each.mul_(2), parts)  # GL101
        parts["gate"][0].sum().backward()
    """,
    other_branch_of_a_composite="""
        h = c @ torch.randn(4, 4, requires_grad=True)
        similarity = F.cosine_similarity(h, w)
        h.mul_(2)
        torch.autograd.grad(similarity.sum(), w)
    """,
    own_branch_of_a_composite="""
        h = c @ w
        similarity = F.cosine_similarity(h, torch.randn(4, 4, requires_grad=True))
        h.mul_(2)  # GL101
        torch.autograd.grad(similarity.sum(), w)
    """,
)
def test_functions_of_several_tensors(source):
    assert_agreement(source)


@each(
    transposed_in_place="h = (w + 1).t_()\nloss = h.abs().sum()\nh.reshape(2, 8).neg_()\nloss.backward()",
    not_transposed="h = w + 1\nloss = h.abs().sum()\nh.reshape(2, 8).neg_()  # GL101\nloss.backward()",
    bias_under_autocast="""
        with torch.autocast("cpu"):
            h = torch.addmm(w, c, c)
        for _ in range(2):
            F.l1_loss(h, c).backward()
    """,
)
def test_what_is_copied_or_not_kept(source):
    assert_agreement(source)


@each(
    same_nested_output="""
        def update(model, optimizer, batch):
            for _ in range(3):
                out = model(batch)
                optimizer.zero_grad()
                out.heads.entropy.mean().backward(retain_graph=True)
                optimizer.step()  # GL102
                (out.logits * out.heads.entropy).mean().backward()
    """,
    other_nested_output="""
        def update(model, optimizer, batch):
            for _ in range(3):
                out = model(batch)
                optimizer.zero_grad()
                out.heads.entropy.mean().backward(retain_graph=True)
                optimizer.step()
                (out.logits * out.heads.edges).mean().backward()
    """,
)
def test_the_outputs_of_an_unknown_model_need_not_share_a_layer(source):
    assert_reported(source)


@each(
    share="""
        import heapq
        from types import SimpleNamespace
        for chosen in heapq.merge([SimpleNamespace(weight=w, samples=7)]):
            share = chosen.samples / 10
        for _ in range(2):
            (w * share).sum().backward()
    """,
    tensor="""
        import heapq
        from types import SimpleNamespace
        for chosen in heapq.merge([SimpleNamespace(weight=w, samples=7)]):
            share = torch.div(chosen.weight, 10)
        for _ in range(2):
            (w * share).sum().backward()  # GL103
    """,
)
def test_arithmetic_on_what_may_be_a_number_keeps_no_graph(source):
    assert_agreement(source)


LOSSES = """
import os
losses = {{"fit": w.sin().sum()}}
for _ in range(2):
    {}
    total = 0
    for name in {}:
        if name in losses:
            total = total + losses[name] * 2
    losses["total"] = total
    total.backward(){}
"""
FRESH, UNKNOWN_NAMES = 'losses["fit"] = w.sin().sum()', 'os.getenv("FIRST", "fit"), os.getenv("SECOND")'


@each(
    kept_for_a_log=LOSSES.format(FRESH, UNKNOWN_NAMES, ""),
    named=LOSSES.format(FRESH, '"fit", "total"', "  # GL103"),
    all_are_spent=LOSSES.format("pass", UNKNOWN_NAMES, "  # GL103"),
)
def test_an_unknown_key_need_not_name_the_entry_that_is_spent(source):
    assert_agreement(source)


ADVERSARIES = """
import kit
maker, judge, idle = nn.Linear(4, 4), {judge}, nn.Linear(4, 4)
optimizer = {optimizer}
fake = maker(c)
own, other = judge(fake.detach()).sum(), {score}.sum()
optimizer.zero_grad()
{backward}
{step}.step(){mark}
other.backward()
"""


def adversaries(**changes):
    usual = {
        "judge": "nn.Linear(4, 4)",
        "optimizer": "torch.optim.SGD(judge.parameters())",
        "score": "judge(fake)",
        "backward": "own.backward()",
        "step": "optimizer",
        "mark": "  # GL102",
    }
    return ADVERSARIES.format(**usual | changes)


@each(
    given_the_weights=adversaries(optimizer="kit.Lion(judge.parameters(), lr=kit.settings().weight)"),
    given_groups=adversaries(optimizer="kit.Lion([{'params': judge.parameters()}])"),
    given_other_weights=adversaries(optimizer="kit.Lion(idle.parameters())", mark=""),
    around_a_known_one=adversaries(optimizer="kit.Lookahead(torch.optim.SGD(judge.parameters()))"),
    around_an_unknown_one=adversaries(optimizer="kit.Lookahead(kit.Lion(judge.parameters()))"),
    scheduler=adversaries(step="kit.Schedule(optimizer)", mark=""),
    before_any_gradient=adversaries(
        optimizer="kit.Lion(judge.parameters())", backward="own.backward(); optimizer.zero_grad()", mark=""
    ),
)
def test_an_unknown_optimizer_owns_what_it_is_made_from(source):
    assert_agreement(source)


@each(
    least_of_two=adversaries(judge="kit.Layer()", score="(-torch.min(judge(fake), judge(fake * 2)))"),
    out_of_a_context=adversaries(backward="with kit.scaled(own, optimizer) as scaled: scaled.backward()"),
)
def test_an_unknown_keeps_its_graph(source):
    assert_agreement(source)


BORROWER = """
import kit
class Judge(nn.Module):
    def __init__(self):
        super().__init__()
        whole, self.own = kit.Twin(), nn.Parameter(c.clone())
        {}
    def forward(self, x):
        return self.part(x)
"""


@each(
    called=BORROWER.format("self.part = whole.left; self.part(c)") + adversaries(judge="Judge()"),
    frozen_with_the_whole=BORROWER.format("self.part = whole.requires_grad_(False).left; self.part(c)")
    + adversaries(judge="Judge()", backward="(own + judge.own.sum()).backward()", mark=""),
)
def test_a_part_of_an_unknown_model_has_weights(source):
    assert_agreement(source)


@each(
    write="import kit\ny = w.exp()\nmade = kit.make(y, w)\ny += 1  # GL101\nmade.total().backward()",
    step="""
        import kit
        net = nn.Linear(4, 4)
        optimizer, made = torch.optim.SGD(net.parameters()), kit.make(net(w), w)
        for _ in range(3):
            made.total().backward(retain_graph=True)
            optimizer.step()  # GL102
    """,
    buffer_of_a_class_that_is_handed_in="""
        import kit
        def learn(make):
            buffer = make(example=c)
            batch = buffer.draw()
            for _ in range(2):
                (batch * w).sum().backward()
        learn(kit.settings().buffer)
    """,
)
def test_a_method_of_an_unknown_object_hands_on_a_live_graph(source):
    assert_agreement(source)


@pytest.mark.parametrize(("reused", "mark"), [("1", ""), ("0", "  # GL103")])
def test_another_output_of_a_spent_call_may_have_no_graph(reused, mark):
    assert_agreement(f"""{HEAD}import kit
policy = kit.Policy()
optimizer, drawn = kit.optimizer(policy), policy(c)
drawn[0].sum().backward()
for _ in range(3):
    (policy(c)[0] * drawn[{reused}]).sum().backward(){mark}
    optimizer.step()
    optimizer.zero_grad()
""")


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@pytest.mark.parametrize(("row", "mark"), [("np.zeros(4)", ""), ("np.array([0.5, 1.5])", ""), ("0.5", "  # GL201")])
def test_a_tensor_of_arrays_has_their_rank(row, mark):
    made = f"import numpy as np\na = torch.tensor([{row}, {row}], requires_grad=True)"
    assert_agreement(f"{HEAD}{made}\nif a.dim() < 2:\n    a.unsqueeze_(0){mark}")


def test_a_function_that_serves_as_a_key_is_not_spelt_out():
    source = (
        HEAD
        + """\
import kit, numpy as np
flat = np.fliplr(c.numpy())
def launch(x):
    return kit.jit()[lambda meta: x]
launch(w)(w)
w.mul_(2)  # GL201
"""
    )
    with mock.patch.object(Frame, "__repr__", side_effect=AssertionError):
        assert_reported(source)


def test_a_reentrant_checkpoint_detaches_what_an_unknown_layer_gave():
    steps = "x = checkpoint(kit.Dense(), x, use_reentrant=True)\n" * 2
    assert_agreement(f"{HEAD}import kit\nx = w.sin()\n{steps}x.sum().backward()")


@each(
    a_copy_is_trained_after_a_look="""
        import copy, kit
        model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        kit.look_at(model)
        y = copy.deepcopy(model)(c)
        y += 1  # GL101
        y.sum().backward()
    """,
    a_weight_that_may_be_frozen_stays_a_leaf="""
        import kit
        teacher = nn.Linear(4, 4)
        kit.solve(lambda model: model.requires_grad_(False), teacher)
        teacher.weight.mul_(0.5)
        for _ in range(3):
            (teacher(w) - c).sum().backward()
    """,
    a_function_freezes="""
        import kit
        model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        kit.freeze(model)
        y = model(c)
        y /= 2
        (y * w).sum().backward()
    """,
    an_assignment_freezes="import kit\nlayer = kit.Dense()\nlayer.weight.requires_grad = False\nlayer.weight.copy_(c)",
    a_weight_was_read_before="""
        import kit
        layer = kit.Dense()
        torch.norm(layer.weight)
        layer.requires_grad_(False).weight.copy_(c)
    """,
    its_parts_are_frozen="""
        import kit
        teacher = kit.Twin()
        teacher.left.requires_grad_(False)
        teacher.right.requires_grad_(False)
        for _ in range(3):
            teacher(w)[0].sum().backward()
            for weight in teacher.parameters():
                weight.mul_(0.99)
    """,
    its_children_are_frozen="""
        import kit
        teacher = kit.Layer()
        for child in teacher.children():
            for weight in child.parameters():
                weight.requires_grad = False
        y = teacher(c).tanh()
        y += 1
        (y * w).sum().backward()
    """,
    its_named_children_are_frozen="""
        import kit
        teacher = kit.Layer()
        optimizer = torch.optim.SGD(teacher.parameters(), 0.1)
        for _, child in teacher.named_children():
            child.requires_grad_(False)
        target = teacher(c)
        for _ in range(3):
            (target * w).sum().backward()
    """,
    some_of_its_children_are_frozen="""
        import kit
        model = kit.Layer()
        for name, child in model.named_children():
            if name == "0":
                child.requires_grad_(False)
        for child in list(model.children())[:1]:
            child.requires_grad_(False)
        y = model(c).tanh()
        y += 1  # GL101
        y.sum().backward()
    """,
    its_first_child_is_frozen="""
        import kit
        model = kit.Layer()
        for child in model.children():
            child.requires_grad_(False)
            break
        y = model(c).exp()
        y *= 2  # GL101
        y.sum().backward()
    """,
    its_children_have_weights_of_their_own="""
        import kit
        y = c
        for layer in kit.Layer().children():
            with torch.no_grad():
                for weight in layer.parameters():
                    weight.clamp_(-1, 1)
            y = layer(y)
        y.sum().backward()
    """,
    a_copy_is_frozen_too="""
        import copy, kit
        teacher = copy.deepcopy(kit.Layer().requires_grad_(False))
        teacher(w).sum().backward()
        for weight in teacher.parameters():
            weight.mul_(0.99)
    """,
)
def test_what_unknown_code_freezes(source):
    assert_agreement(source)


@each(
    get_draws_anew="""
        import kit
        buffer, loss = kit.tool(), 0
        for _ in range(3):
            loss = loss + (w @ buffer.get(4).div_(2)).sum()
        loss.backward()
    """,
    backward_is_an_inverse="import kit\ny = w.tanh()\nz = kit.tool().backward(y)\n(y + z).sum().backward()",
)
def test_a_method_only_has_a_known_name(source):
    assert_agreement(source)


@each(
    a_method_may_replace_it="""
        import kit
        world, loss = kit.World(), 0
        for _ in range(3):
            loss = loss + (w @ world.state.clamp_(-1, 1)).sum()
            world.advance()
        loss.backward()
    """,
    an_inherited_method_is_no_model="""
        import kit
        class Maze(kit.World):
            pass
        returns = Maze().observe(c.clone()) * c
        c.zero_()
        (w.sum() - returns).sum().backward()
    """,
    else_it_is_the_same="""
        import kit
        world, loss = kit.World(), 0
        for _ in range(3):
            loss = loss + (w @ world.state.clamp_(-1, 1)).sum()  # GL101
        loss.backward()
    """,
)
def test_an_attribute_of_an_unknown_object(source):
    assert_agreement(source)


@pytest.mark.parametrize(
    "body",
    [
        "layer = nn.Linear(4, 4)\ny = kit.wrap(layer)(w)\nlayer.weight.detach().mul_(2)",
        "y = kit.solve(nn.Linear(4, 4), c).sigmoid()\ny *= 2",
        "y = kit.solve(lambda x: x * c, w)\nc *= 2",
        "layer = nn.BatchNorm1d(4).eval()\ny = kit.wrap(layer)(w)\nlayer.running_var.mul_(2)",
        "layer = nn.Linear(4, 4).requires_grad_(False)\nkit.unfreeze(layer)\ny = layer(c).relu()\ny += 1",
        "x = w * 2\ny = kit.tool().eval(x)\nx += 1",
        "y = torch.zeros(4)\ny += kit.tool().gain\ny = y.exp()\ny *= 2",
        "y = (kit.tool().gain * c).chunk(2)[0]\ny *= 2",
        "y = torch.zeros(4)\ntorch.mul(kit.tool().gain, 2, out=y)",
    ],
)
def test_what_unknown_code_may_break_is_not_called_safe(body):
    source = f"{HEAD}import kit\n{body}\ny.sum().backward()"
    with pytest.raises(RuntimeError, match=r"inplace|out="):
        exec(source, {})
    assert verdict_of_last_write(source) == "undecided"


@pytest.mark.parametrize(
    "made",
    [
        "net.to(kit.dtype())(c)",
        "net.to(dtype=kit.dtype())(c)",
        "net.to(torch.float32 if kit.dtype() else torch.bfloat16)(c)",
        "(kit.widen(net), net(c))[1]",
        "w.bfloat16().to(kit.dtype())",
        "w.bfloat16().type(kit.dtype())",
        "w.bfloat16().to(torch.relu(c).dtype)",
    ],
)
def test_a_cast_is_no_proven_copy_after_one_that_is_not_known(made):
    body = f"net, c = nn.Linear(4, 4).bfloat16(), kit.tool().get(4)\ny = {made}.tanh().float()\ny += 1"
    test_what_unknown_code_may_break_is_not_called_safe(body)


def test_a_move_to_a_device_leaves_a_cast_a_copy():
    source = f"{HEAD}y = w.bfloat16().to(torch.device('cpu')).tanh().float()\ny += 1\ny.sum().backward()"
    assert_agreement(source)
    assert verdict_of_last_write(source) == "safe"


@pytest.mark.parametrize("text", ["w.argmax(1)", "kit.Twin()(w)"])
def test_a_tokenizer_is_no_model(text):
    made = f"kit.Tokenizer()({text}, return_tensors='pt')['mask']"
    source = f"{HEAD}import kit\nfor row in {made} * c:\n    row += 1\n(row * w).sum().backward()"
    assert_agreement(source)
    assert verdict_of_last_write(source) == "undecided"


REPLAY = """\
import kit
x = {}
penalty = (x * x).sum() + (w * c).sum()
for {}:
    if isinstance(part, nn.Linear):
        x = F.linear(x, part.weight)
    elif isinstance(part, nn.ReLU):
        {}
(x.sum() + penalty).backward()
"""


@pytest.mark.parametrize("start", ["w * 2", "w"])
@pytest.mark.parametrize(
    "loop",
    [
        "part in kit.Block().children()",
        "_, part in kit.Block().named_modules()",
        "part in (kit.Block() if kit.dtype() else nn.Sequential(nn.Linear(4, 4))).children()",
    ],
)
def test_no_finding_rests_on_the_order_of_unknown_layers(start, loop):
    source = HEAD + REPLAY.format(start, loop, "x = F.relu(x, inplace=True)")
    assert_agreement(source)
    assert verdict_of_last_write(source) == "undecided"


@pytest.mark.parametrize("step", ["x = x.relu().mul_(2)  # GL101", "c *= 2  # GL101"])
def test_what_an_unknown_layer_breaks_in_any_place_is_reported(step):
    assert_agreement(HEAD + REPLAY.format("w * 2", "part in kit.Block().children()", step))


@each(
    skip="""
        import kit
        x, skip = w * 2, w * 3
        for name, part in kit.Block().named_modules():
            if name == "":
                skip = x
            elif name == "0":
                x = F.linear(x, part.weight)
            else:
                skip = skip.sin()
                x += skip
        x.sum().backward()
    """
)
def test_nor_does_one_rest_on_an_alias_that_an_unknown_layer_has_left(source):
    assert_agreement(source)


def test_a_write_that_is_spared_for_the_order_is_not_called_safe():
    source = HEAD + REPLAY.format("w * 2", "part in kit.Block().children()", "x = x.sin() + x.mul_(2)")
    with pytest.raises(RuntimeError, match="inplace"):
        exec(source, {})
    assert verdict_of_last_write(source) == "undecided"
