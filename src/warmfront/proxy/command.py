"""Runs a command to its end, and stands in for it: signals go in, and its exit code comes out."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from warmfront.proxy.signals import handling

_FROM_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", *_FROM_KEYBOARD)


async def run_command(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The exit code as a shell gives it: 128 plus the number of a signal that ended the command."""
    received: asyncio.Queue[signal.Signals] = asyncio.Queue()
    with ExitStack() as stack:
        # A signal that is ignored, as under nohup, stays so for the command too.
        wanted = [s for s in signal.Signals if s.name in _PASSED_ON and signal.getsignal(s) != signal.SIG_IGN]
        stack.enter_context(handling(wanted, received.put_nowait))
        # Descriptors that this process inherited, as from `<(...)` or make, are meant for the command.
        process = await asyncio.create_subprocess_exec(*command, env=environment, close_fds=False)
        stack.callback(asyncio.create_task(_pass_on(received, process)).cancel)
        code = await process.wait()
    return 128 - code if code < 0 else code


async def _pass_on(received: asyncio.Queue[signal.Signals], process: asyncio.subprocess.Process) -> None:
    while True:
        number = await received.get()
        # The terminal has sent Ctrl-C to the command already, and many programs quit hard on a second one.
        if not (number.name in _FROM_KEYBOARD and _in_foreground()):
            with suppress(ProcessLookupError):
                process.send_signal(number)


def _in_foreground() -> bool:
    if os.name == "nt":
        return True
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
