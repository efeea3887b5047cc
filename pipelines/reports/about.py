"""What every page says of its data, and its links to the dataset's other pages."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from gdfm.data_contracts import store
from gdfm.data_contracts.manifest import Input
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.sources.provenance import is_simulated

_TITLES = {store.VALIDATION: "Validation", store.REPORT: "Delays"}


@dataclass(frozen=True)
class About:
    made_s: int
    is_simulated: bool | None
    """None if it cannot be told."""
    links: dict[str, str]
    """To pages that exist, by title."""


def about(inputs: Iterable[Input], home: Path, data: Path | None, but: str = "") -> About:
    """For a page in the folder `home`, about the dataset in `data`."""
    marks = {
        is_simulated(Path(its.source)) or None if its.is_simulated is None else its.is_simulated
        for its in inputs
    }
    links = {}
    for name, title in _TITLES.items():
        if data and name != but and (page := data / name / store.PAGE).is_file():
            start = data / but if but == store.VALIDATION else home  # that one is built elsewhere
            links[title] = _link(page, start)
    return About(int(time.time()), True in marks or (None if None in marks else False), links)


def link_back(version: store.Version, page: Path) -> None:
    """From the dataset's validation page to its delay report, which is written later."""
    target = store.validation_page(version.folder)
    link = f'<nav><a href="{_link(page, target.parent)}">{_TITLES[store.REPORT]}</a></nav>'
    with suppress(GdfmError, OSError), store.lock_for_writing(version.folder) as scratch:
        if version.is_current():
            text = target.read_text(encoding="utf-8").replace("<nav></nav>", link, 1)
            (scratch / store.PAGE).write_text(text, encoding="utf-8")
            publish_file(scratch / store.PAGE, target)


def _link(page: Path, start: Path) -> str:
    return quote(os.path.relpath(page.resolve(), start.resolve()))
