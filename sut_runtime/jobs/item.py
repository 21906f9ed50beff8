"""One item of a request, a text or a prompt, which has one entry in the reply's `results`."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator

from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.schema.replies import FinishReason, Notice, Result

# A generator that yields sequences to run, and is resumed once they are all done. It may then look
# at their outputs, and yield more.
Work = Iterator[list[SequenceOutput]]

_WORST_FIRST: tuple[FinishReason, ...] = ("length", "repetition")


class Item(ABC):
    work_count = 0  # how many `works` gives
    _taken = 0  # characters that `take_text` has given

    def works(self) -> Iterable[Work]:
        """These may all run at once. The job takes each one only when it has room for it."""
        return ()

    @property
    @abstractmethod
    def text(self) -> str:
        """The output that is final so far."""

    def take_text(self) -> str:
        """For a stream: the output that has become final since the last call, or its start."""
        text = self.text
        news, self._taken = text[self._taken :], len(text)
        return news

    @property
    def has_backlog(self) -> bool:
        """Whether `take_text` has more to give at once."""
        return False

    def rendered(self, taken: str) -> str:
        """What `take_text` gave, in the caller's format. This may run in another thread."""
        return taken

    @abstractmethod
    def result(self) -> Result:
        """Call this once all of its work is done."""


class FinishedItem(Item):
    """A text that an earlier job has translated, or that is copied. A stream still sends it."""

    def __init__(self, result: Result) -> None:
        self._result = result

    @property
    def text(self) -> str:
        return self._result["text"]

    def result(self) -> Result:
        return self._result.copy()


def worst_finish_reason(reasons: Container[FinishReason]) -> FinishReason:
    return next((reason for reason in _WORST_FIRST if reason in reasons), "stop")


def unknown_input(what: str = "part of the input") -> Notice:
    message = f"the model has no token for {what}, and read <unk> instead"
    return {"code": "unknown_token", "message": message}


def unknown_output() -> Notice:
    message = "the model cannot write one of the characters, so it is <unk>"
    return {"code": "unknown_token", "message": message}
