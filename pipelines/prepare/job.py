"""What every step of one preprocessing or append shares: its checked options and its resources."""

import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gdfm.data_contracts.manifest import Manifest, Part, changed_file_error, is_as_written
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import format_moment, parse_duration, parse_moment
from gdfm.pipelines.engine.local import Engine

FOREVER_S = 2**62


@dataclass(frozen=True)
class Job:
    engine: Engine
    spec: Spec
    protocol: str
    sources: list[Path]
    out: Path
    until_s: int
    max_bad_share: float
    recipe: str = ""
    previous: Manifest | None = None
    """The version that is being appended to."""
    lines_read: dict[Path, int] = field(default_factory=dict)
    """Of sources that have grown since an earlier version read them."""
    version_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    @property
    def built(self) -> Path:
        """Where the dataset is put together, to be validated there before it is published."""
        return self.engine.scratch / "dataset"

    @property
    def closed_until_s(self) -> int:
        """Up to this time the stored clicks and reveals stand."""
        return self.previous.complete_until if self.previous else -1

    @property
    def stored_parts(self) -> list[Part]:
        return self.previous.parts if self.previous else []

    @property
    def open_parts(self) -> list[Part]:
        """The stored parts with a reveal still to come."""
        reach_s = self.closed_until_s - self.spec.label_window_s
        return [part for part in self.stored_parts if part.last_time_s > reach_s]

    def is_stored(self, name: str) -> bool:
        return self.previous is not None and name in self.previous.file_sizes

    def locate(self, name: str) -> Path:
        """A file of the new manifest, or of the previous."""
        return (self.out if self.is_stored(name) else self.built).resolve() / name

    def stored(self, name: str) -> Path:
        """A file of the previous version, checked, since what is read from it will be kept."""
        assert self.previous
        if not is_as_written(self.out, self.previous, name):
            raise changed_file_error(self.out / name)
        return self.locate(name)

    def query(
        self, name: str, frames: dict[str, pl.DataFrame], /, **values: object
    ) -> pl.DataFrame:
        values |= {"is_strict": self.protocol == "strict", "until_s": self.until_s}
        return self.engine.query(name, self.spec, frames, **values)

    def check_fit(self, rows: int, what: str) -> None:
        if rows > self.engine.most_rows_in_memory:
            raise GdfmError(
                f"About {rows:,} {what} must be in memory together, and --memory-limit allows "
                f"{self.engine.most_rows_in_memory:,}. Raise the limit."
            )


def file_stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def check_share(max_bad_share: float) -> None:
    if not 0 <= max_bad_share <= 1:
        raise GdfmError(
            f"--max-bad-share is a share from 0 to 1, such as 0.05, not {max_bad_share}."
        )


def parse_until(until: int | str | None, spec: Spec) -> int:
    """A time on the log's clock, from seconds, a duration since its start, or ISO 8601."""
    if until is None:
        return FOREVER_S
    text = str(until).strip()
    is_duration = re.fullmatch(r"[0-9.]+\s*[a-zA-Z]+", text)
    if not (is_duration or text.lstrip("-").isdecimal() or spec.has_dates or spec.starts_with_log):
        raise GdfmError(
            f"--until {text!r}: this log counts seconds from 0 and has no dates.\n"
            "Give whole seconds, or a duration such as 45d."
        )
    try:
        if is_duration:
            until_s = spec.valid_from_s + parse_duration(text)
        else:
            until_s = parse_moment(text, spec.time_zone)
    except GdfmError as error:
        raise GdfmError(f"--until: {error}") from None
    if until_s < spec.valid_from_s:
        start = format_moment(spec.valid_from_s, spec.time_zone)
        raise GdfmError(f"--until {text} is before the log starts, at {start}.")
    return until_s
