"""`gdfm demo`: both simulated logs through the real flows, on a server of its own."""

from pathlib import Path
from typing import Any, cast

from gdfm.data_contracts.spec.model import DATASETS
from gdfm.data_contracts.store import validation_page
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.operating.reporting import report
from gdfm.pipelines.orchestration.server import server_for_this_process
from gdfm.pipelines.reports.summaries import describe_dataset
from gdfm.pipelines.simulation import simulate
from gdfm.training.evaluation.summary import describe_run


def run_demo(out: Path, rows: int) -> None:
    out = out.expanduser()
    logs = {name: simulate(name, out / "raw" / f"{name}.txt", rows=rows) for name in DATASETS}
    log.info("Starting a Prefect server")
    summaries, pages = [], []
    with server_for_this_process():
        from gdfm.pipelines import flows

        for name, raw in logs.items():
            data = out / "prepared" / name
            manifest = flows.preprocess(name, str(raw), str(data))
            summaries.append(describe_dataset(cast(dict[str, Any], manifest), data))
            pages += [report(data), validation_page(data)]
            for method in ("pretrain", "gdfm", "sequential"):
                run = out / "runs" / f"{name}-{method}"
                metrics = flows.train(str(data), str(run), method=method, preset="tuned")
                summaries.append(describe_run(cast(dict[str, Any], metrics), run))
    print("\nResults on simulated logs; they say nothing of the real ones.")
    print("On logs this small, with conversions as rare as Taobao's, GDFM can trail pretrain.\n")
    print("\n\n".join(summaries))
    print("\n`gdfm up` shows these flow runs and their artifacts in Prefect's dashboard.")
    print("\nOpen these pages in a browser:", *(f"  {page.absolute()}" for page in pages), sep="\n")
