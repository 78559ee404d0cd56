"""The table against real torch: measured again, and checked by writing to a tensor and running backward."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from gradlint.operators import table

torch = pytest.importorskip("torch")

from gradlint.operators.measure import catalogue  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

COMMAND = [sys.executable, "-m", "gradlint.operators.measure"]
PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
KNOWN_CHANGES = {
    "2.14": {
        "F.group_norm", "GroupNorm", "Tensor.cholesky", "Tensor.nanquantile", "Tensor.qr", "Tensor.quantile",
        "cholesky", "linalg_matrix_sqrth", "qr", "torch.cholesky", "torch.combinations", "torch.group_norm",
        "torch.linalg.matrix_sqrth", "torch.linalg.polar", "torch.nanquantile", "torch.native_group_norm", "torch.qr",
        "torch.quantile",
    },
}  # fmt: skip
"""The rows that differ on a later torch. The page says how."""
CHANGED = KNOWN_CHANGES.get(torch.__version__.rpartition(".")[0], set())


@pytest.mark.slow
def test_the_table_has_not_drifted(tmp_path):
    # In its own process, since importing torch's sample databases changes global settings.
    subprocess.run([*COMMAND, "--into", tmp_path], check=True)
    files = sorted(path.name for path in Path(table.FOLDER).glob("*.jsonl"))
    assert sorted(path.name for path in tmp_path.iterdir()) == files
    changed = set()
    for file in files:
        shipped, measured = (Path(folder, file).read_text("utf-8").splitlines() for folder in (table.FOLDER, tmp_path))
        changed |= {line.split('"')[3] for line in {*shipped} ^ {*measured}}
    if not torch.backends.mkldnn.is_available():
        changed -= {"LSTM"}  # which then runs as a loop of cells
    assert sorted(changed) == sorted(CHANGED), f"run `python {' '.join(COMMAND[1:])}` and review the difference"


def test_the_generator_refuses_a_missing_folder(tmp_path):
    done = subprocess.run([*COMMAND, "--into", tmp_path / "absent"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "is not a folder" in done.stderr


@pytest.mark.skipif(bool(CHANGED), reason="the page counts the names of the torch that the table is measured on")
def test_the_page_tells_what_is_covered_and_what_is_not():
    page = PAGE.read_text("utf-8")
    covered = {*table.operator_names(), *(f"nn.{name}" for name in table.layer_names())}
    known = {*catalogue.operators(), *(f"nn.{name}" for name in catalogue.layers())}
    for prefix in ("Tensor", "torch", "F", "nn"):
        names = {name for name in known if name.startswith(f"{prefix}.")}
        assert re.search(rf"\| `{prefix}\.\*` \| {len(names & covered)} \| {len(names)} \|", page), prefix
        listed = re.search(rf"^\*\*`{prefix}\.\*`:\*\* (.*?)(\n\n|\Z)", page, re.MULTILINE | re.DOTALL)[1]
        assert {f"{prefix}.{name}" for name in re.findall(r"`(.+?)`", listed)} == names - covered


# The inputs below are made here, from parameter names alone, so they are not the ones the table was measured on.
SETTINGS = {
    **dict.fromkeys(("dim", "dim0", "start", "min"), 0),
    **dict.fromkeys(("dim1", "length"), 1),
    **dict.fromkeys(("other", "exponent", "k", "kernel_size", "output_size", "value", "max", "n", "chunks"), 2),
    **dict.fromkeys(("in_features", "out_features", "in_channels", "out_channels", "num_features"), 4),
    **dict.fromkeys(("input_size", "hidden_size", "num_embeddings", "embedding_dim", "num_channels"), 4),
    **{"num_groups": 2, "padding": 1, "normalized_shape": (4,), "threshold": 0.3, "embed_dim": 4, "num_heads": 2},
}
RANKS = (2, 3, 4, 5, 1)


def operand(name, rank, whole):
    shape = (4,) if name in ("bias", "running_mean", "running_var") else (4,) * rank
    if name in ("mask", "condition"):
        return torch.rand(shape) < 0.5
    if whole or name in ("index", "indices"):
        return torch.randint(4, shape)
    return torch.rand(shape) * 0.8 + 0.1


def guesses(form, name):
    """Tensors that the form might accept."""
    for rank in RANKS:
        yield {each: operand(each, rank, False) for each in sorted(form.tensors)}
        if "embedding" in name.lower():
            yield {each: operand(each, 2, each == "input") for each in sorted(form.tensors)}
        yield {
            each: operand(each, 1 if each in ("index", "weight", "target") else rank, each == "target")
            for each in sorted(form.tensors)
        }


def call_operator(name, function, row, form, tensors):
    """By keyword, which also shows that the names in the table are the real ones."""
    arguments = {"inplace": name.endswith("_")} if "inplace" in row.parameters else {}
    arguments |= {"dim": 1} if form.with_dim else {}
    arguments |= tensors
    if name == "torch.where":  # with only a condition it returns indices
        return function(*(arguments.get(each, 1) for each in row.parameters))
    if name == "Tensor.type":  # with no argument it returns a string
        arguments["dtype"] = torch.float32
    receiver = [arguments.pop("input")] if name.startswith("Tensor.") else []
    try:
        return function(*receiver, **arguments)
    except TypeError:
        given = {"dim"} if form.with_dim is False else set()
        settings = {each: SETTINGS[each] for each in row.parameters if each in SETTINGS.keys() - given}
        return function(*receiver, **(settings | arguments))


def run(call, tensors, weights, tracked, written):
    """Whether backward raises after a write to an operand, a weight or the result with that number."""
    tensors = {name: tensor.clone().requires_grad_(name == tracked).clone() for name, tensor in tensors.items()}
    for name, weight in weights.items():
        weight.requires_grad_(name == tracked)
    returned = call(tensors)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    loss = sum(each.sum().real for each in flatten(results))
    if written is not None:
        target = results[written] if isinstance(written, int) else (tensors | weights)[written]
        for each in flatten([target]):
            each.detach().copy_(each.detach().clone())
    try:
        loss.backward()
    except RuntimeError as error:
        if "modified by an inplace operation" in str(error):
            return True
        raise
    return False


def flatten(results):
    return [each for member in results for each in (member if isinstance(member, tuple | list) else [member])]


def predictions(form, tracked, weights):
    """For each thing that can be written: whether backward will raise. Where the table is unsure there is none."""
    saves = {each.operand: each for each in form.saves}
    for name in sorted((form.tensors | weights.keys()) - form.writes):
        if name not in saves or saves[name].certain:
            yield name, name in saves and tracked in saves[name].when
    for index, result in enumerate(form.results):
        if result.saved != "sometimes":
            yield index, result.saved == "always"


def check(name, form, call, weights):
    """Yields (prediction, observation, what was tried) on the first guess that torch accepts."""
    for tensors in guesses(form, name) if form.grad_from and form.returns in ("tensor", "tuple") else ():
        floating = {each for each, tensor in (tensors | weights).items() if tensor.is_floating_point()}
        tracks = sorted(form.grad_from & floating)
        try:
            if any(run(call, tensors, weights, tracked, None) for tracked in tracks):
                return  # torch.vander overwrites what it saved itself
        except Exception:
            continue
        for tracked in tracks:
            for written, predicted in predictions(form, tracked, weights):
                yield predicted, run(call, tensors, weights, tracked, written), (name, *tensors, tracked, written)
        return


def operator_forms():
    for name, function in catalogue.operators().items():
        row = table.operator(name)
        # Raw kernels trust their arguments, so guesses could make them go out of bounds.
        if row is None or name.startswith("torch.native_") or name in ("torch.batch_norm", "torch.instance_norm"):
            continue
        for form in row.forms:

            def call(tensors, name=name, function=function, row=row, form=form):
                if name.endswith("__"):
                    return function(*(tensors.get(each, 2) for each in row.parameters))
                return call_operator(name, function, row, form, tensors)

            yield name, form, call, {}


def layer_forms():
    for name in table.layer_names():
        row = table.layer(name)
        required = [each for each in row.arguments if each not in row.defaults]
        if name.startswith("Lazy") or not SETTINGS.keys() >= {*required} or "Transformer" in name:
            continue
        for forward, settings in ((row.forward, {}), (row.in_place, {"inplace": True})):
            for form in forward.forms if forward else ():
                try:
                    module = getattr(torch.nn, name)(**{each: SETTINGS[each] for each in required}, **settings)
                except ValueError:  # it needs one of its optional arguments
                    continue
                weights = {f"self.{key}": each for key, each in (*module.named_parameters(), *module.named_buffers())}
                yield name, form, lambda tensors, module=module: module(**tensors), weights


@pytest.mark.parametrize(("forms", "fewest_names"), [(operator_forms, 800), (layer_forms, 100)])
def test_predictions_agree_with_a_write_and_a_backward(forms, fewest_names):
    torch.manual_seed(0)
    outcomes = [outcome for each in forms() for outcome in check(*each)]
    assert [tried for predicted, observed, tried in outcomes if predicted != observed and tried[0] not in CHANGED] == []
    assert len({tried[0] for _, _, tried in outcomes}) >= fewest_names
    assert min(Counter(observed for _, observed, _ in outcomes)[each] for each in (False, True)) > fewest_names


def fits(result, expected, first, tensors):
    shapes = {
        "same": lambda: result.shape == first.shape,
        "broadcast": lambda: result.shape == torch.broadcast_shapes(*(each.shape for each in tensors)),
        "rank": lambda: result.ndim == first.ndim,
        "scalar": lambda: result.ndim == 0,
        "reduced": lambda: result.ndim == first.ndim - 1,
        "other": lambda: True,
    }
    before = first._version
    torch.autograd.graph.increment_version(result)
    shares_counter = first._version != before
    return (
        shapes[expected.shape]()
        and (expected.dtype != "same" or result.dtype == first.dtype)
        and (expected.alias == "sometimes" or shares_counter == (expected.alias not in ("none", "memory")))
    )


def test_results_agree_on_tensors_that_are_not_square():
    wrong, checked = [], set()
    for name, form, call, _ in operator_forms():
        order = [each for each in table.operator(name).parameters if each in form.tensors]
        if not order or form.returns not in ("tensor", "tuple"):
            continue
        for shape in ((4, 6), (4, 5, 6)):
            tensors = {each: torch.rand(shape) for each in form.tensors}
            try:
                returned = call(tensors)
            except Exception:
                continue
            checked.add(name)
            for member, expected in zip(flatten([returned]), form.results, strict=True):
                if not all(fits(each, expected, tensors[order[0]], tensors.values()) for each in flatten([member])):
                    wrong.append((name, *form.tensors, shape))
    assert not wrong, "\n".join(map(str, wrong))
    assert len(checked) >= 800
