"""Progress bars on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("gdfm")


@contextmanager
def progress(label: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar. Bars follow the `gdfm` logger's INFO level."""
    try:
        from tqdm import tqdm
    except ImportError:  # a bare training host has only torch, numpy and pyarrow
        log.info("%s", label)
        yield lambda _: None
        return
    with tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=total is None or total >= 10_000,
        disable=not log.isEnabledFor(logging.INFO),
        mininterval=0.2 if sys.stderr.isatty() else 15,
    ) as bar:
        yield bar.update
