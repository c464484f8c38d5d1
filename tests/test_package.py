import ast
import subprocess
import sys
from pathlib import Path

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


def test_the_public_names():
    assert [name for name in dir(warmfront) if callable(getattr(warmfront, name))] == [
        "Conversation", "Engine", "Plan", "Prompt", "Rulebook", "break_even", "break_even_reuses",
        "order", "prewarm", "route", "serialize", "stats", "strip", "summarizer", "tags", "wrap",
    ]  # fmt: skip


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
