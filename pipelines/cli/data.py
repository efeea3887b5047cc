"""The commands that make, check and read datasets. Each imports what it needs when it runs."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from gdfm.data_contracts.spec.model import PROTOCOLS
from gdfm.pipelines.reports.formats import add_format_argument
from gdfm.pipelines.reports.summaries import describe_append, describe_dataset, describe_warnings

_RAW_HELP = "CSV, TSV, JSON Lines or Parquet, plain or packed: files, folders or globs"


def init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("raw", metavar="RAW", nargs="+", help=_RAW_HELP)
    parser.add_argument("--out", required=True, metavar="SPEC.yaml", type=Path, help="a new file")
    parser.add_argument(
        "--time-format",
        metavar="FORMAT",
        help="if it cannot be guessed: iso, seconds, milliseconds, or like '%%d/%%m/%%Y %%H:%%M'",
    )
    parser.add_argument(
        "--time-zone", metavar="ZONE", help="of times that name none (default: UTC)"
    )
    add_quiet(parser)
    parser.set_defaults(command=_init)


def _init(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.draft_spec import init

    path = init(
        arguments.raw,
        arguments.out,
        time_format=arguments.time_format,
        time_zone=arguments.time_zone,
    )
    command = ["gdfm", "preprocess", str(path), *arguments.raw, "--out", f"data/{path.stem}"]
    print(f"{path.read_text(encoding='utf-8')}\nWrote {path}. Check its guesses, then run:")
    print(f"  {shlex.join(command)}")


def preprocess_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="SPEC", help="criteo, taobao or your own SPEC.yaml")
    parser.add_argument("raw", metavar="RAW", nargs="+", help=_RAW_HELP)
    parser.add_argument("--out", required=True, metavar="DATA", type=Path, help="a folder")
    parser.add_argument(
        "--protocol",
        choices=PROTOCOLS,
        help="paper, the default for criteo and taobao, follows the authors' release; strict, the "
        "only one for other logs, uses nothing before it is known",
    )
    parser.add_argument(
        "--until",
        metavar="TIME",
        help="hold back what comes later: an ISO 8601 time, seconds on the log's clock, or a "
        "duration since its start such as 45d",
    )
    parser.add_argument(
        "--hash-width",
        default=1,
        metavar="N",
        type=int,
        help="give each id N times the spec's bins, for fewer collisions (default: 1)",
    )
    parser.add_argument(
        "--force", action="store_true", help="even if DATA is up to date or appended to"
    )
    add_max_bad_share(parser)
    _add_memory_limit(parser)
    _add_cluster(parser)
    add_quiet(parser)
    parser.set_defaults(command=_preprocess)


def _preprocess(arguments: argparse.Namespace) -> None:
    os.environ.setdefault("POLARS_THP", "1")  # huge pages, which Polars reads on import
    from gdfm.pipelines.prepare.steps import preprocess

    manifest = preprocess(
        arguments.dataset,
        arguments.raw,
        arguments.out,
        protocol=arguments.protocol,
        until=arguments.until,
        hash_width=arguments.hash_width,
        memory_limit=arguments.memory_limit,
        max_bad_share=arguments.max_bad_share,
        force=arguments.force,
        cluster=arguments.cluster,
    )
    print(describe_dataset(manifest, arguments.out))


def add_append_arguments(parser: argparse.ArgumentParser, default_until: str | None) -> None:
    _add_data(parser)
    parser.add_argument(
        "raw", metavar="RAW", nargs="*", help="new logs; those seen before are skipped"
    )
    parser.add_argument(
        "--until",
        default=default_until,
        required=not default_until,
        metavar="TIME",
        help="up to when all clicks have arrived: a time as for preprocess, `latest` for the "
        "newest click, or such as `latest-2h`"
        + f" (default: {default_until})"
        * bool(default_until),
    )
    add_max_bad_share(parser)
    _add_memory_limit(parser)
    _add_cluster(parser)
    add_quiet(parser)


def append_arguments(parser: argparse.ArgumentParser) -> None:
    add_append_arguments(parser, default_until=None)
    parser.set_defaults(command=_append)


def _append(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.prepare.append import append

    manifest = append(
        arguments.data,
        arguments.raw,
        until=arguments.until,
        memory_limit=arguments.memory_limit,
        max_bad_share=arguments.max_bad_share,
        cluster=arguments.cluster,
    )
    print(describe_append(manifest, arguments.data))


def validate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, help="for the report (default: DATA)")
    _add_memory_limit(parser)
    add_quiet(parser)
    parser.set_defaults(command=_validate)


def _validate(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.validation.steps import validate

    result = validate(arguments.data, out=arguments.out, memory_limit=arguments.memory_limit)
    print(f"{arguments.data} passes all {result['checks']} checks.")
    print(f"{describe_warnings(result['warnings'].values())}Report: {result['report']}")


def report_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: DATA/report")
    add_quiet(parser)
    parser.set_defaults(command=_report)


def _report(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.reports.delays import report

    print(f"Report: {report(arguments.data, out=arguments.out)}")


def query_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, nargs="?", help="a prepared dataset")
    parser.add_argument(
        "sql",
        metavar="QUERY",
        nargs="?",
        help="a named query, or SQL on the views clicks, snapshots, counts, delays and quarantine; "
        "leave it out to list the named queries",
    )
    parser.add_argument("--by", metavar="COLUMN", help="the raw column for delay_by_segment")
    add_format_argument(parser)
    parser.set_defaults(command=_query)


def _query(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.reports.query import list_queries, write_query

    if arguments.sql is None:
        list_queries(arguments.data, arguments.format, sys.stdout)
    else:
        write_query(arguments.data, arguments.sql, arguments.by, arguments.format, sys.stdout)


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help="a prepared dataset")


def _add_memory_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--memory-limit", default="2GB", metavar="SIZE", help="default: 2GB")


def _add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster",
        metavar="ADDRESS",
        help="of a Dask scheduler, whose workers see DATA at the same path and take the shards",
    )


def add_quiet(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def add_max_bad_share(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-bad-share",
        default=0.01,
        metavar="SHARE",
        type=float,
        help="fail if more than this share of the rows is bad (default: 0.01)",
    )
