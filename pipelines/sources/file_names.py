"""Tells by its name what in a folder is no log."""

import re

_LEFTOVER = re.compile(
    r"\..*|_(success|metadata|common_metadata|temporary|delta_log|change_data|spark_metadata|_macosx)"
    r"|_(started|committed)_.*|.*(\.crc|_\$folder\$)|thumbs\.db|desktop\.ini"
    r"|~\$.*|.*\.(db3?|ddb|duckdb|sqlite3?)(-wal|-shm|-journal|\.wal|\.tmp)",
    re.IGNORECASE,
)
_BESIDE_THE_LOG = re.compile(
    r"_.*|.*\.(md|md5|sha256|ya?ml|tmp|part|crdownload|inprogress)"
    r"|(readme|licen[cs]e)((?!.*\.(csv|tsv|jsonl?|ndjson|parquet|gz|zip)$).*|\.json)",
    re.IGNORECASE,
)


def is_leftover(name: str) -> bool:
    """What a writer or a file manager leaves behind. It is passed over without a word."""
    return bool(_LEFTOVER.fullmatch(name))


def may_be_log(name: str) -> bool:
    """False also for notes, checksums and files that are still being written."""
    return not (is_leftover(name) or _BESIDE_THE_LOG.fullmatch(name))


def is_partition(folder: str) -> bool:
    return "=" in folder[1:] and not is_leftover(folder)
