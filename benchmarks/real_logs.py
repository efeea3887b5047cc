"""The datasets on which the model and the forecasts are judged."""

from pathlib import Path

import yaml
from shocks import SHOCKS, SPEC, simulate_shock

from gdfm.pipelines import init, preprocess

FOLDER = Path("data/benchmarks/yardstick")
EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
TIMES = {"pretraining": "14d", "stream_window": "2h"}
DRAFTED = {
    "criteo_search": {
        "label_window": "14d",
        "revealing_times": ["2min", "10min", "30min", "1h", "7d"],
    },
    "ga4_funnel": {"label_window": "3d", "revealing_times": ["5min", "15min", "30min", "1h", "1d"]},
}
LOGS = (*DRAFTED, "talkingdata", "taobao", *SHOCKS)
SHOCK_CLICKS_A_DAY = 20_000


def prepare(name: str, logs: Path, folder: Path, until: str | None = None) -> Path:
    """`until` is for the logs whose spec is drafted."""
    data = folder / "data"
    if data.exists():
        return data
    if name in SHOCKS:
        preprocess(SPEC, simulate_shock(name, SHOCK_CLICKS_A_DAY, 0).clicks.drop("rate"), data)
    elif name in DRAFTED:
        draft = yaml.safe_load(init(logs / f"{name}.parquet", folder / "draft.yaml").read_text())
        preprocess(draft | TIMES | DRAFTED[name], logs / f"{name}.parquet", data, until=until)
    elif name == "taobao":
        preprocess(name, logs / "taobao_head.csv.gz", data, protocol="strict")
    else:
        preprocess(EXAMPLES / f"{name}.yaml", logs / f"{name}_sample.csv.gz", data)
    return data
