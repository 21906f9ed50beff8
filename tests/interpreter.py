"""Triton's interpreter runs the GPU kernels on a CPU. This turns it on and spares it idle work."""

import dataclasses
import os
from pathlib import Path


def use_tritons_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when a kernel is defined
    from triton.runtime import interpreter

    # This check takes a sixth of the interpreter's time, and only `debug` reads its result.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    _patch_once_per_launch(interpreter)


def interpreting(folder):
    """The variables with which a child process, and its children, do the same as they start."""
    source = Path(__file__).read_text()
    (folder / "sitecustomize.py").write_text(f"{source}\nuse_tritons_interpreter()\n")
    return {"PYTHONPATH": str(folder), "CUDA_VISIBLE_DEVICES": ""}


def _patch_once_per_launch(interpreter):
    """The interpreter replaces the functions of `triton.language` with its own for each launch.

    It does so again whenever a kernel calls a helper, which takes a third of its time. The result
    depends only on the helper's module, so once for each module is enough.
    """
    patch, launch, modules = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_new_module(function):
        if function.__module__ in modules:
            return None
        modules.add(function.__module__)
        return patch(function)

    def launch_afresh(*arguments, **keywords):
        modules.clear()
        return launch(*arguments, **keywords)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_new_module, launch_afresh
