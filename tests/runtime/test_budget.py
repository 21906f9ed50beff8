"""A work budget stops at its points, at its time, or when the caller has gone."""

import itertools
from concurrent.futures import CancelledError

import pytest

from sut_runtime.budget import Allowance, WorkBudget, for_caller
from sut_runtime.errors import TooLargeError
from sut_runtime.jobs.bounds import Bounds

ALLOWANCE = Allowance(100, 2, seconds=1, seconds_per_unit=0.01, point_name="nodes")


@pytest.mark.parametrize(("size", "limit"), [(0, 100), (450, 1000)])
def test_the_points_allowed_grow_with_the_input(size, limit):
    budget = WorkBudget("parsing this file", size, ALLOWANCE, param="file")
    assert list(budget.counted(range(limit))) == list(range(limit))
    with pytest.raises(TooLargeError, match=f"parsing this file takes over {limit} nodes") as error:
        budget.spend()
    assert error.value.param == "file"


def test_slow_work_is_stopped_by_the_time_that_it_takes(monkeypatch):
    monkeypatch.setattr("time.thread_time", itertools.count(step=4).__next__)
    budget = WorkBudget("parsing", 450, ALLOWANCE)
    with pytest.raises(TooLargeError, match=r"over 5\.5 s of processor time"):
        list(budget.counted(range(1000)))


def test_work_stops_soon_after_its_caller_has_gone():
    with for_caller(Bounds(abandoned=lambda: True).check):
        budget = WorkBudget("parsing", 450, ALLOWANCE)
    with pytest.raises(CancelledError):
        list(budget.counted(range(100)))
