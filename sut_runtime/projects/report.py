"""What a run has to tell. It is collected, so that it can be shown after the progress bar."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sut_runtime.errors import SutError
from sut_runtime.projects.task import Task
from sut_runtime.projects.update import EXCLUDED, TRANSLATED

_NAMED_PLACES = 5
_KINDS = {"missing": "missing", "outdated": "out of date", "removed": "no longer in the source"}


@dataclass
class Report:
    is_lone: bool = False  # Then a file that is left out is an error.
    faults: list[str] = field(default_factory=list)  # what makes a check fail
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    translated: int = 0  # units
    written: int = 0  # files, as are the next three
    failures: int = 0  # that could not be read or written
    unchanged: int = 0
    with_other_settings: int = 0
    edits: int = 0
    reviews: int = 0

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def warn_of_unit(self, task: Task, unit: int, message: str) -> None:
        source, place = _shown(task.pairing.source), task.update.place_of(unit)
        self.warn(f"{source}: {place}, into {task.languages.target}: {message}")

    def fault(self, path: Path | None, cause: str) -> None:
        self.faults.append(f"{_shown(path)}: {cause}")

    def left_out(self, path: Path | None, cause: str) -> None:
        if self.is_lone:
            raise SutError(f"{_shown(path)}: {cause}")
        self.fault(path, cause)

    def checked(self, task: Task) -> None:
        output, faults = task.pairing.output, len(self.faults)
        if task.found is None:
            self.fault(output, "missing")
            return
        for kind, words in _KINDS.items():
            if places := [each.place for each in task.update.changes if each.kind == kind]:
                more = len(places) - _NAMED_PLACES
                named = ", ".join(places[:_NAMED_PLACES]) + (f" and {more} more" * (more > 0))
                is_source = kind != "removed" and named.startswith("line ")
                self.fault(output, f"{words}: {named}{' of the source' * is_source}")
        if len(self.faults) == faults and task.content() != task.found:
            self.fault(output, "out of date: its links, comments or layout")
        self._add_reviews(task)
        self.unchanged += len(self.faults) == faults

    def finished(self, task: Task, *, is_written: bool) -> None:
        self.written += is_written
        self.unchanged += not is_written
        self.with_other_settings += task.has_other_settings
        self.edits += sum(r.state not in (TRANSLATED, EXCLUDED) for r in task.update.records())
        for warning in task.update.warnings.values():
            self.warn(f"{_shown(task.pairing.source)}: {warning}")
        if task.former and task.former.path:
            old, new = _shown(task.former.path), task.pairing.output
            self.notes.append(f"{old} is now {new}, because its source was renamed")
        self._add_reviews(task)

    def _add_reviews(self, task: Task) -> None:
        for review in task.update.reviews():
            self.reviews += 1
            self.fault(
                task.pairing.output, f"{review.place}: to review: {review.cause}".lstrip(": ")
            )


def _shown(path: Path | None) -> str:
    """A real path is shown from the working folder, if it lies in that."""
    if path is None:
        return "standard input"
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
