"""Parses one SQL expression, refuses what goes beyond its row, and finds the columns it reads."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.computed.sandbox import ask, places_without_text

Node = dict[str, Any]

_MOST_CHARS = 20_000
_UNSTEADY_FUNCTION = re.compile(
    r"random|setseed|(gen_random_)?uuid(v[47])?|now|today|ago|(get_)?current_.*|(next|curr|set)val"
    r"|getvariable|getenv|sleep_ms|write_log|txid_current|transaction_timestamp|version|stats"
    r"|pg_.*|json_(de)?serialize_.*|vector_type|get_block_size|list_shuffle"
)
_UNSTEADY_WORD = re.compile(r"current_(date|time|timestamp|user)|localtime(stamp)?")
_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**", "^")
_ORDERING = re.compile(r"COMPARE_(LESS|GREATER|BETWEEN|NOT_BETWEEN).*|greatest|least")
_MATCHING = re.compile(r"COMPARE_.*|nullif")
_TEXT_TYPES = ("varchar", "text", "string", "char", "json", "blob", "uuid")


@dataclass(frozen=True)
class Reference:
    path: tuple[str, ...]
    """As in `device.category`: a column's name, and then its fields."""
    is_quantity: bool
    """It is computed with or ranked, so that text must first be read as a number or a time."""
    may_be_missing: bool
    """It is one of the choices of a `coalesce`."""


@dataclass(frozen=True)
class Expression:
    field: str
    """Of the spec, for messages."""
    tree: str
    """DuckDB's own, as JSON."""
    references: tuple[Reference, ...]

    def sql(self, paths: Sequence[Sequence[str] | None]) -> str:
        """With these paths in place of the references, and a null for each None."""
        root = json.loads(self.tree)
        for (node, _), path in zip(list(_references(root)), paths, strict=True):
            if path is None:
                node.clear()
                node.update(_root("null"))
            else:
                node["column_names"] = list(path)
        statements = _statements("1")
        statements["statements"][0]["node"]["select_list"] = [root | {"alias": ""}]
        return ask("select json_deserialize_sql($1)", json.dumps(statements)).removeprefix("SELECT")

    def __str__(self) -> str:
        return self.sql([reference.path for reference in self.references]).strip()

    def holds_for_blanks(self) -> bool:
        return ask(f"select ({self.sql([None] * len(self.references))})::boolean") == "True"

    def words(self) -> set[str]:
        """Whatever in it might be the name of a field."""
        nodes = list(_nodes(json.loads(self.tree)))
        named = {name for node in nodes for name in node.get("column_names", [])[1:]}
        return named | {node["text"] for node in nodes if node.get("kind") == "STRING"}


@lru_cache(maxsize=1_024)
def parse_expression(field: str, sql: str) -> Expression:
    return _expression(field, _checked_root(field, sql))


@lru_cache(maxsize=16)
def parse_conditions(sql: str) -> tuple[Expression, ...]:
    """The parts of a `where` that `and` joins."""
    if not sql:
        return ()
    root = _checked_root("where", sql)
    parts = root["children"] if root["type"] == "CONJUNCTION_AND" else [root]
    return tuple(_expression("where", part) for part in parts)


def _expression(field: str, root: Node) -> Expression:
    return Expression(field, json.dumps(root), tuple(found for _, found in _references(root)))


def _statements(sql: str) -> Node:
    statements: Node = json.loads(_serialized(sql))
    return statements


@lru_cache(maxsize=16)
def _serialized(sql: str) -> str:
    return ask("select json_serialize_sql($1)", f"select {sql}")


def _root(sql: str) -> Node:
    root: Node = _statements(sql)["statements"][0]["node"]["select_list"][0]
    return root


def _checked_root(field: str, sql: str) -> Node:
    def refusal(problem: str) -> GdfmError:
        return GdfmError(f"The spec's {field} {problem}")

    if len(sql) > _MOST_CHARS:
        raise refusal(f"is longer than the limit of {_MOST_CHARS:,} characters.")
    try:
        parsed = _statements(sql)
        if parsed["error"]:
            raise refusal(f"is not an SQL expression: {parsed['error_message'].splitlines()[0]}")
        query, *others = (statement["node"] for statement in parsed["statements"])
        plain = _statements("1")["statements"][0]["node"]
        if others or _clauses(query) != _clauses(plain) or len(query["select_list"]) != 1:
            raise refusal("must be one expression, such as `price * quantity`.")
        root = _root(sql)
        for node in _nodes(root):
            if problem := _problem(node):
                raise refusal(problem)
        if _spreads(root):
            raise refusal("must give one value for a row. The field `unnest` makes rows of a list.")
        list(_references(root))
    except RecursionError:
        raise refusal("is nested too deeply.") from None
    return root


