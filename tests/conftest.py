import os
import sysconfig
from dataclasses import replace

import pytest

# The tests start the commands of the environment that runs them, whether or not it is activated.
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without bytecode, each of the many commands that the tests start would compile gradlint again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for name in ("NO_COLOR", "FORCE_COLOR", "GRADLINT_NO_CACHE", "GRADLINT_CACHE_DIR", "CI_PROJECT_DIR"):
    os.environ.pop(name, None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def without_repairs(monkeypatch):
    """For tests of findings alone: the API tries each repair, which costs several analyses."""
    monkeypatch.setattr("gradlint.api.offered", lambda _, __, found: {replace(each, repairs=()): "" for each in found})
