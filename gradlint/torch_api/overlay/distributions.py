"""`torch.distributions`. The common ones are spelt out, so that they save what the real ones do."""

from __future__ import annotations

import functools
import sys
from collections.abc import Container

from gradlint.autograd import forward, strides
from gradlint.interpret import calls, containers, operators
from gradlint.interpret.models import builtins
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, Class, Const, Descriptor, Instance, Keywords, Unknown, Value
from gradlint.model.guards import ALWAYS
from gradlint.torch_api import arguments as read
from gradlint.torch_api import arithmetic, tensors
from gradlint.torch_api.overlay import factories, modules, views
from gradlint.torch_api.session import session

DISCRETE = ("Categorical", "OneHotCategorical")
NAMES = (
    *DISCRETE, "Bernoulli", "Beta", "Binomial", "Cauchy", "Dirichlet", "Exponential", "Gamma", "Gumbel", "Independent",
    "Laplace", "LogNormal", "MixtureSameFamily", "Multinomial", "MultivariateNormal", "Normal", "Poisson",
    "RelaxedBernoulli", "RelaxedOneHotCategorical", "StudentT", "TransformedDistribution", "Uniform",
)  # fmt: skip
KEEP_SAMPLE = ("Beta", "Dirichlet", "LogNormal", "RelaxedOneHotCategorical")
KEEP_RESULT = ("ExpTransform", "TanhTransform")
PARAMETERS = "<parameters>"
NORMALISED = "<normalised>"
SPREAD = "<spread>"
LOCATED = ("Cauchy", "Gumbel", "Laplace", "MultivariateNormal", "Normal")
"""Their first parameter only shifts them."""


def _parameters(distribution: Instance) -> list[Value]:
    """A program may assign to the `loc` and the `scale` of a normal distribution."""
    own = distribution.attributes
    return [own["loc"], own["scale"]] if own.keys() >= {SPREAD, "loc", "scale"} else [own.get(PARAMETERS, NONE)]


def _spread(distribution: Instance) -> list[Value]:
    """Those on which its entropy and its variance depend."""
    own = distribution.attributes
    return [own.get("scale") or own[SPREAD]] if SPREAD in own else _parameters(distribution)


def _base(run: Run, distribution: Instance) -> Value:
    """Of an `Independent`."""
    return builtins.first(containers.exact(run, distribution.attributes.get(PARAMETERS)) or [])


