"""Names that come from options, configuration files and registries."""

import time

import pytest
from commandline import gradlint, write
from judged import agree, lay_out, reported

from gradlint import check_path

HEAD = "import argparse, importlib, json, os, sys\nfrom pathlib import Path\nimport torch, yaml\nfrom torch import nn\n"
PARTS = """\
import torch
from torch import nn

class Sharp(nn.Module):
    def forward(self, x):
        return x.relu()

class Smooth(nn.Module):
    def forward(self, x):
        return nn.functional.gelu(x)

def make_sharp():
    return Sharp()

def make_smooth():
    return Smooth()
"""
REGISTRY = """\
KNOWN = {}

def register(name):
    def add(cls):
        KNOWN[name] = cls
        return cls
    return add

class Catalogue:
    def __init__(self):
        self._known = {}

    def enter(self, cls):
        self._known[cls.__name__.lower()] = cls
        return cls

    def build(self, name):
        if name not in self._known:
            raise KeyError(name)
        return self._known[name]()

CATALOGUE = Catalogue()
"""
OPTION = """\
parser = argparse.ArgumentParser()
parser.add_argument("--act-name", default="{name}")
args = parser.parse_args()
"""
YAML = {"conf/base.yaml": "base: &base\n  act: {Name}\nmodel:\n  <<: *base\n  when: 2020-01-01\n"}
# Each way leaves a layer in `act`. `{Name}` is a class of `parts.py`, and `{name}` the same in lower case.
WAYS = {
    "option": (OPTION + "import parts\nact = getattr(parts, args.act_name.capitalize())()", {}),
    "option in a pattern": (OPTION + "import parts\nact = getattr(parts, 'make_%s' % args.act_name)()", {}),
    "option in an f-string": (OPTION + "from parts import *\nact = eval(f'make_{{args.act_name}}')()", {}),
    "globals": ("from parts import make_sharp, make_smooth\nact = globals()['make_{name}']()", {}),
    "own module": ("from parts import Sharp, Smooth\nact = getattr(sys.modules[__name__], '{Name}')()", {}),
    "module's dict": (OPTION + "import parts\nact = parts.__dict__['make_{{}}'.format(args.act_name)]()", {}),
    "search of a module": (
        OPTION + "for key, cls in importlib.import_module('parts').__dict__.items():\n"
        "    if key.lower() == args.act_name:\n        act = cls()",
        {},
    ),
    "module by name": (
        OPTION + "act = importlib.import_module('zoo.' + args.act_name).Layer()",
        {"zoo/sharp.py": "from parts import Sharp as Layer", "zoo/smooth.py": "from parts import Smooth as Layer"},
    ),
    "dataclass": (
        "import dataclasses, parts\n@dataclasses.dataclass\nclass Config:\n    act: str = '{Name}'\n"
        "act = getattr(parts, Config().act)()",
        {},
    ),
    "yaml": ("import parts\nact = getattr(parts, yaml.safe_load(open('conf/base.yaml'))['model']['act'])()", YAML),
    "yaml beside the script": (
        "import parts\nconfig = yaml.safe_load((Path(__file__).parent / 'conf' / 'base.yaml').read_text())\n"
        "act = getattr(parts, config['model'].get('act', 'Sharp'))()",
        YAML,
    ),
    "yaml named by an option": (
        "import parts\nparser = argparse.ArgumentParser()\nparser.add_argument('--config', default='base')\n"
        "with open(os.path.join('conf', parser.parse_args().config + '.yaml')) as stream:\n"
        "    act = getattr(parts, yaml.load(stream, yaml.SafeLoader)['model']['act'])()",
        YAML,
    ),
    "yaml at an unknown path": (
        "import glob, parts\nconfig = yaml.safe_load(open(glob.glob('*/*.yaml')[0]))\n"
        "act = getattr(parts, config['model']['act'])()",
        YAML,
    ),
    "json with a dotted path": (
        "module, name = json.load(open('c.json'))['target'].rsplit('.', 1)\n"
        "act = getattr(importlib.import_module(module), name)()",
        {"c.json": '{{"target": "parts.{Name}"}}'},
    ),
    "toml as attributes": (
        "import parts\ntry:\n    import tomllib\nexcept ImportError:\n    import tomli as tomllib\n"
        "class Settings(dict):\n    def __init__(self, *given):\n        super().__init__(*given)\n"
        "        self.__dict__ = self\nact = getattr(parts, Settings(tomllib.load(open('c.toml', 'rb'))).act)()",
        {"c.toml": 'act = "{Name}"'},
    ),
    "registry filled in another file": (
        "from registry import KNOWN\n__import__('plug' + str(len(sys.argv) - 1))\nact = KNOWN['{name}-act']()",
        {"plug0.py": "from registry import register\nimport parts\n"
         "@register('sharp-act')\nclass A(parts.Sharp): pass\n@register('smooth-act')\nclass B(parts.Smooth): pass"},
    ),
    "registry object and an option": (
        OPTION + "import plug\nfrom registry import CATALOGUE\nact = CATALOGUE.build(args.act_name)",
        {"plug.py": "from registry import CATALOGUE\nimport parts\n"
         "@CATALOGUE.enter\nclass Sharp(parts.Sharp): pass\n@CATALOGUE.enter\nclass Smooth(parts.Smooth): pass"},
    ),
    "registry filled by a loop": (
        "import plug\nfrom registry import CATALOGUE\nact = CATALOGUE.build('{name}')",
        {"plug.py": "from registry import CATALOGUE\nfrom parts import Sharp, Smooth\n"
         "for cls in (Sharp, Smooth):\n    CATALOGUE.enter(cls)"},
    ),
}  # fmt: skip


