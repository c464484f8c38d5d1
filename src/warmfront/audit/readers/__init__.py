"""From logs of any supported kind to calls in time order."""

from warmfront.audit.readers.logs import Inputs, Logs, open_logs
from warmfront.audit.readers.timeline import Timeline

__all__ = ["Inputs", "Logs", "Timeline", "open_logs"]
