import ast
import re
import subprocess
import sys
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import warmfront

SOURCE = Path(warmfront.__file__).parent
LAYERS = [
    "lazy",
    "bounded",
    "compat",
    "wire",
    "rules",
    "cache",
    "state",
    "planner",
    "rewrite",
    "engine",
    "bulk",
    "prompt",
    "accounts",
    "journal",
    "audit",
    "runtime",
    "clients",
    "proxy",
    "testing",
    "cli",
]


API_PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")


def documented_names():
    """By module: the names in the first column of the tables under each heading of the API page."""
    sections = re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", API_PAGE, re.MULTILINE | re.DOTALL)
    return {
        module: {
            name
            for cell in re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
            for name in re.findall(r"`(\w+)", cell)
        }
        for module, text in sections
    }


@pytest.mark.parametrize("module", ["warmfront", "warmfront.audit", "warmfront.testing"])
def test_a_public_package_offers_exactly_what_the_api_page_lists(module):
    assert set(import_module(module).__all__) == documented_names()[module] - {"__version__"}


def test_every_name_on_the_api_page_can_be_imported():
    for module, names in documented_names().items():
        assert names and all(getattr(import_module(module), name) for name in names)


def test_the_manual_imports_only_public_names():
    public, root = documented_names(), Path(__file__).parents[1]
    for page in [root / "README.md", *(root / "docs").rglob("*.md"), *(root / "examples").glob("*.py")]:
        for module, names in re.findall(
            r"^from (warmfront[\w.]*) import (.*)", page.read_text("utf-8"), re.MULTILINE
        ):
            assert set(names.split(", ")) <= public[module], page


def test_the_command_prints_the_packages_version():
    printed = subprocess.check_output([sys.executable, "-m", "warmfront", "--version"], text=True)
    assert printed == f"warmfront {warmfront.__version__}\n"


def test_the_engine_loads_no_sdk_server_or_price_list():
    code = "import sys, warmfront; warmfront.Engine(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"anthropic", "openai", "aiohttp", "httpx2", "genai_prices", "rich", "typer"} & set(
        loaded.split()
    )


def test_the_fake_provider_and_the_audit_need_no_import_of_their_own():
    code = "import warmfront; print(warmfront.testing.FakeProvider.__name__, warmfront.audit.audit.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "FakeProvider audit\n"


def test_each_layer_imports_only_from_those_before_it():
    for rank, layer in enumerate(LAYERS):
        for path in (SOURCE / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("warmfront."):
                    assert LAYERS.index(node.module.split(".")[1]) <= rank, f"{path} imports {node.module}"


def modules():
    for path in SOURCE.rglob("*.py"):
        name = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
        yield name, ast.parse(path.read_text(encoding="utf-8"))


def test_no_modules_import_each_other():
    trees, imports = dict(modules()), defaultdict(set)
    for name, tree in trees.items():
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                submodule = f"{node.module}.{alias.name}"
                imports[name].add(submodule if submodule in trees else node.module)
    assert len(list(TopologicalSorter(imports).static_order())) > len(LAYERS)


def test_no_two_classes_have_one_name():
    names = Counter(
        node.name for _, tree in modules() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
