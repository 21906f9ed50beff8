"""The ranges in pyproject.toml, against the pins and the releases that are known not to work."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {r.name: r for r in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("typer", "0.18.0"),  # crashes
        ("uvicorn", "0.35.0"),  # crashes
        ("rich", "14.2.0"),  # writes a blank line when a progress bar is off
        ("numpy", "1.26.4"),  # py3langid needs numpy 2
        ("matplotlib", "3.8.3"),  # built for numpy 1
        ("sentencex", "1.0.9"),  # needs a Rust compiler, for want of a wheel
    ],
)
def test_a_release_that_does_not_work_is_out_of_range(name, version):
    assert version not in REQUIRED[name].specifier


def test_every_requirement_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pairs}
    extras = (
        Requirement(r) for listed in PROJECT["optional-dependencies"].values() for r in listed
    )
    for requirement in (*REQUIRED.values(), *extras):
        if requirement.name != PROJECT["name"]:
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement
