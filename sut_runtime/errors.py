"""Errors that are the user's to fix. Each message is one line that names the cause."""


class SutError(Exception):
    """Base of every error that sut-serve raises on purpose."""


class InvalidValueError(SutError, ValueError):
    """A field of a request or a config is wrong. `param` names it, where one field is to blame."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class TooLargeError(InvalidValueError):
    """A request is over a limit of the model or the engine."""


class PromptTooLongError(TooLargeError):
    """A prompt leaves no room for a reply in the model's context, or in its cache."""


class GrammarError(InvalidValueError):
    """A grammar cannot be compiled, or an output cannot be held to it any further."""


class UnknownModelError(InvalidValueError):
    """No model that is loaded fits a request."""


class ModelError(SutError):
    """A model folder, checkpoint or tokenizer cannot be used."""


class EngineError(SutError):
    """The engine could not finish a valid request."""


class KernelError(EngineError):
    """A model's kernels did not compile, did not run or gave wrong results, as it was loaded."""


class DeadlineError(SutError, TimeoutError):
    """A request was not done in the time that it had."""


def first_line(error: BaseException) -> str:
    """A library's complaint, short enough to quote inside a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
