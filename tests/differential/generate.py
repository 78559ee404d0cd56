"""Whole programs: forward computations joined by losses, backward passes and optimizer steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from textwrap import indent

from hypothesis import strategies

from . import statements, training
from . import vocabulary as words
from .scope import Draft, Owner, Scope, Value, fitting
from .statements import body, bracketed, compute, layer, unrecorded_write, write

IMPORTS = {
    "SimpleNamespace": "from types import SimpleNamespace\n",
    "torch": "import torch",
    "nn.": "import torch.nn as nn",
    "F.": "import torch.nn.functional as F",
    "checkpoint(": "from torch.utils.checkpoint import checkpoint",
    "checkpoint_sequential(": "from torch.utils.checkpoint import checkpoint_sequential",
    "prune.": "from torch.nn.utils import prune",
}
CUDA_SPELLINGS = {'"cpu"': '"cuda"', "torch.cpu.": "torch.cuda.", ".numpy()": ".cpu().numpy()"}
WEIGHTS = (
    {
        statements.use_then_write: 26, compute: 14, write: 12, statements.alias: 9, layer: 9, statements.select: 4,
        statements.constant: 3, unrecorded_write: 3, statements.pieces: 3, statements.container: 2, statements.call: 2,
        statements.comprehension: 1, statements.out_write: 1, training.computed_weight: 3, training.second_order: 3,
    },
    {
        statements.whole_module: 2, statements.branch: 5, statements.loop: 5, statements.grad_mode: 3,
        statements.iteration: 1, training.autocast: 4,
    },
    {statements.helper: 6, statements.module: 4, statements.custom_function: 1, training.checkpoint: 6},
)  # fmt: skip
STATEMENTS = tuple([statement for statement, weight in each.items() for _ in range(weight)] for each in WEIGHTS)


def programs() -> strategies.SearchStrategy[str]:
    """The Hypothesis strategy for a program's source text."""
    return strategies.randoms(use_true_random=False).map(program)


def draw(count: int, seed: int) -> list[str]:
    """`count` distinct programs. A smaller count gives a prefix of a larger one. Needs no torch."""
    return list(itertools.islice(distinct(seed), count))


def distinct(seed: int) -> Iterator[str]:
    # Hypothesis favours near-duplicates and edge cases, which would skew a rate, so rates use plain random choices.
    random, seen = Random(seed), set()
    while True:
        if (source := program(random)) not in seen:
            seen.add(source)
            yield source


def program(random: Random) -> str:
    owner = Owner("")
    scope = Scope(Draft(random, random.choice([0.0, 0.0, 0.1, 0.3]), STATEMENTS), owner)
    flags = {scope.name("flag"): scope.chance(0.5) for _ in range(2)}
    size = random.randint(1, 3)
    scope.conditions = [*flags.items(), ("depth > 1", size > 1), ("flag1 and flag2", all(flags.values()))]
    scope.bind(Value("torch.randn(4, 4)", "M"))
    made = random.choice(["torch.randn(4, 4, requires_grad=True)", "nn.Parameter(torch.randn(4, 4))"])
    made = "torch.rand(4, 4).requires_grad_()" if scope.chance(0.2) else made
    scope.bind(Value(made, "M", grad=True, restricted=True, leaf=True), "weight")
    head, scope.lines = scope.lines, []
    optimizers = random.choice([single_pass] * 5 + [training_loop] * 3 + [two_losses] * 2)(scope)
    shown = dict.fromkeys(value.text for value in scope.values[-3:])
    scope.emit(f"print({', '.join(f'{text}.sum().item()' for text in shown)})")

    steps = "\n".join(scope.lines)
    settings = [f"{name} = {value}" for name, value in {**flags, "depth": size}.items() if name in steps]
    main = "\n".join(["torch.manual_seed(0)", *settings, *head, *owner.lines, *built(scope, optimizers), steps])
    if (style := random.random()) < 0.2:
        main = f'def main():\n{indent(main, "    ")}\n\n\nif __name__ == "__main__":\n    main()'
    elif style < 0.4:
        main = f'if __name__ == "__main__":\n{indent(main, "    ")}'
    text = "\n\n\n".join([*scope.draft.definitions, main])
    return "\n".join(line for mark, line in IMPORTS.items() if mark in text) + f"\n\n\n{text}\n"


def built(scope: Scope, optimizers: list[str]) -> Iterator[str]:
    """Share the parameters among the optimizers. Each holds `weight` or a spare, as an empty one is an error."""
    assert scope.owner
    for number, name in enumerate(optimizers):
        modules = scope.owner.modules[number :: len(optimizers)]
        parts = ["weight" if number == 0 else "nn.Parameter(torch.zeros(1))"] + [f"*{m}.parameters()" for m in modules]
        parameters = f"[{', '.join(parts)}]"
        if modules and modules[0].startswith("layer") and scope.chance(0.5):
            parameters = " + ".join(f"list({m}.parameters())" for m in modules)
            parameters = f"{modules[0]}.parameters()" if len(modules) == 1 else parameters
        yield f"{name} = torch.optim.{scope.random.choice(words.OPTIMIZERS).format(parameters)}"


