"""Whether a write hits something that callers may leave out, such as a decoder's cache."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.analysis.places import calls_to
from gradlint.autograd.state import Memory, Write
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import NONE, Choice, Unknown, Value
from gradlint.source import ir
from gradlint.torch_api import tensors
from gradlint.torch_api.tensors import TensorValue


def is_entry_option(write: Write) -> bool:
    """Whether it hits an optional argument of the entry point, or a part of one."""
    assumption = write.tensor.memory.assumption
    return assumption is not None and assumption.provenance.parameter.default is not None


def is_entry_state(write: Write) -> bool:
    return is_entry_option(write) and not write.tensor.memory.assumption.whole


def is_handed_down(run: Run, write: Write) -> bool:
    """Whether it hits a part of an optional argument of any call that leads to it."""
    frames = (site.frame for site in (write.place, *calls_to(write.place)))
    return any(_holds(run, value, write.tensor.memory) for frame in frames for value in _optional(frame))


def _optional(frame: Frame) -> Iterator[Value]:
    signature = frame.function.definition.parts()[0] if frame.function else None
    for parameter in signature.positional + signature.keyword_only if signature else ():
        if type(parameter.default) is ir.Constant and parameter.default.value is None:
            found = (each for each in _options(frame.variables.get(parameter.name, NONE)) if each is not NONE)
            yield from (each for each in found if getattr(each, "time", 0) < frame.time)  # not what it is rebound to


def _getters_of(source: Unknown) -> list[Value]:
    """The objects that a value was taken out of, or whose methods were running when it came up."""
    found: list[Value] = [source]
    for value in found:
        if type(value) is Unknown and value.site:
            receivers = (each for call in (value.site, *calls_to(value.site)) for each in _options(call.first or NONE))
            found += [each for each in dict.fromkeys((value.parent or value, *receivers)) if each not in found]
    return found[1:]


def _options(value: Value) -> list[Value]:
    return [each for _, each in value.options] if type(value) is Choice else [value]


def _holds(run: Run, value: Value, memory: Memory) -> bool:
    source = memory.unknown_source
    if source is not None and value in _getters_of(source) and not tensors.is_tensor(run, value):
        return True
    parts = [] if type(value) in (TensorValue, Unknown) else tensors.references(run, [value], deep=False)
    held = (part.as_tensor if type(part) is Unknown else part for _, part in parts)
    return any(type(each) is TensorValue and each.tensor.memory is memory for each in held)
