"""Updates a Word file. Word rewrites all of one when it saves, so an edited one is kept whole."""

from collections.abc import Sequence

from sut_runtime.formats.source_file import SourceFile
from sut_runtime.projects.documents import DocumentUpdate
from sut_runtime.projects.draft import Draft
from sut_runtime.projects.lock import Record
from sut_runtime.projects.matching import digest
from sut_runtime.projects.update import CHANGED, TRANSLATED, Finding, Rules, is_machines

_WHOLE = "file"  # the key of the record for the whole archive, with its pictures


class WordUpdate(DocumentUpdate):
    def __init__(
        self,
        draft: Draft,
        source: SourceFile,
        source_content: bytes,
        existing: bytes,
        records: Sequence[Record] | None,
        rules: Rules,
    ) -> None:
        whole = next((record for record in records or () if record.key == _WHOLE), None)
        self._file, self._content = source, existing
        self._source, written = digest(source_content.hex()), digest(existing.hex())
        self._is_edited = bool(existing) and not is_machines(whole, written)
        self._state, text = TRANSLATED, ""
        if self._is_edited:
            self._state = rules.state_of_edit(whole, self._source, written)
        elif existing and (parsed := SourceFile(existing, "", "docx", None).document):
            text = parsed.document.source
        parts = [record for record in records or () if text and record.key != _WHOLE]
        super().__init__(draft, "docx", text, parts, rules)
        if self._is_edited:
            self.units, self.changes = [], []
            self.misfits = int(whole is None or whole.written != written) * (len(self.pieces) + 1)
        elif whole and whole.source != self._source and not self.changes:
            self.changes.append(Finding("outdated", "its pictures or styles"))

    def content(self) -> bytes:
        return self._file.packed(self.text) if self.changes or not self._content else self._content

    def records(self) -> list[Record]:
        whole = Record(_WHOLE, self._source, digest(self.content().hex()), self._state)
        return [whole] if self._is_edited else [whole, *super().records()]

    def reviews(self) -> list[Finding]:
        cause = "its source has changed, and a Word file that a person has saved is not updated"
        return [Finding("review", "", cause)] if self._state == CHANGED else []