def forward(scope: Scope, fewest: int, most: int) -> Value:
    """Some statements, then a loss."""
    scope.random.choice([compute, layer])(scope)
    body(scope, fewest, most)
    terms = []
    for number in range(scope.random.randint(1, 3)):
        main = scope.find("MVHBSP", lambda v: v.grad) if number == 0 else scope.operand()
        main = main or Value("weight", "M", grad=True)
        terms.append(bracketed(scope.apply(scope.random.choice(fitting(words.LOSSES, main.kind)), main)).text)
    loss = scope.name("loss")
    if scope.chance(0.2):
        scope.emit("\n".join([f"{loss} = {terms[0]}", *(f"{loss} += {term}" for term in terms[1:])]))
    else:
        scope.emit(f"{loss} = {' + '.join(terms)}")
    if scope.chance(0.25):
        scope.random.choice([write, write, unrecorded_write])(scope)
    return Value(loss, "S", grad=True)


def backward(scope: Scope, loss: Value, retain: float) -> None:
    keywords = "retain_graph=True" if scope.chance(retain) else ""
    more = keywords and f", {keywords}"
    forms = [f"{loss.text}.backward({keywords})"] * 16 + [
        f"({loss.text} / 2).backward({keywords})",
        f"torch.autograd.backward({loss.text}{more})",
        f"{loss.text}.backward(inputs=[weight]{more})",
        f"{scope.name('grads')} = torch.autograd.grad({loss.text}, weight, allow_unused=True{more})",
    ]
    scope.emit(scope.random.choice(forms[:-2] if scope.draft.is_reentrant else forms))
    if not keywords:
        spend(scope)


def spend(scope: Scope) -> None:
    for value in scope.values:
        value.spent |= value.grad and not value.leaf


def update(scope: Scope, optimizer: str) -> None:
    """A step, by the optimizer or by hand."""
    if scope.chance(0.1):
        scope.emit("nn.utils.clip_grad_norm_([weight], 1.0)")
    by_hand = [
        "with torch.no_grad():\n    weight -= 0.01 * weight.grad",
        "with torch.no_grad():\n    weight.sub_(weight.grad, alpha=0.01)",
        "weight.data.add_(weight.grad.sign(), alpha=-0.1)",
        "weight.data -= 0.1 * weight.grad.sign()",
        "weight -= 0.01 * weight.grad",
    ]
    if scope.chance(0.1):
        scope.emit("weight.pow(2).mean().backward()")  # weight decay, so that there certainly is a gradient
        scope.emit(scope.random.choice(by_hand))
    else:
        scope.emit(f"{optimizer}.step()")


def single_pass(scope: Scope) -> list[str]:
    loss = forward(scope, 2, 7)
    if not scope.draft.is_reentrant and scope.chance(0.1):
        scope.emit(f"(slope,) = torch.autograd.grad({loss.text} + weight.pow(2).sum(), weight, create_graph=True)")
        scope.emit(f"{loss.text} = {loss.text} + 0.01 * slope.pow(2).mean()")
        body(scope, 0, 1)
    backward(scope, loss, retain=0.1)
    if scope.chance(0.2):
        write(scope)
    if scope.chance(0.08):
        backward(scope, loss, retain=0)
    return []


def training_loop(scope: Scope) -> list[str]:
    body(scope, 0, 2)
    spend(scope)
    state = scope.bind(Value("torch.zeros(4, 4)", "M"), "hidden") if scope.chance(0.35) else None
    count, clears_first = scope.random.choice([2, 2, 3, 5]), scope.chance(0.6)
    clear = scope.random.choice(["optimizer.zero_grad()"] * 4 + ["optimizer.zero_grad(set_to_none=False)"])
    header = scope.random.choice([f"for step in range({count}):", f"for data in torch.randn({count}, 4, 4):"])
    tests = [("step > 0", None), ("step % 2 == 0", None)] if "step" in header else []
    with scope.block(header, conditions=scope.conditions + tests) as inner:
        inner = replace(inner, depth=0)
        if "data" in header:
            inner.add(Value("data", "M", restricted=True))
        if clears_first:
            inner.emit(clear)
        if state:
            layer(inner)
            inner.emit(f"hidden = torch.tanh({inner.operand('M').text} {inner.random.choice('+@')} hidden)")
            inner.touch(state)
        backward(inner, forward(inner, 1, 4), retain=0.2)
        update(inner, "optimizer")
        if not clears_first:
            inner.emit(clear)
        if state and inner.chance(0.7):
            inner.emit(inner.random.choice(["hidden = hidden.detach()"] * 3 + ["hidden = hidden.data"]))
        if inner.chance(0.2):
            unrecorded_write(inner)
    return ["optimizer"]


def two_losses(scope: Scope) -> list[str]:
    """Two forwards, two backwards and up to two steps, in any order that puts each loss's own three in sequence."""
    optimizers = ["optimizer1", "optimizer2"] if scope.chance(0.7) else []
    order = [0, 1] * (3 if optimizers else 2)
    scope.random.shuffle(order)
    losses: dict[int, Value] = {}
    done = set()
    for which in order:
        if which not in losses:
            losses[which] = forward(scope, 0, 2)
            if scope.chance(0.4):
                scope.bind(replace(main := scope.operand("M"), text=f"{main.text}.detach()", grad=False, leaf=False))
                spend(scope)
        elif which not in done:
            if optimizers and scope.chance(0.6):
                scope.emit(f"{optimizers[which]}.zero_grad()")
            backward(scope, losses[which], retain=0.1 if done else 0.6)
            done.add(which)
        else:
            update(scope, optimizers[which])
    return optimizers


def on_cuda(source: str) -> str:
    """The same program with all its tensors on a GPU."""
    for on_cpu, on_gpu in CUDA_SPELLINGS.items():
        source = source.replace(on_cpu, on_gpu)
    return source.replace("\n\n\n", '\n\ntorch.set_default_device("cuda")\n\n\n', 1)
