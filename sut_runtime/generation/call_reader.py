"""Splitting a reply, as it arrives, into its text and its calls of tools."""

import re
import secrets
from collections.abc import Iterator, Sequence

from sut_runtime.schema.replies import Delta, Notice, Result, ToolCall, ToolCallDelta

_HEAD = re.compile(r'\{"name": "([^"]*)", "\w+":\s*(?=\{)')
_UNFINISHED = (
    "the reply was cut off, by its token limit or a stop string, before its calls of tools were "
    "finished; a call whose arguments are incomplete must not be run"
)


class CallReader:
    """Reads one reply. The grammar has given its calls their shape, so this only has to find them.

    The calls begin at the first of the `triggers`, and run to the end of the reply. Text that may
    yet turn out to be a trigger is held back, with any whitespace before it.
    """

    def __init__(self, index: int, triggers: Sequence[str], *, at_start_only: bool) -> None:
        """`index` is the reply's place in `results`. An empty trigger means that it has no text."""
        self._index, self._triggers, self._at_start_only = index, triggers, at_start_only
        self._length = 0  # of all the text that has arrived
        self._unread = self._content = ""
        self._in_calls = "" in triggers
        self._calls: list[ToolCall] = []
        # These say where the reader is in a call's arguments. Outside them the depth is 0.
        self._depth, self._in_string, self._escaped = 0, False, False

    def read(self, text: str) -> list[Delta]:
        """Take the reply's next text. Each delta holds either text, or a piece of one call."""
        self._length += len(text)
        self._unread += text
        deltas: list[Delta] = []
        if not self._in_calls and (content := self._take_content()):
            deltas.append({"index": self._index, "delta": content})
        if self._in_calls:
            deltas += (Delta(index=self._index, delta="", tool_calls=[c]) for c in self._pieces())
        return deltas

    def finish(self, result: Result) -> str:
        """Move the calls out of the result's text, and return the text that was still held back.

        A call whose arguments never ended is left out.
        """
        self.read(result["text"][self._length :])
        if not self._in_calls:
            return self._unread
        result["text"] = self._content
        if whole := self._calls[:-1] if self._depth else self._calls:
            result["tool_calls"] = whole
        if result["finish_reason"] == "stop" and whole and not self._depth:
            result["finish_reason"] = "tool_calls"
        else:
            result["finish_reason"] = "length"
            result["warnings"].append(Notice(code="unfinished_call", message=_UNFINISHED))
        return ""

    def _take_content(self) -> str:
        text, triggers = self._unread, self._triggers
        if self._at_start_only:
            self._in_calls = text.startswith(tuple(triggers))
            if self._in_calls or any(trigger.startswith(text) for trigger in triggers):
                return ""
            self._triggers, content = (), text
        elif starts := [text.index(trigger) for trigger in triggers if trigger in text]:
            self._in_calls, content = True, text[: min(starts)].rstrip()
        else:
            begun = (n for each in triggers for n in range(len(each)) if text.endswith(each[:n]))
            content = text[: len(text) - max(begun)].rstrip()
        self._unread = text[len(content) :]
        self._content += content
        return content

    def _pieces(self) -> Iterator[ToolCallDelta]:
        """Yield a call's id and name once its arguments begin, and then each part of those."""
        while self._unread:
            if not self._depth:
                if (head := _HEAD.search(self._unread)) is None:
                    return
                self._unread = self._unread[head.end() :]
                call_id, name = f"call_{secrets.token_hex(12)}", head[1]
                self._calls.append(
                    {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
                )
                yield {
                    "index": len(self._calls) - 1,
                    "id": call_id,
                    "type": "function",
                    "function": {"name": name, "arguments": ""},
                }
            end = self._end_of_arguments()
            part, self._unread = self._unread[:end], self._unread[end:]
            self._calls[-1]["function"]["arguments"] += part
            yield {"index": len(self._calls) - 1, "function": {"arguments": part}}

    def _end_of_arguments(self) -> int:
        """Follow the JSON in the unread text, and return how much of that is the arguments."""
        for at, character in enumerate(self._unread):
            if self._escaped:
                self._escaped = False
            elif self._in_string:
                self._escaped, self._in_string = character == "\\", character != '"'
            elif character == '"':
                self._in_string = True
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if not self._depth:
                    return at + 1
        return len(self._unread)