def _clauses(query: Node) -> Node:
    shown = {key: value for key, value in query.items() if key != "select_list"}
    return shown | {"from_table": query.get("from_table", {}).get("type")}


def _problem(node: Node) -> str | None:
    name, words = node.get("function_name", "").lower(), node.get("column_names", [])
    is_table = "sample" in node and "select_list" not in node
    is_list = node.get("function", {}).get("function_name") == "unnest"
    if is_table and not (is_list or node["type"] in ("EMPTY", "JOIN", "SUBQUERY")):
        return "can read only its own row, and no table or file."
    if node.get("class") in ("WINDOW", "STAR", "PARAMETER", "POSITIONAL_REFERENCE") or (
        node.get("sample") or "CTE" in str(node.get("type"))
    ):
        return "can read only named columns of its own row."
    is_unsteady = _UNSTEADY_FUNCTION.fullmatch(name) or (
        name == "age" and len(node["arguments"]) == 1
    )
    if is_unsteady or _UNSTEADY_WORD.fullmatch(".".join(words).lower()):
        return f"cannot use {name or words[0]}, since a row must give the same value every time."
    if name and node.get("schema") not in (None, "", "main"):
        return f"must call {name} as {name}({node['schema']})."
    if node.get("syntax_type") == "SINGLE_ARROW" and node["expr"]["class"] != "CONSTANT":
        return "must write a lambda as `lambda x: ...`."
    return None


def _spreads(node: Node) -> bool:
    if node.get("function_name", "").lower() in ("unnest", "unlist", "generate_subscripts"):
        return True
    return node.get("class") != "SUBQUERY" and any(map(_spreads, _inner(node)))


def _inner(node: Node) -> Iterator[Node]:
    for value in node.values():
        yield from (v for v in (value if isinstance(value, list) else [value]) if type(v) is dict)


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for inner in _inner(node):
        yield from _nodes(inner)


def _references(
    node: Node,
    own_names: frozenset[str] = frozenset(),
    is_quantity: bool = False,
    may_be_missing: bool = False,
) -> Iterator[tuple[Node, Reference]]:
    """`own_names` are those of the lambdas and subqueries around it."""
    if node.get("class") == "COLUMN_REF":
        if node["column_names"][0].lower() not in own_names:
            yield node, Reference(tuple(node["column_names"]), is_quantity, may_be_missing)
        return
    own_names |= {name.lower() for name in _declared(node)}
    may_be_missing |= node.get("type") == "OPERATOR_COALESCE"
    for inner, is_one in _operands(node, is_quantity):
        yield from _references(inner, own_names, is_one, may_be_missing)


def _declared(node: Node) -> list[str]:
    if node.get("syntax_type") == "LAMBDA_KEYWORD":
        return [name for inner in _nodes(node["lhs"]) for name in inner.get("column_names", [])]
    if node.get("class") != "SUBQUERY":
        return []
    nodes = list(_nodes(node["subquery"]))
    columns = [name for inner in nodes for name in inner.get("column_name_alias", [])]
    return ["unnest", *columns, *(inner["alias"] for inner in nodes if inner.get("alias"))]


def _operands(node: Node, is_quantity: bool) -> list[tuple[Node, bool]]:
    """The inner nodes, each with whether it is a quantity."""
    kind = node.get("function_name", "").lower() or str(node.get("type"))
    inner = list(_inner(node))
    if "arguments" in node:
        operands = [argument["expression"] for argument in node["arguments"]]
        others = [(other, False) for other in inner if other not in node["arguments"]]
    else:
        operands, others = inner, []
    if kind in _ARITHMETIC or _ORDERING.fullmatch(kind):
        flags = [True] * len(operands)
    elif _MATCHING.fullmatch(kind):
        kinds = [operand.get("literal", {}).get("kind") for operand in operands]
        flags = [bool({"INTEGER", "NUMERIC", "BOOLEAN"} & set(kinds))] * len(operands)
    elif "arguments" in node:
        flags = [(kind, place) in places_without_text() for place in range(len(operands))]
    elif kind == "OPERATOR_CAST":
        flags = [node["type_expr"].get("type_name", "").lower() not in _TEXT_TYPES] * len(operands)
    else:  # a choice among values is whatever they are
        is_choice = kind in ("OPERATOR_COALESCE", "CASE_EXPR") or "then_expr" in node
        flags = [is_quantity and is_choice] * len(operands)
    return [*zip(operands, flags, strict=True), *others]
