"""Whether a write hits something that callers may leave out, such as a decoder's cache."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.analysis.places import calls_to
from gradlint.autograd.state import Memory, Write
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import NONE, Choice, Unknown, Value
from gradlint.source import ir
from gradlint.torch_api import stand_ins, tensors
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
            value = frame.variables.get(parameter.name, NONE)
            found = [each for _, each in value.options] if type(value) is Choice else [value]
            yield from (each for each in found if getattr(each, "time", 0) < frame.time)  # not what it is rebound to


def _holds(run: Run, value: Value, memory: Memory) -> bool:
    if type(value) is Unknown:
        source = memory.unknown_source
        if source is None or source is value:
            return False
        receiver = source.site.first if source.site else None  # of a getter
        return any(value in stand_ins.lineage(each) for each in (source, receiver) if type(each) is Unknown)
    parts = [] if type(value) is TensorValue else tensors.references(run, [value], deep=False)
    held = (part.as_tensor if type(part) is Unknown else part for _, part in parts)
    return any(type(each) is TensorValue and each.tensor.memory is memory for each in held)
