import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sut_runtime.errors import SutError
from sut_runtime.text.lines import decode_batches


class Trickle(io.BytesIO):
    def __init__(self, content, size):
        super().__init__(content)
        self.size = size

    def read1(self, _):
        return super().read1(self.size)


@given(st.text("aü\r\n\u2028"), st.integers(1, 5))
def test_lines_are_the_same_however_the_bytes_arrive(text, size):
    batches = decode_batches(Trickle(text.encode(), size), "text")
    expected = [line.decode() for line in text.encode().splitlines()]
    assert [line for batch in batches for line in batch] == expected


def test_the_lines_before_a_bad_one_are_given():
    batches = decode_batches(io.BytesIO(b"one\ntwo\ncaf\xe9\nfour\n"), "text")
    assert next(batches) == ["one", "two"]
    with pytest.raises(SutError, match="text, line 3: not UTF-8"):
        next(batches)
