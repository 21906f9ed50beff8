"""Ways to damage a model's files, and what a refusal to open them must look like."""

import pytest
from hypothesis import strategies as st

import sut_runtime
from sut_runtime.errors import ModelError, SutError

ODD_VALUES = st.sampled_from(
    [None, True, -1, 0, 3, 10**6, 10**12, 0.5, "", "x", [], [[]], {}, {"a": 1}]
)


def damaged(content, data):
    # The ends of these files hold their structure, and the middles mostly numbers.
    edge = min(len(content) - 1, 6000)
    at = data.draw(st.integers(0, edge) | st.integers(len(content) - 1 - edge, len(content) - 1))
    junk = data.draw(st.binary(min_size=1, max_size=8))
    rest = data.draw(st.sampled_from([at, at + len(junk), at + 50, len(content)]))
    return content[:at] + junk + content[rest:]


def with_odd_value(value, data):
    keys = (
        list(value)
        if isinstance(value, dict)
        else range(len(value))
        if isinstance(value, list)
        else []
    )
    if not keys or data.draw(st.integers(0, 9)) == 9:
        return data.draw(ODD_VALUES)
    key = data.draw(st.sampled_from(keys))
    value[key] = with_odd_value(value[key], data)
    return value


def is_refused(action):
    try:
        action()
    except SutError as error:
        message = str(error)
    else:
        return False
    assert "\n" not in message
    assert 10 < len(message) < 1000
    return True


def assert_refused(folder, complaint):
    with pytest.raises(ModelError, match=complaint) as caught:
        sut_runtime.load(folder)
    assert "\n" not in str(caught.value)
