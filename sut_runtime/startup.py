"""From a model folder to an engine that is ready for requests."""

import logging

from sut_kernels.shapes import END_ID
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.checkpoints.weights import WeightsFile, load_reference
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.engine.self_check import check_against_reference

logger = logging.getLogger(__name__)


def open_engine(folder: ModelFolder, options: EngineOptions) -> Engine:
    """It is warmed up, and on a GPU it has been compared with the reference model."""
    engine = Engine(folder.config.shape, WeightsFile(folder), options)
    place = engine.placement
    if place.device.type == "cuda":
        check_against_reference(engine.run, load_reference(folder), place.dtype, options)
    else:
        source = [] if engine.shape.encoder is None else [END_ID]
        engine.run([Sequence(id=0, source_ids=source, max_tokens=1, max_steps=1)])
    engine.take_assignments()
    logger.info("%s: %s backend on %s, %s", folder.name, place.backend, place.device, place.dtype)
    return engine
