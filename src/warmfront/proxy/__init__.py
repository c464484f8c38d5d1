"""The reverse proxy, which brings the engine to programs in any language."""

DEFAULT_PORT = 8484
DEFAULT_TIMEOUT = 3600.0  # long, since a caller that gives up sooner cancels the upstream call
DEFAULT_GRACE = 25.0  # within the 30 s that Kubernetes allows before it kills
