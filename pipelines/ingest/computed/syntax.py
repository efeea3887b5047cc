"""Parses one SQL expression, refuses what goes beyond its row, and finds the columns it reads.

A CSV's cells have no types, so the tree also says how each is to be read: as text, as a quantity
(a number, a time or a flag), or by its rank among the cells that it is compared with.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any

from gdfm.data_contracts.spec.sql_version import EQUALITY_BY_SPELLING
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.computed.sandbox import ask, functions_giving, places_without_text

Node = dict[str, Any]

_MOST_CHARS = 20_000
_MOST_TREE_CHARS = 5_000_000
_UNSTEADY_FUNCTION = re.compile(
    r"random|setseed|(gen_random_)?uuid(v[47])?|now|today|ago|(get_)?current_.*|(next|curr|set)val"
    r"|getvariable|getenv|sleep_ms|write_log|txid_current|transaction_timestamp|version|stats"
    r"|pg_.*|json_(de)?serialize_.*|vector_type|get_block_size|list_shuffle"
)
_UNSTEADY_WORD = re.compile(r"current_(date|time|timestamp|user)|localtime(stamp)?")
_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**", "^")
_ORDERING = re.compile(r"COMPARE_(LESS|GREATER|BETWEEN|NOT_BETWEEN).*|greatest|least")
_MATCHING = re.compile(r"COMPARE_.*|nullif")
_EQUALITY = re.compile(r"COMPARE_(EQUAL|NOTEQUAL|IN|(NOT_)?DISTINCT_FROM)|nullif")
_MAY_BE_A_QUANTITY = re.compile(r"(?i)[0-9]|true|false")
_QUANTITY_LITERALS = ("INTEGER", "NUMERIC", "BOOLEAN")
_QUANTITY_TYPES = "[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL|BOOLEAN|DATE|TIMESTAMP[A-Z_ ]*"
_TEXT_TYPES = ("varchar", "text", "string", "char", "json", "blob", "uuid")


@dataclass(frozen=True)
class Reference:
    path: tuple[str, ...]
    """As in `device.category`: a column's name, and then its fields."""
    is_quantity: bool
    """It is computed with, so that text must first be read as a number or a time."""
    may_be_missing: bool
    """It is one of the choices of a `coalesce`."""
    keeps_ids: bool
    """It is what `greatest` or `least` gives, so an id such as 007 must not become a number."""
    comparison: int | None
    """The number of the comparison, if it is only compared with other cells or quoted text."""


@dataclass(frozen=True)
class Expression:
    field: str
    """The field of the spec that holds it, for messages."""
    tree: str
    """DuckDB's syntax tree as JSON, with the notes of `_note_comparisons`."""
    references: tuple[Reference, ...]
    text: str
    """The expression in DuckDB's own spelling."""

    def sql(self, paths: Sequence[Sequence[str] | None]) -> str:
        """Return the SQL with these paths in place of the references, and a null for each None."""
        root = json.loads(self.tree)
        for (node, _), path in zip(list(_references(root)), paths, strict=True):
            if path is None:
                node.clear()
                node.update(_root("null"))
            else:
                node["column_names"] = list(path)
        return _as_sql(root)

    def __str__(self) -> str:
        return self.text

    def quoted_texts(self, comparison: int) -> list[str]:
        """Return the quoted texts that take part in one comparison."""
        return [_text_of(node) for node in _quoted_in(json.loads(self.tree), comparison)]

    def with_ranks(self, comparison: int, ranks: Mapping[str, int]) -> "Expression":
        """Return the expression with ranks in place of one comparison's quoted texts."""
        root = json.loads(self.tree)
        for node in list(_quoted_in(root, comparison)):
            node["literal"] = {"kind": "INTEGER", "text": str(ranks[_text_of(node)])}
        return replace(self, tree=json.dumps(root))

    def holds_for_blanks(self) -> bool:
        return ask(f"select ({self.sql([None] * len(self.references))})::boolean") == "True"

    def words(self) -> set[str]:
        """Return whatever in the expression might be the name of a field."""
        nodes = list(_nodes(json.loads(self.tree)))
        named = {name for node in nodes for name in node.get("column_names", [])[1:]}
        return named | {node["text"] for node in nodes if node.get("kind") == "STRING"}


