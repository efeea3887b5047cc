"""The last failure of the commands that keep a dataset up to date, for `gdfm status`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gdfm.data_contracts import store
from gdfm.data_contracts.support.errors import BusyError, GdfmError
from gdfm.data_contracts.support.files import read_json, write_json
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.publishing import publish_file

_NAME = "failure.json"


@contextmanager
def recording_failure(data: Path, command: str) -> Iterator[None]:
    """It goes beside the dataset, which stays as it was, and the next success removes it."""
    try:
        yield
    except BusyError:
        raise
    except Exception as error:
        failure = {"command": command, "time_s": int(time.time()), "message": str(error)}
        with suppress(GdfmError, OSError):  # the failure itself matters more
            if store.is_dataset(data):
                with claim_output(folder := store.failed_folder(data), "report") as scratch:
                    write_json(scratch / _NAME, {"format_version": 1} | failure)
                    publish_file(scratch / _NAME, folder / _NAME)
        raise
    store.clear_failure(data)


def last_failure(data: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        failure = read_json(store.failed_folder(data) / _NAME)
        texts = {key: str(failure[key]) for key in ("command", "message")}
        return texts | {"time_s": int(failure["time_s"])}
    return None
