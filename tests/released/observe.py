"""What a program can see of gdfm: its names, its flags, its views and its output files.

`python tests/released/observe.py`, with a release importable, records them beside this file.
"""

import argparse
import hashlib
import inspect
import json
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pyarrow.parquet as pq

from gdfm import pipelines
from gdfm.pipelines import cli
from gdfm.sql import connect
from gdfm.training import train

HERE = Path(__file__).parent
SHARED = HERE.parents[2] / "shared"
EXAMPLES = HERE.parents[1] / "docs" / "examples"
STORED = HERE.parent / "stored" / "v1"

MODULES = [
    *("gdfm.data_contracts", "gdfm.sql", "gdfm.training", "gdfm.training.theory"),
    *("gdfm.pipelines", "gdfm.pipelines.cli", "gdfm.pipelines.flows"),
]
RELATIONS = [
    *("clicks", "snapshots", "counts", "delays", "quarantine", "delay_estimates()"),
    *("conversion_rates()", "delay_quantiles()", "delay_curve()", "missed_by_wait()"),
    *("delay_by_day()", "repair_effect()", "early_signals()", "data_dictionary()"),
]
LOGS = {
    "taobao": ("taobao", "data/taobao_head.csv.gz", {}),
    "taobao, strict, cut": (
        "taobao",
        "data/taobao_head.csv.gz",
        {"protocol": "strict", "until": "6d"},
    ),
    "taobao by time": ("taobao", "data/taobao_timesorted.csv", {"protocol": "strict"}),
    "talkingdata": (EXAMPLES / "talkingdata.yaml", "data/talkingdata_sample.csv.gz", {}),
    "rees46": (EXAMPLES / "rees46.yaml", "data/rees46_sample.csv.gz", {}),
    "ga4 funnel": (HERE / "ga4_funnel.yaml", "data/ga4_funnel.parquet", {}),
    "ga4 export": (HERE / "ga4_export.yaml", "data/ga4_export", {"max_bad_share": 1}),
}


def names():
    """Each public name, with the parameters of what can be called, and a class's members."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"{module.__name__}.{name}"] = parameters(getattr(thing, "fn", thing))
            for member, value in vars(thing).items() if inspect.isclass(thing) else ():
                if not member.startswith("_"):
                    found[f"{module.__name__}.{name}.{member}"] = parameters(value)
    return found


def parameters(thing):
    is_exception = inspect.isclass(thing) and issubclass(thing, Exception)
    if is_exception or not callable(thing):
        return {}
    return {
        name: {
            "place": None if parameter.kind == parameter.KEYWORD_ONLY else place,
            # No list and an empty one mean the same.
            "default": repr(None if parameter.default == () else parameter.default),
        }
        for place, (name, parameter) in enumerate(inspect.signature(thing).parameters.items())
        if not name.startswith("_")
    }


def flags():
    """Each command's arguments, by flag or by place."""
    with patch.object(cli, "run_command", lambda parser, _: parser):
        return dict(_arguments("gdfm", cli.main([])))


def _arguments(command, parser):
    arguments, place = {}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _arguments(f"{command} {name}", inner)
            continue
        place += not action.option_strings
        for flag in action.option_strings or [f"argument {place}"]:
            arguments[flag] = {
                "values": action.nargs,
                "required": action.required and action.nargs not in ("*", "?"),
                "choices": action.choices and list(action.choices),
                "default": str(action.default) if action.nargs != 0 and action.default else None,
            }
    yield command, arguments


def views(log, folder):
    """Of one real log: each view's columns and a digest of its rows, and the manifest's totals."""
    spec, raw, options = LOGS[log]
    manifest = pipelines.preprocess(spec, SHARED / raw, folder, **options)
    found = {}
    with connect(folder) as connection:
        for name in [*RELATIONS, f"delay_by_segment('{manifest['spec']['ids'][0]}')"]:
            relation = connection.sql(f"from {name}")
            rows = sorted(repr(list(map(_portable, row))) for row in relation.fetchall())
            found[name] = {
                "columns": " | ".join(map("{} {}".format, relation.columns, relation.types)),
                "rows": len(rows),
                "sha256": _digest(rows),
            }
    totals = ("complete_until", "accounting", "quarantine_reasons", "summary", "warnings")
    found["manifest"] = {key: manifest[key] for key in totals}
    found["manifest"]["bins"] = _digest(manifest["bins"])
    found["manifest"]["spec"] = _digest(manifest["spec"])
    found["manifest"]["inputs"] = [source["text_sha256"] for source in manifest["inputs"]]
    return found


def _portable(value):
    if isinstance(value, str):
        return value.removeprefix(str(SHARED))
    return f"{value:.6g}" if isinstance(value, float) else value


def _digest(content):
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def outputs(folder):
    """The columns or keys of each file that the commands write, and of the functions' results."""
    data, run, small = folder / "data", folder / "run", {"embedding_size": 4, "hidden_sizes": "8"}
    results = {
        "preprocess": pipelines.preprocess(
            STORED / "shop.yaml", STORED / "*-0.csv", data, until="28h"
        ),
        "append": pipelines.append(data, STORED / "*-1.csv", until="40h"),
        "validate": pipelines.validate(data),
        "train": train(data, run, method="gdfm", settings=small),
        "predict": pipelines.predict(run, STORED / "clicks-1.csv", folder / "scores.csv"),
        "compare": pipelines.compare(
            data, folder / "both", methods="gdfm", seeds=1, references=False, settings=small
        ),
        "refresh": pipelines.refresh(
            data, [], run=folder / "live", models=folder / "models", until="44h", settings=small
        ),
    }
    pipelines.report(data)
    pipelines.export(run, folder / "export")
    found = {name: set(_keys(result)) for name, result in results.items()}
    for path in folder.rglob("[!.]*.*"):
        if "data_docs" not in path.parts:
            found.setdefault(_pattern(path.relative_to(folder)), set()).update(_columns(path))
    return {name: sorted(columns) for name, columns in sorted(found.items())}


def _pattern(path):
    if path.parts[0] != "data" or path.suffix != ".parquet":
        return str(path)
    days = "day=*/" if path.parent.name.startswith("day=") else ""
    return f"data/{path.parts[1]}/{days}*.parquet"


def _columns(path):
    if path.suffix == ".parquet":
        return [f"{field.name} {field.type}" for field in pq.read_schema(path)]
    if path.suffix == ".json":
        return _keys(json.loads(path.read_bytes()))
    return path.read_text().splitlines()[0].split(",") if path.suffix == ".csv" else []


def _keys(content, prefix=""):
    for item in content if isinstance(content, list) else ():
        yield from _keys(item, prefix)
    for key, value in content.items() if isinstance(content, dict) else ():
        if "/" not in key:  # a file's name
            yield f"{prefix}{key}"
            yield from _keys(value, f"{prefix}{key}.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        observed = {
            "names": names(),
            "flags": flags(),
            "outputs": outputs(Path(scratch)),
            "views": {log: views(log, Path(scratch) / log) for log in LOGS},
        }
    for topic, content in observed.items():
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        (HERE / f"{topic}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Recorded {sys.modules['gdfm.pipelines'].__file__}")
