"""Runs expectations in Great Expectations, and writes its Data Docs.

Importing this module takes several seconds.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.registry import (
    get_expectation_impl,
    list_registered_expectation_implementations,
)

from gdfm.data_contracts.expectations.contracts import Expectation
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import suggestion

_EXAMPLES = 5


def build(expectation: Expectation) -> Any:
    kind, known = expectation["type"], list_registered_expectation_implementations()
    if kind not in known:
        raise GdfmError(f"Great Expectations has no {kind}.{suggestion(kind, known)}")
    severity = expectation.get("severity", "critical")
    try:
        return get_expectation_impl(kind)(**expectation["kwargs"], severity=severity)
    except (ValueError, TypeError, gx.exceptions.GreatExpectationsError) as error:
        lines = [line.strip() for line in str(error).splitlines()]
        raise GdfmError(
            f"{kind} cannot take these arguments: {' '.join(lines[1:3] or lines)}"
        ) from None


@contextmanager
def judging(data_docs: Path | None) -> Iterator["Judge"]:
    """Yield a judge, and then write the Data Docs of its suites if there is a folder for them."""
    # Great Expectations would read a `$` in the user's path as a variable, so it never sees it.
    with TemporaryDirectory() as site:
        judge = Judge(site)
        yield judge
        if data_docs:
            judge.build_data_docs()
            shutil.copytree(site, data_docs, ignore=shutil.ignore_patterns("*.gif"))  # tutorials
            data_docs.chmod(data_docs.parent.stat().st_mode)


class Judge:
    def __init__(self, site_folder: str) -> None:
        site = {
            "class_name": "SiteBuilder",
            "show_how_to_buttons": False,
            "store_backend": {
                "class_name": "TupleFilesystemStoreBackend",
                "base_directory": site_folder,
            },
            "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
        }
        config = DataContextConfig(
            store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            data_docs_sites={"local": site},
            analytics_enabled=False,
            progress_bars=ProgressBarsConfig(globally=False),
        )
        self._context = gx.get_context(project_config=config, mode="ephemeral")
        self._source = self._context.data_sources.add_pandas("gdfm")

        self._unrecorded = self._batches("own")

    def failing(
        self, name: str, expectations: Sequence[Expectation], rows: pd.DataFrame, notes: str
    ) -> list[str]:
        """Runs a suite for the Data Docs, and returns the types of those that fail."""
        suite = gx.ExpectationSuite(name, expectations=list(map(build, expectations)), notes=notes)
        definition = gx.ValidationDefinition(
            name=name, suite=self._context.suites.add(suite), data=self._batches(name)
        )
        outcome = self._context.validation_definitions.add(definition).run(
            batch_parameters={"dataframe": rows}, result_format="BASIC"
        )
        return [r.expectation_config.type for r in outcome.results if not r.success]

    def result_of(self, expectation: Expectation, rows: pd.DataFrame) -> dict[str, Any]:
        """With `success`. It stays out of the Data Docs, which would not keep text as text."""
        wanted = {"result_format": "SUMMARY", "partial_unexpected_count": _EXAMPLES}
        batch = self._unrecorded.get_batch({"dataframe": rows})
        outcome = batch.validate(build(expectation), result_format=wanted)
        errors = outcome.exception_info or {}
        for error in [errors] if "raised_exception" in errors else errors.values():
            if error["raised_exception"]:
                raise GdfmError(
                    f"The spec's {expectation['type']} cannot be judged on its column: "
                    f"{str(error['exception_message']).splitlines()[0]}"
                )
        return {"success": bool(outcome.success), **outcome.result}

    def build_data_docs(self) -> None:
        self._context.build_data_docs()

    def _batches(self, name: str) -> Any:
        return self._source.add_dataframe_asset(name).add_batch_definition_whole_dataframe("rows")
