"""A wrong spec names its field and suggests the fix."""

import json
import re

import jsonschema
import pytest
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec, parse_spec
from gdfm.data_contracts.support.times import parse_duration

from helpers import ROOT
from own_logs import write_spec


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": "event"}, "shape: 'event' is not one of.*Did you mean 'events'"),
        ({"label_windw": "1d"}, "label_windw: there is no such field. Did you mean 'label_window'"),
        ({"click_time": "time"}, "click_time: belongs to the shape clicks or joined"),
        ({"user": None}, "user: is missing. Give the name of a column"),
        ({"user": "price"}, "user: 'price' matches rows, so its kind must be id, text or category"),
        ({"label_window": 7}, "label_window: '7' is not a duration. Write one like"),
        ({"label_window": "400d"}, "label_window: must be from 10s to 365d"),
        ({"pretraining": "15m"}, "pretraining: '15m' is not a duration.*15min"),
        ({"revealing_times": ["1h", "5min"]}, r"revealing_times: must rise.*\[5min, 1h\]"),
        ({"revealing_times": ["1d"]}, "revealing_times: 1d is past the label_window of 6h"),
        ({"revealing_times": [f"{n}s" for n in range(32)]}, "from 2 to 32.*not 33"),
        ({"time_zone": "europe/paris"}, "time_zone: .*Did you mean 'Europe/Paris'"),
        ({"time_format": "millis"}, "time_format: .*Did you mean 'milliseconds'"),
        ({"time_format": {"tim": "seconds"}}, "time_format.tim: .*Did you mean 'time'"),
        ({"start": "01/03/2024"}, "start: '01/03/2024' is not a time"),
        ({"complete_until": "2024-02-01"}, "complete_until: must be later than the start"),
        ({"features": ["brand"]}, "features: must hold indented lines such as `campaign: text`"),
        ({"features": {"brand": "txt"}}, "features.brand: .*Did you mean 'text'"),
        ({"features": {"a": {"kind": "id", "bins": 2**24 + 1}}}, "features.a.bins: .*16,777,216"),
        ({"features": {"a": {"kind": "number", "bins": 5_000}}}, "from 2 to 4,096"),
        ({"features": {f"f{n}": "id" for n in range(201)}}, "features: the limit is 200"),
        ({"features": {"Size": "text"}}, "features.Size: tells what became of the click"),
        ({"actions": {"cart": "BUY"}}, "actions.cart: 'BUY' stands for something else"),
        ({"actions": {"Add to cart": "cart"}}, "actions.Add to cart: give the action another name"),
        ({"outcome": {"column": "size", "classes": ["a", "A"]}}, "outcome.classes: list from 2"),
        ({"header": ["time", "usr"]}, "header: must list the column 'item'"),
        ({"features": {"item": ["id"]}}, "features.item: must be a single value or a section"),
        ({"label_window": ["1d"]}, "label_window: must be a duration such as 7d, not a list"),
    ],
    ids=range(28),
)
def test_a_wrong_field(changes, message, tmp_path):
    changes = dict(changes)
    path = write_spec(
        tmp_path / "spec.yaml", "events", **{k: v for k, v in changes.items() if k != "shape"}
    )
    path.write_text(
        path.read_text().replace("shape: events", f"shape: {changes.get('shape', 'events')}")
    )
    with pytest.raises(GdfmError, match=rf"spec\.yaml: .*{message}"):
        load_spec(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shape: clicks\nshape: events", "line 2: shape is given twice"),
        ("shape: clicks\ntime_format: %d/%m/%Y", "line 2: .*\n.*put quotes around"),
        ("time,ad\n1,2", "is not a spec"),
        ("[" * 5_000, "is not a spec"),
        ("#" * 300_000, "too large to be a spec"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_spec(text, message, tmp_path):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(GdfmError, match=message):
        load_spec(tmp_path / "spec.yaml")


def test_names_stay_as_written_unless_the_dataset_needs_them(tmp_path):
    path = write_spec(tmp_path / "spec.yaml", "joined", features="FEATURES")
    features = "{no: id, 007: id, Label: id, ad: id, ad_bin: id, '*': id}"
    path.write_text(path.read_text().replace("FEATURES", features))
    assert load_spec(path).ids == [
        "no",
        "007",
        "raw_Label",
        "ad",
        "raw_ad_bin",
        "raw_*",
        "raw_click_id",
    ]


def test_a_copy_of_a_published_spec_can_change_its_clock_but_not_its_columns(tmp_path):
    text = (ROOT / "data_contracts/specs/taobao.yaml").read_text()
    (tmp_path / "a.yaml").write_text(text.replace("[2min, 10min, 2h, 1d]", "[5min]"))
    assert load_spec(tmp_path / "a.yaml").revealing_times_s == [300, 3 * 86_400]
    (tmp_path / "a.yaml").write_text(text.replace("category_id", "shop_id"))
    with pytest.raises(GdfmError, match="need that log's own columns"):
        load_spec(tmp_path / "a.yaml")


def test_too_many_bins_in_all(tmp_path):
    path = write_spec(
        tmp_path / "spec.yaml", "events", features={"a": {"kind": "text", "bins": 2**24}}
    )
    with pytest.raises(GdfmError, match="the limit is 33,554,432"):
        load_spec(path).with_wider_hashes(3)


def test_spellings_of_durations():
    assert {parse_duration(text) for text in ("90min", "1.5 H", "5400s", "90 minutes")} == {5_400}
    assert parse_duration("1w") == parse_duration("7 days")


def test_the_manual_s_specs_load():
    specs = re.findall(
        r"```yaml\n(shape.*?)```", (ROOT / "docs/own-logs.md").read_text(), re.DOTALL
    )
    assert [parse_spec(text.encode(), "x").shape for text in specs] == [
        "clicks",
        "events",
        "joined",
    ]


def test_the_json_schema_is_current_and_agrees_with_the_loader(gdfm):
    schema = json.loads((ROOT / "docs/spec.schema.json").read_text())
    assert json.loads(gdfm("schema")[1]) == schema
    validator = jsonschema.Draft202012Validator(schema)
    for path in [*ROOT.glob("docs/examples/*.yaml"), *ROOT.glob("data_contracts/specs/*.yaml")]:
        fields = yaml.safe_load(path.read_text())
        validator.validate(fields)
        for fault in ({"label_windw": "1d"}, {"features": {"ad": "txt"}}, {"pretraining": [1]}):
            assert not validator.is_valid(fields | fault)
