"""Makes the weights of the native backend's `TokenTable`, and of its `preview`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

import sut_kernels._native as extension
from sut_kernels.preview import PRINCIPAL_DIRECTIONS

_CHUNK = 1024  # tokens that are worked on at once, so that the embedding is never held twice
_ALIGNMENT = 32  # A width is padded to a multiple of this.
_SIGN_BLOCK = 64  # tokens whose signs lie side by side; the blocks come in pairs
_SAMPLED_TOKENS = 8192  # or more, for the covariance
_RIDGE = 1e-3  # keeps the covariance invertible


class Balance(NamedTuple):
    """Rewrites an output embedding so that 8 bits lose less of it. The probabilities stay.

    In some models a few dimensions hold nearly the same value for every token, and meet activations
    fifty times the usual size. Rounding them can cause nine tenths of the int8 error. The mean
    embedding can be taken away, since that moves all of a row's logits alike. Each dimension is
    then scaled to unit size, and the row must be multiplied by `deviation` to undo that.
    """

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, embedding: Tensor) -> "Balance":
        chunks = embedding.split(_CHUNK)
        mean, variance = torch.zeros(2, embedding.shape[1])
        for chunk in chunks:
            mean += chunk.float().sum(dim=0) / len(embedding)
        for chunk in chunks:
            variance += chunk.to(mean, copy=True).sub_(mean).square_().sum(dim=0) / len(embedding)
        deviation = variance.sqrt()
        return cls(mean, deviation.where(deviation > 0, 1.0))

    def apply(self, tokens: Tensor) -> Tensor:
        return tokens.to(self.mean, copy=True).sub_(self.mean).div_(self.deviation)


def table_weights(
    embedding: Tensor, bias: Tensor | None, threads: int, instruction_set: str
) -> dict[str, Tensor]:
    """Give the tensors that `Loader::token_table` and `Loader::preview` read, by name."""
    (size, width), balance = embedding.shape, Balance.of(embedding)
    padding, blocks = -width % _ALIGNMENT, 2 * -(-size // (2 * _SIGN_BLOCK))

    def product_with(matrix: Tensor, format_: object) -> Callable[[Tensor], Tensor]:
        """These kernels are quicker than torch's. A result lasts until the next call."""
        packed = extension.Multiplier(matrix.numpy(), format_, threads, instruction_set)
        out = torch.empty(max(_CHUNK, width), matrix.shape[1])

        def multiply(rows: Tensor) -> Tensor:
            packed.multiply(rows.contiguous().numpy(), out.numpy())
            return out[: len(rows)]

        return multiply

    sample = embedding[:: max(size // max(_SAMPLED_TOKENS, 4 * width), 1)]
    covariance = torch.zeros(width, width)
    for tokens in map(balance.apply, sample.split(_CHUNK)):
        covariance += product_with(tokens, extension.Format.FLOAT32)(tokens.T)
    for_tokens, for_rows = _bases(covariance.div_(len(sample)))
    change_basis = product_with(for_tokens, extension.Format.W8A16)

    levels, scales = torch.zeros(size, width + padding, dtype=torch.int8), torch.empty(size)
    signs = np.zeros((blocks * _SIGN_BLOCK, (width + padding) // 8), np.uint8)
    sizes, errors = torch.zeros(len(signs)), torch.empty(size)
    principal = torch.empty(size, PRINCIPAL_DIRECTIONS)
    for first in range(0, size, _CHUNK):
        at = slice(first, min(first + _CHUNK, size))
        tokens = balance.apply(embedding[at])
        rest, principal[at] = change_basis(tokens).split([width, PRINCIPAL_DIRECTIONS], dim=1)
        signs[at, : -(-width // 8)] = np.packbits(rest.numpy() > 0, axis=1, bitorder="little")
        sizes[at] = rest.abs_().mean(dim=1)
        errors[at] = rest.square_().mean(dim=1) - sizes[at].square()
        scales[at] = tokens.abs().amax(dim=1) / 127
        levels[at, :width] = tokens.div_(scales[at, None].clamp(min=1e-30)).round_()

    bias = torch.zeros(size) if bias is None else bias.flatten()
    # Byte 4c + k of a block's line belongs to its token 16k + c.
    lines = torch.from_numpy(signs).view(blocks, 4, _SIGN_BLOCK // 4, -1).permute(0, 3, 2, 1)
    basis = torch.cat([pad(for_rows[:, :width], (0, padding)), for_rows[:, width:]], dim=1)
    return {
        "table.levels": levels,
        "table.scales": scales,
        "table.bias": bias,
        "table.mean": balance.mean,
        "table.deviation": balance.deviation,
        "preview.basis.weight": basis[None],
        "preview.principal.weight": principal.T[None],
        "preview.principal.bias": bias,
        "preview.signs": lines.reshape(blocks, -1),
        "preview.sizes": sizes,
        "preview.sign_error": errors.mean()[None],
    }


def _bases(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Give the preview's changes of basis, for tokens and for rows. Their products stay the same.

    Each is [width, width + principal directions]: first to what meets the signs, then to those.
    """
    width, generator = len(covariance), torch.Generator().manual_seed(0)
    root = torch.linalg.cholesky(covariance + _RIDGE * torch.eye(width))
    principal = torch.randn(width, PRINCIPAL_DIRECTIONS, generator=generator)
    for _ in range(8):  # subspace iteration, which is far quicker than finding every eigenvector
        principal = torch.linalg.qr(root.T @ (root @ principal)).Q
    flips = torch.randn(width, generator=generator).sign()

    def split(whitened: Tensor) -> Tensor:
        along = whitened @ principal
        # A Hartley transform is a rotation that leaves no dimension much larger than the others.
        waves = torch.fft.fft((whitened - along @ principal.T) * flips, norm="ortho")
        return torch.cat([waves.real - waves.imag, along], dim=1)

    return split(torch.linalg.solve_triangular(root.T, torch.eye(width), upper=True)), split(root)
