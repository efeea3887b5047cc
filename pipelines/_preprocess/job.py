"""What every step of one preprocessing run shares: its checked options and its resources."""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._spec import Spec
from gdfm.data_contracts._times import format_moment, parse_duration, parse_moment
from gdfm.pipelines._engine import Engine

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
    version_id: str

    @property
    def built(self) -> Path:
        """Where the dataset is put together, to be validated there before it is published."""
        return self.engine.scratch / "dataset"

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
