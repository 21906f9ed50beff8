"""The file of results, which has one JSON object on each line.

Each call starts with a *header*, which gives the versions, the device and a hash of the source.
Then each case has a row for each measurement, and a last row with its `seconds` or its `error`.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu_parts.cases import Row
from benchmarks.pages import ROOT

RECORDED = ROOT / "benchmarks" / "results"

_SOURCE = ("benchmarks/gpu*", "kernels", "sut_runtime", "tests/gpu", "tests/kernels")
_SOURCE_SUFFIXES = (".py", ".cpp", ".h", ".json", ".safetensors")
_SAME_RUN = ("source", "mode", "device", "torch", "triton")


@dataclass
class Run:
    """The calls that were made on one source and device, with the last attempt at each case."""

    header: Row
    cases: dict[str, list[Row]]

    def rows(self, measure: str) -> list[Row]:
        return [
            row for rows in self.cases.values() for row in rows if row.get("measure") == measure
        ]

    def succeeded(self, case: str) -> bool:
        """Whether it ran to its end. Poor accuracy is a result, which a second try would repeat."""
        rows = self.cases.get(case, [{}])
        return "seconds" in rows[-1] and not any("skipped" in row for row in rows)

    def fault(self, case: str) -> str | None:
        rows = self.cases.get(case, [{}])
        if "error" in rows[-1]:
            return str(rows[-1]["error"]).splitlines()[-1]
        if "seconds" not in rows[-1]:
            return "It has not run to its end."
        failed = sum(row.get("accurate") is False for row in rows)
        return f"{failed} of its checks failed." if failed else None


def source_hash(root: Path = ROOT) -> str:
    """Hashes what the results depend on. That leaves out the docs and the recorded results."""
    tops = (top for pattern in _SOURCE for top in root.glob(pattern))
    digest = hashlib.sha256()
    for path in sorted(path for top in tops for path in (top, *top.rglob("*"))):
        if path.suffix in _SOURCE_SUFFIXES:
            digest.update(path.relative_to(root).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def write(log: Path, row: Row) -> None:
    """Appends the row, and prints it too, but for its `details`."""
    with log.open("a") as lines:
        lines.write(json.dumps(row) + "\n")
    shown = [
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in row.items()
        if key not in ("case", "measure", "details")
    ]
    print(f"{row['case']}:", *shown, flush=True)


def latest_run(log: Path) -> Run:
    """Joins the log's last call with the earlier ones of its run, whether recorded or not."""
    own = _read_calls(log)
    recorded = [call for path in RECORDED.glob("*.jsonl") for call in _read_calls(path)]
    run = Run(own[-1][0], {})
    for header, *rows in sorted(recorded + own, key=lambda call: call[0]["date"]):
        if all(header[key] == run.header[key] for key in _SAME_RUN):
            for case in dict.fromkeys(row["case"] for row in rows):
                run.cases[case] = [row for row in rows if row["case"] == case]
    return run


def record(log: Path) -> Run:
    """Copies each of the log's calls to a file of its own among the recorded results."""
    calls = _read_calls(log)
    if not calls or any(header["mode"] != "gpu" for header, *_ in calls):
        raise SystemExit(f"{log} must hold results from a GPU, and no others")
    RECORDED.mkdir(exist_ok=True)
    for call in calls:
        name = re.sub(r"\W+", "-", "{date} {device} {source}".format_map(call[0])).lower()
        (RECORDED / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in call))
    return latest_run(log)


def _read_calls(log: Path) -> list[list[Row]]:
    try:
        rows = [json.loads(line) for line in log.read_text().splitlines()]
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot read {log}: {error}") from None
    calls: list[list[Row]] = []
    for row in rows:
        if "source" in row:
            calls.append([])
        if calls:  # A call that found no GPU has left an error, and no header.
            calls[-1].append(row)
    return calls