def project(way, others, fails):
    use = f"\nh = act(nn.Linear(3, 3)(torch.ones(3)))\nh += 1{'  # fails' * fails}\nh.sum().backward()\n"
    return {"main.py": HEAD + way + use, "parts.py": PARTS, "registry.py": REGISTRY, **others}


def named(way, name):
    source, others = WAYS[way]
    names = {"Name": name, "name": name.lower()}
    return project(
        source.format(**names), {path: text.format(**names) for path, text in others.items()}, name == "Sharp"
    )


@pytest.mark.parametrize("name", ["Sharp", "Smooth"])
@pytest.mark.parametrize("way", WAYS)
def test_the_named_layer_decides(tmp_path, way, name):
    if (way, name) == ("search of a module", "Smooth"):
        files = named(way, "Sharp")  # the option can be set to either
        files["main.py"] = files["main.py"].replace("default='sharp'", "default='smooth'")
        agree(tmp_path, files, ["--act-name", "sharp"])
    else:
        agree(tmp_path, named(way, name))


@pytest.mark.parametrize(
    ("offer", "others", "note"),
    [
        (", choices=['GELU', 'Tanh']", {}, "`--act` is 'Tanh', one of its choices at main.py:6"),
        (
            "",
            {"scripts/train.sh": "set -e\npython main.py \\\n  --act Tanh\n"},
            "`--act` is 'Tanh', as in scripts/train.sh:3",
        ),
    ],
)
def test_a_finding_says_which_choice_it_holds_for(tmp_path, offer, others, note):
    way = f"parser = argparse.ArgumentParser()\nparser.add_argument('--act', default='GELU'{offer})\n"
    agree(tmp_path, project(way + "act = getattr(nn, parser.parse_args().act)()", others, True), ["--act", "Tanh"])
    assert note in " ".join(check_path(tmp_path)[0].notes)


def test_a_test_of_an_option_agrees_with_what_it_names(tmp_path):
    source = """
parser = argparse.ArgumentParser()
parser.add_argument("--act", default="ReLU", choices=["ReLU", "GELU"])
args = parser.parse_args()
h = getattr(nn, args.act)()(nn.Linear(3, 3)(torch.ones(3)))
if args.act != "ReLU":
    h += 1
h.sum().backward()
"""
    agree(tmp_path, {"main.py": HEAD + source})


