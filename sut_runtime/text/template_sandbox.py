"""Jinja's sandbox, with a limit on a template's work, time and memory.

Jinja keeps a template away from files and from Python's internals, but lets it loop and build
without end. Here each turn of a loop spends a point of a `WorkBudget`, and each value that the
template builds is measured. An operation that can make a huge value out of small ones, such as
`"a" * 10**9`, has its result's size estimated before it runs.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import GeneratorType
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from sut_runtime.budget import WorkBudget

METER = "work meter"  # This variable holds the `Meter`. No template can spell its name.
_CHARACTERS_PER_POINT = 128
_ITEM_SIZE = 8  # what a place in a list counts for, in characters
# The methods and filters that pad or repeat their subject by as much as an argument says.
_PADDING = {"center", "ljust", "rjust", "zfill", "batch", "slice", "round", "to_bytes", "tojson"}
# Those that may insert an argument at every character of their subject.
_INSERTING = {"expandtabs", "translate", "urlize", "wordwrap"}
_FORMAT_FIELD = re.compile(r"[%{][^%{}]{0,40}")


class Meter:
    """Accounts for one run of a template. No value may be larger than `max_size` characters."""

    def __init__(self, budget: WorkBudget, max_size: int, inputs: Sequence[object]) -> None:
        """The `inputs` must outlive the meter. They are measured once, however often they occur."""
        self.budget, self._max_size = budget, max_size
        self._known_sizes: dict[int, int] = {}
        for value in (*inputs, inputs):
            self._known_sizes[id(value)] = self._size(value)

    def require_room(self, size: int) -> None:
        if size > self._max_size:
            raise self.budget.refusal(f"{self._max_size} characters")

    def measured(self, value: Any) -> Any:
        """Charge for a value that has been built, and hand it back."""
        if isinstance(value, GeneratorType):
            return self.measured_items(value)
        size = self._size(value)
        self.require_room(size)
        self.budget.spend(1 + (id(value) not in self._known_sizes) * size // _CHARACTERS_PER_POINT)
        return value

    def measured_items(self, items: Iterable[Any]) -> Iterator[Any]:
        """Charge for items as they are made, as if they were being gathered in a list."""
        total = 0
        for item in self.budget.counted(items):
            self.require_room(total := total + self._size(item))
            yield item

    def run(self, name: str, operands: Sequence[Any], operation: Callable[[], Any]) -> Any:
        """Run an operator, a method or a filter, whose subject is the first of the operands."""
        self.budget.check()
        self.require_room(self._growth(name, operands))
        return self.measured(operation())

    def _size(self, value: object) -> int:
        """Estimate how many characters a value holds. The count stops once it is past the limit."""
        if isinstance(value, str | bytes):
            return len(value)
        if isinstance(value, int):
            return _number_size(value.bit_length())
        if not isinstance(value, Collection):
            return 1
        if id(value) in self._known_sizes:
            return self._known_sizes[id(value)]
        if isinstance(value, range):
            return _ITEM_SIZE * len(value)
        total = 0
        for item in [*value, *value.values()] if isinstance(value, Mapping) else value:
            if (total := total + _ITEM_SIZE + self._size(item)) > self._max_size:
                break
        return total

    def _growth(self, name: str, operands: Sequence[Any]) -> int:
        """Estimate the most that an operation can add, if that can far exceed its operands."""
        match name, operands:
            case "**", [int(base), int(exponent)]:
                return _number_size(base.bit_length() * max(exponent, 0))
            case "*", [Collection() as items, int(times)] | [int(times), Collection() as items]:
                return self._size(items) * times
            case "replace", [str(text), str(old), new, *_]:
                return text.count(old) * self._size(new)
            case "replace", [subject, *arguments]:
                return self._size(subject) * self._widest(arguments)
            case "join", [str(separator), Collection() as parts]:  # the method
                return len(separator) * len(parts)
            case "join", [Collection() as parts, *arguments]:  # the filter
                return len(parts) * self._widest(arguments)
            case "indent", [text, *arguments]:
                return (len(str(text).splitlines()) + 1) * self._widest(arguments)
            case "%" | "format" | "format_map", [str(form), *arguments]:
                fields = _FORMAT_FIELD.findall(form)
                widths = [int(width) for field in fields for width in re.findall(r"\d+", field)]
                return len(fields) * self._widest([*widths, *arguments])
            case _, [subject, *arguments] if name in _INSERTING:
                return self._size(subject) * self._widest(arguments)
            case _, [_, *arguments] if name in _PADDING:
                return self._widest(arguments)
        return 0

    def _widest(self, arguments: Iterable[object]) -> int:
        """Return the size of the largest argument, where a number counts as so many characters."""
        flat = (item for each in arguments for item in (each if type(each) is tuple else [each]))
        return max((abs(a) if isinstance(a, int) else self._size(a) for a in flat), default=0)


class MeteredSandbox(ImmutableSandboxedEnvironment):
    """Its templates are made by `metered_template`, and need a `Meter` in the variable `METER`."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(**options)
        del self.globals["lipsum"]  # It writes any amount of filler text.
        self.globals["namespace"] = _Namespace
        self.filters = {
            name: _metered_filter(name, function)
            for name, function in {**self.filters, **filters}.items()
        }
        self.filters["counted"] = pass_context(lambda c, items: c[METER].budget.counted(items))
        self.filters["measured"] = pass_context(lambda c, value: c[METER].measured(value))

    def metered_template(self, source: str) -> Template:
        tree = _Metering().visit(self.parse(source))
        return self.from_string(tree.set_environment(self))

    def call_binop(self, context: Context, symbol: str, left: Any, right: Any) -> Any:
        apply = self.binop_table[symbol]
        return context[METER].run(symbol, [left, right], lambda: apply(left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name, call = getattr(function, "__name__", ""), super().call
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        args = _gathered(args) if name == "join" else args
        # Jinja passes a loop's and a block's own variables along with every call.
        named = [value for key, value in kwargs.items() if key not in ("_loop_vars", "_block_vars")]
        operands = [getattr(method, "__self__", None), *args, *named]
        return context[METER].run(name, operands, lambda: call(context, function, *args, **kwargs))


class _Namespace(Namespace):
    """A namespace that prints none of its contents, which can grow after it has been measured."""

    def __repr__(self) -> str:
        return "<Namespace>"


class _Metering(NodeTransformer):
    """Rewrites a template, so that the meter also sees what is not a call, filter or operator."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node := super().generic_visit(node):
            case nodes.For():
                node.iter = _filtered(node.iter, "counted")
            case nodes.Output():  # A macro or a `set` block gathers this in memory.
                node.nodes = [_filtered(part, "measured") for part in node.nodes]
            case nodes.Concat():
                parts = nodes.List(node.nodes, lineno=node.lineno)
                return _filtered(_filtered(parts, "measured"), "join")
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load"):
                return _filtered(node, "measured")
            case nodes.Getitem(arg=nodes.Slice()):
                return _filtered(node, "measured")
        return node


def _filtered(node: Any, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _metered_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @pass_context  # This also keeps Jinja from running it at compile time, with no meter.
    def metered(context: Context, /, *args: Any, **kwargs: Any) -> Any:
        if name == "join":
            args = _gathered(args)
        elif name == "sum":  # Adding up lists takes quadratic time.
            args = (context[METER].budget.counted(args[0]), *args[1:])
        operands = [*args, *kwargs.values()]
        return context[METER].run(name, operands, lambda: context.call(function, *args, **kwargs))

    return metered


def _gathered(arguments: Iterable[Any]) -> tuple[Any, ...]:
    """Read each iterator among the arguments into a list, so that its items can be counted."""
    return tuple(list(each) if isinstance(each, Iterator) else each for each in arguments)


def _number_size(bits: int) -> int:
    """A long number counts for more than its digits, since dividing it takes quadratic time."""
    return 1 + bits * bits // 64
