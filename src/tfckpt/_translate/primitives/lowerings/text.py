"""Lookup tables, and the few string ops that ONNX has."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import INT64, STRING
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lower import LookupTable
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import Untranslatable, lowers
from tfckpt._translate.tables import ENTRIES, TABLE_OPS


@lowers(" ".join(TABLE_OPS))
def _table(build: OpBuilder, node: Node, *_: Operand) -> LookupTable:
    keys, values = node.attrs[ENTRIES]
    if keys.ndim != 1:
        raise Untranslatable("whose keys are vectors")
    return LookupTable(keys, values)


def _as_attribute(array: Any) -> tuple[str, list[Any]]:
    return ("strings", array.tolist()) if array.dtype == object else ("int64s", array.astype("int64").tolist())


@lowers("LookupTableFind LookupTableFindV2", takes_anything=True)
def _look_up(build: OpBuilder, node: Node, table: LookupTable, keys: Operand, default: Operand) -> Operand:
    if not isinstance(table, LookupTable):
        raise Untranslatable("on a table that is chosen as the model runs")
    keys, values = keys if keys.dtype == STRING else keys.cast(INT64), table.values
    if not len(values):
        return default.apply("Expand", build.concat([keys.dims(), build.vector(values.shape[1:])], 0))
    key_kind, listed = _as_attribute(table.keys)

    def encoded(results: Any, otherwise: Any) -> Operand:
        kind, given = _as_attribute(results)
        attrs = {f"keys_{key_kind}": listed, f"values_{kind}": given, f"default_{kind[:-1]}": otherwise}
        (found,) = build.node("LabelEncoder", [keys], [STRING if kind == "strings" else INT64], **attrs)
        return found.known(keys.shape)

    if values.ndim == 1 and default.dtype.kind in ("int", "string") and default.data and default.data.size == 1:
        return encoded(values, default.reshaped([]).fixed("default")).cast(default.dtype)
    positions = encoded(np.arange(len(values)), -1)
    is_found = (positions >= 0).unsqueezed(range(1 - values.ndim, 0))
    return build.where(is_found, build.constant(values).take(positions), default)


@lowers("LookupTableSize LookupTableSizeV2", takes_anything=True)
def _size(build: OpBuilder, node: Node, table: LookupTable) -> Operand:
    return build.constant(len(table.keys), INT64)


@lowers("AsString")
def _as_string(build: OpBuilder, node: Node, x: Operand) -> Operand:
    if x.dtype.kind not in ("int", "bool", "string") or node.attrs["width"] > 0:
        raise Untranslatable("of anything but plain integers")
    if x.dtype.kind == "bool":
        return build.where(x, build.constant(b"true", STRING), b"false")
    return x.cast(STRING)


@lowers("StringToNumber")
def _as_number(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return x.cast(node.attrs["out_type"])


@lowers("StringJoin")
def _join(build: OpBuilder, node: Node, joined: Operand, *parts: Operand) -> Operand:
    for part in parts:
        if separator := node.attrs["separator"]:
            joined = joined.apply("StringConcat", separator)
        joined = joined.apply("StringConcat", part)
    return joined


@lowers("StaticRegexFullMatch")
def _matches(build: OpBuilder, node: Node, x: Operand) -> Operand:
    """Both use RE2's syntax."""
    return build.node("RegexFullMatch", [x], [node.outputs[0].dtype], pattern=node.attrs["pattern"])[0]
