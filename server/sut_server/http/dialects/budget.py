"""The fields of ours that every dialect accepts beside its own."""

from typing import Any, Literal

from sut_runtime.checkpoints.calibration import Preset
from sut_runtime.records import Record, option


class Budget(Record):
    halting_threshold: float | None = option(None, "Lower is cheaper.", ge=0, le=1)
    preset: Preset | None = option(None, "A threshold from the model's calibration.")
    target_macs_per_token: float | None = option(None, "A budget per output token.", gt=0)
    max_steps: int | None = option(None, "A cap on each token's steps.", ge=1)
    min_halting_threshold: float | None = option(None, "The least under overload.", ge=0, le=1)
    deadline_ms: float | None = option(None, "Give up if not done by then.", gt=0)
    priority: Literal["interactive", "batch"] | None = option(
        None, "Batch work gives way to interactive. Default: the client's, or interactive."
    )

    def budget(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Budget.model_fields}