@pytest.mark.parametrize("other", ["inplace: false", "inplace: true"])
def test_a_flag_is_undecided_only_if_the_configurations_differ(tmp_path, other):
    is_set = other.endswith("true")
    source = f"""
parser = argparse.ArgumentParser()
parser.add_argument("--config", default="conf/a.yaml")
config = yaml.safe_load(open(parser.parse_args().config))
h = nn.Linear(3, 3)(torch.ones(3)).tanh()
nn.functional.relu(h, inplace=config["inplace"]).sum().backward(){"  # fails" * is_set}
"""
    files = {"main.py": HEAD + source, "conf/a.yaml": "inplace: false", "conf/b.yaml": other}
    agree(tmp_path, files, ["--config", "conf/b.yaml"])


HYDRA = """\
import hydra, torch

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    h = hydra.utils.instantiate(cfg.model)(torch.nn.Linear(3, 3)(torch.ones(3)))
    h += 1{}
    h.sum().backward()

main()
"""


@pytest.mark.parametrize(
    ("others", "fails"),
    [
        ({}, False),
        ({"conf/model/other.yaml": "_target_: parts.Sharp"}, True),
        ({"conf/experiment/a.yaml": "# @package _global_\nact: torch.nn.Tanh"}, True),
        (
            {
                "conf/experiment/a.yaml": "# @package _global_\nact: torch.nn.SiLU",
                "conf/unused.yaml": "act: torch.nn.Tanh",
            },
            False,
        ),
    ],
)
def test_hydra_composes_each_option_of_a_group(tmp_path, others, fails):
    files = {
        "main.py": HYDRA.format("  # fails" * fails),
        "parts.py": PARTS,
        "conf/config.yaml": "defaults:\n  - _self_\n  - model: stack\n  - experiment: null\nact: torch.nn.GELU",
        "conf/model/stack.yaml": "_target_: torch.nn.Sequential\n_args_:\n  - _target_: ${act}",
    }
    marked = lay_out(tmp_path, files | others)
    assert reported(tmp_path) == marked


@pytest.mark.parametrize(("kind", "fails"), [("Own", True), ("ReLU", True), ("GELU", False), ("Missing", False)])
def test_openmmlab_registry(tmp_path, kind, fails):
    plug = "import parts\nfrom mmengine.registry import MODELS\n@MODELS.register_module()\nclass Own(parts.Sharp): pass"
    way = f"from mmengine.registry import MODELS\nact = MODELS.build(dict(type='{kind}'))"
    marked = lay_out(tmp_path, project(way, {"plug.py": plug}, fails))
    assert reported(tmp_path) == marked


