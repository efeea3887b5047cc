"""`Log`: drafts a spec, prepares the log, and runs the commands on it with no file named."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow.parquet as pq

from gdfm import pipelines
from gdfm.data_contracts import store
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import read_json
from gdfm.data_contracts.support.locks import READERS
from gdfm.data_contracts.support.options import AnyPath, options_of
from gdfm.data_contracts.support.progress import log as logger
from gdfm.data_contracts.support.publishing import publish_files
from gdfm.pipelines import options
from gdfm.pipelines.draft_spec import draft_spec
from gdfm.pipelines.draft_spec.draft import Guess, inline
from gdfm.pipelines.notebook.delays import segment_delays
from gdfm.pipelines.notebook.keywords import naming_keywords, with_keywords
from gdfm.pipelines.notebook.results import Delays, Forecast, show
from gdfm.pipelines.reports.query import query_table
from gdfm.pipelines.reports.summaries import describe_holdings
from gdfm.pipelines.sources.finding import each_given, find_sources
from gdfm.pipelines.sources.tables import as_arrow_table, is_table

if TYPE_CHECKING:
    from gdfm.pipelines.notebook.model import Model

_OF_PREPROCESS = {its.name for its in options_of(options.Preprocess) if not its.is_positional}


class Log:
    """A log of clicks and their conversions, or a report of totals, prepared for use.

    `raw` is one or more pandas, Polars or Arrow tables, or anything that `gdfm preprocess` reads,
    or a folder that was saved or prepared before. The keywords are fields of the spec, such as
    `click_time`, and options of `preprocess`, such as `until`. The other fields are drafted.
    """

    folder: Path
    """The prepared dataset. It is temporary until `save` is called."""
    guesses: dict[str, Guess]
    """Each field that was drafted has its `value` here, and a `note` that says why."""
    remarks: list[str]
    """What the draft left out and what else it offers. The things to check come first."""

    def __init__(self, *raw: Any, **fields: Any) -> None:
        self._scratch, self.guesses = TemporaryDirectory(prefix="gdfm-"), {}
        self.remarks = []
        if len(raw) == 1 and (folder := _prepared_folder(raw[0])):
            if fields:
                raise GdfmError(
                    f"{folder} is prepared already, so it takes no {', '.join(fields)}. Give the "
                    "raw log instead."
                )
            self.folder = folder
            return
        self.folder = Path(self._scratch.name) / "data"
        chosen = {name: fields.pop(name) for name in _OF_PREPROCESS & fields.keys()}
        logs: list[Any] = list(each_given(raw[0] if len(raw) == 1 else raw))
        with naming_keywords():
            sources = find_sources(logs, subfolders=chosen.get("subfolders", False)).sources
            draft = draft_spec(sources, fields, "log")
            self.guesses = dict(draft.guesses)
            self.remarks = draft.remarks
            logger.warning("%s", "\n".join([self._describe_guesses(), *draft.checks]))
            pipelines.preprocess(draft.values, logs, self.folder, **chosen)
        logger.warning("%s", self._describe_holdings())

    def delays(self, by: Sequence[str] | str | None = None) -> Delays:
        """Return how many clicks convert and how late, for each value of the columns `by`."""
        if store.is_totals(self.folder):
            raise GdfmError(
                "A report of totals has no delay for each click. Use `forecast`, or `save` it "
                "and run `gdfm report`."
            )
        with naming_keywords():
            return Delays(*segment_delays(self.folder, [by] if isinstance(by, str) else by or []))

    def forecast(self, by: Sequence[str] | str | None = None, **chosen: Any) -> Forecast:
        """Return what the recent clicks will bring in all, with the options of `gdfm forecast`.

        `run` may be what `train` has returned, and `spend` and `predictions` may be tables.
        """
        chosen["run"] = getattr(chosen.get("run"), "folder", chosen.get("run"))
        with TemporaryDirectory(dir=self._scratch.name) as scratch, naming_keywords():
            for name in ("spend", "predictions"):
                if is_table(table := chosen.get(name)):
                    chosen[name] = Path(scratch) / f"{name}.parquet"
                    pq.write_table(as_arrow_table(table), chosen[name])
            out = chosen.pop("out", Path(scratch) / "forecast.parquet")
            result = pipelines.forecast(self.folder, out, by=by, **chosen)
        notes = [with_keywords(note) for note in (*result["warnings"], *result["notes"])]
        return Forecast(
            table=result["forecast"],
            backtest=result["backtest"],
            accuracy=result["accuracy"],
            open_days=result["open_days"],
            notes=notes,
            feeds=result["feeds"],
        )

    def train(self, **chosen: Any) -> "Model":
        """Train a model with the options of `gdfm train`, and return it as a `Predictor`."""
        from gdfm.pipelines.notebook.model import Model
        from gdfm.training import train

        run = Path(mkdtemp(dir=self._scratch.name))
        with naming_keywords():
            metrics = train(self.folder, run, **chosen)
        return Model(run, self, metrics, chosen.get("device", "auto"))

    def query(self, sql: str) -> pl.DataFrame:
        """Return the rows of SQL on the dataset's views, or of a named query."""
        return query_table(self.folder, sql)

    @property
    def is_saved(self) -> bool:
        return not self.folder.is_relative_to(self._scratch.name)

    def save(self, folder: AnyPath) -> Path:
        """Copy the dataset to a new folder, on which the commands and this `Log` then work."""
        target = Path(folder).expanduser()
        if not _is_same_dataset(self.folder, target):
            _copy_dataset(self.folder, target)
        self.folder = target.absolute()
        return target

    def __repr__(self) -> str:
        parts = [self._describe_guesses(), *self.remarks, self._describe_holdings()]
        return "\n".join(parts).strip()

    def _repr_html_(self) -> str:
        guesses = [(name, inline(its.value), its.note) for name, its in self.guesses.items()]
        lines = [*self._describe_holdings().splitlines(), *self.remarks]
        return show(lines, ["Guessed field", "Value", "Why"], guesses, align="left")

    def _describe_holdings(self) -> str:
        return with_keywords(describe_holdings(read_json(self.folder / store.MANIFEST_NAME)))

    def _describe_guesses(self) -> str:
        if not self.guesses:
            return ""
        lines = [f"  {name}: {inline(its.value)}" for name, its in self.guesses.items()]
        return "\n".join(["Guessed these fields. To change one, give it to Log:", *lines])


def _prepared_folder(given: object) -> Path | None:
    if isinstance(given, str | Path) and store.is_dataset(folder := Path(given).expanduser()):
        return folder.absolute()
    return None


def _is_same_dataset(source: Path, target: Path) -> bool:
    """Say whether the same log was saved there before, as when a notebook is run again."""
    if not store.is_dataset(target):
        return False
    ours, theirs = (read_json(folder / store.MANIFEST_NAME) for folder in (source, target))
    return any(ours.get(key) and ours[key] == theirs.get(key) for key in ("version_id", "recipe"))


def _copy_dataset(source: Path, target: Path) -> None:
    with store.lock_for_writing(target) as scratch, store.lock_for_writing(source):
        if store.is_dataset(target):
            raise GdfmError(
                f"{target} holds another dataset, so it is left alone. Delete it, or name another "
                "folder."
            )
        copy = shutil.copytree(source, scratch / "copy", ignore=shutil.ignore_patterns(".*"))
        (copy / READERS).touch()
        names = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
        # The manifest comes last, since it is what makes the folder a dataset.
        publish_files(copy, target, sorted(names - {store.MANIFEST_NAME}))
        publish_files(copy, target, [store.MANIFEST_NAME])
