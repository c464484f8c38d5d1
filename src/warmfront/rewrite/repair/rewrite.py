"""Applies a recipe to a request. The same recipe and request always give the same result."""

from warmfront.rewrite.repair.markers import markers_of, without_markers
from warmfront.rewrite.repair.notes import Note
from warmfront.rewrite.repair.recipe import Recipe
from warmfront.rewrite.repair.request import Request
from warmfront.rewrite.repair.system import Arrangement
from warmfront.rewrite.repair.thinking import message_without_thinking
from warmfront.wire import SegmentMemo
from warmfront.wire.editor import edit_body
from warmfront.wire.edits import Split
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM, Json

Place = tuple[int, int]  # (segment, block)


class Rewrite:
    """Builds `body`, and lists `repairs` and shared `boundaries`. The caller's objects are not changed."""

    def __init__(self, request: Request, body: Json, recipe: Recipe, notes: list[Note], unthink: int) -> None:
        """`body` is the request with its tools in order. The first `unthink` messages lose their thinking."""
        self._request, self._format, self._recipe = request, request.format, recipe
        self.body = body
        self.repairs: list[str] = []
        self.boundaries: list[Place] = []
        original = self._format.messages(body)
        opening = request.head - FIRST_MESSAGE
        head = self._head(original[:opening])
        turns = self._turns(original[opening:], len(head), notes, unthink - opening)
        if self.repairs:
            self.body = {**self.body, self._format.messages_field: head + turns}

    def _head(self, messages: list[Json]) -> list[Json]:
        """Rewrites the top-level system prompt in `body`, and returns the opening system messages."""
        request, format, recipe = self._request, self._format, self._recipe
        arranged = request.system.arrange(recipe.layout) if recipe.layout else None
        if arranged is None and not recipe.lifts_instructions:
            return messages
        before = {index: format.parts(self.body, index) for index in range(SYSTEM, request.head)}
        after, shared_end = self._arranged(before, arranged) if arranged else (before, None)
        head: list[Json] = []
        for index, parts in after.items():
            if index > SYSTEM:
                message = messages[index - FIRST_MESSAGE]
                if parts == before[index]:
                    head.append(message)
                elif parts:
                    head.append(self._with_parts(message, parts))
            elif recipe.lifts_instructions or (before[index] and not parts):
                self.body = {key: value for key, value in self.body.items() if key != format.system_field}
                if parts:
                    head.append({"role": "developer", "content": parts})
                    self.repairs.append("instructions")
            elif parts != before[index]:
                plain = isinstance(format.system(self.body), str) and len(parts) == 1
                self.body = (
                    {**self.body, format.system_field: parts[0]["text"]}
                    if plain
                    else format.with_parts(self.body, SYSTEM, parts)
                )
            if shared_end and shared_end[0] == index:
                self.boundaries.append((SYSTEM + len(head), shared_end[1]))
        if arranged and after != before:
            moved = {"per-call-lines": arranged.note, "per-user-lines": arranged.own}
            self.repairs += [name for name, text in moved.items() if text] or ["cut"]
        return head

    def _arranged(
        self, before: dict[int, list[Json]], arranged: Arrangement
    ) -> tuple[dict[int, list[Json]], Place | None]:
        numbers = {place: number for number, place in enumerate(self._request.system.places)}
        last_shared = max([n for n, text in enumerate(arranged.shared) if text.strip()], default=-1)
        after: dict[int, list[Json]] = {}
        shared_end = None
        orphan: Json = {}
        written: list[list[Json]] = []  # the segments that have a part so far
        for index, parts in before.items():
            after[index] = kept = []
            for block, part in enumerate(parts):
                number = numbers.get((index, block))
                if number is None:
                    kept.append(part)
                    continue
                own = arranged.own if number == last_shared else b""
                later_tail = any(map(bytes.strip, arranged.tail[number:]))
                in_blocks = self._recipe.blocks and (
                    index > SYSTEM or self._format.name != "responses" or self._recipe.lifts_instructions
                )
                texts = _texts(arranged.shared[number], own, arranged.tail[number], later_tail, in_blocks)
                marker = {**orphan, **markers_of(part)}
                if not texts:
                    # The block has gone, so its marker goes to the nearest text.
                    if marker and written:
                        written[-1][-1] = {**marker, **written[-1][-1]}
                    orphan = {} if written else marker
                    continue
                if number == last_shared and (len(texts) > 1 or not (own or arranged.tail[number])):
                    shared_end = (index, len(kept))
                pieces = [{**without_markers(part), "text": text} for text in texts]
                pieces[-1 if arranged.tail[number].strip() else 0].update(marker)
                kept += pieces
                orphan = {}
                written.append(kept)
        return after, shared_end

    def _turns(self, turns: list[Json], head_count: int, notes: list[Note], unthink: int) -> list[Json]:
        request, format = self._request, self._format
        if cuts := self._recipe.cuts:
            alone = {format.messages_field: [turns[request.opening]]}
            cut = edit_body(
                format,
                alone,
                format.outline(alone, SegmentMemo()),
                [Split(FIRST_MESSAGE, block, offset) for block, offset in cuts],
            )
            turns[request.opening] = message = cut[format.messages_field][0]
            made = len(format.message_parts(message)) - len(request.turns[request.opening].blocks)
            segment = FIRST_MESSAGE + head_count + request.opening
            self.boundaries += [(segment, cuts[0][0] + number) for number in range(made)]
            if made and "cut" not in self.repairs:
                self.repairs.append("cut")
        inserted = {}
        for note in notes:
            if added := self._place(turns, note):
                inserted[note.turns - 1] = added
        if notes and "per-call-lines" not in self.repairs:
            self.repairs.append("per-call-lines")
        if unthink > 0:
            self.repairs.append("thinking-dropped")
        elif not inserted:
            return turns
        result = []
        for index, turn in enumerate(turns):
            if (kept := message_without_thinking(turn) if index < unthink else turn) is not None:
                result.append(kept)
            if index in inserted:
                result.append(inserted[index])
        return result

    def _place(self, turns: list[Json], note: Note) -> Json | None:
        """Adds the note to its turn, or returns a message to put behind that turn."""
        request, format, text = self._request, self._format, note.text.decode()
        index = note.turns - 1
        role = request.turns[index].role
        # Anthropic takes a system message only straight after a user turn.
        if self._recipe.system_messages and (role == "user" or format.name in ("chat", "responses")):
            return self._message(self._system_role(), text)
        if format.name in ("responses", "interactions") and role != "user":
            return format.messages({format.messages_field: text})[0]
        while index and request.turns[index].role not in ("user", "tool"):
            index -= 1
        parts = format.message_parts(turns[index])
        blocks = request.turns[index].blocks
        if (
            request.rules.drops_old_thinking
            and request.turns[index - 1].has_thinking
            and blocks[-1].kind == "tool_result"
        ):
            # Any other text beside a tool's result would make these models discard their thinking.
            parts[-1] = self._within_result(parts[-1], text)
        elif not self._recipe.blocks and isinstance(turns[index].get("content"), str) and parts:
            parts = [format.text_part(f"{parts[0]['text']}\n\n{text}")]
        else:
            parts.append(format.text_part(f"\n\n{text}"))
        turns[index] = self._with_parts(turns[index], parts)
        return None

    def _within_result(self, part: Json, text: str) -> Json:
        result = part.get("toolResult", part)
        content = [*self._format.content_parts(result.get("content") or None), self._format.text_part(text)]
        result = {**result, "content": content}
        return {**part, "toolResult": result} if "toolResult" in part else result

    def _system_role(self) -> str:
        if self._format.name == "responses":
            return "developer"
        return self._request.outline.segments[self._request.head - 1].role

    def _message(self, role: str, text: str) -> Json:
        as_list = self._recipe.blocks or self._format.name == "converse"
        return {"role": role, "content": [self._format.text_part(text)] if as_list else text}

    def _with_parts(self, message: Json, parts: list[Json]) -> Json:
        """A string stays a string where it can, since some hosts take nothing else."""
        format = self._format
        if isinstance(message.get("content"), str) and len(parts) == 1 and not markers_of(parts[0]):
            return {**message, "content": parts[0]["text"]}
        alone = format.with_parts({format.messages_field: [message]}, FIRST_MESSAGE, parts)
        return format.messages(alone)[0]


def _texts(shared: bytes, own: bytes, tail: bytes, later_tail: bool, in_blocks: bool) -> list[str]:
    """What becomes of one block: its shared text, then the per-user text, with no blank piece."""
    if own:
        shared += b"" if shared.endswith(b"\n") else b"\n"
        own += b"\n" if later_tail else b""
    first, second = shared.decode(), (own + tail).decode()
    if in_blocks and first.strip() and second.strip():
        return [first, second]
    return [first + second] if (first + second).strip() else []
