"""Finds a project's sources, and the place of each one's translation."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

from sut_runtime.errors import SutError
from sut_runtime.formats.catalogue import BILINGUAL, SUFFIXES, format_of
from sut_runtime.formats.document import FormatError
from sut_runtime.projects.lock import Locks

TARGET = "{target}"

_TAG = r"[A-Za-z]{2,3}(?:[-_][A-Za-z\d]{2,8})*"
_MAX_FILES = 100_000  # It stops a walk that was started in the wrong folder.


class Pairing(NamedTuple):
    source: Path | None  # None for standard input
    output: Path
    format: str
    target: str | None  # None leaves it to the lock, the file or the model
    folder: Path  # the real path of the folder for its lock, unless a lock already lists it


@dataclass
class Layout:
    pairings: list[Pairing] = field(default_factory=list)
    # The real paths of the folders that were searched, and of those whose files were named.
    trees: list[Path] = field(default_factory=list)
    parents: set[Path] = field(default_factory=set)
    targets: set[str | None] = field(default_factory=set)
    lock_folders: set[Path] = field(default_factory=set)
    unknown: list[Path] = field(default_factory=list)  # found in a folder, with another suffix
    refused: dict[Path, str] = field(default_factory=dict)  # with the cause
    unused_patterns: set[str] = field(default_factory=set)

    def has_searched(self, source: Path) -> bool:
        return source.parent in self.parents or any(map(source.is_relative_to, self.trees))


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def names_a_file(sources: Sequence[Path], out: str) -> bool:
    """Whether --out is the file for a single source, and not a folder."""
    if (
        len(sources) > 1
        or any(map(Path.is_dir, sources))
        or out.endswith("/")
        or Path(out).is_dir()
    ):
        return False
    return TARGET not in out or bool(Path(out).suffix) or not any(s.suffix for s in sources)


def lay_out(
    sources: Sequence[Path],
    out: str,
    targets: Sequence[str],
    file_format: str | None,
    skip: Sequence[str],
    locks: Locks,
) -> Layout:
    _check_targets(out, targets)
    places: dict[str | None, Path] = {code: Path(out.replace(TARGET, code)) for code in targets}
    places = places or {None: Path(out)}
    is_file = names_a_file(sources, out)
    if not is_file and (taken := next((p for p in places.values() if p.is_file()), None)):
        raise SutError(f"--out must be a folder for these sources, and {taken} is a file")
    folders = {target: real(place.parent if is_file else place) for target, place in places.items()}
    layout = Layout(
        targets=set(places), lock_folders=set(folders.values()), unused_patterns=set(skip)
    )
    finder = _Finder(layout, out, skip, locks)
    found = [pair for source in sources for pair in finder.files(source, file_format)]
    for target, place in places.items():
        for source, name, its_format in found:
            output = place if is_file else place / _translated_name(name)
            if is_file:
                check_suffix(output, its_format)
            folder = folders[target]
            folder = folder if real(output).is_relative_to(folder) else real(output).parent
            layout.pairings.append(Pairing(source, output, its_format, target, folder))
    _check_outputs(layout)
    return layout


def may_fill_in_place(path: Path, file_format: str) -> bool:
    """Only a bilingual catalogue may be its own output, unless it is a template or gzipped."""
    return file_format in BILINGUAL and real(path).suffix.lower() not in (".pot", ".gz")


def check_suffix(output: Path, file_format: str) -> None:
    named = SUFFIXES.get(output.suffix.lower(), "text")
    if named not in ("text", file_format) and file_format != "text":
        raise SutError(f"--out names a {named} file, but {file_format} is not converted into that")


def _check_targets(out: str, targets: Sequence[str]) -> None:
    if len(targets) > 1 and TARGET not in out:
        raise SutError(f"with several targets, --out needs {TARGET}, as in docs/{TARGET}")
    if TARGET in out and not targets:
        raise SutError(f"--out has {TARGET}, so give --target")
    if odd := re.search(r"\{(?!target\})\w+\}", out):
        raise SutError(f"--out has {odd[0]}; the language is written {TARGET}")
    if bad := next((code for code in targets if not re.fullmatch(_TAG, code)), None):
        raise SutError(f"--target {bad[:20]!r} is not a language's code, such as de or pt-BR")


def _translated_name(name: PurePath) -> PurePath:
    name = name.with_suffix("") if name.suffix.lower() == ".gz" else name
    return name.with_suffix(".po") if name.suffix.lower() == ".pot" else name


def _check_outputs(layout: Layout) -> None:
    """Refuse outputs that would collide, and leave out any that is itself a source."""
    sources = {_identity(pairing.source) for pairing in layout.pairings if pairing.source}
    kept: dict[object, Pairing] = {}
    for pairing in layout.pairings:
        source, output = pairing.source, _identity(pairing.output)
        assert source is not None
        is_in_place = output == _identity(source) and may_fill_in_place(source, pairing.format)
        if output in sources and not is_in_place:
            layout.refused[pairing.output] = "it is a source, whose text would be lost"
            continue
        first = kept.setdefault(output, pairing)
        if first.source and (real(first.source), first.target) != (real(source), pairing.target):
            both = f"{first.source} and {source}"
            if first.target != pairing.target:
                both = f"{first.target} and {pairing.target}"
            raise SutError(f"{both} would both be written to {real(pairing.output)}")
    layout.pairings = list(kept.values())


def _identity(path: Path) -> object:
    """Return what all the names of a file share."""
    return (path.stat().st_dev, path.stat().st_ino) if path.is_file() else real(path)


class _Finder:
    def __init__(self, layout: Layout, out: str, skip: Sequence[str], locks: Locks) -> None:
        self._layout, self._skip, self._locks, self._count = layout, skip, locks, 0
        self._any_output = re.compile(_TAG.join(map(re.escape, str(real(Path(out))).split(TARGET))))

    def files(self, source: Path, given: str | None) -> Iterator[tuple[Path, PurePath, str]]:
        """Yield each file, with its path under --out and its format."""
        source.stat()  # A mistyped name is an error.
        is_folder = source.is_dir()
        if is_folder:
            self._layout.trees.append(real(source))
        else:
            self._layout.parents.add(real(source.parent))
        for file in self._walk(source, source) if is_folder else [source]:
            name = file.relative_to(source) if is_folder else PurePath(file.name)
            suffix = PurePath(file.name.lower().removesuffix(".gz")).suffix
            if self._is_skipped(name):
                continue
            own = SUFFIXES.get(suffix)
            # In a folder, a given format picks the files. Many sites read .md files as MDX.
            is_wanted = own == given or (own, given) == ("markdown", "mdx") if given else own
            if is_folder and not is_wanted:
                self._layout.unknown.append(file)
                continue
            try:
                yield file, name, given or format_of(file.name)
            except FormatError as error:
                if is_folder:  # such as Android's colors.xml
                    self._layout.unknown.append(file)
                else:
                    self._layout.refused[file] = str(error)

    def _walk(self, folder: Path, top: Path) -> Iterator[Path]:
        """Hidden files, and the outputs of this run and of earlier ones, are not sources."""
        for path in sorted(folder.iterdir()):
            self._count += 1
            if self._count > _MAX_FILES:
                raise SutError(f"{top} holds over {_MAX_FILES} files, the limit; use --skip")
            if path.name.startswith((".", "~$")) or self._is_skipped(path.relative_to(top)):
                continue
            if path.is_file():
                yield from [] if self._is_output(real(path), top) else [path]
            elif path.is_symlink() or not path.is_dir():
                cause = (
                    "a link to a folder is not followed" if path.is_dir() else "it is not a file"
                )
                self._layout.refused[path] = cause
            elif not self._is_output_folder(real(path)):
                yield from self._walk(path, top)

    def _is_output(self, file: Path, top: Path) -> bool:
        """Whether it was made from another file in the folder. A translation from elsewhere may
        well be the source for a third language."""
        if (lock := self._locks.listing(file)) is None:
            return False
        origin = lock.path_of(lock.entries[lock.name_of(file)][0].origin)
        return origin != file and origin.is_relative_to(real(top))

    def _is_output_folder(self, folder: Path) -> bool:
        is_like_one = self._any_output.fullmatch(str(folder)) and self._locks.at(folder).entries
        return folder in self._layout.lock_folders or bool(is_like_one)

    def _is_skipped(self, name: PurePath) -> bool:
        """A pattern may match any run of the names on the way to a file."""
        ends = ("/".join(name.parts[first:]) for first in range(len(name.parts)))
        matched = {p for end in ends for p in self._skip if fnmatch.fnmatchcase(end, p.strip("/"))}
        self._layout.unused_patterns -= matched
        return bool(matched)
