"""Python's operators on a `Operand`, so that a lowering reads as its formula."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from tfckpt._translate.onnx.builder import OnnxBuilder
    from tfckpt._translate.onnx.tensor import Operand


def _is(item: object, number: int) -> bool:
    return isinstance(item, (int, float)) and item == number


class Operators:
    """`//` and `%` are for numbers that are not negative. `==` compares the objects, and `equals` their elements."""

    __slots__ = ("build",)
    build: OnnxBuilder

    @property
    def _itself(self) -> Operand:
        return cast("Operand", self)

    def apply(self, op: str, *others: Any, **attrs: Any) -> Operand:
        return self.build.op(op, self, *others, **attrs)

    def __add__(self, other: Any) -> Operand:
        return self._itself if _is(other, 0) else self.apply("Add", other)

    def __sub__(self, other: Any) -> Operand:
        return self._itself if _is(other, 0) else self.apply("Sub", other)

    def __mul__(self, other: Any) -> Operand:
        return self._itself if _is(other, 1) else self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Operand:
        return self._itself if _is(other, 1) else self.apply("Div", other)

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__

    def __rsub__(self, other: Any) -> Operand:
        return self.build.op("Sub", other, self)

    def __rtruediv__(self, other: Any) -> Operand:
        return self.build.op("Div", other, self)

    __rfloordiv__ = __rtruediv__

    def __mod__(self, other: Any) -> Operand:
        return self.apply("Mod", other)

    def __rmod__(self, other: Any) -> Operand:
        return self.build.op("Mod", other, self)

    def __neg__(self) -> Operand:
        return self.apply("Neg")

    def __lt__(self, other: Any) -> Operand:
        return self.apply("Less", other)

    def __le__(self, other: Any) -> Operand:
        return self.apply("LessOrEqual", other)

    def __gt__(self, other: Any) -> Operand:
        return self.apply("Greater", other)

    def __ge__(self, other: Any) -> Operand:
        return self.apply("GreaterOrEqual", other)

    def __and__(self, other: Any) -> Operand:
        return self.apply("And", other)

    def __or__(self, other: Any) -> Operand:
        return self.apply("Or", other)

    def __invert__(self) -> Operand:
        return self.apply("Not")

    def equals(self, other: Any) -> Operand:
        return self.apply("Equal", other)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value until the model runs")
