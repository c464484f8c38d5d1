"""A tool-using agent that answers a question about the files in a folder.

ANTHROPIC_API_KEY=... python examples/agent.py . "What does this project do?"
"""

import sys
from datetime import date
from pathlib import Path

import anthropic

import warmfront

MAX_STEPS = 50
RULES = """You answer questions about a folder of files.
List the folder, read what you need, and name the files that your answer rests on."""
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [
    {"name": "read_file", "description": "The text of a file.", "input_schema": PATH},
    {
        "name": "list_folder",
        "description": "The names in a folder. The top one is '.'.",
        "input_schema": PATH,
    },
]


def run_tool(root: Path, name: str, path: str) -> object:
    target = (root / path).resolve()
    if not target.is_relative_to(root) or any(p.startswith(".") for p in target.relative_to(root).parts):
        raise PermissionError(f"{path} is hidden or outside the folder")
    if name == "list_folder":
        return sorted(entry.name for entry in target.iterdir() if not entry.name.startswith("."))
    return target.read_text(encoding="utf-8", errors="replace")


def main(client: anthropic.Anthropic, root: Path, question: str) -> None:
    prompt = warmfront.Prompt(
        stable=[RULES],
        context=[f"The folder is named {root.name}."],
        # Frozen at the start. If the day changes, the model gets a notice and the prefix stays.
        volatile=[lambda: f"Today is {date.today()}."],
        tools=TOOLS,
    )
    chat = warmfront.Conversation(
        prompt, model="claude-sonnet-5-5", budget=60_000, summarize=warmfront.summarizer(client)
    )
    chat.user(question)
    for _ in range(MAX_STEPS):
        chat.add(client.messages.create(**chat.request()))
        if not chat.tool_calls:
            print(chat.text)
            break
        for call in chat.tool_calls:
            print(f"{call.name}({call.input['path']!r})")
            try:
                chat.result(call, run_tool(root, call.name, call.input["path"]))  # a long one is capped
            except OSError as error:
                chat.result(call, str(error), error=True)
    else:
        print(f"No answer after {MAX_STEPS} steps.")
    print(warmfront.stats(client))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with warmfront.wrap(anthropic.Anthropic()) as client:
        main(client, Path(sys.argv[1]).resolve(), sys.argv[2])
