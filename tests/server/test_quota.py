"""A quota's arithmetic, with a clock of the test's own."""

import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sut_server.service.quota import Quota, QuotaError
from tests.server.clock import Clock


def wait_s(quota):
    try:
        quota.check()
    except QuotaError as error:
        return error.retry_after_s
    return 0


def test_a_greedy_client_gets_its_quota_in_every_minute_and_no_more():
    quota, rng, spent = Quota("a", 10_000, clock := Clock()), random.Random(0), []
    while clock.now < 600:
        clock.now += 0.1
        while not wait_s(quota):
            spent.append((clock.now, cost := rng.randint(1, 200)))
            quota.settle(0, cost)
    for start in range(0, 540, 7):
        assert 9700 < sum(cost for at, cost in spent if start <= at < start + 60) < 10_300


@given(st.lists(st.tuples(st.floats(0, 70), st.integers(0, 5000)), min_size=1), st.integers(1, 900))
def test_retry_after_is_neither_early_nor_late(charges, limit):
    quota = Quota("a", limit, clock := Clock())
    for pause_s, macs in charges:
        clock.now += pause_s
        quota.settle(0, macs)
    quota.settle(0, limit)
    told_s, now = wait_s(quota), clock.now
    clock.now = now + told_s - 1.001
    assert told_s == 1 or wait_s(quota)
    clock.now = now + told_s + 0.051  # entries this close together are merged
    assert not wait_s(quota)


def test_a_request_of_many_quotas_is_paid_off_over_as_many_minutes():
    quota = Quota("a", 100, Clock())
    quota.settle(0, 550)
    assert (wait_s(quota), quota.used_ratio) == (300, 5.5)
    quota.set_limit(1)
    assert wait_s(quota) == 451 * 60
    quota.set_limit(1000)
    assert (wait_s(quota), quota.used_ratio) == (0, 0.55)


@pytest.mark.parametrize(("real_cost", "refused"), [(10, False), (100, True)])
def test_a_request_waits_to_see_what_the_running_ones_really_cost(real_cost, refused):
    async def main():
        quota = Quota("a", 100, Clock())
        quota.reserve(150)
        second = asyncio.create_task(quota.wait_for_room())
        await asyncio.sleep(0)
        assert not second.done()
        quota.settle(150, real_cost)
        return (await asyncio.gather(second, return_exceptions=True))[0]

    assert isinstance(asyncio.run(main()), QuotaError) == refused
