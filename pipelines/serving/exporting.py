"""`gdfm export`: the network as ONNX, its bins as plain JSON, and vectors to test a port with."""

import json
import logging
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from gdfm.data_contracts.spec.derived import derived_meanings
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.files import write_json
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.publishing import publish_together
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.features.bins import binned_features
from gdfm.pipelines.ingest.computed.planning import names_behind
from gdfm.pipelines.ingest.rows import sources_of, type_texts
from gdfm.pipelines.ingest.table import matches
from gdfm.pipelines.ingest.values import blanks_of
from gdfm.pipelines.options import Export
from gdfm.pipelines.serving.inputs import source_column
from gdfm.pipelines.serving.registry import WEIGHTS_FILE
from gdfm.training.networks.inference import evaluate
from gdfm.training.persistence.model import SavedModel, load_model

EXPORT_FILES = ["model.onnx", "features.json", "test_vectors.json"]

_MOST_BYTES_IN_ONE_FILE = 2**30
"""Protobuf holds 2 GB, and PyTorch moves the weights out by itself at 1.5 GB."""
_VECTORS = 64
_OPSET = 18
_VALUES = {"number": "number", "integer": "whole", "id": "whole", "hash": "hexadecimal"}
_RULES = {
    "blank": "Trim the value. It is blank if it is missing, or its lower case is in `blanks`.",
    "values": "A whole number is a signed 64-bit integer, and a number is a 64-bit float.",
    "modulo": "The value modulo `bins`, from 0 to bins - 1 also if it is negative. A blank is 0.",
    "md5": "The first 8 hexadecimal digits of the UTF-8 text's MD5, modulo `bins`. A blank is 0.",
    "intervals": "`first_bin` plus the number of `edges` below the value. A blank is `blank_bin`.",
}
_LATER_RULES = {
    "category": "Put the trimmed text in Unicode's form NFC. Write a whole number without a point "
    "and zeros, and true and false in lower case.",
    "vocabulary": "1 plus the value's place in `values`, from 0. Any other value gets 1 plus the "
    "number of `values`, plus its `md5` modulo the bins that are left. A blank is 0.",
    "list": "Bin each element that is not blank as a category, by the `values` of the feature "
    "`values_of` or its own. Sort the distinct bins, and take the one at `slot`, from 0. "
    "With too few, it is 0.",
}
_EXAMPLES = {
    "whole": ["0", "7", "-1", "123456789", "9007199254740993"],
    "hexadecimal": ["0", "0000abcd", "FFFFFFFF", "12345678"],
    "text": ["a", "A", " padded ", "0", "007", "Zoë", "広告", "🙂", 'a,"b"'],
    "category": ["a", " padded ", "007", "123", "123.0", "TRUE", "Zo\u00eb", "Zoe\u0308", "🙂"],
}


@takes(Export)
def export(options: Export) -> Path:
    """Write `model.onnx`, `features.json` and `test_vectors.json` to the folder `out`."""
    model, folder = load_model(Path(options.run)), Path(options.out).expanduser()
    with claim_output(folder, "export") as scratch:
        write_export(model, scratch)
        if (scratch / WEIGHTS_FILE).exists():
            publish_together(scratch, folder, [WEIGHTS_FILE, *EXPORT_FILES])
        else:
            publish_together(scratch, folder, EXPORT_FILES)
            (folder / WEIGHTS_FILE).unlink(missing_ok=True)
    return folder


def write_export(model: SavedModel, folder: Path) -> None:
    write_description(model, folder)
    _write_onnx(model, folder / "model.onnx")


