"""The lazily imported names of `tfhand` and `tfpalm`."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

from helpers import run_python


@pytest.mark.parametrize("package_name", ["tfhand", "tfpalm"])
def test_static_imports_match_lazy_imports(package_name):
    package = import_module(package_name)
    (guard,) = (node for node in ast.parse(Path(package.__file__).read_text()).body if isinstance(node, ast.If))
    static_modules = {alias.name: node.module for node in guard.body for alias in node.names}
    lazy_modules = {**package._ON_TENSORFLOW, **package._ON_ANY_BACKEND, **package._WITHOUT_KERAS}
    assert static_modules == {name: f"{package_name}.{module}" for name, module in lazy_modules.items()}
    assert static_modules.keys() == set(package.__all__)


def test_importing_packages_loads_no_training_library():
    code = "import sys, tfhand, tfpalm; print({'keras', 'tensorflow', 'jax'} & sys.modules.keys())"
    assert run_python(code).stdout.strip() == "set()"
