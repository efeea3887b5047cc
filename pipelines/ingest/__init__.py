"""From raw files to typed rows, a chunk at a time. Every line that is no row gets its reason."""

from collections.abc import Iterator
from pathlib import Path

from gdfm.data_contracts.spec.model import Spec
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.chunks import Chunk
from gdfm.pipelines.ingest.own import read_own_log
from gdfm.pipelines.ingest.published import read_published_log


def read_log(engine: Engine, path: Path, spec: Spec) -> Iterator[Chunk]:
    return read_published_log(path, spec) if spec.rules else read_own_log(engine, path, spec)
