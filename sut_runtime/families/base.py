"""What a family tells the runtime: its spec, where its tensors are, and how it reads text."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

from sut_kernels.spec import ModelSpec
from sut_runtime.text.directions import Directions
from sut_runtime.text.tokenizer import Tokenizer

Task = Literal["translate", "generate"]


class Stored(NamedTuple):
    """How one of the spec's tensors is made from a checkpoint's."""

    parts: Sequence[str]  # with none, the tensor is zeros
    copies: Sequence[str] = ()  # other names of a tied tensor, tried in order if `parts` is absent
    scale: float = 1.0
    # "joined": the parts lie end to end along the first axis. The other two are for a mixture's
    # matrix. "experts": each part is one expert's [out, in]. "stacked": one is [experts, out, in].
    layout: Literal["joined", "experts", "stacked"] = "joined"
    half: int | None = None  # 0 or 1: the stacked part has two matrices along `out`, and which


class Family(ABC):
    """A subclass describes an architecture. An instance describes one model, from its config."""

    name: ClassVar[str]
    ignored_tensors: ClassVar[re.Pattern[str]] = re.compile("(?!)")  # saved, but not needed

    spec: ModelSpec
    # The files that `read_text` may need. From each group, the first that exists is downloaded.
    text_files: Sequence[Sequence[str]]
    halting_threshold: float = 1.0  # for requests that name no budget
    # Defaults for the sampling fields that a request leaves out, such as "temperature".
    sampling_defaults: Mapping[str, float] = MappingProxyType({})
    shares_cache = False  # see `Sequence.shares_cache`
    segment_tokens: int | None = None  # a longer sentence is split into clauses
    # The model writes its end token as this token of an output, even in the middle of a word.
    forced_end: int | None = None
    # A translation with a lower mean log-probability has most likely lost sight of its source.
    wandering_logprob: float = -math.inf

    @abstractmethod
    def __init__(self, config: dict[str, Any]) -> None: ...

    def read_settings(self, folder: Path) -> None:  # noqa: B027
        """Completes the spec from `text_files`, if the config alone is not enough."""

    @abstractmethod
    def stored(self, name: str) -> Stored:
        """Says where the checkpoint keeps the tensor `name` of `tensor_shapes(self.spec)`."""

    @abstractmethod
    def read_text(self, folder: Path) -> tuple[Tokenizer, Directions]: ...

    @property
    def task(self) -> Task:
        return "generate" if self.spec.encoder is None else "translate"
