"""Seeded logs in the raw Criteo and Taobao layouts, written a chunk at a time."""

import gzip
from pathlib import Path

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import scratch_beside
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.options import Simulate
from gdfm.pipelines.simulation.criteo import criteo_chunks
from gdfm.pipelines.simulation.draws import DELAY_SHAPES, World
from gdfm.pipelines.simulation.taobao import taobao_chunks
from gdfm.pipelines.sources.provenance import is_simulated, mark_simulated

_SIMULATORS = {"criteo": criteo_chunks, "taobao": taobao_chunks}


@takes(Simulate)
def simulate(options: Simulate) -> Path:
    """Write a log of exactly `rows` rows to `out`, gzipped if its name ends in `.gz`."""
    dataset, rows, seed = options.dataset, options.rows, options.seed
    delays, drift = options.delays, options.drift
    if dataset.lower() not in _SIMULATORS:
        raise GdfmError(f"Unknown dataset {dataset!r}. Choose from: {', '.join(_SIMULATORS)}.")
    spec = load_spec(dataset)
    path = Path(options.out).expanduser()
    if rows < 1:
        raise GdfmError(f"--rows must be at least 1, not {rows}.")
    if seed < 0:
        raise GdfmError(f"--seed must be 0 or more, not {seed}.")
    if delays not in DELAY_SHAPES:
        raise GdfmError(f"Unknown delays {delays!r}. Choose from: {', '.join(DELAY_SHAPES)}.")
    if not 0 <= drift <= 100:
        raise GdfmError(f"--drift must be from 0 to 100, not {drift}.")
    if path.is_dir():
        raise GdfmError(f"{path} is a folder. Give --out a file name, such as {path / 'log.txt'}.")
    if path.name.endswith((".tar", ".tar.gz", ".tgz", ".zip")):
        raise GdfmError(f"{path} names an archive. Simulated logs are plain text or .gz.")
    if path.exists() and not (path.is_file() and (is_simulated(path) or not path.stat().st_size)):
        raise GdfmError(
            f"{path} exists and is not a log simulated here, so it is left alone.\n"
            "Give --out another name, or delete it first."
        )
    with scratch_beside(path) as scratch, progress("Simulating", rows, "row") as advance:
        with (scratch / path.name).open("wb") as file:
            for chunk in _SIMULATORS[spec.name](spec, rows, seed, World(delays, drift)):
                text = chunk.write_csv(separator=spec.separator, include_header=False).encode()
                file.write(gzip.compress(text, 1, mtime=0) if path.suffix == ".gz" else text)
                advance(len(chunk))
        publish_file(scratch / path.name, path)
    mark_simulated(path)
    return path
