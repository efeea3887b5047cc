"""A folder of incoming logs as it really behaves."""

import gzip

import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess, validate

import plain_log
from helpers import rows, write_lines
from plain_log import SPEC, counts, save

LOG = plain_log.clicks().drop("click_id")


@pytest.fixture
def data(tmp_path):
    preprocess(
        SPEC, save(LOG[:1_000], tmp_path / "in" / "clicks.csv"), tmp_path / "data", until="9d"
    )
    return tmp_path / "data"


def check_whole(data):
    assert counts(append(data, data.with_name("in"), until="20d", subfolders=True)) == (1_500, 300)
    assert rows(data, "from quarantine") == []


def test_dated_subfolders_are_named_and_then_read(data, gdfm):
    save(LOG[1_000:1_200], data.with_name("in") / "2024" / "03" / "10" / "clicks.csv")
    save(LOG[1_200:], data.with_name("in") / "2024-03-12" / "clicks.csv")
    status, _, error = gdfm("append", data, data.with_name("in"), "--until", "9d")
    assert status == 0 and "in/2024-03-12/" in error and "--subfolders" in error
    check_whole(data)


@pytest.mark.parametrize("name", ["clicks.csv.1", "clicks.csv.1.gz", "old/clicks-20240310.csv"])
@pytest.mark.parametrize("grows_to", [1_000, 1_100])
def test_a_rotated_log_counts_once(name, grows_to, data):
    incoming, text = data.with_name("in"), LOG[:grows_to].write_csv().encode()
    (incoming / name).parent.mkdir(exist_ok=True)
    (incoming / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    save(LOG[grows_to:1_300], incoming / "clicks.csv")
    append(data, incoming, until="latest", subfolders=True)
    (incoming / name).rename(incoming / "clicks.csv.2")
    save(LOG[grows_to:1_400], incoming / "clicks.csv").rename(incoming / "clicks.csv.1")
    save(LOG[1_400:], incoming / "clicks.csv")
    check_whole(data)


def test_a_file_that_is_written_anew_counts_once(data):
    save(LOG[500:1_200], data.with_name("in") / "clicks.csv")
    append(data, data.with_name("in"), until="latest")
    save(LOG[1_000:], data.with_name("in") / "clicks.csv")
    check_whole(data)


def test_one_bad_row_in_a_quiet_hour_is_set_aside_but_a_bad_file_is_not(data):
    header, *lines = LOG[1_000:1_020].write_csv().splitlines()
    incoming, bad = data.with_name("in"), "never,,ad1,DE"
    write_lines(incoming / "quiet.csv", [header, *lines[:3], bad])
    with pytest.raises(GdfmError, match="--max-bad-share 0 allows"):
        append(data, incoming, until="latest", max_bad_share=0)
    assert append(data, incoming, until="latest")["appended"]["quarantine_reasons"] == {
        "bad_value": 1
    }
    write_lines(incoming / "broken.csv", [header, *lines[3:], *[bad] * 6])
    with pytest.raises(GdfmError, match=r"(?s)in/broken\.csv.*Repair that file or move it away"):
        append(data, incoming, until="latest")
    write_lines(incoming / "broken.csv", [header, *lines[3:]])
    assert counts(append(data, incoming, until="20d"))[0] == 1_020
    assert not data.with_name("data.failed").exists()
    validate(data)
