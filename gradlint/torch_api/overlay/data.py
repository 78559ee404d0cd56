"""`torch.utils.data`. A dataset is looked into only if it holds a graph, which all its batches then share."""

from __future__ import annotations

from gradlint.autograd import strides
from gradlint.autograd.state import Tensor
from gradlint.interpret import attributes, calls, containers, iteration, operators
from gradlint.interpret.calls import named
from gradlint.interpret.loops import PASSES
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, External, Instance, Keywords, Model, Sequence, Unknown, Value
from gradlint.model.guards import ALWAYS
from gradlint.source import ir
from gradlint.source.bindings import last_name
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import modules, views
from gradlint.torch_api.session import Loader, Provenance, session


def _row(run: Run, dataset: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    columns, index = iteration.items(run, attributes.get(run, dataset, "tensors")), named(arguments, keywords, "index")
    return containers.with_leaves(run, columns, lambda column: operators.subscript(run, column, index[0] or NONE))


TENSOR_DATASET = modules.native_class("TensorDataset", None, {"__getitem__": _row})


def _tensor_dataset(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    if tensors.holds_graph(run, arguments):
        return Instance(TENSOR_DATASET, run.guard, run.clock, run.site, {"tensors": calls.gathered(run, arguments)})
    return calls.call(run, External("torch.utils.data.TensorDataset"), arguments, keywords)


def _loader(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    dataset, size = named(arguments, keywords, "dataset", "batch_size")
    loader = run.library.unknown_from([dataset or NONE], "it comes from a data loader")
    is_collated = "collate_fn" not in keywords and size is not NONE
    if is_collated:
        loader.provenance = loader.provenance or Provenance()
        loader.provenance.holds_tensors = True
    is_read = is_collated and tensors.holds_graph(run, [dataset or NONE])
    session(run).loaders[loader] = Loader(dataset if is_read else None, _has_one_batch(run.site.node))
    return loader


def _has_one_batch(call: ir.Node) -> bool:
    """As with `batch_size=len(data)`, or `data.shape[0]`."""
    size = dict(call.keywords).get("batch_size") if type(call) is ir.Call else None
    if type(size) is ir.Subscript:
        return last_name(size.value) == "shape" and _is_zero(size.index)
    is_first_size = type(size) is ir.Call and last_name(size) == "size" and any(map(_is_zero, size.arguments))
    return is_first_size or (type(size) is ir.Call and last_name(size) == "len")


def _is_zero(node: ir.Node) -> bool:
    return type(node) is ir.Constant and node.value == 0


def batches(run: Run, source: Unknown, count: int | None) -> Sequence | None:
    """A loader makes new tensors each time. So may any data that a loop goes through again after a backward pass."""
    state, site = session(run), run.site
    loader, passes = state.loaders.get(source), len(state.tape.backwards)
    if loader is None and (source.provenance is None or state.epochs.setdefault((site.node, source), passes) == passes):
        return None

    def stacked(row: Tensor) -> Value:
        run.site = site
        return views.copied(run, "DataLoader", row, strides.UNKNOWN)

    def batch() -> Value:
        if loader is None or loader.dataset is None:
            return source.member(("[]", -run.tick()))
        item = operators.subscript(run, loader.dataset, run.unknown("it is a sampler's index", "number"))
        return tensors.mapped(run, item, stacked)

    if loader is None or not loader.has_one_batch:
        return containers.sequence(run, "list", [batch() for _ in range(count or PASSES)], True)
    has_more = run.condition((source, "has more batches"))  # the length may be that of something else
    run.unlikely.append(has_more)
    return containers.from_entries(run, "list", [(ALWAYS, batch()), (has_more, batch())], False)


MODELS: dict[str, Model] = {"torch.utils.data.DataLoader": _loader, "torch.utils.data.TensorDataset": _tensor_dataset}
