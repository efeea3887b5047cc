"""`gdfm demo`: both simulated logs through the real flows, on a server of its own."""

import os
from pathlib import Path
from typing import Any, cast

from gdfm.data_contracts._progress import log
from gdfm.data_contracts._spec import DATASETS
from gdfm.pipelines._server import (
    free_port,
    interrupted_by_signals,
    prefect_server,
    prefect_settings,
)
from gdfm.pipelines._simulate import simulate
from gdfm.pipelines._summaries import describe_dataset
from gdfm.training._cli import describe_run


def demo(out: Path, rows: int) -> None:
    logs = {name: simulate(name, out / "raw" / f"{name}.txt", rows=rows) for name in DATASETS}
    port = free_port()
    os.environ.update(prefect_settings(port), PREFECT_LOGGING_LEVEL="WARNING")
    log.info("Starting a Prefect server")
    summaries = []
    with interrupted_by_signals(), prefect_server(port, dict(os.environ)):
        # Prefect reads its settings on import.
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogHandler

        from gdfm.pipelines import flows

        for name, raw in logs.items():
            data = out / "prepared" / name
            manifest = flows.preprocess(cast(Any, name), str(raw), str(data))
            summaries.append(describe_dataset(cast(dict[str, Any], manifest), data))
            for method in ("pretrain", "gdfm"):
                run = out / "runs" / f"{name}-{method}"
                metrics = flows.train(str(data), str(run), method=method, preset="tuned")
                summaries.append(describe_run(cast(dict[str, Any], metrics), run))
        # Both send in the background, and must finish while the server is still there.
        APILogHandler.flush()
        EventsWorker.drain_all()
    print("\nResults on simulated logs; they say nothing of the real ones.\n")
    print("\n\n".join(summaries))
    print("\n`gdfm up` shows these flow runs and their artifacts in Prefect's dashboard.")
