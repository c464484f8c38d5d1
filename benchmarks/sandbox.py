"""Run other people's tools with a scratch home, no credentials and, on Linux, no network but loopback.

`python -m benchmarks.sandbox COMMAND...` runs one command that way.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".bench" / "peers" / "bin"
GATEWAY = ROOT / ".bench" / "gateway" / "bin"

# What these packages otherwise fetch or send by themselves.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it loads the nearest .env file
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
}
_KEPT = ("PATH", "LANG", "LC_ALL", "TERM", "TMPDIR")
_UNSHARE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@cache
def has_namespaces() -> bool:
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode == 0


def run(command: Sequence[object]) -> int:
    kept = {name: os.environ[name] for name in _KEPT if name in os.environ}
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(
            [*(_UNSHARE if has_namespaces() else ()), *map(str, command)],
            env={**kept, **OFFLINE, "HOME": home},
            cwd=ROOT,
            check=False,
        ).returncode


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
