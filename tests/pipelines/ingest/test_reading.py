"""Files as people save them read the same as the published ones, or say what is wrong."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.pipelines import preprocess, simulate
from gdfm.pipelines.ingest.reading import read_log
from gdfm.pipelines.sources.source import local_source

from helpers import criteo_line, rows, stored_tables, write_lines

TAOBAO = "1,20,300,pv,1511544070\n4,50,600,buy,1511544071\n"
TAOBAO_ROWS = [(1, 20, 300, "pv", 1511544070), (4, 50, 600, "buy", 1511544071)]
CRITEO = f"{criteo_line(5, number='')}\n{criteo_line(6, 9, number=-1)}\n"
HASHES = (0x1F2E3D4C, None, 0xABCD, *[0xC0FFEE] * 6)
CRITEO_ROWS = [(5, None, *[None] * 8, *HASHES), (6, 9, *[-1] * 8, *HASHES)]


def read(tmp_path, dataset, content):
    path, spec = tmp_path / "log", load_spec(dataset)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    [(file, chunk)] = read_log(None, local_source(path), spec)
    parsed = file.typed(chunk.split(), spec)
    assert chunk.lines == len(parsed.rows) + len(parsed.faults) + parsed.fates.total()
    return parsed.rows[[c.name for c in spec.raw_columns]].rows(), parsed.faults.rows()


def tar_gz(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zipped(name, text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    return buffer.getvalue()


DEFLATE64 = zipped("UserBehavior.csv", TAOBAO).replace(b"\0\0\x08\0", b"\0\0\x09\0")


@pytest.mark.parametrize(
    "content",
    [
        TAOBAO,
        TAOBAO.rstrip(),
        TAOBAO.replace("\n", "\r\n"),
        TAOBAO.replace("\n", "\r"),
        "\ufeff" + TAOBAO,
        TAOBAO.upper(),
        *(TAOBAO.replace(",", separator) for separator in (";", "\t", "|", " ", ", ")),
        TAOBAO.replace("pv", '"pv"').replace("300", '"300"'),
        TAOBAO.replace("\n", ",,\n"),
        "\n" + TAOBAO.replace("\n", "\n,,,,\n \n"),
        "User ID,Item ID,Category ID,Behavior type,Timestamp\n" + TAOBAO,
        "用户,商品,类目,行为,时间\n" + TAOBAO,
        "Export of 2017-12-04,,,,\n\nuser,item,cate,type,ts\n" + TAOBAO,
        "time,item_id,user_id,category,behavior\n1511544070,20,1,300,pv\n1511544071,50,4,600,buy\n",
        gzip.compress(TAOBAO.encode()),
        zipped("UserBehavior.csv", TAOBAO),
    ],
    ids=range(20),
)
def test_resaved_taobao(content, tmp_path):
    assert read(tmp_path, "taobao", content) == (TAOBAO_ROWS, [])


@pytest.mark.parametrize(
    "content",
    [
        CRITEO,
        CRITEO.rstrip(),
        CRITEO.upper().replace("\t", ","),
        CRITEO.replace("\t9\t", "\t9.0\t").replace("\t-1", "\t-1.0"),
        CRITEO.replace("\t\t", "\tNA\t"),
        CRITEO.replace("0000abcd", "abcd"),
        "\t".join(map(str, range(19))) + "\n" + CRITEO,
        tar_gz({"readme.txt": b"about", "._data.txt": b"\0", "logs/data.txt": CRITEO.encode()}),
    ],
    ids=range(8),
)
def test_resaved_criteo(content, tmp_path):
    assert read(tmp_path, "criteo", content) == (CRITEO_ROWS, [])


@pytest.mark.parametrize(
    ("last_line", "reason", "detail"),
    [
        (criteo_line(7, number="1.5") + "\n", "bad_value", "integer_1 is '1.5'"),
        (criteo_line(7, number="1.000") + "\n", "bad_value", "integer_1 is '1.000'"),
        (criteo_line(7, number="1e3") + "\n", "bad_value", "integer_1 is '1e3'"),
        (criteo_line(7, number="9" * 19) + "\n", "bad_value", "integer_1"),
        (criteo_line(7, campaign="1.23E+59") + "\n", "bad_value", "campaign is '1.23E+59'"),
        (criteo_line("") + "\n", "bad_value", "click_time_s is blank"),
        (criteo_line(7, campaign="\udcff") + "\n", "bad_value", "campaign"),
        (criteo_line(7) + "\t8\n", "field_count", "20 fields, not 19"),
        ('7\t"8\n', "field_count", "2 fields, not 19"),
        (criteo_line(7)[:30], "cut_off", "ends within"),
        (criteo_line(7)[:-1], "cut_off", "ends within"),
    ],
    ids=range(11),
)
def test_a_bad_row_is_set_aside_with_its_line_and_cause(last_line, reason, detail, tmp_path):
    content = f"{CRITEO}\n{last_line}".encode(errors="surrogateescape")
    good, [fault] = read(tmp_path, "criteo", content)
    assert good == CRITEO_ROWS
    assert fault[:2] == (4, reason)
    assert detail in fault[2]


@pytest.mark.parametrize(
    ("dataset", "content", "message"),
    [
        ("criteo", b"", "is empty"),
        ("criteo", b"\n \n", "is empty"),
        ("criteo", gzip.compress(b""), "is empty"),
        ("criteo", TAOBAO.encode(), "have 5 field.*\n.*gdfm preprocess taobao"),
        ("taobao", CRITEO.encode(), "have 19 field.*\n.*gdfm preprocess criteo"),
        ("taobao", TAOBAO.encode("utf-16"), "not UTF-8"),
        ("taobao", b"user,item,category,behavior,time\n", "only a heading"),
        ("taobao", b"item_id,b,c,d,e\n" + TAOBAO.encode(), "'item_id' where user_id belongs"),
        ("taobao", b"1,2,3,pv,25/11/2017 10:00\n", "not a time in whole seconds"),
        ("taobao", b"1,2,3,pv,1511544070000\n", "(?s)No click is left.*outside_period"),
        ("taobao", TAOBAO.encode(), "(?s)No click is left.*too few events"),
        ("taobao", TAOBAO.encode() + b"7" * 5_000_000, "line 3, is longer than the limit"),
        ("taobao", gzip.compress(TAOBAO.encode() * 99)[:-9], "cut off or damaged"),
        ("criteo", tar_gz({"data.txt": CRITEO.encode() * 999})[:-5], "cut off or damaged"),
        ("criteo", tar_gz({"train.txt": CRITEO.encode()}), "archive without data.txt"),
        ("criteo", lzma.compress(CRITEO.encode()), "not UTF-8"),
        ("criteo", bz2.compress(CRITEO.encode()), "not UTF-8"),
        ("taobao", DEFLATE64, "Unpack it first"),
    ],
    ids=range(18),
)
def test_an_unusable_file_gets_its_cause_and_leaves_nothing(dataset, content, message, tmp_path):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(GdfmError, match=message):
        preprocess(dataset, tmp_path / "log", tmp_path / "data")
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_a_missing_log_says_how_to_get_one(tmp_path):
    for raw in (tmp_path, tmp_path / "absent"):
        with pytest.raises(GdfmError, match=r"(?s)labs\.criteo\.com.*gdfm simulate criteo"):
            preprocess("criteo", raw, tmp_path / "data")


def test_the_published_archive_in_a_folder(criteo_log, criteo_data, tmp_path):
    raw = tmp_path / "raw"
    raw.mkdir()
    (raw / "criteo_conversion_logs.tar.gz").write_bytes(
        tar_gz({"data.txt": criteo_log.read_bytes()})
    )
    (raw / "readme.txt").write_text("About this log")
    preprocess("criteo", raw, tmp_path / "data")
    assert stored_tables(tmp_path / "data") == stored_tables(criteo_data)

    (raw / "data.txt").write_bytes(criteo_log.read_bytes())
    with pytest.raises(GdfmError, match="the same log"):
        preprocess("criteo", raw, tmp_path / "data")


def test_resaved_in_every_way_at_once_gives_the_same_dataset(
    criteo_log, criteo_data, taobao_log, taobao_data, tmp_path
):
    shuffled = taobao_log.read_text().upper().splitlines()
    random.Random(0).shuffle(shuffled)
    for dataset, lines, original in (
        ("criteo", criteo_log.read_text().splitlines(), criteo_data),
        ("taobao", shuffled, taobao_data),
    ):
        header = ";".join(column.name for column in load_spec(dataset).raw_columns)
        text = "\r\n".join([header, *lines, ""]).replace("\t", ";").replace(",", ";")
        (tmp_path / "log").write_text(text, encoding="utf-8-sig")
        preprocess(dataset, tmp_path / "log", tmp_path / dataset)
        again, first = stored_tables(tmp_path / dataset), stored_tables(original)
        assert len(again.pop("bad_lines")) == len(first.pop("bad_lines"))
        assert again == first


def test_quarantine_keeps_each_row_as_it_was(tmp_path, gdfm):
    bad = [criteo_line(9, 8), criteo_line(-1), criteo_line(1511544070), "<b>3</b>\t4"]
    raw = write_lines(tmp_path / "log", [criteo_line(1), "", *bad])
    status, out, _ = gdfm(
        "preprocess", "criteo", raw, "--out", tmp_path / "d", "--max-bad-share=.8"
    )
    assert status == 0
    assert "4  Quarantined (1 conversion_before_click, 1 field_count, 2 outside_period)" in out
    assert rows(tmp_path / "d", "select source, line, reason, text from quarantine") == [
        (str(raw), 3, "conversion_before_click", bad[0]),
        (str(raw), 4, "outside_period", bad[1]),
        (str(raw), 5, "outside_period", bad[2]),
        (str(raw), 6, "field_count", bad[3]),
    ]
    page = (tmp_path / "d" / "validation" / "index.html").read_text()
    assert "&lt;b&gt;3&lt;/b&gt;" in page
    assert "<b>3</b>" not in page


def test_damaged_first_rows_are_no_heading(tmp_path):
    for first in ("pv,1511544070", "x,y,z,pv,1511544070"):
        good, [(line, *_)] = read(tmp_path, "taobao", f"{first}\n{TAOBAO}")
        assert (good, line) == (TAOBAO_ROWS, 1)


def test_a_simulated_log_is_not_mixed_with_a_real_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    simulate("criteo", "~/raw/data.txt", rows=10)
    (tmp_path / "raw" / "real.txt").write_text(CRITEO)
    with pytest.raises(GdfmError, match=r"simulated log data\.txt beside"):
        preprocess("criteo", "~/raw", "~/data")
    preprocess("criteo", "~/raw/real.txt", "~/data")
    assert rows("~/data", "select count(*) from clicks") == [(2,)]
    assert (tmp_path / "data" / "manifest.json").exists()
