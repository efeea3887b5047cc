"""Scores raw clicks from Python."""

import os
from typing import Any

import polars as pl

from gdfm.pipelines.serving.following import FollowedModel


class Predictor:
    """The model in a run's folder, or in a folder of published models.

    `data` is the dataset from which history comes, if it has moved since training. With `follow`,
    a model that is published or rolled back to is used from the next call on.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        data: str | os.PathLike[str] | None = None,
        device: str = "auto",
        follow: bool = False,
    ) -> None:
        self._model, self._follows = FollowedModel(run, data, device), follow

    def score(self, clicks: Any) -> pl.DataFrame:
        """Return `p` and the model's other scores, such as `expected_value`, in the order given.

        `clicks` is a list of dicts, or a Polars, pandas or Arrow table, with the log's own columns.
        If the spec unnests a list, each element gets a score, and `index` says of which row.
        """
        if self._follows:
            self._model.update()
        return self._model.in_use.scorer.score(clicks)
