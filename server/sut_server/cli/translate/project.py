"""Runs `sut translate` on outputs that a lock file keeps track of, and reports the result."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

from sut_runtime.errors import SutError
from sut_runtime.formats.document import Languages
from sut_runtime.projects.layout import Layout
from sut_runtime.projects.lock import Locks
from sut_runtime.projects.report import Report
from sut_runtime.projects.run import Run
from sut_runtime.projects.task import Options
from sut_server.cli import options as o
from sut_server.cli.translate.input_file import progress_bar
from sut_server.cli.translate.translators import Translators

logger = logging.getLogger(__name__)

_NAMED_FILES = 20


def run_project(
    layout: Layout,
    locks: Locks,
    options: Options,
    read: Callable[[Path | None], bytes],
    translators: Translators,
) -> bool:
    """Return False if a check fails, a file cannot be read or written, or all are left out."""
    report = Report(is_lone=options.is_lone and not options.check)
    _report_layout(layout, report)
    if options.check:
        Run(layout, locks, options, read, _assumed_direction, report).check()
        o.write("".join(f"{fault}\n" for fault in dict.fromkeys(report.faults)))
        _log(report)
        if not report.faults:
            logger.info("%s up to date", _count(report.unchanged, "file is", "files are"))
        return not report.faults
    try:
        run = Run(layout, locks, options, read, translators.direction, report)
        for languages in run.directions():
            try:
                translators.choose(*languages)
            except SutError as error:
                if not options.detects_source:
                    raise
                run.leave_out(languages, str(error))
        with progress_bar(sys.stderr.isatty() and bool(run.directions())) as progress:
            run.translate(translators.translate_units, progress)
    except (SutError, KeyboardInterrupt):
        if report.translated:
            report.notes.append("what is translated so far is saved; run the same command to go on")
        raise
    finally:
        report.warnings += report.faults
        _log(report)
    _log_summary(report)
    if not (report.written or report.unchanged):
        raise SutError("every file was left out")
    return not report.failures


def _assumed_direction(source: str | None, target: str | None) -> Languages:
    """A check asks no model. The lock has the languages of all that has been translated."""
    return Languages(source or "en", target or "de")


def _report_layout(layout: Layout, report: Report) -> None:
    if not (layout.pairings or layout.refused):
        raise SutError("there is no file to translate there, in any format that has a known suffix")
    for path, cause in layout.refused.items():
        report.fault(path, f"left out: {cause}")
    for pattern in sorted(layout.unused_patterns):
        report.warn(f"--skip {pattern!r} matches no file")
    if layout.unknown:
        names, more = map(str, layout.unknown[:_NAMED_FILES]), len(layout.unknown) - _NAMED_FILES
        listed = ", ".join(names) + f" and {more} more" * (more > 0)
        report.notes.append(f"left out, because their names give no format to translate: {listed}")


def _log(report: Report) -> None:
    for warning in dict.fromkeys(report.warnings):
        logger.warning("%s", warning)
    for note in report.notes:
        logger.info("%s", note)


def _log_summary(report: Report) -> None:
    if report.with_other_settings:
        logger.info(
            "%s translated with another model or other options; "
            "--refresh translates again what no person has edited",
            _count(report.with_other_settings, "file was", "files were"),
        )
    if report.reviews:
        logger.info("edit each translation that is listed for review, or give --accept")
    logger.info(
        "translated %s, wrote %s and left %s unchanged%s",
        _count(report.translated, "unit", "units"),
        _count(report.written, "file", "files"),
        report.unchanged,
        f"; kept {_count(report.edits, 'edit', 'edits')}" if report.edits else "",
    )


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"
