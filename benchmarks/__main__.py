"""Measure each part in a sandboxed process of its own, print it, and rewrite the pages of results."""

import argparse
import sys

import msgspec

from benchmarks import page, sandbox, tables
from benchmarks.parts import PARTS, Result

RESULTS = sandbox.ROOT / ".bench" / "results"


def load(name: str) -> Result:
    return msgspec.json.decode((RESULTS / f"{name}.json").read_bytes(), type=Result)


def run(name: str, full: bool) -> bool:
    print(f"\n## {PARTS[name].title}\n", flush=True)
    python = sandbox.PEERS / "python" if PARTS[name].needs_peers else sys.executable
    saved = RESULTS / f"{name}.json"
    saved.unlink(missing_ok=True)
    if sandbox.run([python, "-m", "benchmarks.parts", name, saved, *(["--full"] if full else [])]):
        return False
    result = load(name)
    print(f"{tables.render(result.figures)}\n\n({result.seconds:.0f} s)", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"all by default: {', '.join(PARTS)}")
    parser.add_argument("--full", action="store_true", help="add the largest inputs, such as a 7 GB log")
    parser.add_argument(
        "--write", action="store_true", help="rewrite the pages from each part's latest result"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"no such part: {', '.join(unknown)}. Choose from {', '.join(PARTS)}")
    if not sandbox.has_namespaces():
        print("No network namespace here: only their own settings keep the peers offline.", file=sys.stderr)
    RESULTS.mkdir(parents=True, exist_ok=True)
    if failed := [name for name in options.parts or PARTS if not run(name, options.full)]:
        sys.exit(f"\nFailed: {', '.join(failed)}. Rerun with: make bench PARTS='{' '.join(failed)}'")
    if not options.write:
        return
    if missing := [name for name in PARTS if not (RESULTS / f"{name}.json").exists()]:
        print(f"\nThe pages are unchanged, as these parts have no result yet: {', '.join(missing)}")
        return
    print(page.write({name: load(name) for name in PARTS}))


if __name__ == "__main__":
    main()
