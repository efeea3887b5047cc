"""Each command calls its function and prints the result. It imports what it needs when it runs."""

import json
import os
import shlex
import sys
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from gdfm import pipelines
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import Flag
from gdfm.data_contracts.support.passwords import split_passwords
from gdfm.pipelines.options import Status as StatusOptions
from gdfm.pipelines.reports import operations, summaries
from gdfm.pipelines.reports.formats import Format


def init(**options: Any) -> None:
    path = pipelines.init(**options)
    sources = (split_passwords(raw)[0] for raw in options["raw"])
    command = ["gdfm", "preprocess", str(path), *sources, "--out", f"data/{path.stem}"]
    if options["subfolders"]:
        command.append("--subfolders")
    print(f"{path.read_text(encoding='utf-8')}\nWrote {path}. Check its guesses, then run:")
    print(f"  {shlex.join(command)}")


def preprocess(**options: Any) -> None:
    os.environ.setdefault("POLARS_THP", "1")  # huge pages, which Polars reads on import
    print(summaries.describe_dataset(pipelines.preprocess(**options), Path(options["out"])))


def append(**options: Any) -> None:
    print(summaries.describe_append(pipelines.append(**options), Path(options["data"])))


def validate(**options: Any) -> None:
    result = pipelines.validate(**options)
    print(f"{options['data']} passes all {result['checks']} checks.")
    print(summaries.describe_warnings(result["warnings"].values()), end="")
    if result["report"]:
        print(f"Report: {result['report']}")


def report(**options: Any) -> None:
    print(f"Report: {pipelines.report(**options)}")


def forecast(**options: Any) -> None:
    print(summaries.describe_forecast(pipelines.forecast(**options)))


def training_set(**options: Any) -> None:
    result = pipelines.training_set(**options)
    print(summaries.describe_training_set(result, Path(options["out"])))


def predict(**options: Any) -> None:
    result = pipelines.predict(**options)
    scored = result["clicks"] - result["bad_rows"]
    print(f"Wrote the scores of {scored:,} clicks to {options['out']}")


@dataclass
class Serve:
    """Score clicks over HTTP, following what is published."""

    run: Annotated[str, Flag("published models, or a run", "DIR")]
    _: KW_ONLY
    host: Annotated[str, Flag("")] = "127.0.0.1"
    port: Annotated[int, Flag("0 takes a free one")] = 8000
    data: Annotated[str | None, Flag("for history, if the dataset has moved", "DATA")] = None


def serve(run: str, host: str, port: int, data: str | None) -> None:
    from gdfm.pipelines.serving import server

    def notify(url: str) -> None:
        print(f"Serving {run} at {url}/invocations, until Ctrl-C.", flush=True)

    server.serve(run, data, host, port, notify)


def export(**options: Any) -> None:
    from gdfm.pipelines.serving.exporting import EXPORT_FILES
    from gdfm.pipelines.serving.registry import WEIGHTS_FILE

    folder = pipelines.export(**options)
    names = [name for name in (*EXPORT_FILES, WEIGHTS_FILE) if (folder / name).exists()]
    print(f"Wrote {', '.join(names)} to {folder}")


def _show(topic: str, summary: str) -> None:
    print(summary, end="\n\n", flush=True)


def refresh(**options: Any) -> None:
    result = pipelines.refresh(**options, _notify=_show)
    print(operations.describe_publication(result, Path(options["models"])))


def rebuild(**options: Any) -> None:
    result = pipelines.rebuild(**options, _notify=_show)
    print(
        f"{options['data']} is rebuilt{', and so is ' + options['run'] if options['run'] else ''}."
    )
    if options["models"]:
        print(operations.describe_publication(result, Path(options["models"])))


def forget(**options: Any) -> None:
    print(operations.describe_forgetting(pipelines.forget(**options), options))


@dataclass(frozen=True, kw_only=True)
class Status(StatusOptions):
    __doc__ = StatusOptions.__doc__

    output_format: Annotated[str, Flag("", name="--format", choices=("text", "json"))] = "text"


def status(output_format: str, **options: Any) -> None:
    if output_format == "json":
        from gdfm.pipelines.operating.status import status_for_monitor

        result = status_for_monitor(**options)
        print(json.dumps(result, indent=1), flush=True)
    else:
        result = pipelines.status(**options)
        print(operations.describe_status(result), flush=True)
    if result["problems"]:
        raise GdfmError(" ".join(result["problems"]))


def rollback(**options: Any) -> None:
    entry = pipelines.rollback(**options)
    if options["only_lists"]:
        print(operations.describe_versions(entry))
    elif options["release"] and options["to"] is None:
        print(f"Version {entry['number']} is in use in {options['models']}.")
    else:
        print(f"Version {entry['number']} is in use again in {options['models']}.")
    if entry["stays"]:
        print(f"It stays until `gdfm rollback {shlex.quote(options['models'])} --release`.")


def compare(**options: Any) -> None:
    print(summaries.describe_comparison(pipelines.compare(**options), Path(options["out"])))


def simulate(**options: Any) -> None:
    path = pipelines.simulate(**options)
    print(f"Wrote {options['rows']:,} simulated {options['dataset']} rows to {path}")


@dataclass
class Query:
    """Run SQL or a named query on a dataset, or list those."""

    data: Annotated[str, Flag("a prepared dataset", "DATA", nargs="?")]
    sql: Annotated[
        str,
        Flag(
            "a named query, or SQL on the views clicks, snapshots, counts, delays, refunds and "
            "quarantine; leave it out to list the named queries",
            "QUERY",
            nargs="?",
        ),
    ]
    _: KW_ONLY
    by: Annotated[str | None, Flag("the raw column for delay_by_segment", "COLUMN")] = None
    output_format: Format = "table"


def query(data: str | None, sql: str | None, by: str | None, output_format: str) -> None:
    from gdfm.pipelines.reports.query import list_queries, write_query

    if data is None or sql is None:
        list_queries(data, output_format, sys.stdout)
    else:
        write_query(Path(data), sql, by, output_format, sys.stdout)


@dataclass
class Schema:
    """Print the JSON Schema of a spec, for an editor."""


def schema() -> None:
    from gdfm.data_contracts.spec.fields import json_schema

    print(json.dumps(json_schema(), indent=1))


@dataclass(kw_only=True)
class Up:
    """Run a local Prefect server and worker, with the flows deployed."""

    port: Annotated[int, Flag("on 127.0.0.1")] = 4200
    prefect_file: Annotated[str | None, Flag("deploy this in place of ours", "FILE")] = None


def up(port: int, prefect_file: str | None) -> None:
    from gdfm.pipelines.orchestration.up import run_server_and_worker

    run_server_and_worker(port, Path(prefect_file) if prefect_file else None)


@dataclass(kw_only=True)
class Demo:
    """Simulate both logs and take them to a GDFM model."""

    out: Annotated[str, Flag("", "DIR")] = "data/demo"
    rows: Annotated[int, Flag("in each log", "N")] = 300_000


def demo(out: str, rows: int) -> None:
    from gdfm.pipelines.cli.demo import run_demo

    run_demo(Path(out), rows)
