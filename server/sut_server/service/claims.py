"""What one job holds while it runs: its model in memory, and a part of its client's quota."""

from collections.abc import Callable

from sut_runtime.jobs.job import Job
from sut_runtime.registry.served import Served
from sut_server.service.quota import Quota


class Claim:
    def __init__(self, model: Served, release_model: Callable[[], None]) -> None:
        self.model, self._release_model = model, release_model
        self._reservation: tuple[Quota, Job, int] | None = None
        self.held = True

    def reserve(self, quota: Quota, job: Job) -> None:
        self._reservation = quota, job, job.expected_macs()
        quota.reserve(self._reservation[2])

    def release(self) -> None:
        """A job that did not finish is charged for what it is known to have run."""
        if not self.held:
            return
        self.held = False
        self._release_model()
        if self._reservation is not None:
            quota, job, reserved = self._reservation
            quota.settle(reserved, job.spent_macs())
