"""A project in the working folder, and the command with a model whose output is known."""

import functools
import json
import logging
import logging.handlers
import re
import shlex
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import typer

from sut_runtime.errors import SutError
from sut_server.cli.translate.command import translate


class Outcome(NamedTuple):
    status: int
    said: str  # its output, its log and any error
    sent: list[str]  # the words of each unit that the model got
    loads: int


def translation(text):
    """Each word of four letters or more gets an ending, unless it is in a placeholder."""
    return re.sub(r"(?<![{%\w])[A-Za-z]{4,}(?![\w}])", r"\g<0>en", text)


@functools.cache
def _command():
    app = typer.Typer(add_completion=False)
    app.command()(translate)
    return typer.main.get_command(app)


class Project:
    def __init__(self):
        self.sent, self.loads = [], 0
        self.rewrite = translation
        self.before_batch = lambda: None

    def load_translator(self, model, draft, request, *_):
        self.loads += 1
        return self, request.target

    def translate(self, texts, *, format="text", source=None, target=None, **_):
        if format != "unit":
            return {"results": [{"source": source or "en", "target": target or "de"}]}
        self.before_batch()
        return {"results": list(map(self._translate_unit, texts))}

    def _translate_unit(self, unit):
        pieces, numbers = json.loads(unit)["pieces"], iter(range(len(unit)))
        self.sent.append("".join(p for p in pieces if isinstance(p, str)))
        written = [self.rewrite(p) if isinstance(p, str) else next(numbers) for p in pieces]
        warnings = [{"code": "doubtful", "message": "unsure"}] * ("doubt" in self.sent[-1])
        return {"text": json.dumps(written), "warnings": warnings, "finish_reason": "stop"}

    def run(self, line):
        self.sent, self.loads, printed = [], 0, []
        log, logger = logging.handlers.BufferingHandler(10**6), logging.getLogger("sut_server")
        level = logger.level
        logger.addHandler(log)
        logger.setLevel(logging.INFO)
        try:
            with mock.patch("sut_server.cli.options.write", printed.append):
                status = _command().main(shlex.split(line), "sut", standalone_mode=False) or 0
        except SutError as error:
            status = 1
            printed.append(str(error))
        finally:
            logger.removeHandler(log)
            logger.setLevel(level)
        said = "\n".join([*(record.getMessage() for record in log.buffer), *printed])
        return Outcome(status, said, self.sent, self.loads)

    def __setitem__(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def __getitem__(self, name):
        return Path(name).read_bytes().decode()

    def edit(self, name, old, new):
        assert old in self[name], self[name]
        self[name] = self[name].replace(old, new, 1)

    def files(self):
        return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}
