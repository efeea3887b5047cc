"""What a validation looks at: a whole dataset, or what an append has changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gdfm.data_contracts.manifest import Manifest, Part
from gdfm.pipelines.ingest.rejected_rows import Fault
from gdfm.pipelines.validation.caution import Caution


@dataclass(frozen=True)
class Scope:
    manifest: Manifest
    locate: Callable[[str], Path]
    """Where a file of the manifest is."""
    max_bad_share: float
    previous: Manifest | None = None
    """The version appended to, whose files were checked when they were written."""
    max_lost_conversions: float | None = None
    """Only where logs have just been read."""
    cautions: Sequence[Caution] = ()
    """Those that reading them gave."""
    faults: Sequence[Fault] = ()
    """Among the rows just read, the gravest first."""
    expected: Mapping[int, Sequence[Path]] = field(default_factory=dict)
    """For each of the spec's expectations, the files with the rows just read."""
    command: str = ""
    """That would read them again."""
    is_private: Callable[[str], bool] = lambda text: False
    """Whether a text names a forgotten id."""
    folder: Path | None = None
    """Of the dataset, if the page goes into one that has other pages."""
    wants_data_docs: bool = False

    def added(self, name: str) -> int:
        """Return what the load has added to a count of the summary."""
        before = self.previous.summary.get(name, 0) if self.previous else 0
        return self.manifest.summary.get(name, 0) - before

    def is_new(self, name: str) -> bool:
        return not (self.previous and name in self.previous.file_sizes)

    @cached_property
    def parts(self) -> list[Part]:
        """The parts that were written, or else the last one, so that the checks have a file."""
        changed = [
            part for part in self.manifest.parts if any(map(self.is_new, part.files.values()))
        ]
        return changed or self.manifest.parts[-1:]

    @property
    def quarantine_files(self) -> list[str]:
        return [name for name in self.manifest.quarantine_files if self.is_new(name)]

    def lines(self, *fates: str) -> int:
        return self.manifest.lines(*fates) - (self.previous.lines(*fates) if self.previous else 0)

    def late_clicks(self) -> int:
        now, before = (
            m.quarantine_reasons.get("late_click", 0) if m else 0
            for m in (self.manifest, self.previous)
        )
        return now - before