@pytest.mark.parametrize(
    "content",
    [
        b"model: [unclosed",
        b"\xff\xfe\x00\x01",
        b"model: !!python/object/apply:os.mkdir [ran]",
        b"model: " + b"[" * 50_000,
        b"model: &a {act: *a}",
        b"a0: &a0 {k: v}\n"
        + b"".join(b"a%d: &a%d {<<: [*a%d, *a%d], n: [*a%d, *a%d]}\n" % (n + 1, n + 1, n, n, n, n) for n in range(60)),
        b"model: {act: Sharp}\n" + b"# filler\n" * 20_000,
    ],
    ids=["malformed", "binary", "code", "deep", "circular", "doubling", "large"],
)
def test_a_file_that_cannot_be_read_is_an_unknown(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    lay_out(tmp_path, named("yaml", "Sharp"))
    write(tmp_path, {"conf/base.yaml": content})
    start = time.process_time()
    assert not {name for name, _ in reported(tmp_path)} - {"main.py"}
    assert time.process_time() - start < 5
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("way", ["yaml", "yaml at an unknown path"])
def test_a_cached_answer_depends_on_the_data_files(tmp_path, way):
    lay_out(tmp_path, named(way, "Smooth"))
    assert gradlint(tmp_path, ".").returncode == 0
    write(tmp_path, {"conf/base.yaml" if way == "yaml" else "conf/new.yaml": "model:\n  act: Sharp\n"})
    assert gradlint(tmp_path, ".").returncode == 1


YACS = {
    "defaults.py": """
        from yacs.config import CfgNode
        cfg = CfgNode()
        cfg.HEAD = CfgNode()
        cfg.HEAD.NAME = "plain"
        cfg.HEAD.RATE = 0.0
    """,
    "tables.py": """
        class Table(dict):
            def register(self, name):
                return lambda cls: self.update({name: cls}) or cls
        HEADS = Table()
    """,
    "heads.py": """
        from torch import nn
        from tables import HEADS

        @HEADS.register("plain")
        class Head(nn.Linear):
            def __init__(self, cfg):
                super().__init__(3, 3)
                self.rate = cfg.HEAD.RATE

            def forward(self, x):
                if self.rate > 0:
                    x *= self.rate
                return super().forward(x)
    """,
    "model.py": """
        from torch import nn
        import heads, tables

        class Model(nn.Linear):
            def __init__(self, cfg):
                super().__init__(3, 3)
                self.head = tables.HEADS[cfg.HEAD.NAME](cfg)

            def forward(self, x):
                return self.head(super().forward(x).relu())
    """,
    "main.py": """
        import sys, torch
        from defaults import cfg
        from model import Model
        cfg.merge_from_file(sys.argv[1])
        Model(cfg)(torch.ones(2, 3)).sum().backward()
    """,
}


@pytest.mark.parametrize(("key", "found"), [("RATE", {("heads.py", 13)}), ("WIDTH", set())])
def test_a_file_that_is_merged_into_a_tree_of_settings_replaces_the_defaults_that_it_names(tmp_path, key, found):
    lay_out(tmp_path, {**YACS, "large.yaml": f"HEAD:\n  {key}: 0.2\n"})
    assert {
        (each.location.path.rpartition("/")[2], each.location.line) for each in check_path(tmp_path / "heads.py")
    } == found


DESCRIBED = """\
parser = argparse.ArgumentParser()
parser.add_argument("--layers", default="linear,tanh,linear,relu")
layers = [nn.Linear(3, 3)]
for kind in parser.parse_args().layers.split(","):
    if kind == "linear":
        layers.append(nn.Linear(3, 3))
    elif kind == "tanh":
        layers.append(nn.Tanh())
        TAIL
    elif kind == "relu":
        layers.append(nn.ReLU(inplace=True))
nn.Sequential(*layers)(torch.ones(3)).sum().backward()
"""


@pytest.mark.parametrize("tail", ["", "layers.append(nn.Dropout(inplace=True))  # fails"])
def test_layers_are_not_put_in_an_order_that_a_description_need_not_have(tmp_path, tail):
    agree(tmp_path, {"main.py": HEAD + DESCRIBED.replace("TAIL", tail)})


def test_a_block_of_a_description_can_follow_itself(tmp_path):
    script = """\
layers = [nn.Linear(3, 3)]
for kind in os.path.normpath("block,block").split(","):
    if kind == "block":
        layers.append(nn.Dropout(inplace=True))  # fails
        layers.append(nn.Tanh())
nn.Sequential(*layers)(torch.ones(3)).sum().backward()
"""
    agree(tmp_path, {"main.py": HEAD + script})


@pytest.mark.parametrize(("added", "fails"), [("# @package _global_\nlevel: 1", True), ("level: 1", False)])
def test_hydra_adds_a_group_from_the_command_line(tmp_path, added, fails):
    script = HYDRA.replace("    h = ", "    if 'level' not in cfg:\n        return\n    h = ")
    files = {
        "main.py": script.format("  # fails" * fails),
        "conf/config.yaml": "model:\n  _target_: torch.nn.Tanh",
        "conf/experiment/a.yaml": added,
    }
    marked = lay_out(tmp_path, files)
    assert reported(tmp_path) == marked
