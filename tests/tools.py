"""Programs and models that some tests need. Without one its tests skip, except under CI."""

import functools
import os
import shutil
import subprocess

import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import ModelError

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# FUZZ_SCALE=50 scripts/test ... makes the generated tests that many times longer.
FUZZ_SCALE = int(os.environ.get("FUZZ_SCALE", "1"))


def tool(*choices):
    """The first of these commands that works."""
    for name, *words in map(str.split, choices):
        if (path := shutil.which(name)) and (not words or _succeeds(path, *words, "version")):
            return [path, *words]
    assert not os.environ.get("CI"), f"{choices[0]} is missing"
    return pytest.skip(f"needs {choices[0]}")


@functools.cache
def hub_model(name):
    """Its folder, downloaded if need be."""
    try:
        return open_folder(name).path
    except ModelError as error:
        if os.environ.get("CI") or "cannot fetch" not in str(error):
            raise
        return pytest.skip(f"needs {name}")


def _succeeds(*command):
    return subprocess.run(command, capture_output=True, check=False).returncode == 0
