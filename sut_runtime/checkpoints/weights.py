"""A model folder's tensors, under the names and in the shapes that its spec calls for."""

import math
import pickle
import re
import warnings
import weakref
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from sut_kernels.tensors import TensorShapes, tensor_shapes
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.errors import ModelError, first_line
from sut_runtime.families.base import Stored
from sut_runtime.families.sut import stored_name
from sut_runtime.files import blaming
from sut_runtime.model.reference import ReferenceModel

_LFS_POINTER = b"version https://git-lfs"
_MATRIX = re.compile(r".*\.weight|embeddings\..*")
# The common dtypes, and the integers of their sizes: signed, then unsigned.
_BITS = {
    torch.float32: (torch.int32, torch.uint32),
    torch.float16: (torch.int16, torch.uint16),
    torch.bfloat16: (torch.int16, torch.uint16),
}


class Weights:
    """Reads one checked tensor at a time, so that loading never holds the model twice."""

    def __init__(self, folder: ModelFolder) -> None:
        self._files: dict[str, _Safetensors | _Pickle] = {}  # by the checkpoint's tensor name
        found: TensorShapes = {}
        for path in folder.weights_paths:
            with blaming(path):
                _require_content(path)
                file = _Safetensors(path) if path.suffix == ".safetensors" else _Pickle(path)
            found |= file.shapes
            self._files |= dict.fromkeys(file.shapes, file)

        self._shapes = tensor_shapes(folder.spec)
        self._spare: dict[int, NDArray[np.uint8]] = {}  # by size
        self._sources: dict[str, Stored] = {}
        expected: TensorShapes = {}
        spare = set(filter(folder.family.ignored_tensors.fullmatch, found))
        for name, shape in self._shapes.items():
            stored = folder.family.stored(name)
            if stored.parts and stored.parts[0] not in found:
                copies = [copy for copy in stored.copies if copy in found]
                stored = stored._replace(parts=copies[:1] or stored.parts)
            self._sources[name] = stored
            expected |= {part: _part_shape(stored, shape) for part in stored.parts}
            spare.update(stored.copies)
        with blaming(folder.weights_paths[0] if len(folder.weights_paths) == 1 else folder.path):
            check_shapes(
                {n: s for n, s in found.items() if n in expected or n not in spare}, expected
            )

    def __call__(self, name: str) -> Tensor:
        """Gives a float32 copy."""
        return self._copy(name, self._parts(name), torch.float32)

    def for_packing(self, name: str) -> Tensor:
        """Gives a matrix in the checkpoint's dtype, and if it can as a view of the file.

        Making a float32 copy would take as long as packing it does.
        """
        stored, parts = self._sources[name], self._parts(name)
        is_matrix = len(self._shapes[name]) > 1 and _MATRIX.fullmatch(name)
        dtype, *others = {part.dtype for part in parts} or {torch.float32}
        if not is_matrix or others or dtype not in _BITS or stored.scale != 1:
            return self._copy(name, parts, torch.float32)
        if len(parts) == 1 and stored.layout != "experts":
            return parts[0] if stored.layout == "joined" else parts[0].mT
        return self._copy(name, parts, dtype)

    def _parts(self, name: str) -> list[Tensor]:
        stored, parts = self._sources[name], []
        for part in stored.parts:
            with blaming(self._files[part].path):
                values = self._files[part].read(part)
                if stored.half is not None:
                    values = values.chunk(2, dim=1)[stored.half]
                parts.append(checked_values(part, values))
        return parts

    def _copy(self, name: str, parts: list[Tensor], dtype: torch.dtype) -> Tensor:
        stored, shape = self._sources[name], self._shapes[name]
        if not parts:
            return torch.zeros(shape)
        if stored.layout != "joined":
            shape = (shape[0], shape[2], shape[1])
        memory = self._empty(math.prod(shape) * dtype.itemsize, recurs=".layers." in name)
        tensor = memory.view(dtype).view(shape)
        pieces = tensor.unbind() if stored.layout == "experts" else tensor.chunk(len(parts))
        for part, piece in zip(parts, pieces, strict=True):
            piece.copy_(part)
        if stored.scale != 1:
            tensor.mul_(stored.scale)
        # The transposed matrices of a mixture stay a view, since each backend repacks them anyway.
        return tensor if stored.layout == "joined" else tensor.mT

    def _empty(self, size: int, *, recurs: bool) -> Tensor:
        """Fresh memory is slower to touch than to fill, so a layer reuses what the last let go."""
        memory = self._spare.pop(size, None)
        if memory is None:
            memory = np.empty(size, np.uint8)  # numpy asks for huge pages, and torch does not
        view = memory.view()
        if recurs:
            weakref.finalize(view, _keep_spare, weakref.ref(self), memory).atexit = False
        return torch.from_numpy(view)


