"""A made-up coding session: the agent searches, reads, edits and tests, and its user takes breaks."""

from collections.abc import Iterator
from itertools import count
from random import Random
from typing import NamedTuple

from warmfront.wire import Json

_NOUNS = ("basket", "carrier", "coupon", "invoice", "ledger", "order", "parcel", "refund", "stock", "tariff")
_VERBS = ("apply", "cancel", "check", "export", "load", "merge", "price", "reserve", "round", "sync")
_FOLDERS = ("api", "billing", "jobs", "shipping")
_SCHEMA = {"type": "object"}
TOOLS = [
    {"name": "edit_file", "description": "Replace a text in a file.", "input_schema": _SCHEMA},
    {"name": "read_file", "description": "Read a file, with line numbers.", "input_schema": _SCHEMA},
    {"name": "run_tests", "description": "Run the test suite.", "input_schema": _SCHEMA},
    {"name": "search", "description": "Find a name in the repository.", "input_schema": _SCHEMA},
    {"name": "write_file", "description": "Create a file.", "input_schema": _SCHEMA},
]


class AgentStep(NamedTuple):
    """One call to the model, and what its user or its tool then says."""

    time: float
    reply: Json
    answer: Json
    copies: str = ""  # a line that the reply takes from the file at `path`
    path: str = ""


class CodingSession:
    """A repository, and an agent's work on it. Equal seeds give equal sessions."""

    def __init__(self, rng: Random) -> None:
        self._rng, self._time, self._call_numbers = rng, 0.0, count(1)
        paths = [f"shop/{folder}/{noun}_{folder}.py" for folder in _FOLDERS for noun in _NOUNS]
        self._files = {path: self._module(rng.randint(6, 45)) for path in paths}
        self._read: list[str] = []
        self.opening = self._request()

    def steps(self, tasks: int) -> Iterator[AgentStep]:
        rng = self._rng
        for _ in range(tasks):
            paths = rng.sample(sorted(self._files), rng.randint(3, 6))
            yield self._search(paths)
            yield from map(self.read, paths)
            for _ in range(rng.randint(1, 3)):
                # Now and then the work leads back to a file from an earlier task.
                yield self._edit(rng.choice(self._read if rng.random() < 0.15 else paths))
                yield self._run_tests()
            test = {"path": f"tests/test_{self._name()}.py", "content": "\n".join(self._module(8))}
            yield self._call("write_file", test, "Created.")
            yield self._run_tests()
            done = {"role": "assistant", "content": f"I changed {paths[0]} and added a test. All tests pass."}
            yield AgentStep(self._time, done, self._request())
            self._time += rng.uniform(400, 2_400) if rng.random() < 0.45 else rng.uniform(20, 200)

    def read(self, path: str) -> AgentStep:
        self._read.append(path)
        listing = "\n".join(f"{number:>5}\t{line}" for number, line in enumerate(self._files[path], 1))
        return self._call("read_file", {"path": path}, listing)

    def _search(self, paths: list[str]) -> AgentStep:
        found = [f"{path}:{n + 1}:{self._files[path][n]}" for path in paths for n in range(0, 30, 6)]
        return self._call("search", {"pattern": self._name()}, "\n".join(found))

    def _edit(self, path: str) -> AgentStep:
        line = self._rng.choice([line for line in self._files[path] if " = " in line])
        change = {"path": path, "old": line, "new": f"{line} or 0"}
        return self._call("edit_file", change, "Edited.")._replace(copies=line.strip(), path=path)

    def _run_tests(self) -> AgentStep:
        names = [self._name() for _ in range(self._rng.randint(20, 70))]
        return self._call("run_tests", {"only": self._name()}, "\n".join(f"test_{n} PASSED" for n in names))

    def _call(self, tool: str, given: Json, result: str) -> AgentStep:
        call_id, time = f"toolu_{next(self._call_numbers):04}", self._time
        self._time += self._rng.uniform(3, 25)
        reply = [{"type": "tool_use", "id": call_id, "name": tool, "input": given}]
        answer = [{"type": "tool_result", "tool_use_id": call_id, "content": result}]
        return AgentStep(time, {"role": "assistant", "content": reply}, {"role": "user", "content": answer})

    def _request(self) -> Json:
        return {"role": "user", "content": f"{self._name()} gives a wrong total. Fix it, and add a test."}

    def _name(self) -> str:
        return f"{self._rng.choice(_VERBS)}_{self._rng.choice(_NOUNS)}"

    def _module(self, functions: int) -> list[str]:
        lines = []
        for _ in range(functions):
            first, second = self._rng.sample(_NOUNS, 2)
            lines += [
                f"def {self._name()}({first}, {second}):",
                f"    total = {self._name()}({first}, limit={self._rng.randint(2, 999)})",
                f"    if total > {second}.{self._name()}():",
                f'        raise ValueError("the {first} exceeds the {second}")',
                f"    return {self._name()}(total, {second})",
                "",
            ]
        return lines
