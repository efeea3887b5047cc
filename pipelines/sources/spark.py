"""Which parts of a folder count, where Spark on Databricks has left the markers of its writes.

A write makes `_started_ID`, then parts with `-tid-ID-` in their names, and last `_committed_ID`,
which lists the files that it `added` and `removed`. Parts that were removed, or that a failed task
wrote, stay in the folder until a vacuum. That also deletes old markers, so a part with none counts.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.sources.source import Source

_MARKER = re.compile(r"_(started|committed)_(.+)")
_WRITE_OF_PART = re.compile(r"-tid-([^-]+)-")


@dataclass(frozen=True)
class Commits:
    started: frozenset[str]
    added: dict[str, frozenset[str]]
    """The files of each write that was committed."""
    removed: frozenset[str]

    @property
    def removes_parts(self) -> bool:
        """Whether the folder was overwritten. A vacuum's commit removes only markers."""
        return any(map(is_part, self.removed))

    def counts(self, file_name: str) -> bool:
        if file_name in self.removed:
            return False
        if not (write := _WRITE_OF_PART.search(file_name)):
            return True
        if write[1] in self.added:
            return file_name in self.added[write[1]]
        return write[1] not in self.started


def is_part(file_name: str) -> bool:
    return file_name.startswith("part-")


def read_commits(names: Iterable[str], source: Callable[[str], Source]) -> Commits:
    """Read the markers among the paths of one folder's files."""
    started, added, removed = set[str](), dict[str, frozenset[str]](), set[str]()
    for name in names:
        if not (marker := _MARKER.fullmatch(name.rpartition("/")[2])):
            continue
        started.add(marker[2])
        if marker[1] == "started":
            continue
        with source(name).open() as file:
            content = file.read()
        if not content.strip():  # it is being written
            continue
        try:
            changes = json.loads(content)
            added[marker[2]] = frozenset(changes["added"])
            removed.update(changes["removed"])
        except (ValueError, KeyError, TypeError) as error:
            raise GdfmError(
                f"{name} is cut off or damaged, so it does not say which parts count.\n"
                "Copy the folder again, once its job has ended."
            ) from error
    return Commits(frozenset(started), added, frozenset(removed))