@lru_cache(maxsize=1_024)
def parse_expression(field: str, sql: str) -> Expression:
    return _expression(field, _checked_root(field, sql), sql)


def parse_conditions(sql: str) -> tuple[Expression, ...]:
    """Return the parts of a `where` that `and` joins."""
    return _parts("where", sql, "CONJUNCTION_AND")


def parse_marks(sql: str) -> tuple[Expression, ...]:
    """Return the parts of a `deleted` that `or` joins."""
    return _parts("deleted", sql, "CONJUNCTION_OR")


@lru_cache(maxsize=16)
def _parts(field: str, sql: str, conjunction: str) -> tuple[Expression, ...]:
    if not sql:
        return ()
    root = _checked_root(field, sql)
    parts = root["children"] if root["type"] == conjunction else [root]
    return tuple(_expression(field, part, sql) for part in parts)


def _expression(field: str, root: Node, whole_sql: str) -> Expression:
    try:
        text = _as_sql(root).strip()
        if not whole_sql.startswith(EQUALITY_BY_SPELLING):
            _note_comparisons(root, frozenset(), count())
        references = tuple(reference for _, reference in _references(root))
        return Expression(field, json.dumps(root), references, text)
    except RecursionError:
        raise GdfmError(f"The spec's {field} is nested too deeply.") from None


def _as_sql(root: Node) -> str:
    statements = _statements("1")
    statements["statements"][0]["node"]["select_list"] = [root | {"alias": ""}]
    return ask("select json_deserialize_sql($1)", json.dumps(statements)).removeprefix("SELECT")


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

    if len(sql.removeprefix(EQUALITY_BY_SPELLING)) > _MOST_CHARS:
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
    """Yield each column that is read. `own_names` are declared by the lambdas and subqueries."""
    if _is_a_cell(node, own_names):
        is_quantity = node.get("is_quantity", is_quantity)
        keeps_ids = node.get("keeps_ids", False) and not (is_quantity or "is_quantity" in node)
        path, comparison = tuple(node["column_names"]), node.get("comparison")
        yield node, Reference(path, is_quantity or keeps_ids, may_be_missing, keeps_ids, comparison)
        return
    own_names |= {name.lower() for name in _declared(node)}
    may_be_missing |= node.get("type") == "OPERATOR_COALESCE"
    for inner, inner_is_quantity in _inner_with_readings(node, is_quantity):
        yield from _references(inner, own_names, inner_is_quantity, may_be_missing)


def _declared(node: Node) -> list[str]:
    if node.get("syntax_type") == "LAMBDA_KEYWORD":
        return [name for inner in _nodes(node["lhs"]) for name in inner.get("column_names", [])]
    if node.get("class") != "SUBQUERY":
        return []
    nodes = list(_nodes(node["subquery"]))
    columns = [name for inner in nodes for name in inner.get("column_name_alias", [])]
    return ["unnest", *columns, *(inner["alias"] for inner in nodes if inner.get("alias"))]


def _kind(node: Node) -> str:
    return node.get("function_name", "").lower() or str(node.get("type"))


def _operands(node: Node) -> list[Node]:
    if "arguments" in node:
        return [argument["expression"] for argument in node["arguments"]]
    return list(_inner(node))


def _inner_with_readings(node: Node, is_quantity: bool) -> list[tuple[Node, bool]]:
    """Return the inner nodes, each with whether it is read as a quantity."""
    kind, operands = _kind(node), _operands(node)
    others = []
    if "arguments" in node:
        others = [(other, False) for other in _inner(node) if other not in node["arguments"]]
    if kind in _ARITHMETIC or _ORDERING.fullmatch(kind):
        flags = [True] * len(operands)
    elif _MATCHING.fullmatch(kind):
        flags = [any(_literal_kind(one) in _QUANTITY_LITERALS for one in operands)] * len(operands)
    elif "arguments" in node:
        flags = [(kind, place) in places_without_text() for place in range(len(operands))]
    elif kind == "OPERATOR_CAST":
        flags = [_gives_a_quantity(node)] * len(operands)
    else:  # a choice among values is whatever they are
        is_choice = kind in ("OPERATOR_COALESCE", "CASE_EXPR") or "then_expr" in node
        flags = [is_quantity and is_choice] * len(operands)
    return [*zip(operands, flags, strict=True), *others]