def _initialize(name: str, run: Run, distribution: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    given = [*arguments, *keywords.values()]
    if name in DISCRETE:
        probs, logits = calls.named(arguments, keywords, "probs", "logits")
        if probs is not None and read.given(probs):
            total = calls.call_method(run, probs, "sum", [], {"dim": Const(-1)})
            given = [operators.binary(run, "/", probs, total)]
            distribution.attributes.update(probs=given[0])
        elif logits is not None:
            total = calls.call_method(run, logits, "logsumexp", [], {"dim": Const(-1)})
            given = [operators.binary(run, "-", logits, total)]
            probs = calls.call_method(run, given[0], "softmax", [Const(-1)], {})
            distribution.attributes.update(logits=given[0], probs=probs)
        distribution.attributes[NORMALISED] = given[0] if given else NONE
    elif name == "Normal":
        loc, scale = (value or NONE for value in calls.named(arguments, keywords, "loc", "scale"))
        sizes = {each.layout.sizes if (each := tensors.peek(run, it)) else None for it in (loc, scale)}
        if len(sizes) == 2 and None not in sizes:
            loc, scale = containers.exact(run, views.broadcast_tensors(run, [loc, scale], {})) or (loc, scale)
        distribution.attributes.update(loc=loc, mean=loc, scale=scale, stddev=scale)
    if name in LOCATED:
        others = [*arguments[1:], *(value for key, value in keywords.items() if key != "loc")]
        distribution.attributes[SPREAD] = calls.gathered(run, others)
    distribution.attributes[PARAMETERS] = calls.gathered(run, given)
    return NONE


def _sample(name: str, run: Run, distribution: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    source = next((tensor for _, tensor in tensors.inside(run, _parameters(distribution))), None)
    is_single = not (arguments or keywords)
    sizes = source.layout.sizes if source and is_single and name in ("Categorical", "Normal") else None
    if name == "Categorical":
        return factories.make(run, "sample", strides.Layout(sizes and sizes[:-1]), "int", {})
    return factories.make(run, "sample", strides.Layout(sizes), "float", {})


def _log_prob(name: str, run: Run, distribution: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    value, own = builtins.sole(arguments, keywords), distribution.attributes
    sources = [*_parameters(distribution), value]
    if name == "Normal" and tensors.is_tensor(run, own.get("scale")):
        sources.append(operators.binary(run, "**", own["scale"], Const(2)))
    elif name == "Categorical" and tensors.is_tensor(run, value) and tensors.is_tensor(run, own.get(NORMALISED)):
        copy, index = (calls.call_method(run, *each, [], {}) for each in ((own[NORMALISED], "clone"), (value, "long")))
        sources.append(calls.call_method(run, copy, "gather", [Const(-1), index], {}))
        _doubt(run, [own[NORMALISED]])
    is_spelt_out = name in ("Categorical", "Normal")
    return arithmetic.fresh(run, "log_prob", sources, True) if is_spelt_out else _unmeasured(run, "log_prob", sources)


def _derived(name: str, run: Run, distribution: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    return _unmeasured(run, name, [*_parameters(distribution), *arguments, *keywords.values()])


def _unmeasured(run: Run, name: str, sources: list[Value]) -> Value:
    """It may save any of its sources, and its result."""
    result = arithmetic.fresh(run, name, sources, keeps=True)
    _doubt(run, [*sources, result])
    return result


def _doubt(run: Run, values: list[Value]) -> None:
    for _, tensor in tensors.inside(run, values):
        session(run).doubt(tensor.memory)


def _entropy(name: str, run: Run, distribution: Instance, *_: object) -> Value:
    own = distribution.attributes
    if name in DISCRETE and "logits" in own:
        copy = calls.call_method(run, own["logits"], "clamp", [], {"min": Const(-sys.float_info.max)})
        return arithmetic.fresh(run, "entropy", [operators.binary(run, "*", copy, own["probs"])], keeps=True)
    if name == "Independent" and type(base := _base(run, distribution)) is Instance:
        return arithmetic.fresh(run, "entropy", [calls.call_method(run, base, "entropy", [], {})], keeps=False)
    return _unmeasured(run, "entropy", _spread(distribution))


def _rsample(name: str, run: Run, distribution: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    if name == "Independent" and type(base := _base(run, distribution)) is Instance:
        return calls.call_method(run, base, "rsample", arguments, keywords)
    _doubt(run, [] if name == "Normal" else _parameters(distribution))
    result = arithmetic.fresh(run, "rsample", _parameters(distribution), keeps=True)
    for _guard, sample in tensors.uses(run, result):
        keeps = _keeps_sample(run, distribution)
        if keeps and sample.node:
            forward.save(session(run).tape, sample.node, [(ALWAYS, sample)], ALWAYS, "result")
        elif keeps is None:
            session(run).doubt(sample.memory)
    return result


def _keeps_sample(run: Run, distribution: Instance) -> bool | None:
    """Whether the last step of `rsample` saves its result; None if that step is not known."""
    names = {each.name for each in (distribution.cls, *distribution.cls.ancestors)}
    given = containers.exact(run, distribution.attributes.get(PARAMETERS)) or [NONE]
    if "Independent" in names:
        return None
    if "TransformedDistribution" in names:
        steps = containers.exact(run, given[1]) or given[1:2] if given[1:] else []
        maker = session(run).made_by.get(steps[-1], "") if steps and type(steps[-1]) is Unknown else ""
        return maker.rpartition(".")[2] in KEEP_RESULT or None
    return not names.isdisjoint(KEEP_SAMPLE)


def _statistic(field: str, run: Run, distribution: Instance, *_: object) -> Value:
    sources = _spread(distribution) if field in ("stddev", "variance") else _parameters(distribution)
    _doubt(run, sources)
    return run.library.unknown_from(sources, "it is not modelled")


@functools.cache
def find(name: str) -> Class | None:
    if name not in NAMES:
        return None
    methods: dict[str, modules.Method] = {
        "__init__": functools.partial(_initialize, name),
        "sample": functools.partial(_sample, name),
        "log_prob": functools.partial(_log_prob, name),
        "entropy": functools.partial(_entropy, name),
        "rsample": functools.partial(_rsample, name),
        **{method: functools.partial(_derived, method) for method in ("cdf", "icdf")},
    }
    cls = modules.native_class(name, None, methods)
    for field in ("mean", "mode", "stddev", "variance", "logits", "probs"):
        cls.attributes[field] = Descriptor("property", modules.method(field, functools.partial(_statistic, field)))
    return cls


def members() -> Container[str]:
    return cls.attributes if (cls := find("Normal")) else ()


def divergence(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    return _unmeasured(run, "kl_divergence", [*arguments, *keywords.values()])
