"""The five calls that every backend answers. `torch_backend` is the plain statement of each."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from sut_kernels.spec import StackName

# Gives the float32 CPU tensor of a name in `tensor_shapes(spec)`.
ReadTensor = Callable[[str], Tensor]


class Backend(Protocol):
    """Arithmetic on weights that the backend packed and on a `State` that the caller owns.

    `rows` is an upper bound known to the host: every row from there on is left alone.
    """

    def tick(self, stack: StackName, rows: int) -> None:
        """Take every ENTERING or LIVE row through one loop: all of the stack's layers.

        No other row is read or computed. An ENTERING row is first embedded and reset, and writes
        the first layer's entry for loop 0. Each later layer writes its entries from its own input.
        After the last layer a row updates `mixture`, `loop` and its KV slot's `loops`. Unless it
        has reached `max_loops`, it reads the gate, and from `mixture` writes the first layer's
        entry for the next loop, even if it then halts. A halted row becomes EMITTING, or STOPPED
        if it never emits.
        """

    def emit(self, rows: int) -> None:
        """Choose the next token of every EMITTING decoder row, and record it in `SampledTokens`.

        Padding is banned. Sampling takes the first id at which the running sum of tempered
        probabilities exceeds the KV slot's uniform; greedy takes the first of the likeliest. The
        recorded log-probability is from before bans and temperature. After the end token or at
        `last_position` the row is STOPPED; otherwise it is ENTERING, one position on.
        """

    def project_source(self, rows: Tensor, entries: Tensor) -> None:
        """Write halted encoder rows' cross-attention keys and values to every decoder layer.

        Both arguments are [count] int32 on the state's device.
        """

    def log_probs(self, rows: Tensor) -> Tensor:
        """[count, vocab_size] float32 for halted decoder rows, given as [count] int32."""

    def likeliest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The largest `count` of each row's `log_probs`, in falling order, and their ids."""
