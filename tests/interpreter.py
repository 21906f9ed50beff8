"""Triton's interpreter runs the GPU kernels on a CPU. This turns it on and spares it idle work."""

import dataclasses
import os
from pathlib import Path
from types import SimpleNamespace


def use_tritons_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when a kernel is defined
    from triton.runtime import interpreter

    # This check takes a sixth of the interpreter's time, and only `debug` reads its result.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    _patch_once(interpreter)
    _remember_types(interpreter)


def interpreting(folder):
    """The variables with which a child process, and its children, do the same as they start."""
    source = Path(__file__).read_text()
    (folder / "sitecustomize.py").write_text(
        f"{source}\nif 'TRITON_INTERPRET' in os.environ:\n    use_tritons_interpreter()\n"
    )
    return {"PYTHONPATH": str(folder), "CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}


def _patch_once(interpreter):
    """The interpreter replaces the functions of `triton.language` with its own for each launch.

    It does so again whenever a kernel calls a helper, which takes a third of its time. The result
    depends only on the function's module, and this process compiles nothing, so it can stay.
    """
    patch, modules = interpreter._patch_lang, set()

    def patch_new_module(function):
        if function.__module__ not in modules:
            modules.add(function.__module__)
            patch(function)
        return SimpleNamespace(restore=lambda: None)

    interpreter._patch_lang = patch_new_module


def _remember_types(interpreter):
    """Every operation builds and checks its operands' types anew, though there are few of them."""
    tl, to_numpy = interpreter.tl, interpreter._get_np_dtype
    make_block, make_tensor = tl.block_type.__init__, tl.tensor.__init__
    blocks, tensors, dtypes = {}, {}, {}

    def block(self, element_ty, shape):
        if (key := (element_ty.name, *map(int, shape))) not in blocks:
            make_block(self, element_ty, shape)
            blocks[key] = vars(self).copy()
        vars(self).update(blocks[key])

    def tensor(self, handle, type):
        if type.name not in tensors:
            make_tensor(self, None, type)
            tensors[type.name] = vars(self).copy()
        vars(self).update(tensors[type.name], handle=handle)

    def numpy_dtype(type):
        if type.name not in dtypes:
            dtypes[type.name] = to_numpy(type)
        return dtypes[type.name]

    tl.block_type.__init__, tl.tensor.__init__ = block, tensor
    interpreter._get_np_dtype = numpy_dtype
