import gzip
import hashlib
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from gdfm.data_contracts.support.steps import running_steps_with
from gdfm.sql import connect

ROOT = Path(__file__).parents[1]
SMALL_NETWORK = {"embedding_size": 4, "hidden_sizes": "16,8"}


def real_slice(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real log slice ../shared/data/{name} is absent")
    return path


def text_of(path):
    content = path.read_bytes()
    return (gzip.decompress(content) if path.suffix == ".gz" else content).decode()


def published_spec(folder, dataset, **clock):
    """A copy of a benchmark's spec with other times, so that a test has fewer windows or days."""
    spec = yaml.safe_load((ROOT / "data_contracts" / "specs" / f"{dataset}.yaml").read_text())
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec | clock, sort_keys=False))
    return folder / "spec.yaml"


def criteo_line(time, conversion="", number=1, campaign="0000abcd"):
    fields = [time, conversion, *[number] * 8, "1f2e3d4c", "", campaign, *["00c0ffee"] * 6]
    return "\t".join(map(str, fields))


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def rows(data, sql):
    with connect(data) as connection:
        return connection.sql(sql).fetchall()


def stored_tables(data):
    """In the shape that the reference returns."""
    return {
        "clicks": rows(data, "from clicks"),
        "snapshots": rows(data, "from snapshots order by click_id, delta_s"),
        "counts": rows(data, "from counts"),
        "bad_lines": [line for (line,) in rows(data, "select line from quarantine")],
    }


@contextmanager
def recording_steps():
    """Yields a list, which gets the name of each step that runs."""
    names = []
    with running_steps_with(lambda name, call, may_retry: names.append(name) or call()):
        yield names


def user_environment(folder):
    """A user's shell with the project's commands on its path and no Prefect settings."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
    return environment | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PREFECT_HOME": str(folder / "prefect-home"),
        "DO_NOT_TRACK": "1",
        "COLUMNS": "300",
    }


def predictions(run):
    return pq.read_table(run / "predictions.parquet").to_pydict()


def fingerprints(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
