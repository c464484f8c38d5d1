"""A webhook whose prompt is a long scaffold and a short event, in one string.

    ANTHROPIC_API_KEY=... python examples/webhook.py

If the call fails and OPENAI_API_KEY is set, the event goes to OpenAI instead.
"""

import anthropic
import openai

import warmfront

QUEUES = ("billing", "delivery", "returns", "accounts", "security", "sales")
SCAFFOLD = "Route the ticket below to a queue, and answer with the queue's name.\n" + "".join(
    f"Tickets from region {region} about {queue} go to {queue}-{region}, or after hours to {queue}-night.\n"
    for region in range(1, 16)
    for queue in QUEUES
)


def request_for(event: str) -> dict:
    return {
        "model": "claude-sonnet-5-5",
        "max_tokens": 1000,
        "messages": [{"role": "user", "content": SCAFFOLD + event}],
    }


def handle(client: anthropic.Anthropic, event: str) -> None:
    try:
        usage = client.messages.create(**request_for(event)).usage
        print(f"{event}: wrote {usage.cache_creation_input_tokens}, read {usage.cache_read_input_tokens}")
    except (anthropic.InternalServerError, anthropic.OverloadedError, anthropic.APIConnectionError):
        chat = warmfront.Conversation.from_request(request_for(event), stable=[SCAFFOLD])
        lost = chat.fail_over("gpt-6.1-sol")
        with openai.OpenAI() as other:
            chat.add(other.chat.completions.create(**chat.request()))
        print(f"{event}: failed over to {chat.model}, losing {', '.join(lost) or 'nothing'}")


def show_what_is_sent(events: list[str]) -> None:
    requests = [request_for(event) for event in events]
    engine = warmfront.Engine(stable=[SCAFFOLD])
    sent = [engine.plan("/v1/messages", request).body for request in requests]
    first, second = (body["messages"][0]["content"] for body in sent)
    undeclared = warmfront.Engine().plan("/v1/messages", requests[0]).body["messages"][0]["content"]
    print("first blocks identical:", first[0] == second[0])
    print("tails:", first[1]["text"], "|", second[1]["text"])
    print("blocks when undeclared:", len(undeclared))
    print("strip restores them:", [warmfront.strip(body, stable=[SCAFFOLD]) for body in sent] == requests)
    print("input untouched:", requests == [request_for(event) for event in events])


if __name__ == "__main__":
    EVENTS = ["ticket=42 time=10:00", "ticket=43 time=10:05"]
    show_what_is_sent(EVENTS)
    with warmfront.wrap(anthropic.Anthropic(), stable=[SCAFFOLD]) as client:
        for event in EVENTS:
            handle(client, event)
