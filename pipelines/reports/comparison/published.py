"""The paper's results, for the one input to which they apply."""

from pathlib import Path

import yaml

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import DATASETS


def published_results(manifest: Manifest) -> dict[str, list[float]]:
    """Empty unless this is the whole real log under `paper`. A length alone can be simulated."""
    if manifest.protocol != "paper" or manifest.spec.name not in DATASETS:
        return {}
    log = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())[manifest.spec.name]
    fates = manifest.accounting
    lines = manifest.input_lines - fates["blank"] - fates["heading"]
    if fates["held_back"] or lines != log["lines"]:
        return {}
    if "outside_period" in log:
        is_real = manifest.quarantine_reasons.get("outside_period") == log["outside_period"]
    else:  # a quarantined row may have held a conversion
        is_real = (
            0
            <= log["logged_conversions"] - manifest.summary["logged_conversions"]
            <= fates["quarantined"]
        )
    return log["results"] if is_real else {}
