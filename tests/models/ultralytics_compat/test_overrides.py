"""If Ultralytics renames a method that we override, the override silently stops running."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import ultralytics

from datatools.models import ultralytics_compat

PACKAGE_DIRECTORY = Path(ultralytics_compat.__file__).parent
UPSTREAM_SOURCE = "".join(p.read_text("utf-8") for p in Path(ultralytics.__file__).parent.rglob("*.py"))


def iter_subclass_methods():
    for file in sorted(PACKAGE_DIRECTORY.glob("[!_]*.py")):
        module = import_module(f"{ultralytics_compat.__name__}.{file.stem}")
        for owner in vars(module).values():
            if inspect.isclass(owner) and owner.__module__ == module.__name__:
                bases = [b for b in owner.__mro__ if b.__module__.startswith("ultralytics")]
                for name, member in vars(owner).items():
                    member = getattr(member, "fget", member)
                    if bases and inspect.isfunction(member) and name != "__init__":
                        yield pytest.param(bases[0], name, member, id=f"{owner.__name__}.{name}")


@pytest.mark.parametrize(("base", "name", "method"), list(iter_subclass_methods()))
def test_overrides_match_upstream_methods(base, name, method):
    assert hasattr(base, name) == getattr(method, "__override__", False)
    if hasattr(base, name):
        assert re.search(rf"\.{name}\b", UPSTREAM_SOURCE), "Ultralytics no longer uses it"
        base_method = getattr(base, name)
        parameters = inspect.signature(getattr(base_method, "fget", base_method)).parameters.values()
        inspect.signature(method).bind(*(p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD))


def test_other_packages_use_only_public_layers_and_helpers():
    public = {
        "ultralytics.nn.modules",
        "ultralytics.nn.tasks",
        "ultralytics.utils.plotting",
        "ultralytics.utils.torch_utils",
    }
    imported = {
        node.module
        for file in PACKAGE_DIRECTORY.parent.rglob("*.py")
        if PACKAGE_DIRECTORY not in file.parents
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ultralytics")
    }
    assert imported and imported <= public
