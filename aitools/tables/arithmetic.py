"""Every query runs through `run`, which mends its arithmetic so that the obvious SQL gives the right number.

Left alone, DuckDB cuts the median of a DECIMAL to the column's scale, lets rounding errors pile up in a sum of
quotients, rounds 1.15 / 2 down to 0.57, and stops at a product that outgrows its factors' type. The syntax tree is
rewritten, since a macro in place of an aggregate could take no FILTER, DISTINCT or WITHIN GROUP.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import duckdb

from aitools.tables.sql import Connection, literal, quoted

Relation = duckdb.DuckDBPyRelation
_Node = dict[str, Any]
_Result = TypeVar("_Result")

_INTERPOLATING = {"median", "quantile_cont", "mad", "approx_quantile", "list_median", "list_mad"}
_COMPENSATED = {"sum": "fsum", "avg": "favg", "mean": "favg"}
# A double that was computed from numbers of size `size` may be off by a few times 1e-16 of that. If a number of 14
# digits lies so near, `_denoised` gives that one, such as 0.3 for 0.30000000000000004.
_MACROS = """
CREATE OR REPLACE TEMP MACRO _overloaded(x DOUBLE) AS x, (x) AS x;
-- Outside a lambda, an aggregate's type is not yet known when the overload is chosen.
CREATE OR REPLACE TEMP MACRO _double(x) AS list_transform([x], lambda _item: _overloaded(_item))[1];
CREATE OR REPLACE TEMP MACRO _doubles(x) AS x::DOUBLE[];
CREATE OR REPLACE TEMP MACRO _number(x) AS TRY_CAST(x AS DOUBLE);
CREATE OR REPLACE TEMP MACRO _size(x) AS abs(_number(x));
CREATE OR REPLACE TEMP MACRO _short(x, size) AS round(x, 14 - TRY_CAST(ceil(log10(size + 1e-300)) AS INT));
CREATE OR REPLACE TEMP MACRO _nearest(x, size) AS if(abs(_short(x, size) - x) < 5e-16 * size, _short(x, size), x);
CREATE OR REPLACE TEMP MACRO _denoised(plain, better, size) AS if(
    typeof(plain) = 'DOUBLE' AND isfinite(_size(plain)),
    cast_to_type(_nearest(_number(better), _size(size)), plain),
    plain
);
-- A tie such as 0.575 is held as a double that may lie just below it, so a double is moved away from zero before it is
-- rounded: by its own error, and by a trace of the last place for the error of a difference, as in (a / b - 1) * 100.
-- With more than 13 digits before the tie, that could move it past a number that is no tie.
CREATE OR REPLACE TEMP MACRO _outward(x, unit) AS
    if(abs(x) < 1e13 * unit, x + sign(x) * (4e-16 * abs(x) + 1e-11 * unit), x);
CREATE OR REPLACE TEMP MACRO _past_tie(x, places) AS list_transform(
    [x],
    lambda _item: if(typeof(_item) = 'DOUBLE', cast_to_type(_outward(_number(_item), 0.1 ** places), _item), _item)
)[1];
CREATE OR REPLACE TEMP MACRO _round(x) AS round(_past_tie(x, 0)), (x, places) AS round(_past_tie(x, places), places);
CREATE OR REPLACE TEMP MACRO _wide(x) AS 1::HUGEINT * x;
"""


def run(
    connection: Connection, query: str, consume: Callable[[Relation], _Result], *, starts_wide: bool = False
) -> _Result:
    """Return what `consume` makes of a SELECT's result. After an overflow, it is called again from the first row.

    Products are first computed as written, which is quickest. Then they get 38 digits, and last floating point.
    `starts_wide` is for rows that are printed as they come, and so cannot be taken back after a late overflow.
    """
    connection.execute(_MACROS)
    try:
        if starts_wide:
            with suppress(duckdb.OutOfRangeException, duckdb.BinderException):  # Not every function takes 38 digits.
                return consume(_relation(connection, query, "_wide"))
        for widening in ("", "_wide"):
            with suppress(duckdb.OutOfRangeException):
                return consume(_relation(connection, query, widening))
        return consume(_relation(connection, query, "_double"))
    except (RecursionError, duckdb.SerializationException):  # A tree of some eighty levels cannot be rewritten.
        return consume(connection.sql(query))


def syntax_tree(connection: Connection, query: str) -> _Node:
    [(serialized,)] = connection.sql(f"SELECT json_serialize_sql({literal(query)})").fetchall()
    tree: _Node = json.loads(serialized)  # The tree may be too deep for orjson.
    return tree


def _relation(connection: Connection, query: str, widening: str) -> Relation:
    """Return the mended query, with the column names and the error messages of the one that was written."""
    try:
        written = connection.sql(query)
    except duckdb.OutOfRangeException:  # A product of DECIMALs would have more than 38 places.
        if not widening:
            raise
        written = None
    tree = syntax_tree(connection, query)

    def bound(mended_tree: _Node) -> Relation:
        spelling = f"SELECT json_deserialize_sql({literal(json.dumps(mended_tree))})"
        return connection.sql(query if mended_tree == tree else connection.sql(spelling).fetchall()[0][0])

    try:
        mended = bound(_mended(tree, widening, denoises=True))
    except (duckdb.BinderException, duckdb.InvalidInputException):
        # The query may call a subquery's column by its expression, as in "sum(x)", or round a NULL that has no type.
        mended = bound(_mended(tree, widening, denoises=False))
    names = (mended if written is None else written).columns
    return mended.project(", ".join(f"#{index} AS {quoted(name)}" for index, name in enumerate(names, 1)))


def _mended(node: Any, widening: str, *, denoises: bool) -> Any:
    """Return a mended copy of a part of the syntax tree. `widening` names the macro for a product's first factor."""
    if isinstance(node, list):
        return [_mended(item, widening, denoises=denoises) for item in node]
    if not isinstance(node, dict) or node.get("type") == "SHOW_REF":
        return node
    # Each of a PIVOT's `aggregates` must stay a single one.
    node = {key: _mended(item, widening, denoises=denoises and key != "aggregates") for key, item in node.items()}
    name = node.get("function_name", "").lower()
    if name == "*" and widening:
        return _with_first_argument(node, widening)
    if name in _INTERPOLATING:
        node = _with_first_argument(node, "_doubles" if name.startswith("list_") else "_double")
    return _without_noise(node, name) if denoises else node


