"""pyproject.toml names what the source imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# These are imported only for an object of theirs that the application hands over, or by pytest itself.
THE_APPLICATIONS_OWN = {"anthropic", "boto3", "botocore", "google", "httpx", "openai", "pytest"}
ONE_PYTHON_ONLY = {"backports", "compression"}


def imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def names(requirements):
    return {canonicalize_name(found.name) for found in map(Requirement, requirements) if not found.marker}


def test_what_is_imported_is_declared():
    packages = {module.partition(".")[0] for module in imported_modules()}
    others = packages - sys.stdlib_module_names - THE_APPLICATIONS_OWN - ONE_PYTHON_ONLY - {"warmfront"}
    distributions = packages_distributions()
    providers = {package: set(map(canonicalize_name, distributions[package])) for package in others}
    required = names(PROJECT["dependencies"])
    optional = {name for extra in PROJECT["optional-dependencies"].values() for name in names(extra)}
    assert [package for package, found in providers.items() if found.isdisjoint(required | optional)] == []
