"""Opens a user's file, whatever its format, as named columns of text."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.delimited import open_delimited
from gdfm.pipelines.ingest.json_lines import open_json_lines
from gdfm.pipelines.ingest.parquet import is_parquet, open_parquet
from gdfm.pipelines.ingest.sources import check_is_text, read_blocks
from gdfm.pipelines.ingest.table import Table


def open_table(
    engine: Engine, path: Path, expected: Sequence[str] = (), header: Sequence[str] = ()
) -> Table | None:
    """None for an empty file. `expected` names help to find the header; `header` stands in."""
    if is_parquet(path):
        return open_parquet(engine, path)
    blocks = read_blocks(path)
    first = next(blocks, None)
    if first is None or not first.text.strip():
        return None
    check_is_text(first.text, path)
    start = first.text[:1_000].lstrip()
    if start.startswith(b"[") and start[1:].lstrip().startswith(b"{"):
        raise GdfmError(f"{path} is a JSON array. Save it as JSON Lines, one object on each line.")
    if start.startswith(b"{"):
        return open_json_lines(engine, path, first, chain([first], blocks))
    return open_delimited(engine, path, first, chain([first], blocks), expected, header)
