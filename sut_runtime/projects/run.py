"""A run over a whole project: plan every output, translate what they lack, and write them.

An output is written as soon as it is finished. Its lock has both the old and the new entry while
that happens, so the two agree wherever the run stops.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from sut_runtime.errors import InvalidValueError
from sut_runtime.files import replace_file, require_writable_file
from sut_runtime.formats import unit as wire
from sut_runtime.formats.document import Languages
from sut_runtime.formats.readable import sample_words
from sut_runtime.projects.catalogues import CatalogueUpdate
from sut_runtime.projects.folders import alone_in, remove_leftovers
from sut_runtime.projects.layout import Layout, Pairing, real
from sut_runtime.projects.links import Pages, Slugs
from sut_runtime.projects.lock import Entry, Lock, Locks
from sut_runtime.projects.matching import digest
from sut_runtime.projects.memory import Memory, Translate, Work
from sut_runtime.projects.report import Report
from sut_runtime.projects.task import Direction, LeftAloneError, Options, Task, read_output
from sut_runtime.text.language_id import foreign_language
from sut_runtime.text.language_tags import language_name


class Run:
    """Making one reads the files. Then call `check`, or `translate`."""

    def __init__(
        self,
        layout: Layout,
        locks: Locks,
        options: Options,
        read: Callable[[Path | None], bytes],
        direction: Direction,
        report: Report,
    ) -> None:
        self._layout, self._locks, self._options, self._report = layout, locks, options, report
        self._tasks: list[Task] = []
        for output in (real(pairing.output) for pairing in layout.pairings):
            if lock := locks.listing(output):
                lock.strays.pop(lock.name_of(output), None)
        for pairing in layout.pairings:
            with self._leaving_out(pairing):
                self._tasks.append(Task(pairing, read(pairing.source), locks, options, direction))
                if former := self._tasks[-1].former:
                    del self._tasks[-1].lock.strays[former.name]
        # The Markdown files, by their target language and then by their source's path.
        self._pages: dict[str, dict[str, Task]] = {}
        for task in self._tasks:
            if task.links:
                self._pages.setdefault(task.languages.target, {})[_address(task)] = task
        self._finders = {target: Pages(tasks) for target, tasks in self._pages.items()}
        self._slugs: dict[Task, Slugs] = {}
        self._unmerged, self._unwritten = dict.fromkeys(self._tasks), list[Task]()
        self._written: set[Task] = set()
        for task in self._tasks:
            if task.update.units and task.existing_content and not options.check:
                self._rehearse(task)
        updates = [t.update for t in self._tasks if isinstance(t.update, CatalogueUpdate)]
        used = {pattern for update in updates for pattern in update.used_patterns}
        for pattern in options.rules.exclude:
            if pattern not in used:
                report.warn(f"--exclude {pattern!r} matches no key")

    def check(self) -> None:
        """Report what a run would change."""
        for task in self._tasks:
            self._merge(task, {})
        for task in self._finished():
            self._report.checked(task)
        for lock in {task.lock for task in self._tasks if task.lock.has_conflict}:
            self._report.fault(lock.path, "it has a merge conflict, which a run will resolve")
        self._see_to_strays()

    def directions(self) -> list[Languages]:
        return list(dict.fromkeys(task.languages for task in self._unmerged if task.update.units))

    def leave_out(self, languages: Languages, cause: str) -> None:
        for task in list(self._unmerged):
            if task.languages == languages and task.update.units:
                del self._unmerged[task]
                with self._leaving_out(task.pairing):
                    raise InvalidValueError(cause)

    def translate(self, translate: Translate, progress: Callable[[float], object]) -> None:
        outputs = (real(pairing.output) for pairing in self._layout.pairings)
        locks = (task.lock.folder for task in self._tasks)
        for folder in {*(output.parent for output in outputs), *locks, *self._layout.lock_folders}:
            remove_leftovers(folder)
        terms = self._options.rules.glossary.terms if self._options.rules.glossary else {}
        settings = digest(self._options.settings, *terms.items())
        memory = Memory(min(self._layout.lock_folders), settings, translate)
        works = {task: dict(self._work_of(task)) for task in self._unmerged}
        batches = list(memory.batches(work for each in works.values() for work in each.values()))
        total, done = sum(work.size for batch in batches for work in batch), 0
        for batch in [[], *batches]:
            if batch:
                memory.translate(batch)
                self._report.translated += len(batch)
                progress((done := done + sum(work.size for work in batch)) / max(total, 1))
            for task in list(self._unmerged):
                if all(map(memory.get, reversed(works[task].values()))):
                    self._take_answers(task, works[task], memory)
            self._write(list(self._finished()))
        for warning in memory.run_warnings:
            self._report.warn(warning)
        self._see_to_strays()
        unwritten = (each for task, each in works.items() if task not in self._written)
        memory.keep_only(work for each in unwritten for work in each.values())

    def _rehearse(self, task: Task) -> None:
        """Merge with no translations, so that an output which cannot take them costs no work."""
        with self._leaving_out(task.pairing):
            try:
                task.merge({})
            except InvalidValueError:
                del self._unmerged[task]
                raise

    def _work_of(self, task: Task) -> Iterator[tuple[int, Work]]:
        """With no stated source, a unit in another language is copied, as a line would be."""
        draft = task.update.draft
        for unit in task.update.units:
            words, source = draft.words([unit]), task.languages.source
            if not self._options.source and (
                found := foreign_language(sample_words(words), source)
            ):
                cause = f"the text seems to be in {language_name(found)}, so it was copied"
                self._report.warn_of_unit(task, unit, cause)
                continue
            encoded = wire.encode(draft.document, draft.document.units[unit].text)
            yield unit, Work(task.languages, encoded, len(words))

    def _take_answers(self, task: Task, works: dict[int, Work], memory: Memory) -> None:
        translations, units = {}, task.update.draft.document.units
        for unit, work in works.items():
            answer = memory.get(work)
            assert answer is not None
            if answer.text is None:
                del self._unmerged[task]
                with self._leaving_out(task.pairing):
                    raise InvalidValueError(f"{task.update.place_of(unit)}: {answer.warnings[0]}")
                return
            translations[unit] = wire.decode(units[unit].text, answer.text)
            for warning in answer.warnings:
                self._report.warn_of_unit(task, unit, warning)
        self._merge(task, translations)

    def _merge(self, task: Task, translations: dict[int, str]) -> None:
        del self._unmerged[task]
        with self._leaving_out(task.pairing):
            task.merge(translations)
            if task.links:
                self._slugs[task] = task.links.slugs()
            self._unwritten.append(task)

    def _finished(self) -> Iterator[Task]:
        """Take the merged tasks, except those that link to headings which are yet to come."""
        merged, self._unwritten = self._unwritten, []
        for task in merged:
            if task.links:
                linked = {path: self._linked(task, path) for path in task.links.paths()}
                if any(other in self._unmerged for other in linked.values()):
                    self._unwritten.append(task)
                    continue
                task.links.relink(functools.partial(self._slugs_at, task))
            yield task

    def _linked(self, task: Task, path: str) -> Task | None:
        target = task.languages.target
        return self._pages[target].get(self._finders[target].find(_address(task), path) or "")

    def _slugs_at(self, task: Task, path: str) -> Slugs | None:
        return self._slugs.get(linked) if (linked := self._linked(task, path)) else None

    def _write(self, tasks: list[Task]) -> None:
        for lock in dict.fromkeys(task.lock for task in tasks):
            self._write_under(lock, [task for task in tasks if task.lock is lock])

    def _write_under(self, lock: Lock, tasks: list[Task]) -> None:
        entries, contents = {t: t.entry() for t in tasks}, {t: t.content() for t in tasks}
        changed = [task for task in tasks if contents[task] != task.found]
        old = {task.name: [*filter(None, [task.old_entry])] for task in changed}
        final: dict[str, list[Entry]] = {name: lock.entries.get(name, []) for name in old}
        if changed:
            lock.store({task.name: [*old[task.name], entries[task]] for task in changed})
        for task in tasks:
            with self._leaving_out(task.pairing):
                if task.name in old:
                    _replace(task, contents[task])
                final[task.name] = [entries[task]]
                if task.former:
                    final[task.former.name] = []
                    if task.former.path:
                        task.former.path.unlink()
                self._written.add(task)
                self._report.finished(task, is_written=task.name in old)
        if lock.has_conflict or any(lock.entries.get(n, []) != new for n, new in final.items()):
            lock.store(final)

    def _see_to_strays(self) -> None:
        """List each output whose source is gone. It is never deleted: a person may want it."""
        targets = self._layout.targets
        for lock in map(self._locks.at, sorted(self._layout.lock_folders)):
            forgotten = []
            for name, entry in lock.strays.items():
                output = lock.path_of(name)
                if not entry.origin or targets.isdisjoint((entry.target, None)):
                    continue
                origin = lock.path_of(entry.origin)
                if self._layout.has_searched(origin) and not origin.exists():
                    if output.exists() and not self._options.rules.accept:
                        cause = "its source is gone; delete it, or give --accept to keep it"
                        self._report.fault(output, cause)
                    else:
                        forgotten.append(name)
            if forgotten and not self._options.check:
                lock.store({name: [] for name in forgotten})

    @contextlib.contextmanager
    def _leaving_out(self, pairing: Pairing) -> Iterator[None]:
        """A fault in one file is listed, and the rest go on. For a lone file it is an error."""
        try:
            yield
        except LeftAloneError as error:
            advice = "It is unchanged; --force would replace it"
            self._report.left_out(pairing.output, f"{error}. {advice}")
        except InvalidValueError as error:
            advice = ". With --source and no --model, sut translate takes a model by itself"
            cause = f"{error}{advice if error.param == 'source' else ''}"
            self._report.left_out(pairing.source, cause)
        except OSError as error:
            self._report.failures += 1
            self._report.left_out(Path(error.filename or pairing.output), str(error.strerror))


def _address(task: Task) -> str:
    source = task.pairing.source or Path("-")
    return (real(source.parent) / source.name).as_posix()


def _replace(task: Task, content: bytes) -> None:
    former = task.former and task.former.path
    is_same = not former or read_output(former) == task.existing_content
    if read_output(task.path) != task.found or not is_same:
        raise LeftAloneError("it was edited meanwhile, so run the command again")
    task.path.parent.mkdir(parents=True, exist_ok=True)
    require_writable_file(task.path)
    with alone_in(task.path.parent):
        replace_file(task.path, content)