def _keep_spare(reader: weakref.ref[Weights], memory: NDArray[np.uint8]) -> None:
    if (weights := reader()) is not None:
        weights._spare[len(memory)] = memory


def _part_shape(stored: Stored, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Gives the shape of each stored part of a tensor that has this shape in the spec."""
    if stored.layout == "joined":
        return (shape[0] // len(stored.parts), *shape[1:])
    experts, inputs, outputs = shape
    if stored.layout == "experts":
        return (outputs, inputs)
    return (experts, outputs if stored.half is None else 2 * outputs, inputs)


class _Safetensors:
    """A file that is opened for each read, so that its pages do not stay mapped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            names = file.keys()
            self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}

    def read(self, name: str) -> Tensor:
        with self._open() as file:
            tensor: Tensor = file.get_tensor(name)
            return tensor

    def _open(self) -> safetensors.safe_open:
        try:
            return safetensors.safe_open(self.path, framework="pt")
        except safetensors.SafetensorError as error:
            raise ModelError(f"truncated or damaged ({first_line(error)})") from None


class _Pickle:
    def __init__(self, path: Path) -> None:
        self.path, self._tensors = path, load_pickle(path)
        entries = self._tensors.items() if isinstance(self._tensors, dict) else [(None, None)]
        if not all(isinstance(name, str) and isinstance(t, Tensor) for name, t in entries):
            raise ModelError("not a table of tensors by name")
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}

    def read(self, name: str) -> Tensor:
        tensor: Tensor = self._tensors[name]
        return tensor


def _require_content(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ModelError("it is a Git LFS pointer, not the weights; run git lfs pull")


def load_pickle(path: Path) -> Any:
    """Loads a PyTorch checkpoint without running any code that it names."""
    path.open("rb").close()
    with warnings.catch_warnings(action="ignore"):
        try:  # only the newer, zipped form can be mapped instead of read
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except MemoryError:
            raise
        except Exception as error:  # an unpickler can raise nearly anything
            named = re.search(r"GLOBAL (\S+)", str(error))
            if named and isinstance(error, pickle.UnpicklingError):
                raise ModelError(f"its pickle names other code ({named[1]}); not loaded") from None
            raise ModelError("truncated, damaged or not a PyTorch checkpoint") from None


def load_reference(folder: ModelFolder) -> ReferenceModel:
    read, model = Weights(folder), ReferenceModel(folder.spec)
    for name, tensor in model.state_dict().items():
        tensor.copy_(read(name))
    return model.eval()


def serialise(tensors: Mapping[str, Tensor], dtype: torch.dtype = torch.float32) -> bytes:
    """Returns the content of model.safetensors for a folder in sut-serve's format."""
    stored = {
        stored_name(name): t.detach().to("cpu", dtype, copy=True).contiguous()
        for name, t in tensors.items()
    }
    return safetensors.torch.save(stored)


def check_shapes(found: TensorShapes, expected: TensorShapes) -> None:
    for name, shape in expected.items():
        if name not in found:
            raise ModelError(f"tensor {name} is missing, though the config calls for it")
        if found[name] != shape:
            raise ModelError(
                f"tensor {name} has shape {list(found[name])}, not {list(shape)} as the config says"
            )
    if unexpected := sorted(found.keys() - expected.keys()):
        raise ModelError(f"tensor {unexpected[0][:200]} is not part of a model with this config")


def checked_values(name: str, tensor: Tensor) -> Tensor:
    """Gives a checkpoint's tensor as it is if it is in a common dtype, and otherwise in float32."""
    if not tensor.is_floating_point():
        raise ModelError(f"tensor {name} holds {tensor.dtype}, not floating-point numbers")
    tensor = tensor.detach() if tensor.dtype in _BITS else tensor.detach().float()
    # Read as an integer, the bits of an infinity or a NaN exceed those of any number of its sign.
    # That is many times quicker to check than the numbers, in 16 bits.
    infinities = torch.tensor([math.inf, -math.inf], dtype=tensor.dtype)
    for infinity, bits in zip(infinities, _BITS[tensor.dtype], strict=True):
        if tensor.view(bits).numpy().max() >= infinity.view(bits).item():
            raise ModelError(f"tensor {name} holds NaN or infinite values")
    return tensor
