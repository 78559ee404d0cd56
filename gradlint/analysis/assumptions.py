"""The arguments of an entry point, and what is assumed about them once its run shows how they are used."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.analysis.results import Results
from gradlint.interpret import calls, containers
from gradlint.interpret.choices import merge
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import FROM_CALLER, Arguments, Class, Const, Function, Keywords, Unknown, Value, constant
from gradlint.model.guards import NEVER, Guard
from gradlint.source import ir
from gradlint.source.bindings import last_name
from gradlint.torch_api import tensors
from gradlint.torch_api.arguments import DTYPES
from gradlint.torch_api.overlay import modules
from gradlint.torch_api.session import Provenance, session, trained_models

KINDS = {
    "int": "number", "float": "number", "bool": "flag", "str": "text", "Literal": "text", "list": "sequence",
    "List": "sequence", "tuple": "sequence", "Tuple": "sequence", "Sequence": "sequence", "dict": "mapping",
    "Dict": "mapping", "Mapping": "mapping", "ndarray": "object", "NDArray": "object", "dtype": "object",
    "device": "object", "Size": "sequence",
}  # fmt: skip
TENSORS = {"Tensor": None, "FloatTensor": None, "LongTensor": "int", "IntTensor": DTYPES["int"], "BoolTensor": "bool"}


def _alternatives(annotation: ir.Expression | None) -> Iterator[ir.Expression]:
    if type(annotation) is ir.Binary:
        yield from _alternatives(annotation.left)
        yield from _alternatives(annotation.right)
    elif type(annotation) is ir.Subscript and last_name(annotation.value) in ("Optional", "Union"):
        for item in annotation.index.items if type(annotation.index) is ir.Display else (annotation.index,):
            yield from _alternatives(item)
        if last_name(annotation.value) == "Optional":
            yield ir.Constant(0, None)
    elif type(annotation) is ir.Subscript:
        yield annotation.value
    elif annotation is not None:
        yield annotation


def _type_name(annotation: ir.Expression) -> str:
    if type(annotation) is ir.Constant:
        return str(annotation.value).rpartition(".")[2]
    return last_name(annotation)


def _is_undecided(default: ir.Expression) -> bool:
    """Callers often switch a Boolean or fill in a None."""
    return type(default) is ir.Constant and (default.value is None or isinstance(default.value, bool))


def _is_layer(value: Value) -> bool:
    return type(value) is Class and value.definition is None and value.inherits(modules.MODULE)


def argument(run: Run, function: Function, parameter: ir.Parameter, origin: Provenance | None) -> Value:
    """The unknown for a parameter whose default is not taken. Its annotation is evidence."""
    default = parameter.default
    value = Unknown(f"it is the argument `{parameter.name}`", Evaluation(function.scope, parameter))
    if type(default) is ir.Constant and default.value is not None:
        value.kind = "flag"
        return value
    value.provenance, value.origin = origin, FROM_CALLER if origin else ""
    listed = list(_alternatives(parameter.annotation))
    types = [annotation for annotation in listed if _type_name(annotation) != "None"]
    if types:
        value.facts["==", None] = run.logic.atom() if default is not None or len(types) < len(listed) else NEVER
        value.facts["some constant"] = value.facts["==", None]
    names = {_type_name(annotation) for annotation in types}
    kinds = {KINDS.get(name) for name in names}
    if len(kinds) == 1 and None not in kinds:
        value.kind = kinds.pop() or ""
    elif names and names <= TENSORS.keys():
        dtype = TENSORS[min(names)] if len(names) == 1 else None
        tensor = tensors.as_tensor(run, value).tensor
        tensor.memory.proven, tensor.dtype = True, dtype
        tensor.needs = NEVER if dtype else tensor.needs
    elif len(types) == 1 and type(types[0]) is ir.Name and origin is None:
        annotated = calls.evaluate_in(run, function.scope, types[0])
        value.hint = annotated if type(annotated) is Class and annotated.definition else None
    return value


def arguments(run: Run, results: Results, function: Function, skip: int, is_data: bool) -> tuple[Arguments, Keywords]:
    """For a call of the function that leaves out its first `skip` parameters. A constructor's are not data."""
    signature = function.definition.parts()[0]
    takes_defaults = results.entry.mode in ("ordinary", "twice")

    def make(parameter: ir.Parameter, main: bool) -> Value:
        origin = Provenance(parameter=parameter, main=main) if is_data else None
        default = parameter.default
        # A step's flag that is not given may be the one that asks for the result of the last step.
        is_flag = type(default) is ir.Constant and isinstance(default.value, bool)
        is_usual = is_flag and is_data and results.entry.mode == "twice"
        if default is None or (_is_undecided(default) and not is_usual):
            given = argument(run, function, parameter, origin)
            if type(default) is ir.Constant and not is_data:
                results.options[parameter.name] = given, constant(default.value)
            elif type(default) is ir.Constant and not main:
                results.switches.append((given, constant(default.value)))
            return given
        if takes_defaults:
            results.took_defaults = True
            return calls.default(run, function, parameter)
        value = Unknown(f"it is the argument `{parameter.name}`", Evaluation(function.scope, parameter))
        if type(default) is ir.Constant and type(default.value) in (int, float, str):
            value.kind, value.hint = "text" if type(default.value) is str else "number", Const(default.value)
        elif isinstance(default, ir.Name | ir.Attribute) and _is_layer(
            usual := calls.default(run, function, parameter)
        ):
            is_left = run.logic.atom()  # a caller who changes another setting mostly leaves this one
            return merge(run, [(is_left, usual), (run.logic.negate(is_left), value)])
        return value

    given = [make(parameter, at == 0) for at, parameter in enumerate(signature.positional[skip:])]
    keywords = {parameter.name: make(parameter, False) for parameter in signature.keyword_only}
    results.settings += [each for each in (*given, *keywords.values()) if type(each) is Unknown and not is_data]
    if signature.rest and not given:
        rest = containers.sequence(run, "tuple", [], is_open=True)
        stand_in = ir.Parameter(0, signature.rest, None, None)
        if is_data:
            rest.items = [containers.get_item(run, rest, Const(at)) for at in range(2)]
            for at, item in enumerate(rest.items):
                assert type(item) is Unknown
                item.provenance, item.origin = Provenance(parameter=stand_in, main=not at), FROM_CALLER
        given.append(calls.Spread(rest))
    if signature.options and takes_defaults and is_data and given:
        results.took_defaults = True  # that of further keywords is none
    elif signature.options:
        keywords[calls.MORE_KEYWORDS] = run.unknown(f"it is among `**{signature.options}`")
    return given, keywords