def _note_comparisons(node: Node, own_names: frozenset[str], numbers: Iterator[int]) -> None:
    """Note on the operands of each comparison how they are read, alike for all operators.

    Beside a quantity, cells are quantities, and beside text such as `lower(name)` they are text.
    Among cells and quoted texts alone, each is its rank. Beside a value of any other type, such as
    a list's element, they are whatever DuckDB accepts.
    """
    own_names |= {name.lower() for name in _declared(node)}
    for inner in list(_inner(node)):
        _note_comparisons(inner, own_names, numbers)
    kind = _kind(node)
    if not (_ORDERING.fullmatch(kind) or _MATCHING.fullmatch(kind)):
        return
    operands = _operands(node)
    if _EQUALITY.fullmatch(kind) and all(map(_is_a_word, operands[1:])):
        return  # only its own spelling equals a word, so ranks would change nothing
    values = [value for operand in operands for value in _choices(operand)]
    cells = [value for value in values if _is_a_cell(value, own_names)]
    constants = [value for value in values if _literal_kind(value) in ("STRING", "NULL_LITERAL")]
    has_a_quantity = any(map(_gives_a_quantity, values))
    if has_a_quantity or any(map(_gives_text, values)):
        for cell in cells:
            cell["is_quantity"] = has_a_quantity
    elif cells and len(cells) + len(constants) == len(values):
        results = json.dumps(operands[:1] if kind == "nullif" else operands)
        comparison = next(numbers)
        for value in values:
            value["comparison"] = comparison
        if "arguments" in node:
            _rewrite_as_case(node, json.loads(results))


def _rewrite_as_case(call: Node, results: list[Node]) -> None:
    """Make `nullif`, `greatest` or `least` choose by its arguments, and give one of `results`.

    The arguments are ranks, which the expression must not give.
    """
    if len(json.dumps(call)) * len(results) > _MOST_TREE_CHARS:
        raise RecursionError
    case = _root("case " + "when 1 = 1 then 1 " * len(results) + "end")
    for place, result in enumerate(results):
        check = case["case_checks"][place]
        check["when_expr"] |= {"left": _operands(call)[place], "right": call}
        check["then_expr"] = result
        if _kind(call) != "nullif":
            for value in _choices(result):
                value["keeps_ids"] = True
    unshared = json.loads(json.dumps(case))
    call.clear()
    call.update(unshared)


def _choices(node: Node) -> list[Node]:
    """Return the values among which this node chooses, or else the node itself."""
    kind = _kind(node)
    if kind == "CASE_EXPR":
        branches = [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    elif kind in ("OPERATOR_COALESCE", "greatest", "least", "nullif"):
        branches = _operands(node)
    elif kind == "if":
        branches = _operands(node)[1:]
    else:
        return [node]
    return [choice for branch in branches for choice in _choices(branch)]


def _gives_a_quantity(node: Node) -> bool:
    kind = _kind(node)
    if kind == "OPERATOR_CAST":
        return node["type_expr"].get("type_name", "").lower() not in _TEXT_TYPES
    if "arguments" in node:
        return kind in _ARITHMETIC or kind in functions_giving(_QUANTITY_TYPES)
    return _literal_kind(node) in _QUANTITY_LITERALS


def _gives_text(node: Node) -> bool:
    if _kind(node) == "OPERATOR_CAST":
        return not _gives_a_quantity(node)
    return _kind(node) in functions_giving("VARCHAR") | {"||", "concat"}


def _is_a_cell(node: Node, own_names: frozenset[str]) -> bool:
    return node.get("class") == "COLUMN_REF" and node["column_names"][0].lower() not in own_names


def _is_a_word(node: Node) -> bool:
    return _literal_kind(node) == "STRING" and not _MAY_BE_A_QUANTITY.search(_text_of(node))


def _literal_kind(node: Node) -> str | None:
    kind: str | None = node.get("literal", {}).get("kind")
    return kind


def _text_of(constant: Node) -> str:
    return str(constant["literal"].get("text", ""))


def _quoted_in(root: Node, comparison: int) -> Iterator[Node]:
    for node in _nodes(root):
        if node.get("comparison") == comparison and _literal_kind(node) == "STRING":
            yield node
