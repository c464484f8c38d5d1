"""A chat over a folder of Markdown files. It reads questions from standard input, and can be resumed.

OPENAI_API_KEY=... python examples/retrieval_chat.py docs chat.json
"""

import re
import sys
from datetime import datetime
from pathlib import Path

import openai

import warmfront

PROMPT = warmfront.Prompt(
    stable=["Answer from the documents that come with each question, and name the source of each fact."]
)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}", text.lower()))


def retrieve(folder: Path, question: str) -> list[dict[str, str]]:
    passages = [
        {"source": file.name, "text": section}
        for file in sorted(folder.glob("*.md"))
        for section in file.read_text(encoding="utf-8").split("\n## ")
    ]
    return sorted(passages, key=lambda passage: -len(words(passage["text"]) & words(question)))[:3]


def main(client: openai.OpenAI, folder: Path, saved: Path) -> None:
    summarize = warmfront.summarizer(client)
    if saved.exists():
        chat = warmfront.Conversation.from_json(saved.read_bytes(), PROMPT, summarize)
    else:
        chat = warmfront.Conversation(PROMPT, "gpt-6.1-sol", 50_000, summarize, format="responses")
    for question in filter(None, map(str.strip, sys.stdin)):
        # The passages and the time are for this call only: the marker goes ahead of them,
        # so they are not paid for as a cache write, and the history holds only the question.
        chat.user(
            question,
            documents=retrieve(folder, question),
            notes=[f"It is {datetime.now():%Y-%m-%d %H:%M}."],
            keep=False,
        )
        chat.add(client.responses.create(**chat.request()))
        print(chat.text)
        saved.write_text(chat.to_json(), encoding="utf-8")
    print(warmfront.stats(client))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with warmfront.wrap(openai.OpenAI()) as client:
        main(client, *map(Path, sys.argv[1:]))
