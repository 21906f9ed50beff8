"""What keeping a project of 100 files translated costs, the first time and after that."""

import difflib
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.pages import ROOT
from benchmarks.timing import THREADS, machine, markdown

_FILES = 100
_SENTENCE = "\nThe garden opens on {}.\n"


def run(scratch: Path) -> dict[str, str]:
    pages = "\n".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))
    sections = re.split(r"(?<=\n\n)(?=##? [A-Z])", pages)[:_FILES]
    assert len(sections) == _FILES
    (scratch / "en").mkdir()
    for number, section in enumerate(sections):
        (scratch / "en" / f"{number}.md").write_text(section)
    changing = scratch / "en" / "0.md"
    changing.write_text(sections[0] + _SENTENCE.format("Monday"))
    rows = [
        ["The first run", *_measure(scratch)],
        ["Nothing has changed", *_measure(scratch)],
        ["`--check`", *_measure(scratch, "--check")],
    ]
    changing.write_text(sections[0] + _SENTENCE.format("Friday"))
    rows.append(["One sentence has changed", *_measure(scratch)])
    head = ["Run", "Loads the model", "Units translated", "Lines written", "Seconds"]
    return {"project": f"{markdown(head, rows)}\n\n{machine()}"}


def _measure(folder: Path, *flags: str) -> list[str]:
    def outputs() -> dict[Path, list[bytes]]:
        return {p: p.read_bytes().splitlines(keepends=True) for p in folder.glob("de/*.md")}

    command = [sys.executable, "-m", "sut_server", "translate", "en", "--out", "de", *flags]
    command += ["--target", "de", "--model", "google-t5/t5-small", "--threads", str(THREADS)]
    before, began = outputs(), time.perf_counter()
    log = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True, check=True).stderr
    seconds, units = time.perf_counter() - began, re.search(r"translated (\d+) unit", log)
    lines = sum(
        last - first
        for path, after in outputs().items()
        for kind, _, _, first, last in difflib.SequenceMatcher(
            None, before.get(path, []), after
        ).get_opcodes()
        if kind != "equal"
    )
    loads = "yes" if " backend on " in log else "no"
    return [loads, f"{int(units[1]) if units else 0:,}", f"{lines:,}", f"{seconds:.1f}"]
