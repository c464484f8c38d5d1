import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.patience.sitecustomize import lengthen_waits

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("quick")

_VENDOR_PREFIXES = ("ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "GEMINI_", "AZURE_", "CLAUDE_", "CODEX_")
_OWN_PREFIXES = ("XDG_", "WARMFRONT_")


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    """No test may see the machine's own settings or credentials, or reach past loopback."""
    for name in list(os.environ):
        if name.startswith(_VENDOR_PREFIXES + _OWN_PREFIXES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return home


@pytest.fixture(autouse=True)
def patient_waits(monkeypatch):
    lengthen_waits(monkeypatch.setattr)


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data that may stand beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the shared data folder is not beside this checkout")
    return folder
