"""A command's flags reach the request by their names, so a misspelt one would be ignored."""

import inspect

import pytest

from sut_runtime.schema.requests import GenerateRequest, TranslateRequest
from sut_server.cli.chat import chat
from sut_server.cli.generate import generate
from sut_server.cli.options import ENGINE_HELP
from sut_server.cli.translate.command import translate


@pytest.mark.parametrize(
    ("command", "request_type", "read_by_the_command"),
    [
        (generate, GenerateRequest, set()),
        (chat, GenerateRequest, {"system"}),
        (
            translate,
            TranslateRequest,
            {
                *("sources", "file_format", "out", "encoding", "server", "skip", "exclude"),
                *("check", "strict", "force", "refresh", "accept"),
            },
        ),
    ],
)
def test_every_flag_is_used(command, request_type, read_by_the_command):
    flags = inspect.signature(command).parameters.keys() - {"context"}
    assert flags - request_type.model_fields.keys() - ENGINE_HELP.keys() == read_by_the_command
