"""Random changes to a source and to its translation, with runs of the command between them."""

import contextlib
import itertools
import random
import re
from pathlib import Path
from unittest import mock

import pytest

from sut_runtime.formats.catalogue import FORMATS, format_of
from sut_runtime.projects import lock, run
from tests.projects.project import translation
from tests.projects.writers import WRITERS, Sentence
from tests.tools import FUZZ_SCALE

HISTORIES = 2 * FUZZ_SCALE
# These have rare turns of events.
AWKWARD_SEEDS = {"markdown": [24], "minified html": [16], "srt": [27, 47, 138, 151]}
MARK = re.compile(r"MARK\d+x")
COMMAND = "en --out {target} --source en --target ru"  # Russian has forms that English lacks.
WORDS = ("river", "stone", "cloud", "garden", "window", "letter", "summer", "engine", "market")


class History:
    def __init__(self, project, writer, seed):
        self.project, self.writer, self.rng = project, writer, random.Random(seed)
        self.source, self.output = f"en/a{writer.suffix}", f"ru/a{writer.suffix}"
        self.numbers = itertools.count()
        self.sentences = [self.sentence() for _ in range(self.rng.randint(3, 9))]
        self.old_locks = []
        Path(self.output).unlink(missing_ok=True)
        Path("ru", lock.LOCK_NAME).unlink(missing_ok=True)
        project[self.source] = writer.write(self.sentences)
        assert project.run(COMMAND).sent

    def sentence(self, number=None):
        words = " ".join(self.rng.choices(WORDS, k=self.rng.randint(1, 6)))
        text = f"Sentence {next(self.numbers)} says {words}."
        return Sentence(next(self.numbers) * 7 // 2 if number is None else number, text)

    def change_source(self):
        all_, rng = self.sentences, self.rng
        at, other = rng.randrange(len(all_)), rng.randrange(len(all_))
        match rng.choice(["rewrite", "extend", "add", "repeat", "remove", "move"]):
            case "rewrite":
                all_[at] = self.sentence(all_[at].number)
            case "extend":
                all_[at] = all_[at]._replace(text=all_[at].text.replace(".", " again."))
            case "add":
                all_.insert(rng.randint(0, len(all_)), self.sentence())
            case "repeat":
                all_.insert(other, self.sentence()._replace(text=all_[at].text))
            case "remove" if len(all_) > 1:
                del all_[at]
            case "move":
                all_.insert(other, all_.pop(at))
        self.project[self.source] = self.writer.write(all_)

    def change_output(self, kinds=("edit", "edit", "add", "add", "remove", "swap")):
        text, kind, mark = self.project[self.output], self.rng.choice(kinds), self.mark()
        pattern, added = self.writer.removal, ""
        if kind == "edit":
            pattern, added = "(?=saysen)", "MARK "
        elif kind == "add":
            pattern, added = self.rng.choice(self.writer.additions)
        if not (found := list(re.finditer(pattern, text))):
            return
        one, other = sorted(self.rng.choices(found, k=2), key=re.Match.start)
        if kind == "swap" and one is not other:
            middle = other[0] + text[one.end() : other.start()] + one[0]
            text = text[: one.start()] + middle + text[other.end() :]
        else:
            one = self.rng.choice(found)
            text = text[: one.start()] + added.replace("MARK", mark) + text[one.end() :]
        self.project[self.output] = text

    def mark(self):
        return f"MARK{next(self.numbers)}x"

    def meet_an_accident(self):
        path = Path("ru", lock.LOCK_NAME)
        match self.rng.choice(["crlf", "lf", "no lock", "old lock", "conflict", "interrupt"]):
            case "crlf" | "lf" as kind:
                for name, content in self.project.files().items():
                    self.project[name] = re.sub(rb"\r?\n", b"\r\n"[kind == "lf" :], content)
            case "no lock":
                path.unlink(missing_ok=True)
            case "old lock" if self.old_locks:
                path.write_text(self.rng.choice(self.old_locks))
            case "conflict" if self.old_locks:
                sides = self.rng.choices(self.old_locks, k=2)
                path.write_text("<<<<<<< HEAD\n{}=======\n{}>>>>>>> other\n".format(*sides))
            case "interrupt":
                self.interrupt()

    def interrupt(self):
        """Stop a run before one of its three writes."""
        writes, replace_file = iter(range(self.rng.randrange(3))), run.replace_file

        def write(*arguments):
            if next(writes, None) is None:
                raise KeyboardInterrupt
            replace_file(*arguments)

        with (
            mock.patch.object(run, "replace_file", write),
            mock.patch.object(lock, "replace_file", write),
            contextlib.suppress(KeyboardInterrupt),
        ):
            self.project.run(COMMAND)

    def run(self, flags=""):
        outcome = self.project.run(f"{COMMAND} {flags}")
        assert outcome.status == ("It is unchanged" in outcome.said), outcome.said
        with contextlib.suppress(FileNotFoundError):
            if "<<<" not in (text := Path("ru", lock.LOCK_NAME).read_text()):
                self.old_locks.append(text)
        return outcome

    def marks(self):
        return sorted(MARK.findall(self.project[self.output]))


def histories(project, name):
    seeds = [*range(HISTORIES), *AWKWARD_SEEDS.get(name, ())]
    return (History(project, WRITERS[name], f"{name}{seed}") for seed in seeds)


def test_every_catalogue_format_has_a_writer():
    covered = {format_of(f"a{writer.suffix}") for writer in WRITERS.values()}
    assert covered >= {name for name, entry in FORMATS.items() if entry.is_catalogue}


@pytest.mark.parametrize("name", WRITERS)
def test_no_edit_is_ever_lost_and_a_second_run_does_nothing(project, name):
    for history in histories(project, name):
        rng = history.rng
        for _ in range(5):
            for _ in range(rng.randint(1, 5)):
                marks = history.marks()
                changes = [history.change_source, history.change_output, history.meet_an_accident]
                (change,) = rng.choices(changes, [3, 3, 1])
                change()
                assert change == history.change_output or history.marks() == marks
            marks = history.marks()
            first = history.run(rng.choice(["", "", "", "--accept", "--refresh"]))
            assert history.marks() == marks
            files, second = project.files(), history.run()
            assert (second.sent, second.loads) == ([], 0), first.said
            assert project.files() == files


@pytest.mark.parametrize("name", WRITERS)
def test_with_no_edits_an_update_translates_what_is_new_and_has_what_a_first_run_has(project, name):
    for history in histories(project, name):
        for _ in range(3):
            before = list(history.sentences)
            for _ in range(history.rng.randint(1, 4)):
                history.change_source()
            new = {s.text for s in history.sentences if s not in before}
            new |= {s.text for s in history.sentences if [t for _, t in before].count(s.text) > 1}
            if history.rng.random() < 0.3:
                history.interrupt()
            outcome = history.run()
            assert all(any(text in sent for text in new) for sent in outcome.sent)
            assert "review" not in outcome.said
            assert project.run(f"{COMMAND} --check").status == 0
            updated = project[history.output]
            project.run("en --out new --force --source en --target ru")
            fresh = project[f"new/a{history.writer.suffix}"]
            if FORMATS[format_of(history.source)].is_catalogue:  # Its own order stays.
                updated, fresh = (sorted(re.findall(r"[\w%]+", text)) for text in (updated, fresh))
            assert updated == fresh


@pytest.mark.parametrize("name", WRITERS)
def test_an_edit_is_listed_when_its_source_changes_and_all_the_rest_is_translated(project, name):
    for history in histories(project, name):
        for _ in range(3):
            history.change_output(["edit"])
        edited = set(re.findall(r"(\d+) MARK", project[history.output]))
        before = list(history.sentences)
        for _ in range(3):
            history.change_source()
        said, text = history.run().said, project[history.output]
        touched = {s.text.split()[1] for s in before if s not in history.sentences}
        assert "It is unchanged" not in said
        if len({s.text for s in before + history.sentences}) == len({*before, *history.sentences}):
            assert ("to review" in said) == bool(edited & touched)
        if not edited & touched:
            unedited = (s for s in history.sentences if s.text.split()[1] not in edited)
            assert all(translation(sentence.text) in text for sentence in unedited)
