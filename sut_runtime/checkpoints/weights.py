"""A model folder's tensors."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sut_kernels.shapes import TensorShapes
from sut_runtime.checkpoints.folder import ModelFolder, blaming
from sut_runtime.errors import ModelError, first_line
from sut_runtime.model.reference import ReferenceModel


class WeightsFile:
    """Reads one checked float32 tensor at a time, so that loading never holds the model twice."""

    def __init__(self, folder: ModelFolder) -> None:
        self._path = folder.weights_path
        with blaming(self._path), _open(self._path) as file:
            names = file.keys()
            found = {name: tuple(file.get_slice(name).get_shape()) for name in names}
            check_shapes(found, folder.config.shape.tensors())

    def __call__(self, name: str) -> Tensor:
        with blaming(self._path), _open(self._path) as file:
            return checked_values(name, file.get_tensor(name))


def load_reference(folder: ModelFolder) -> ReferenceModel:
    read = WeightsFile(folder)
    model = ReferenceModel(folder.config.shape)
    model.load_state_dict({name: read(name) for name in folder.config.shape.tensors()})
    return model.eval()


def serialise(tensors: Mapping[str, Tensor], dtype: torch.dtype = torch.float32) -> bytes:
    stored = {
        name: t.detach().to("cpu", dtype, copy=True).contiguous() for name, t in tensors.items()
    }
    return safetensors.torch.save(stored)


def check_shapes(found: TensorShapes, expected: TensorShapes) -> None:
    for name, shape in expected.items():
        if name not in found:
            raise ModelError(f"tensor {name} is missing")
        if found[name] != shape:
            raise ModelError(f"tensor {name} has shape {list(found[name])}, not {list(shape)}")
    if unexpected := sorted(found.keys() - expected.keys()):
        raise ModelError(f"tensor {unexpected[0]} is not part of a SUT with these settings")


def checked_values(name: str, tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        raise ModelError(f"tensor {name} holds {tensor.dtype}, not floating-point numbers")
    tensor = tensor.to(torch.float32, copy=True)
    if not torch.stack(tensor.aminmax()).isfinite().all():
        raise ModelError(f"tensor {name} holds NaN or infinite values")
    return tensor


def _open(path: Path) -> safetensors.safe_open:
    path.open("rb").close()  # for the operating system's own words on a missing file
    try:
        return safetensors.safe_open(path, framework="pt")
    except safetensors.SafetensorError as error:
        raise ModelError(f"truncated or damaged ({first_line(error)})") from None
