"""A dataset of Criteo's size and clock for a host that cannot preprocess one. It only trains."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gdfm.data_contracts.manifest import Load, Manifest, Part
from gdfm.data_contracts.spec.model import Feature, Spec
from gdfm.data_contracts.spec.naming import flag_name
from gdfm.data_contracts.store import MANIFEST_NAME
from gdfm.data_contracts.support.files import sha256_of, write_json
from gdfm.data_contracts.support.times import DAY_S

BINS = [64, 16, 128, 64, 128, 64, 512, 512, 512, 128, 256, 256, 64, 256, 256, 16, 256]
DELTAS_S = [0, 360, 900, 3600, DAY_S, 7 * DAY_S, 30 * DAY_S]


def write_dataset(
    folder: Path,
    clicks: int,
    days: int = 60,
    pretraining_days: int = 10,
    deltas_s: list[int] = DELTAS_S,
) -> Path:
    """Each bin has an effect on the rate, which drifts from one value to another."""
    features = [Feature(f"bin_{n}", f"bin_{n}", "code", bins) for n, bins in enumerate(BINS)]
    spec = Spec(
        "synthetic", pretraining_days * DAY_S, 3600, deltas_s, 900, ["conversion"], [], [], features
    )
    rng, rows, parts = np.random.default_rng(0), clicks // days, []
    effects = [rng.normal(0, 0.3, (2, bins)) for bins in BINS]
    counts = np.zeros((len(deltas_s), 4), int)
    folder.mkdir(parents=True, exist_ok=True)
    for day in range(days):
        time_s = day * DAY_S + np.sort(rng.integers(0, DAY_S, rows))
        bins = {f.name: (rng.random(rows) ** 3 * f.bins).astype(np.uint16) for f in features}
        today = [np.cos(day / 30) * first + np.sin(day / 30) * last for first, last in effects]
        logit = sum(effect[column] for effect, column in zip(today, bins.values(), strict=True))
        delay_s = rng.lognormal(10, 3, rows).astype(np.int64)
        label = (rng.logistic(size=rows) < logit - 1.3) & (delay_s <= deltas_s[-1])
        flags = {flag_name("conversion", delta): label & (delay_s <= delta) for delta in deltas_s}
        if day * DAY_S < spec.pretraining_s:
            counts += [np.bincount(2 * flag + label, minlength=4) for flag in flags.values()]
        tables = {
            "clicks": {"click_id": day * rows + np.arange(rows), "click_time_s": time_s, **bins},
            "outcomes": {
                "click_id": day * rows + np.arange(rows),
                "label": label.astype(np.int8),
                "conversion_delay_s": pa.array(delay_s, mask=~label),
            },
            "snapshots": {"click_time_s": time_s, **flags},
        }
        files = {table: f"{table}-{day}.parquet" for table in tables}
        for table, columns in tables.items():
            pq.write_table(
                pa.table(columns),
                folder / files[table],
                row_group_size=32_768,
                compression="none",
                use_dictionary=False,
                column_encoding={n: "DELTA_BINARY_PACKED" for n in columns if n not in flags},
            )
        parts.append(Part(day, rows, int(time_s[0]), int(time_s[-1]), files))
    cells = [
        {"action": "conversion", "delta_s": deltas_s[time], "a": cell // 2, "y": cell % 2, "n": n}
        for (time, cell), n in np.ndenumerate(counts)
    ]
    pq.write_table(pa.Table.from_pylist(cells), folder / "counts.parquet")
    written = list(folder.glob("*.parquet"))
    until_s = days * DAY_S + deltas_s[-1]
    manifest = Manifest(
        version_id=f"synthetic-{clicks}-{days}",
        spec=spec,
        protocol="paper",
        complete_until=until_s,
        bins={},
        inputs=[],
        loads=[Load("synthetic", None, until_s, until_s, until_s, 0, rows * days)],
        accounting={},
        quarantine_reasons={},
        summary={"clicks": rows * days},
        parts=parts,
        counts_files=["counts.parquet"],
        quarantine_files=[],
        file_sizes={path.name: path.stat().st_size for path in written},
        file_sha256={path.name: sha256_of(path) for path in written},
    )
    write_json(folder / MANIFEST_NAME, manifest.to_dict())
    return folder
