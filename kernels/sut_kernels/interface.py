"""The three calls that every backend answers. `torch_backend` is the plain statement of each."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from sut_kernels.spec import StackName

# Returns the float32 CPU tensor for a name in `tensor_shapes(spec)`. The native backend also takes
# a `.weight` matrix or an embedding in 16 bits, and copies what it keeps of one.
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

        With `Exit` halting every layer writes its entry from its own input, the first too, so a
        row that halts writes no more. `mixture` is then the last layer's output.

        With `LayerExit` halting a row does that after each layer, and so halts within the tick. It
        then leaves out the later layers, except that it writes their entries from `raw`.
        """

    def emit(self, rows: int) -> None:
        """Choose the next token of every EMITTING decoder row, as `Searches` says, and record it.

        Penalties come first, then the biases, and then the bans: on padding, on an early end, and
        on what the row's mask leaves out. Tokens are ranked by score, and equal scores by lower id.
        Greedy takes the first. Sampling keeps the `top_k` first, and of those the fewest that make
        up `top_p` of their tempered probability. It takes the lowest id at which the running sum of
        what is kept exceeds the position's uniform.

        With a `leniency` over 0, the token that `tokens` already has at the position is taken
        instead, unless its score is more than that below the first.

        Recorded log-probabilities and candidates are the model's own, from before all of that.
        After the end token or from `last_position` on the row is STOPPED; otherwise it is ENTERING,
        one position on.
        """

    def project_source(self, rows: int) -> None:
        """Write every STOPPED encoder row's cross-attention keys and values, and set it FREE.

        They go to the row's entry in `source_entries`, in each layer of the decoder's cache.
        """
