import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from sut_runtime.checkpoints.fairseq import import_fairseq
from tests.conformance import CONFORMANCE

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when a kernel is defined
torch.set_num_threads(1)
os.environ["SUT_THREADS"] = "1"  # for the commands that tests start, several at a time

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def conformance_model(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "conformance"
    import_fairseq(
        CONFORMANCE / "checkpoint.pt",
        source_dict=CONFORMANCE / "dict.txt",
        sentencepiece=CONFORMANCE / "spm.model",
        source="en",
        target="de",
        out=out,
    )
    return out
