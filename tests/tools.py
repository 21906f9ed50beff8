"""Programs that some tests need. Without one its tests skip, except under CI."""

import os
import shutil
import subprocess

import pytest


def tool(*choices):
    """The first of these commands that works."""
    for name, *words in map(str.split, choices):
        if (path := shutil.which(name)) and (not words or _succeeds(path, *words, "--help")):
            return [path, *words]
    assert not os.environ.get("CI"), f"{choices[0]} is missing"
    return pytest.skip(f"needs {choices[0]}")


def _succeeds(*command):
    return subprocess.run(command, capture_output=True, check=False).returncode == 0