def _is_item(value: Unknown) -> bool:
    """Whether it is an item of a list of like tensors, such as the levels of a feature pyramid, and no named field."""
    is_positional = type(value.key) is tuple and not any(isinstance(part, str) for part in value.key[1:])
    return is_positional and value.parent is not None and value.parent.parent is None


def settled(run: Run, trained: bool) -> list[Guard]:
    """The assumptions as literals. Inputs need grad only in code that is trained by someone else's backward pass."""
    state, logic = session(run), run.logic
    real = bool(state.tape.backwards)
    literals = [trained_models(run) if trained or real else logic.negate(trained_models(run))]
    literals.append(logic.negate(state.strangers_need_grad))
    for assumption, memory in state.assumptions:
        bit = logic.support[assumption.atom]
        is_unnamed = assumption.whole or (memory.proven and _is_item(memory.unknown_source))
        is_computed_with = state.activations & bit or (state.factors & bit and is_unnamed)
        is_activation = (assumption.provenance.main and is_unnamed) or (is_computed_with and memory.proven)
        holds = trained and not (real or state.gets_batches) and is_activation and not state.integers & bit
        literals.append(assumption.atom if holds else logic.negate(assumption.atom))
    return literals


def holds(run: Run, guard: Guard, literals: list[Guard]) -> bool:
    logic = run.logic
    for literal in literals:
        if logic.support[guard] & logic.support[literal]:
            guard = logic.both(guard, literal)
    return logic.feasible(guard)
