"""Finds the raw files that a user's paths, folders and globs stand for."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath
from gdfm.pipelines.ingest.provenance import is_simulated

NOT_A_LOG = re.compile(r"[._]|readme|licen[cs]e|.*\.(md|md5|sha256|crc|ya?ml)$", re.IGNORECASE)


def find_sources(
    raw: AnyPath | Iterable[AnyPath], spec: Spec | None = None, *, may_be_none: bool = False
) -> list[Path]:
    """The files named. A folder or a glob stands for its logs, in name order."""
    sources: list[Path] = []
    for name in [raw] if isinstance(raw, str | os.PathLike) else raw:
        path = Path(name).expanduser()
        if path.exists() and not path.is_dir():
            sources.append(path)
            continue
        found = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        logs = _logs_among(found)
        if path.is_dir() and not logs:  # partitions, such as day=1/part-0.parquet
            logs = _logs_among(path.glob("*=*/**/*"))
        if not logs and not (may_be_none and path.is_dir()):
            problem = f"There is no log in {path}." if path.is_dir() else f"{path} matches no file."
            raise GdfmError(problem + _how_to_get(spec, path))
        simulated = [log for log in logs if is_simulated(log)]
        if 0 < len(simulated) < len(logs):
            raise GdfmError(
                f"{path} holds the simulated log {simulated[0].name} beside other files.\n"
                "Delete it, so that made-up clicks are not mixed with real ones."
            )
        sources += logs
    if not sources and not may_be_none:
        raise GdfmError("No raw log was given.")
    return sources


def file_stamp(path: Path) -> str:
    """The file's size and times, which change whenever its content does."""
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def _logs_among(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if path.is_file() and not NOT_A_LOG.match(path.name))


def _how_to_get(spec: Spec | None, path: Path) -> str:
    if not (spec and spec.download):
        return ""
    simulated = path if path.suffix and not path.is_dir() else path / spec.archive_member
    return (
        f"\nDownload {spec.published_file} from {spec.download}\nor simulate a log: "
        f"gdfm simulate {spec.rules} --rows 1000000 --out {simulated}"
    )
