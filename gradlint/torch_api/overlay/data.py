"""`torch.utils.data`. A dataset is looked into only if it holds a graph, which all its batches then share."""

from __future__ import annotations

from gradlint.autograd import strides
from gradlint.autograd.state import Tensor
from gradlint.interpret import attributes, calls, containers, iteration, operators
from gradlint.interpret.calls import named
from gradlint.interpret.loops import PASSES
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, External, Instance, Keywords, Model, Value
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import modules, views
from gradlint.torch_api.session import Provenance


def _holds_graph(run: Run, values: list[Value]) -> bool:
    held = tensors.references(run, values, deep=False)
    return any(type(each) is tensors.TensorValue and each.tensor.has_graph() for _, each in held)


def _row(run: Run, dataset: Instance, arguments: Arguments, _: Keywords) -> Value:
    columns = iteration.items(run, attributes.get(run, dataset, "tensors"))
    return containers.with_leaves(run, columns, lambda column: operators.subscript(run, column, arguments[0]))


TENSOR_DATASET = modules.native_class("TensorDataset", None, {"__getitem__": _row})


def _tensor_dataset(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    if _holds_graph(run, arguments):
        return Instance(TENSOR_DATASET, run.guard, run.clock, run.site, {"tensors": calls.gathered(run, arguments)})
    return calls.call(run, External("torch.utils.data.TensorDataset"), arguments, keywords)


def _loader(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """Batches are new tensors, which keep the graph of the tensors that they are cut from."""
    dataset, site = named(arguments, keywords, "dataset")[0] or NONE, run.site
    loader = run.library.unknown_from([dataset], "it comes from a data loader")
    if "collate_fn" in keywords:
        return loader
    loader.provenance = loader.provenance or Provenance()
    loader.provenance.holds_tensors = True

    def stacked(row: Tensor) -> Value:
        return views.copied(run, "DataLoader", row, strides.UNKNOWN)

    for batch in range(PASSES) if _holds_graph(run, [dataset]) else ():
        item = operators.subscript(run, dataset, run.unknown("it is a sampler's index", "number"))
        run.site = site
        loader.members["[]", batch] = tensors.mapped(run, item, stacked)
    return loader


MODELS: dict[str, Model] = {"torch.utils.data.DataLoader": _loader, "torch.utils.data.TensorDataset": _tensor_dataset}
