"""Imports run one way."""

import ast
import importlib.util

from commandline import ROOT

ENGINE = {"model", "operators", "source", "index", "interpret", "autograd", "torch_api"}
BACK_END = {"model", "source", "rules", "fixes", "report", "settings", "runner"}
# What each package or top-level module may import of the others.
MAY_IMPORT = {
    "model": set(),
    "operators": set(),
    "source": {"model"},
    "index": {"model", "operators", "source"},
    "interpret": {"model", "source", "index"},
    "autograd": {"model"},
    "torch_api": ENGINE,
    "analysis": ENGINE,
    "rules": {"model"},
    "fixes": {"model", "operators", "source", "index", "rules"},
    "report": {"model", "source", "rules", "runner"},
    "settings": {"index", "model", "source", "rules"},
    "runner": BACK_END | {"index", "analysis"},
    # The front ends do not know each other. The command hands over to them.
    "api": BACK_END,
    "commands": BACK_END,
    "flake8_plugin": BACK_END,
    "server": BACK_END,
    "trace": BACK_END,
    "why": BACK_END | {"operators", "index", "analysis"},
    "cli": BACK_END | {"commands", "server", "trace", "why"},
    "__init__": {"api", "report", "settings", "trace"},
    "__main__": {"cli"},
}
MAY_IMPORT_TORCH = ("gradlint.trace.", "gradlint.operators.measure.")
# An expression can call a function, whose statements hold expressions.
EVALUATOR = {
    f"gradlint.interpret.{name}"
    for name in (
        "assignment", "attributes", "calls", "classes", "conditions", "decorators", "expressions", "handlers",
        "imports", "iteration", "operators", "registries", "scopes", "statements",
    )
}  # fmt: skip


def modules():
    for top, package in ((ROOT / "gradlint", "gradlint"), (ROOT / "rules", "gradlint.rules")):
        for file in sorted(top.rglob("*.py")):
            parts = file.relative_to(top).with_suffix("").parts
            if parts[0] != "rules":
                yield ".".join((package, *parts)), file


def imported_names(module, file):
    """Each imported name, wherever the import stands, and whether it is only for the type checker."""
    tree = ast.parse(file.read_bytes())
    blocks = [node for node in ast.walk(tree) if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)]
    for_types = {statement for block in blocks for statement in block.body}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in for_types) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from ((f"{base}.{alias.name}", node in for_types) for alias in node.names)


def home_of(name):
    """The module of ours that is `name` or defines it, else `name`."""
    owner = name.rpartition(".")[0]
    return next((each for each in (name, f"{name}.__init__", owner, f"{owner}.__init__") if each in MODULES), name)


def layer_of(module):
    return module.split(".")[1]


def cycles(edges):
    """The groups of modules that all reach each other."""
    reach = {}
    for start in {module for module, _ in edges}:
        reach[start], found = set(), {start}
        while found := {target for module, target in edges if module in found} - reach[start]:
            reach[start] |= found
    groups = {frozenset(other for other in reached if one in reach.get(other, ())) for one, reached in reach.items()}
    return [set(group) for group in groups if group]


MODULES = dict(modules())
IMPORTS = [
    (module, home_of(name), for_types)
    for module, file in MODULES.items()
    for name, for_types in imported_names(module, file)
    if name != "gradlint.__version__"
]


def test_every_module_imports_only_what_lies_below_it():
    assert set(map(layer_of, MODULES)) <= MAY_IMPORT.keys()
    own = {(module, target) for module, target, _ in IMPORTS if target.startswith("gradlint.")}
    crossing = {(module, target) for module, target in own if layer_of(module) != layer_of(target)}
    assert crossing
    assert [
        (module, target) for module, target in crossing if layer_of(target) not in MAY_IMPORT[layer_of(module)]
    ] == []


def test_the_evaluator_is_the_only_cycle():
    edges = {(module, target) for module, target, for_types in IMPORTS if target in MODULES and not for_types}
    (cycle,) = cycles(edges)
    assert cycle <= EVALUATOR


def test_only_the_tracer_and_the_table_generator_import_torch():
    imports = {(module, f"{target}.") for module, target, _ in IMPORTS if not module.startswith(MAY_IMPORT_TORCH)}
    assert [module for module, target in imports if target.startswith("torch.")] == []
    # The command hands `gradlint run` over to the tracer, and the package does so with `%load_ext gradlint`.
    users = {module for module, target in imports if target.startswith(MAY_IMPORT_TORCH)}
    assert users == {"gradlint.cli", "gradlint.__init__"}
