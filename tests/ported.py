"""A server made of the manual's few lines, which use nothing of ours."""

import bisect
import hashlib
import json
import re
import unicodedata

import numpy as np
import onnxruntime

from helpers import ROOT


def served(folder, clicks):
    names = {module.__name__: module for module in (bisect, hashlib, re, unicodedata)}
    manual = (ROOT / "docs" / "scoring.md").read_text()
    exec("".join(re.findall(r"(?s)```python\n(def .*?)```", manual)), names)
    description = json.loads((folder / "features.json").read_text())
    features = description["features"]
    if description["format_version"] == 1:
        bins = [[names["bin_of"](f, click[f["column"]]) for f in features] for click in clicks]
    else:
        bins = [names["bins_of"](features, click) for click in clicks]
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return bins, session.run(["scores"], {"bins": np.array(bins)})[0]


def check_vectors(folder):
    vectors = json.loads((folder / "test_vectors.json").read_text())["vectors"]
    bins, scores = served(folder, [vector["click"] for vector in vectors])
    assert len(vectors) == 64 and bins == [vector["bins"] for vector in vectors]
    assert np.abs(scores - [vector["scores"] for vector in vectors]).max() < 1e-5
