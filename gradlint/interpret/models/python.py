"""Answers the evaluator's questions about Python's own names."""

from __future__ import annotations

import functools
from pathlib import PurePath

from gradlint.interpret.models import builtins, command_line, configs, hydra, lookups, methods, paths, registry, stdlib
from gradlint.interpret.values import Arguments, Class, Const, Model, Native, Value

ATTRIBUTE_DICTS = ("addict.Dict", "attrdict.AttrDict", "easydict.EasyDict", "munch.Munch", "omegaconf.DictConfig")


@functools.cache
def _configuration() -> dict[str, Value]:
    """The names through which a program reads its settings, and builds what they name."""
    functions: dict[str, Model] = {
        **configs.MODELS,
        **paths.MODELS,
        **hydra.MODELS,
        "argparse.ArgumentParser": command_line.parser,
        "configargparse.ArgumentParser": command_line.parser_with_files,
        "importlib.import_module": lookups.import_module,
        "pydoc.locate": lookups.locate,
        "tyro.cli": command_line.filled_record,
    }
    return {
        **{name: Native(name, function) for name, function in functions.items()},
        **registry.MODELS,
        **dict.fromkeys(ATTRIBUTE_DICTS, configs.ATTRIBUTE_DICT),
        "pathlib.Path": paths.PATH,
    }


class Python:
    dict_class: Class = methods.DICT
    list_class: Class = methods.LIST

    def builtin(self, name: str) -> Value | None:
        name = name.removeprefix("builtins.")
        return stdlib.model(name) if "." in name else builtins.BUILTINS.get(name)

    def external(self, name: str) -> Value | None:
        module, _, member = name.rpartition(".")
        if module in ("builtins", "six.moves") and member in builtins.BUILTINS:
            return builtins.BUILTINS[member]
        return _configuration().get(name) or stdlib.model(name)

    def method(self, owner: Value, name: str) -> Value | None:
        if type(owner) is Const and isinstance(owner.value, PurePath):
            return paths.of_path(owner, name)
        return methods.of_builtin(owner, name)

    def query(self, owner: Value, name: str, arguments: Arguments) -> Value | None:
        return methods.of_unknown_text(owner, name, arguments)
