"""Runs one entry point: a file's top level, a function, or a method of a class."""

from __future__ import annotations

from dataclasses import replace

from gradlint.analysis import assumptions
from gradlint.analysis.entry_points import CONSTRUCTOR, FOR_INFERENCE, EntryPoints
from gradlint.analysis.reports import Entry
from gradlint.analysis.results import Results, place_of
from gradlint.analysis.triage import doubt_deferred_writes, settle_cut_off, settle_hazards
from gradlint.autograd import backward
from gradlint.autograd.state import Backward, Freed, Hazard, Stale, Uses
from gradlint.index.project import Project
from gradlint.index.summary import MAIN_METHODS, STEP_HOOKS
from gradlint.interpret import attributes, calls, classes, iteration, scopes, statements
from gradlint.interpret.choices import is_stored, options
from gradlint.interpret.focus import Focus
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import (
    FROM_CALLER,
    MISSING,
    NONE,
    Bound,
    Choice,
    Class,
    Const,
    Descriptor,
    Function,
    Generator,
    Instance,
    Sequence,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER, OutOfBudgetError
from gradlint.model.limits import LIMITS
from gradlint.source import ir
from gradlint.source.bindings import last_name
from gradlint.torch_api import tensors
from gradlint.torch_api.frameworks import lightning
from gradlint.torch_api.library import Torch
from gradlint.torch_api.overlay import custom, modes, module_tensors, modules
from gradlint.torch_api.session import Provenance, session


def run_entry(project: Project, entry: Entry, library: type[Torch] = Torch) -> tuple[Run, Results]:
    """`project` is seen from the entry point's file. A hazard that a run with replays finds is confirmed without."""
    quick = _run(Run(project), entry, library, may_replay=library is Torch)
    if not (quick[0].has_replayed and quick[1].hazards):
        return quick
    exact = _run(Run(project), entry, library, may_replay=False)
    if session(quick[0]).has_loose_copies:
        return exact
    # Only what the exact run had no budget left to come by can stand without it.
    passed = session(quick[0]).tape.backwards[: len(session(exact[0]).tape.backwards)]
    unseen = {
        place_of(each).node for each in quick[1].hazards if exact[0].truncated and _is_later(each, passed, exact[0])
    }
    if unseen <= _places(exact[1]):
        return exact
    quick[1].hazards = [each for each in quick[1].hazards if place_of(each).node in unseen | _places(exact[1])]
    return quick


def _is_later(hazard: Hazard, passed: list[Backward], exact: Run) -> bool:
    if isinstance(hazard, (Stale, Freed)):
        return hazard.backward not in passed
    return place_of(hazard).node not in exact.executed


def run_in_focus(project: Project, entry: Entry, focus: Focus, too_costly: set[ir.Function]) -> tuple[Run, Results]:
    run = Run(project, LIMITS.sketch)
    run.focus, run.too_costly, run.allowance = focus, too_costly, LIMITS.glance
    return _run(run, entry, Torch, may_replay=True)


def _places(results: Results) -> set[ir.Node]:
    return {place_of(hazard).node for hazard in results.hazards}


def _run(run: Run, entry: Entry, library: type[Torch], may_replay: bool) -> tuple[Run, Results]:
    results = Results(entry)
    library(run)
    run.may_replay = may_replay
    run.stays_local = entry.mode == "alone"
    if entry.mode in ("alone", "configurable"):
        session(run).strangers_need_grad = run.logic.atom()
    try:
        _start(run, results, entry)
    except (OutOfBudgetError, RecursionError):
        settle_cut_off(run, results)
    results.executed, results.picks = run.executed, run.picks
    return run, results


def _start(run: Run, results: Results, entry: Entry) -> None:
    definition = run.project.main.definition(entry.key) if entry.key else None
    if not entry.key:
        _run_program(run, results)
    elif isinstance(definition, ir.Function) and entry.mode == "alone":
        _run_alone(run, results, Function(definition, run.frame))
    elif isinstance(definition, ir.Function) and (callee := _defined(run, definition)):
        _run_function(run, results, callee, Function(definition, run.frame))
    elif isinstance(definition, ir.Class) and type(cls := _defined(run, definition)) is Class:
        _run_class(run, results, cls, entry.method)
    _run_callbacks(run, results, entry)


def _run_program(run: Run, results: Results) -> None:
    frame, module = run.frame, run.project.main
    frame.variables["__name__"] = Const("__main__")
    binders = module.outline().binders
    lazy = {each[0].statement for each in binders.values() if len(each) == 1 and type(each[0].statement) is ir.Import}
    assert frame.resolved is not None
    frame.resolved.update(name for name, found in binders.items() if found[0].statement not in lazy)
    frame.pending = replace(module.outline(), edits={})  # they run in their turn
    run.loaded[module.path] = ALWAYS
    run.lazy_imports = {each for each in module.body.statements if each in lazy}
    (_run_cells if module.document.cells else statements.execute)(run, module.body.statements)
    settle_hazards(run, results, trained=False, public=None)


def _run_cells(run: Run, block: statements.Block) -> None:
    """A notebook's cell that raises costs only the rest of itself, since people go on with the next."""
    module, failed = run.project.main, None

    def cell_of(statement: ir.Statement) -> int | None:
        return module.document.locate(module.span(statement).line)[0]

    for statement in block:
        if failed is None or cell_of(statement) != failed:
            failed, guard, excluded = None, run.guard, run.logic.excluded
            statements.execute(run, (statement,))
            if not run.guard:
                failed, run.guard, run.raised = cell_of(statement), guard, NEVER
                run.logic.reset_excluded(excluded)


def _defined(run: Run, definition: ir.Function | ir.Class) -> Value | None:
    """The value of this very definition, should its name have several."""
    if "." in definition.key and isinstance(definition, ir.Class):
        return classes.define(run, definition)
    value = scopes.member(run, run.frame, definition.name)
    if len(run.project.main.outline().binders.get(definition.name, ())) != 1:
        statements.execute(run, (definition,))
        value = run.frame.variables.get(definition.name)
    return value


def _run_callbacks(run: Run, results: Results, entry: Entry) -> None:
    """Runs the entry point's nested definitions that it handed to unknown code, or to its own caller."""
    for guard, made in run.nested:
        scope, definition = made.scope, made.definition
        frame = scope.parent if scope and type(made) is Class else scope
        if frame is None or frame.function is None or definition in run.entered or definition in run.built:
            continue
        outermost = frame
        while outermost.parent is not None and outermost.parent.function is not None:
            outermost = outermost.parent
        key = outermost.function.definition.key if outermost.function else ""
        is_own = frame.unit is run.project.main and entry.key in (key, key.rpartition(".")[0])
        if (
            not (is_own or not entry.key)
            or definition is None
            or not _may_escape(definition, frame.function.definition)
        ):
            continue
        run.guard, run.raised, session(run).tape.backwards = guard, NEVER, []
        if type(made) is Function:
            began = run.tick()
            _run_function(run, results, made, made)
            doubt_deferred_writes(results, began)
        elif type(made) is Class:
            _run_class(run, results, made, "forward")


def _may_escape(inner: ir.Function | ir.Class, outer: ir.Function) -> bool:
    """A function that is called by name, and was not, has been passed by. A lambda is too small to hold a story."""
    called = (ir.dotted(node.function) for node in ir.walk(outer.body.statements) if type(node) is ir.Call)
    return inner.name != "<lambda>" and (isinstance(inner, ir.Class) or inner.name not in called)


def _is_public(name: str) -> bool:
    """A trailing underscore tells callers that their tensor is written, so it is no surprise."""
    return name == "__call__" or not (name.startswith("_") or name.endswith("_"))


def _finish(run: Run, results: Results, result: Value, owner: Value | None, definition: ir.Function | None) -> None:
    """Differentiates what the entry point hands on, and settles its hazards."""
    if type(result) is Generator:
        result = iteration.items(run, result)
    tape, roots = session(run).tape, tensors.inside(run, [result])
    is_loss = any(tensor.base.needs and tensor.layout.sizes in ((), (1,)) for _, tensor in roots)
    is_module = owner is not None and modules.is_module(owner)
    if is_module and results.entry.method in MAIN_METHODS and not tape.backwards:
        roots += _left_in_objects(run, result, any(tensor.has_graph() for _, tensor in roots))
    results.differentiates |= any(tensor.base.node for _, tensor in roots)
    if tape.writes or tape.has_custom_nodes:
        # A method with a backward pass of its own has shown what it differentiates of its object's state.
        has_trained = any(each.goals is None for each in tape.backwards)
        kept = tensors.inside(run, [owner] if owner and not has_trained else [], deep=True)
        roots += [use for use in kept if not use[1].is_parameter and use[1].memory not in session(run).refreshed]
        backward.assumed_backward(tape, [use for use in roots if not backward.is_freed(tape, use[1])])
    results.returns_loss |= is_loss
    results.has_layers &= bool(tape.weights_saved or not is_loss)
    results.is_helper = not is_loss and EntryPoints(run.graph).is_helper(results.entry)
    public = definition if definition and _is_public(definition.name) else None
    settle_hazards(run, results, True, public, is_plain=not (is_loss or is_module))


def _left_in_objects(run: Run, result: Value, has_graph: bool) -> Uses:
    """What a forward pass has stored in unknown objects that it returns or, if that has no graph, that it was given."""
    state, returned = session(run), {each for _, each in options(run, result)}
    returned |= {item for each in returned if type(each) is Sequence for item in each.items}
    owners = (each for each in state.filled if each in returned or (each.origin == FROM_CALLER and not has_graph))
    found = tensors.inside(run, [each for owner in owners for each in owner.members.values() if is_stored(owner, each)])
    if not has_graph:
        found += [(each.guard, each.tensor) for each in state.tape.writes if each.tensor.memory.assumption]
    return [use for use in found if use[1].has_graph()]


def _call(run: Run, results: Results, callee: Value, function: Function, skip: int) -> Value:
    run.site = Evaluation(run.frame, function.definition)
    return calls.call(run, callee, *assumptions.arguments(run, results, function, skip, is_data=True))


def _run_alone(run: Run, results: Results, function: Function) -> None:
    """A method's object is as unknown as its other arguments."""
    definition = function.definition
    run.site = Evaluation(run.frame, definition)
    arguments, keywords = assumptions.arguments(run, results, function, 0, is_data=True)
    is_static = any(last_name(decorator) == "staticmethod" for decorator in definition.decorators)
    if "." in definition.key and not is_static and arguments:
        session(run).receiver = arguments[0]
    _finish(run, results, calls.call(run, function, arguments, keywords), None, definition)


def _run_function(run: Run, results: Results, callee: Value, function: Function) -> None:
    result = _call(run, results, callee, function, 0)
    _finish(run, results, result, None, function.definition)
    for _, module in options(run, result):
        if type(module) is Instance and modules.is_module(module):
            results.has_layers |= _has_layers(run, module)
            _run_method(run, results, module, "forward")


def _has_layers(run: Run, module: Instance) -> bool:
    return any(modules.held_tensors(run, each, "p") for *_, each in modules.children(run, module))


def _definition_of(cls: Class, name: str) -> tuple[Function, int] | None:
    """A method as it is written, whatever decorators make of it, and how many of its parameters are implicit."""
    for owner in (cls, *cls.ancestors):
        if name in owner.attributes:
            return None
        if owner.definition is not None and owner.scope is not None:
            for member in reversed(owner.definition.body.definitions):
                if member.name == name and isinstance(member, ir.Function):
                    is_static = any(last_name(decorator) == "staticmethod" for decorator in member.decorators)
                    return Function(member, owner.scope), int(not is_static)
    return None


def _run_class(run: Run, results: Results, cls: Class, name: str) -> None:
    if cls.inherits(custom.FUNCTION):
        if found := _definition_of(cls, name):
            with modes.scoped(run, grad=NEVER):
                _call(run, results, attributes.get(run, cls, name), found[0], 0)
            settle_hazards(run, results, trained=False, public=None)
        return
    assert cls.definition
    run.site = Evaluation(run.frame, cls.definition)
    instance = classes.new_instance(run, cls)
    setup = EntryPoints(run.graph).setup(results.entry) if cls.definition.key == results.entry.key else []
    for each in (CONSTRUCTOR, *setup):
        if (found := _definition_of(cls, each)) and (method := attributes.special(run, instance, each)):
            calls.call(run, method, *assumptions.arguments(run, results, found[0], 1, is_data=each != CONSTRUCTOR))
        elif method := attributes.special(run, instance, each):
            calls.call(run, method, [], {})
        run.guard, run.raised = ALWAYS, NEVER
    _fill_in(run, instance)
    if not setup:
        settle_hazards(run, results, trained=False, public=None)
    if name != CONSTRUCTOR:
        results.has_layers = _has_layers(run, instance)
        if name in STEP_HOOKS and lightning.run_hook(run, instance, name):
            settle_hazards(run, results, trained=True, public=None)
        elif results.entry.kept:
            _run_twice(run, results, instance, name)
        else:
            results.training = session(run).training = run.logic.atom()
            _run_method(run, results, instance, name)


def _fill_in(run: Run, instance: Instance) -> None:
    """A part that the constructor leaves at None may be added by other code in the file. Data is never called."""
    scopes = run.graph.summary(run.project.path).scopes
    for scope in scopes:
        for name in scope.stored_outside:
            if instance.attributes.get(name) is NONE and any(name in each.own_called for each in scopes):
                instance.attributes[name] = run.unknown(f"`{scope.name}` may set it")


def _run_method(run: Run, results: Results, instance: Instance, name: str) -> None:
    found = _definition_of(instance.cls, name)
    before, start = dict(instance.attributes), len(run.lookups)
    for _, _, buffer in modules.held_tensors(run, instance, "b") if session(run).has_trained_buffers else ():
        module_tensors.may_be_replaced(run, buffer.tensor)
    session(run).gets_batches = name == "training_step" and instance.cls.inherits(lightning.MODULE)
    run.must_return = not EntryPoints(run.graph).has_backward(results.entry)
    result = _call_method(run, results, instance, name)
    read = [(key, value) for table, key, value, _ in run.lookups[start:] if table is instance.attributes]
    old = {key for key, value in read if not _parts(value).isdisjoint(_parts(before.get(key, MISSING)))}
    results.renewed = {key for key, _ in read} - old
    _finish(run, results, result, instance, found[0].definition if found else None)


def _parts(value: Value) -> set[Value]:
    return {option for _, option in value.options} if type(value) is Choice else {value}


def _call_method(run: Run, results: Results, instance: Instance, name: str) -> Value:
    found, member = _definition_of(instance.cls, name), classes.lookup(run, instance.cls, name)
    if found is None:
        value = run.unknown("it is the argument `input`")
        value.provenance = Provenance(parameter=ir.Parameter(0, "input", None, None), main=True)
        value.origin, run.site = FROM_CALLER, instance.site or run.site
        return calls.call_method(run, instance, name, [value], {}) if member or name in instance.attributes else value
    function, skip = found
    if type(member) is Descriptor and len(function.definition.parts()[0].names) == skip == 1:
        result = attributes.get(run, instance, name)
        return calls.call(run, result, [], {}) if type(result) is Bound else result
    with modes.scoped(run, grad=NEVER if _is_for_inference(function.definition) else session(run).tape.grad):
        # A module's hooks may renew what it keeps.
        is_step = name == "forward" and results.entry.mode == "twice" and modules.is_module(instance)
        return _call(run, results, instance if is_step else attributes.get(run, instance, name), function, skip)


def _is_for_inference(method: ir.Function) -> bool:
    """Lightning runs these hooks without grad, and nobody differentiates what `predict` returns."""
    if not FOR_INFERENCE.fullmatch(method.name):
        return False
    return not any(type(node) is ir.Call and "backward" in last_name(node) for node in ir.walk(method.body.statements))


def _run_twice(run: Run, results: Results, instance: Instance, name: str) -> None:
    """Two training steps. Whoever drives them is taken to reset every attribute that has a graph, but for one."""
    span, tape = results.entry.kept, session(run).tape
    unit = run.project.unit(span.path) if span else None
    for _ in range(2):
        passes = len(tape.backwards)
        result = _call_method(run, results, instance, name)
        statement = unit.sites_between(span.line, span.end_line).get(span) if unit and span else None
        if not unit or not isinstance(statement, (ir.Assign, ir.Augmented)):
            return
        if len(tape.backwards) == passes and not lightning.own_backward(run, instance, result):
            run.site = Evaluation(run.module_frame(unit), statement)
            backward.backward(tape, tensors.inside(run, [result]), NEVER, None, True)
        kept = last_name(statement.targets[0] if isinstance(statement, ir.Assign) else statement.target)
        for _, _, module in modules.walk(run, instance):
            for attribute, value in list(module.attributes.items()):
                if attribute != kept and any(tensor.has_graph() for _, tensor in tensors.inside(run, [value])):
                    module.attributes[attribute] = run.unknown("it may be reset between steps")
    tape.hazards = [hazard for hazard in tape.hazards if type(hazard) is Freed]
    settle_hazards(run, results, trained=True, public=None)
