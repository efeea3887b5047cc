"""What `Log.train` returns: a `Predictor` that shows its metrics and can be saved."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gdfm.data_contracts.store import read_manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath
from gdfm.data_contracts.support.output import claim_output
from gdfm.pipelines.notebook.results import show
from gdfm.pipelines.serving.predictor import Predictor
from gdfm.training.evaluation.summary import POOLED, describe_run, format_pooled
from gdfm.training.persistence.editing import edit_run

if TYPE_CHECKING:
    from gdfm.pipelines.notebook.log import Log


class Model(Predictor):
    """The run in `folder`, whose `metrics` are those of its `metrics.json`."""

    def __init__(self, folder: Path, log: "Log", metrics: dict[str, Any], device: str) -> None:
        super().__init__(folder, device=device)
        # The log owns the temporary folder, which must last for as long as the model does.
        self.folder, self.metrics, self._log = folder, metrics, log

    def save(self, folder: AnyPath) -> Path:
        """Copy the run to a folder, for `gdfm predict`, `export` and `serve`."""
        target = Path(folder).expanduser()
        if not self._log.is_saved and read_manifest(self._log.folder).spec.history:
            raise GdfmError("This model looks up history in its log, so `save` the log first.")
        data = os.path.relpath(self._log.folder.resolve(), target.resolve())
        with claim_output(target, "run") as scratch:
            edit_run(self.folder, target, scratch, {"data": data})
        return target

    def __repr__(self) -> str:
        return describe_run(self.metrics, self.folder).rpartition("\n")[0]

    def _repr_html_(self) -> str:
        metrics = self.metrics
        if not metrics["scored_clicks"]:
            return show(repr(self).splitlines())
        opening = (
            f"Trained {metrics['method']}. It scored {metrics['scored_clicks']:,} clicks with "
            f"{metrics['scored_conversions']:,} conversions, each before learning from it."
        )
        rows = [(title, *format_pooled(name, metrics)) for name, title in POOLED.items()]
        return show([opening], ["Metric", "Value", "95% interval"], rows)
