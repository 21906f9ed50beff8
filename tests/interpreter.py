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
    _remember_operands(interpreter)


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


def _remember_operands(interpreter):
    """Before each operation, Triton checks, casts and broadcasts its two operands.

    The outcome depends only on their types, and on a constant's value. So Triton's own code decides
    it the first time, errors included, and after that only the data is converted.
    """
    tl, np, semantic = interpreter.tl, interpreter.np, interpreter.interpreter_semantic
    handle, tensor = interpreter.TensorHandle, tl.tensor
    handle.__post_init__ = lambda _: None  # It checks the interpreter, and not the kernel.

    def plan(given, made):
        if type(given) is not tensor:
            constant = handle(made.handle.data.reshape(-1)[:1].copy(), made.handle.dtype)
            return tensor(constant, made.dtype), None, made.type, made.handle.data.shape
        cast = made.dtype if given.dtype != made.dtype else None
        return None, cast, made.type, made.handle.data.shape

    def follow(given, constant, cast, wanted, shape):
        if constant is not None:
            given = constant
        elif cast is not None:
            given = semantic.cast(given, cast)
        if given.type.name == wanted.name:
            return given
        data = given.handle.data
        is_block = given.type.is_block()
        wide = np.empty(shape, data.dtype if is_block else interpreter._get_np_dtype(given.dtype))
        wide[...] = data
        return tensor(handle(wide, given.handle.dtype), wanted)

    def remembering(prepare):
        plans = {}

        def prepared(left, right, *flags, **named):
            key = (
                left.type.name if type(left) is tensor else repr(left),
                right.type.name if type(right) is tensor else repr(right),
                *flags,
                *named.items(),
            )
            if known := plans.get(key):
                return follow(left, *known[0]), follow(right, *known[1])
            made = prepare(left, right, *flags, **named)
            plans[key] = plan(left, made[0]), plan(right, made[1])
            return made

        return prepared

    semantic.broadcast_impl_value = remembering(semantic.broadcast_impl_value)
    semantic.binary_op_type_checking_impl = remembering(semantic.binary_op_type_checking_impl)
