"""One file for each family of models. Start at `base`. Nothing here imports torch.

To add a family that needs no new feature, write its file and list it here.
"""

import json

from sut_runtime.errors import ModelError
from sut_runtime.families.base import Family
from sut_runtime.families.granite import GraniteMoe
from sut_runtime.families.llama import Llama
from sut_runtime.families.m2m100 import M2M100
from sut_runtime.families.marian import Marian
from sut_runtime.families.mixtral import Mixtral
from sut_runtime.families.ouro import Ouro
from sut_runtime.families.qwen import Qwen2, Qwen3
from sut_runtime.families.qwen_moe import Qwen3Moe
from sut_runtime.families.sut import Sut
from sut_runtime.families.t5 import T5

_BY_MODEL_TYPE: dict[str, type[Family]] = {
    "t5": T5,
    "marian": Marian,
    "m2m_100": M2M100,
    "llama": Llama,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
    "mixtral": Mixtral,
    "granitemoe": GraniteMoe,
    "ouro": Ouro,
}


def read_family(content: bytes) -> Family:
    """Reads a config.json, in sut-serve's format or in Hugging Face's."""
    config = json.loads(content)
    if isinstance(config, dict) and "format_version" in config:
        return Sut(config)
    model_type = config.get("model_type") if isinstance(config, dict) else None
    if not isinstance(model_type, str):
        raise ModelError(
            "it has no format_version or model_type, so this is not a sut-serve model "
            "or a Hugging Face one"
        )
    if model_type not in _BY_MODEL_TYPE:
        raise ModelError(
            f"model_type {model_type[:40]!r} is not supported; "
            f"there is {', '.join(_BY_MODEL_TYPE)}, and sut-serve's own SUT"
        )
    try:
        return _BY_MODEL_TYPE[model_type](config)
    except ValueError as error:  # from the spec's validation
        raise ModelError(str(error)) from None