def write_description(model: SavedModel, folder: Path) -> None:
    """Write `features.json` and `test_vectors.json`."""
    spec = model.spec
    columns = [replace(source_column(spec, feature), optional=True) for feature in spec.features]
    features = [
        {
            "name": feature.name,
            "column": column.source,
            "value": feature.kind
            if feature.kind in _LATER_RULES
            else _VALUES.get(column.kind, "text"),
            "blanks": blanks_of(column.kind),
            **model.bins[feature.name],
        }
        for feature, column in zip(spec.features, columns, strict=True)
    ]
    version = 1 if spec.has_first_kinds_only else 2
    description = {
        "format_version": version,
        "dataset": spec.name,
        "method": model.method,
        "input": "bins: int64 [clicks, features], in the order of `features`",
        "output": "scores: float32 [clicks, scores], in the order of `scores`",
        "scores": model.score_names,
        "rules": _RULES if version == 1 else _RULES | _LATER_RULES,
        "features": features,
        **_derived_inputs(spec, columns),
    }
    write_json(folder / "features.json", description)
    vectors = _test_vectors(model, features, columns, folder)
    write_json(folder / "test_vectors.json", {"format_version": version, "vectors": vectors})


def _derived_inputs(spec: Spec, columns: list[RawColumn]) -> dict[str, Any]:
    """Describe the inputs that a server must work out, since the log does not have them."""
    keys = [column.source for column in spec.raw_columns if column.name in spec.history]
    needed = names_behind(spec, [*sources_of(columns), *keys, spec.unnest])
    inputs = [{"column": n, "sql": sql} for n, sql in spec.columns.items() if matches(n, needed)]
    inputs += [{"column": name, "meaning": text} for name, text in derived_meanings(spec).items()]
    if not (inputs or spec.unnest):
        return {}
    return {
        "derived_inputs": inputs,
        "unnest": spec.unnest or None,
        "time_zone": spec.time_zone,
        "history_window_s": spec.history_window_s or None,
    }


def _test_vectors(
    model: SavedModel, features: list[dict[str, Any]], columns: list[RawColumn], scratch: Path
) -> list[dict[str, Any]]:
    """Return scored clicks with blanks, awkward ids, and numbers on and just past an edge."""
    rng, values = np.random.default_rng(0), {}
    for feature in features:
        examples: list[Any] = _EXAMPLES.get(feature["value"], [])
        if feature["rule"] == "intervals":
            edges = [-1, 0, *rng.permutation(feature["edges"])[:20].tolist()]
            is_whole = feature["value"] == "whole"
            examples = [
                repr(v)
                for e in edges
                for v in (e, e + 1 if is_whole else math.nextafter(e, math.inf))
            ]
        if feature["rule"] == "vocabulary":
            if "values" not in feature:  # a further slot of a list
                continue
            examples = [*_EXAMPLES["category"], *feature["values"][:10], *feature["values"][-3:]]
        if feature["value"] == "list":
            examples = [
                [examples[n] for n in rng.integers(len(examples), size=k)] for k in range(12)
            ]
        choices = [None, "", *examples]
        values[feature["column"]] = [choices[n % len(choices)] for n in rng.permutation(_VECTORS)]
    texts = {name: _as_cells(column) for name, column in values.items()}
    rows = type_texts(texts, model.spec, list({c.name: c for c in columns}.values())).rows
    with open_engine(scratch) as engine:
        bins = (
            rows.select(binned_features(engine, rows, model.spec, model.bins))
            .cast(pl.Int64)
            .to_numpy()
        )
    scores = evaluate(model.scores, bins, torch.device("cpu"))
    return [
        {"click": {name: column[line] for name, column in values.items()}, "bins": row, "scores": p}
        for line, row, p in zip(rows["line"], bins.tolist(), scores.tolist(), strict=True)
    ]


def _as_cells(values: list[Any]) -> pl.Series:
    return pl.Series([json.dumps(v) if isinstance(v, list) else v for v in values], dtype=pl.String)


def _write_onnx(model: SavedModel, path: Path) -> None:
    example = torch.zeros(2, len(model.spec.features), dtype=torch.int64)
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)  # it warns of each torchvision operator that it cannot offer
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                model.scores,
                (example,),
                input_names=["bins"],
                output_names=["scores"],
                dynamic_shapes=({0: "clicks"},),
                opset_version=_OPSET,
                verbose=False,
            )
    finally:
        exporter.setLevel(level)
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    size = sum(tensor.nbytes for tensor in model.scores.state_dict().values())
    program.save(path, external_data=size > _MOST_BYTES_IN_ONE_FILE)
