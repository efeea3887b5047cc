"""All that a program could rely on in the release 33ba00e is still there, unless the
changelog gives an upgrade step. More may be added.
"""

import json

import pytest

from released import observe


def recorded(topic):
    return json.loads((observe.HERE / f"{topic}.json").read_bytes())


@pytest.fixture(scope="module")
def names():
    return observe.names()


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    return observe.outputs(tmp_path_factory.mktemp("outputs"))


@pytest.mark.parametrize("name", recorded("names"))
def test_a_public_name_takes_the_same_arguments(name, names):
    then, now = recorded("names")[name], names[name]
    for key, earlier in then.items():
        # One that was required may have become optional.
        default = now[key]["default"] if "empty" in earlier["default"] else earlier["default"]
        assert now[key] == earlier | {"default": default}
    assert all("empty" not in now[key]["default"] for key in now.keys() - then.keys())


@pytest.mark.parametrize("command", recorded("flags"))
def test_a_command_takes_the_same_flags(command):
    then, now = recorded("flags")[command], observe.flags()[command]
    for flag, earlier in then.items():
        choices = now[flag]["choices"] and [
            c for c in now[flag]["choices"] if c in earlier["choices"]
        ]
        required = now[flag]["required"] or earlier["required"]
        assert now[flag] | {"choices": choices, "required": required} == earlier
    assert not any(now[flag]["required"] for flag in now.keys() - then.keys())


@pytest.mark.parametrize("output", recorded("outputs"))
def test_an_output_has_the_same_columns(output, outputs):
    assert set(recorded("outputs")[output]) <= set(outputs[output])


@pytest.mark.parametrize("log", observe.LOGS)
def test_a_real_log_has_the_same_views(log, tmp_path):
    if not observe.SHARED.exists():
        pytest.skip("the real logs in ../shared/data are absent")
    then, now = recorded("views")[log], observe.views(log, tmp_path / "data")
    totals, released = now["manifest"], then["manifest"]
    for name in ("accounting", "summary"):
        totals[name] = {key: totals[name][key] for key in released[name]}
    totals["warnings"] = [text for text in totals["warnings"] if text in released["warnings"]]
    assert now == then
