"""The device and the precision that a framework's settings give to a model."""

from __future__ import annotations

from typing import NamedTuple

from gradlint.autograd.state import Device
from gradlint.interpret import attributes, calls
from gradlint.interpret.run import Run
from gradlint.interpret.values import Arguments, Bound, Const, Instance, Keywords, Native, Value
from gradlint.model.guards import ALWAYS
from gradlint.torch_api.overlay import casts, modes, modules
from gradlint.torch_api.tensors import DType

PLAIN = "<plain forward>"


class Placement(NamedTuple):
    device: Device = None
    mixed: str | None = None
    """The low precision of autocast, if that is on."""
    dtype: str | None = None
    """What the weights are cast to."""

    def autocast(self, run: Run) -> modes.Settings:
        return modes.autocast(run, ALWAYS, self.device, self.mixed) if self.mixed else {}

    def move(self, run: Run, model: Value) -> None:
        given = [*([Const(self.device)] if self.device else []), *([DType(self.dtype)] if self.dtype else [])]
        if modules.is_module(model) and given:
            calls.call_method(run, model, "to", given, {})

    def call(self, run: Run, model: Value, name: str, arguments: Arguments, keywords: Keywords) -> Value:
        """Run a method under autocast, with results in float32."""
        with modes.scoped(run, **self.autocast(run)):
            result = calls.call_method(run, model, name, arguments, keywords)
        return casts.floats_to(run, result, DType("float32")) if self.mixed or self.dtype else result

    def prepare(self, run: Run, model: Value) -> None:
        """Move a model, and make its own `forward` run in this precision."""
        self.move(run, model)
        if type(model) is not Instance or not modules.is_module(model) or not (self.mixed or self.dtype):
            return

        def forward(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
            return self.call(run, arguments[0], PLAIN, arguments[1:], keywords)

        attributes.put(run, model, PLAIN, model.attributes.get(PLAIN) or attributes.get(run, model, "forward"))
        attributes.put(run, model, "forward", Bound(Native("forward", forward), model))  # so a deep copy runs itself