def _without_noise(node: _Node, name: str) -> _Node:
    """If an expression aggregates or rounds what may be a double, return one that drops its rounding errors."""
    if name == "round":
        return _named(_as_function(node), "_round")
    is_computed_cast = node.get("class") == "CAST" and node["child"]["class"] != "CONSTANT"
    if is_computed_cast and (places := _places(node.get("type_expr") or {})):
        return node | {"child": _call("_past_tie", node["child"], places)}
    if name in _COMPENSATED:
        better = _named(_with_first_argument(node, "_number"), _COMPENSATED[name])
        return _denoised(node, better, _with_first_argument(node, "_size"))
    if name in _INTERPOLATING:
        # A deviation is a difference of numbers that are as large as the median.
        sizes = [node, _named(node, "median")] if name == "mad" else [node]
        return _denoised(node, node, _call("greatest", *(_call("_size", size) for size in sizes)))
    if name == "/" and (dividend := node["arguments"][0]["expression"]).get("function_name") == "_denoised":
        # Of sum(bytes) / 1024 / 1024, only the last quotient is denoised, since each step copies all before it.
        if (plain := dividend["arguments"][0])["expression"]["function_name"] == "/":
            node = node | {"arguments": [plain, node["arguments"][1]]}
        return _denoised(node, node, node)
    return node


def _places(sql_type: _Node) -> _Node | None:
    """Return the scale of a type such as DECIMAL(9, 2), or None for any other."""
    is_decimal = sql_type.get("type_name", "").upper() in ("DECIMAL", "NUMERIC")
    return sql_type["children"][1] if is_decimal and len(sql_type["children"]) > 1 else None


def _as_function(call: _Node) -> _Node:
    """Return median(x) for x.median(), and any other call as it is."""
    *owner, name = call["qualified_name"]["path"]
    if not owner or owner[-1] in ("main", "system"):
        return call
    column = {"expression": {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": owner}}
    return _named(call, name) | {"arguments": [column, *call["arguments"]]}


def _with_first_argument(call: _Node, macro: str) -> _Node:
    """Return a call whose first argument goes through a macro. With WITHIN GROUP, that is the value to order by."""
    call = _as_function(call)
    orders = call.get("order_bys", {}).get("orders")
    if orders and call["function_name"] == "quantile_cont" and len(call["arguments"]) == 1:
        return call | {"order_bys": call["order_bys"] | {"orders": _with_first(orders, macro)}}
    return call | {"arguments": _with_first(call["arguments"], macro)}


def _with_first(items: list[_Node], macro: str) -> list[_Node]:
    return [item | {"expression": _call(macro, item["expression"])} for item in items[:1]] + items[1:]


def _named(call: _Node, name: str) -> _Node:
    return call | {"function_name": name, "qualified_name": {"path": [name]}, "schema": "", "catalog": ""}


def _denoised(plain: _Node, better: _Node, size: _Node) -> _Node:
    return _call("_denoised", plain, better, size) | {"alias": plain["alias"]}


def _call(name: str, *arguments: _Node) -> _Node:
    call = _named({"class": "FUNCTION", "type": "FUNCTION", "order_bys": {"type": "ORDER_MODIFIER"}}, name)
    return call | {"arguments": [{"expression": argument | {"alias": ""}} for argument in arguments]}
