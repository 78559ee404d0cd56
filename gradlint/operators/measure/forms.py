"""Chooses which samples to run, and sorts them into the forms of one operator."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from gradlint.operators.measure.calls import Call, bind, neighbours, operands_of, replace
from gradlint.operators.measure.merge import merge
from gradlint.operators.measure.probe import Observation, attempt, observe
from gradlint.operators.measure.signatures import Signature
from gradlint.operators.measure.variants import copied_if_low, copied_if_scattered, order_kept, promotion
from gradlint.operators.rows import Form, Operator

SAMPLES_PER_FORM = 12
SAMPLES_PER_DERIVED_FORM = 3
FORMS_PER_OPERATOR = 32

# These change what is returned, saved or written, so they are measured at their defaults only.
_SETTINGS_OF_BOTH = {"log_input", "log_target", "max_norm", "return_indices"}
CALL_SETTINGS = {
    *_SETTINGS_OF_BOTH,
    *("as_tuple", "copy", "dtype", "get_infos", "need_weights", "options", "return_counts", "return_inverse"),
}
LAYER_SETTINGS = {
    *_SETTINGS_OF_BOTH,
    *("batch_first", "bidirectional", "norm_first", "options", "padding_mode", "proj_size"),
}


class Sample(NamedTuple):
    function: Callable[..., Any]
    call: Call


class _Key(NamedTuple):
    tensors: frozenset[str]
    with_dim: bool


def assumptions(signature: Signature, settings: set[str]) -> dict[str, Any]:
    return {name: default for name, default in sorted(signature.defaults.items()) if name in settings}


def keeps_to(assumed: dict[str, Any], call: Call, signature: Signature) -> bool:
    bound = bind(call, signature)
    return all(bound.get(name, default) == default for name, default in assumed.items())


def measure(
    samples: Iterable[Sample], signature: Signature, *, has_receiver: bool, many: bool = False, derive: bool = True
) -> Operator | None:
    """None if no sample runs. `many` says that a returned sequence has no fixed length."""
    forms: dict[_Key, Form] = {}
    oddness: dict[_Key, int] = {}
    assumed = assumptions(signature, CALL_SETTINGS)
    waiting = _by_form([each for each in samples if keeps_to(assumed, each.call, signature)], signature)
    limit = SAMPLES_PER_FORM
    while waiting:
        derived: list[Sample] = []
        for key, candidates in waiting.items():
            if key in forms:  # a sample with a size of 1 shows no copies, so a more ordinary one takes its place
                candidates = [each for each in candidates if (_oddness(each.call, signature) or 0) < oddness[key]]
            elif len(forms) == FORMS_PER_OPERATOR:
                continue
            if chosen := _observe_best(candidates, signature, limit):
                oddness[key] = _oddness(chosen[0][0].call, signature) or 0
                variants = [each for sample, _ in chosen[:3] for each in _reshaping(sample, signature)]
                shapes = list(_shapes([*variants, *candidates], signature))
                form = merge(key.tensors, [seen for _, seen in chosen], shapes, many)
                calls, first = [sample for sample, _ in chosen], next(iter(form.results), None)
                is_new = key.tensors and first and first.alias == "none" and first.dtype in ("same", "other")
                forms[key] = form._replace(
                    keeps_order=order_kept(calls, signature, first) if first else "any",
                    promotion=promotion(calls, signature) if is_new else "usual",
                    if_dense=_in_all(copied_if_scattered, chosen, signature),
                    if_wide=_in_all(copied_if_low, chosen, signature),
                )
                for (function, call), _ in chosen if derive else ():
                    derived += [Sample(function, each) for each in neighbours(call, signature, has_receiver)]
        waiting, limit = _by_form(derived, signature), SAMPLES_PER_DERIVED_FORM
    if not forms:
        return None
    return Operator(signature.parameters, _fold_dim(forms), signature.keywords, signature.variadic, (*assumed.items(),))


def _in_all(
    find: Callable[..., frozenset[str]], chosen: list[tuple[Sample, Observation]], signature: Signature
) -> frozenset[str]:
    names = find(*chosen[0][0], signature, chosen[0][1])
    for sample, seen in chosen[1:]:
        names = names and names & find(*sample, signature, seen)
    return names


def _by_form(samples: Iterable[Sample], signature: Signature) -> dict[_Key, list[Sample]]:
    groups: dict[_Key, list[Sample]] = defaultdict(list)
    for sample in samples:
        if _oddness(sample.call, signature) is not None:
            with_dim = bind(sample.call, signature).get("dim") is not None
            groups[_Key(frozenset(operands_of(sample.call, signature)), with_dim)].append(sample)
    for group in groups.values():
        # Like samples stand together in torch's lists, and only the first few are run.
        random.Random(0).shuffle(group)
    return groups


def _oddness(call: Call, signature: Signature) -> int | None:
    """0 for an ordinary sample, more for one on which torch may take a short cut, None for a useless one."""
    tensors = [tensor for members in operands_of(call, signature).values() for tensor in members]
    dim = bind(call, signature).get("dim")
    if isinstance(dim, bool) or (isinstance(dim, list | tuple) and not dim):
        return None
    if any(tensor.layout != torch.strided or tensor.numel() == 0 for tensor in tensors):
        return None
    if not tensors:
        return 0
    if tensors[0].numel() == 1:
        return 3
    if any(tensor.is_complex() for tensor in tensors):
        return 2
    return int(any(tensor.ndim == 0 or 1 in tensor.shape for tensor in tensors))


def _observe_best(samples: Sequence[Sample], signature: Signature, limit: int) -> list[tuple[Sample, Observation]]:
    """Observes the most ordinary samples that run."""
    by_oddness = defaultdict(list)
    for sample in samples:
        by_oddness[_oddness(sample.call, signature) or 0].append(sample)
    chosen = []
    for _, group in sorted(by_oddness.items()):
        for sample in group:
            if seen := observe(sample.function, sample.call, signature):
                chosen.append((sample, seen))
            if len(chosen) == limit:
                break
        if chosen:
            break
    return chosen


def _reshaping(sample: Sample, signature: Signature) -> Iterator[Sample]:
    """Variants that may change the result's shape: no reduction, or a later operand with more dimensions."""
    if "reduction" in signature.defaults:
        none = "none" if isinstance(signature.defaults["reduction"], str) else 0
        yield Sample(sample.function, replace(sample.call, signature, "reduction", none))
    operands = operands_of(sample.call, signature)
    bound = bind(sample.call, signature)
    dtypes = {members[0].dtype for members in operands.values()}
    if torch.float32 in dtypes and dtypes & {torch.int32, torch.int64}:
        return  # some kernels trust the shape of their indices and would go out of bounds
    for name in list(operands)[1:]:
        if isinstance(tensor := bound[name], torch.Tensor):
            rank = max(members[0].ndim for members in operands.values())
            wide = tensor.expand(2, *[1] * (rank - tensor.ndim), *tensor.shape)
            yield Sample(sample.function, replace(sample.call, signature, name, wide))


def _shapes(samples: Sequence[Sample], signature: Signature) -> Iterator[Observation]:
    for function, call in samples[: 2 * SAMPLES_PER_FORM]:
        if _oddness(call, signature) in (0, 1) and (run := attempt(function, call, signature)):
            yield Observation(bind(call, signature), operands_of(call, signature), run, {}, None)


def _fold_dim(forms: dict[_Key, Form]) -> tuple[Form, ...]:
    """Keeps a form with `dim` apart from the one without only if they differ."""
    folded = []
    for key in sorted(forms, key=lambda key: (len(key.tensors), sorted(key.tensors), key.with_dim)):
        form = forms[key]
        twin = forms.get(_Key(key.tensors, not key.with_dim), form)
        if twin != form:
            folded.append(form._replace(with_dim=key.with_dim))
        elif form not in folded:
            folded.append(form)
    return tuple(folded)
