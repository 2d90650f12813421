"""Notices when values that depend on the input leave torch, where a trace cannot follow them.

A branch on such a value may go another way on later data, whatever the calibration samples show.
"""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from spikefold.quantize.frontends.torch.memory import TensorTable

_READS = {
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
    *("__array__", "__bool__", "__float__", "__index__", "__int__"),
}
_TESTS = ("lt", "le", "gt", "ge", "eq", "ne", "bool", "int", "round", "floor", "ceil")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


class ValueReads(TorchFunctionMode):
    def __init__(self, tensors: TensorTable) -> None:
        super().__init__()
        self._tensors = tensors
        self.seen = self.may_branch = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if name not in _READS or not self._tensors.any_traced(args):
            return result
        self.seen = True
        if name == "item" and not isinstance(result, bool):
            return self._watched(result)  # Models often keep a statistic, which does no harm.
        self.may_branch = True
        return result

    def _watched(self, number: Any) -> Any:
        """The number, as a subclass of its type that reports any test of it or of its sums."""
        plain = type(number)
        if plain not in (int, float):
            return number

        def method(name: str, tests: bool) -> Callable[..., Any]:
            def call(own: Any, *others: Any) -> Any:
                self.may_branch |= tests
                result = getattr(number, name)(*others)
                return result if tests else self._watched(result)

            return call

        sums = (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), "neg", "abs")
        methods = {
            f"__{name}__": method(f"__{name}__", name in _TESTS) for name in (*_TESTS, *sums)
        }
        return type(plain.__name__, (plain,), methods | {"__hash__": plain.__hash__})(number)
