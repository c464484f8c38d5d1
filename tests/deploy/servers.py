"""Prometheus and nginx on loopback, as `make test-deploy` installs them, with the files in deploy/."""

import json
import socket
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.live.server import LIVE, running

DEPLOY = Path(__file__).parents[2] / "deploy"
PROMTOOL = LIVE / "prometheus" / "usr" / "bin" / "promtool"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@contextmanager
def prometheus(proxy_url, folder):
    job = {"job_name": "warmfront", "static_configs": [{"targets": [urlsplit(proxy_url).netloc]}]}
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "alerts.yml")],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    address = free_address()
    command = [
        PROMTOOL.with_name("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
    ]
    with running(command, f"http://{address}/-/ready", folder / "prometheus.log"):
        yield f"http://{address}"


@contextmanager
def nginx(replicas, folder, in_rotation=False):
    """The shipped recipe, on other ports. `in_rotation` takes out the line that hashes the key."""
    address, recipe = free_address(), (DEPLOY / "nginx.conf").read_text()
    for port, real in enumerate([address, *(urlsplit(url).netloc for url in replicas)], 8000):
        recipe = recipe.replace(f"127.0.0.1:{port};", f"{real};")
    if in_rotation:
        recipe = recipe.replace("hash $conversation consistent;", "")
    recipe = recipe.replace("location / {", "location /ready { return 200; } location / {")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = " ".join(f"{kind}_temp_path {folder / kind};" for kind in kinds)
    # Only root's nginx looks a user up, and this build's default one does not exist on Debian.
    process = f"user root; daemon off; master_process off; pid {folder / 'nginx.pid'}; events {{}}"
    (folder / "nginx.conf").write_text(f"{process} http {{ access_log off; {scratch}\n{recipe}}}")
    command = [LIVE / "nginx" / "sbin" / "nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
    with running(command, f"http://{address}/ready", folder / "nginx.log"):
        yield f"http://{address}"
