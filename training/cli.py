"""The `train` command. It imports torch only when it runs."""

import logging
import os
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.progress import log
from gdfm.training.evaluation.summary import describe_run


def train_command(**options: Any) -> None:
    from torch.distributed import is_torchelastic_launched

    from gdfm.training.run import train

    is_distributed = is_torchelastic_launched()
    is_first = not is_distributed or os.environ["RANK"] == "0"
    if not is_first:
        log.setLevel(logging.WARNING)
    metrics = train(**options, distributed=is_distributed)
    if is_first:
        print(describe_run(metrics, Path(options["out"])))
