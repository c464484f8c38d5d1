"""`warmfront run` in front of real programs from npm, and a fake provider that is strict about paths."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.proxy.support import WARMFRONT, logged
from warmfront.testing import FakeProvider

INSTALLED = Path(__file__).parents[2] / ".programs"
MODULES = INSTALLED / "node_modules"
ANSWER = "The order is on its way."
MODELS = [("anthropic", "claude-sonnet-4-6", "/v1/messages"), ("openai", "gpt-5.4", "/v1/responses")]
SETTINGS = {
    "ANTHROPIC_API_KEY": "sk-ant-dummy",
    "OPENAI_API_KEY": "sk-proj-dummy",
    "CODEX_API_KEY": "sk-proj-dummy",
    "DO_NOT_TRACK": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_CLAUDE_CODE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_PURE": "1",
    "OPENCODE_CONFIG_CONTENT": json.dumps({"autoupdate": False, "share": "disabled"}),
    "npm_config_offline": "true",
}
CODEX_OFFLINE = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", metrics_exporter = "none", trace_exporter = "none" }
features = { apps = false, plugins = false }
"""


@pytest.fixture
def provider():
    provider = FakeProvider(reply=ANSWER)
    with provider.serve() as provider.url:
        yield provider


def run(provider, folder, *command, redirected=("anthropic", "openai", "gemini")):
    """The paths that were called. The program must print its answer, and each call must be metered."""
    upstreams = [f"--upstream={vendor}={provider.url}" for vendor in redirected]
    path = os.pathsep.join([str(INSTALLED / "tools" / "bin"), os.environ["PATH"]])
    done = subprocess.run(
        [*WARMFRONT, "run", *upstreams, "--no-audit", "--log", folder / "calls.jsonl", "--", *command],
        env=os.environ | SETTINGS | {"PATH": path, "PWD": str(folder)},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, ANSWER in done.stdout) == (0, True), done.stderr
    calls = [call for call in provider.calls if call.body]
    assert {call.status for call in calls} == {200}
    metered = sorted(record.usage.input for record in logged(folder / "calls.jsonl"))
    assert metered == sorted(call.usage.input for call in calls)
    return {urlsplit(call.url).path for call in calls}


@pytest.mark.parametrize(("vendor", "model", "path"), MODELS)
def test_the_vercel_ai_sdk(vendor, model, path, provider, tmp_path):
    (tmp_path / "node_modules").symlink_to(MODULES)
    script = shutil.copy(Path(__file__).with_name("vercel.mjs"), tmp_path)
    assert run(provider, tmp_path, "node", script, vendor, model) == {path}
    assert [call.usage.read > 2000 for call in provider.calls] == [False, True, True]


@pytest.mark.parametrize(("vendor", "model", "path"), MODELS)
def test_opencode(vendor, model, path, provider, tmp_path):
    program = min(MODULES.glob("opencode-linux-*/bin/opencode"))
    assert run(provider, tmp_path, program, "run", "--model", f"{vendor}/{model}", "Where is it?") == {path}


@pytest.mark.parametrize("upstream_from", ["option", "base URL setting", "provider setting"])
def test_codex(upstream_from, provider, tmp_path, scratch_home):
    base = f"{provider.url}/v1"
    own = {
        "option": "",
        "base URL setting": f'openai_base_url = "{base}"',
        "provider setting": f"""model_provider = "gateway"
            model_providers.gateway = {{ name = "gw", base_url = "{base}", env_key = "OPENAI_API_KEY" }}""",
    }
    (scratch_home / ".codex").mkdir()
    (scratch_home / ".codex" / "config.toml").write_text(CODEX_OFFLINE + own[upstream_from])
    command = [
        MODULES / ".bin" / "codex",
        "exec",
        "--skip-git-repo-check",
        "-c",
        "model=gpt-5.4",
        "Where is it?",
    ]
    redirected = ["openai"] if upstream_from == "option" else []
    assert run(provider, tmp_path, *command, redirected=redirected) == {"/v1/responses"}
