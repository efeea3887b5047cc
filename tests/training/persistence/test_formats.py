"""A run has the lowest format that an earlier release can read in full."""

import pytest

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.training.persistence.saved import run_format_version
from gdfm.training.settings import PRESETS

SPEC = {"shape": "events", "event_time": "at", "user": "device", "behaviour": "step"}
SPEC |= {"click": "view", "conversion": "buy", "features": {"site": "text"}}
SPEC |= {"label_window": "1d", "pretraining": "1d"}


@pytest.mark.parametrize(
    ("fields", "version"),
    [({}, 1), ({"value": "amount"}, 2), ({"user_alias": "account"}, 3), ({"lost": "junk"}, 3)],
)
def test_the_format_follows_the_spec(fields, version):
    assert run_format_version(load_spec(SPEC | fields), PRESETS["tuned"]) == version
