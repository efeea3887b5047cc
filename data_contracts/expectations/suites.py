"""Great Expectations suites, which judge what DuckDB measured, and their Data Docs.

Great Expectations has no engine that checks Parquet at this size, so it gets one row of
measurements per file. Importing this module takes several seconds.
"""

import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.core.expect_column_values_to_be_between import (
    ExpectColumnValuesToBeBetween,
)

from gdfm.data_contracts.checks import Check

Measurements = Mapping[str, Mapping[str, float]]
"""For each file, the value of each check."""

_DECLARATIONS = Check("column_declarations", "Every column has its declared type and range", "")


@contextmanager
def judging(data_docs: Path) -> Iterator["Judge"]:
    """Yield a judge, and then write the Data Docs of its suites."""
    # Great Expectations would read a `$` in the user's path as a variable, so it never sees it.
    with TemporaryDirectory() as site:
        judge = Judge(site)
        yield judge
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
        self._source = self._context.data_sources.add_pandas("measurements")

    def failures(
        self, suite: str, checks: Sequence[Check], measurements: Measurements
    ) -> dict[str, list[str]]:
        """Run one suite. Return the key of each check that fails, with the files in which it does.

        The columns' declarations share one expectation: there can be hundreds, at 20 ms each, and
        the Data Docs would not keep a user's column names as text.
        """
        # A range expectation skips nulls, so a missing measurement is made to fail it.
        frame = pd.DataFrame(list(measurements.values()), dtype=float).fillna(math.inf)
        of_columns = [check.key for check in checks if check.is_of_column]
        rules = [check for check in checks if not check.is_of_column]
        if of_columns:
            frame[_DECLARATIONS.name] = frame[of_columns].sum(axis="columns")
            rules.append(_DECLARATIONS)
        expectations = [
            ExpectColumnValuesToBeBetween(
                column=check.name, min_value=0, max_value=check.at_most, notes=check.description
            )
            for check in rules
        ]
        asset = self._source.add_dataframe_asset(suite)
        definition = gx.ValidationDefinition(
            name=suite,
            suite=self._context.suites.add(gx.ExpectationSuite(suite, expectations=expectations)),
            data=asset.add_batch_definition_whole_dataframe("files"),
        )
        outcome = self._context.validation_definitions.add(definition).run(
            batch_parameters={"dataframe": frame[[check.name for check in rules]]},
            result_format="COMPLETE",
        )
        rows = {
            result.expectation_config.kwargs["column"]: result.result.get(
                "unexpected_index_list", []
            )
            for result in outcome.results
            if not result.success and result.expectation_config
        }
        undeclared, files = rows.pop(_DECLARATIONS.name, []), list(measurements)
        for key in of_columns:
            if at_fault := [row for row in undeclared if frame[key][row]]:
                rows[key] = at_fault
        return {key: [files[row] for row in at_fault] for key, at_fault in rows.items()}

    def build_data_docs(self) -> None:
        self._context.build_data_docs()
