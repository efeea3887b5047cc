"""A Spark folder's markers say which of its parts count."""

import json
from pathlib import Path

import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess
from gdfm.pipelines.sources.finding import find_sources

from helpers import rows, write_lines


def part(folder, write, number=0, lines=("a,b",)):
    return write_lines(
        folder / f"part-{number:05}-tid-{write}-5c1f-{number}-1-c000.csv", lines
    ).name


def commit(folder, write, added, removed=()):
    (folder / f"_committed_{write}").write_text(json.dumps({"added": added, "removed": removed}))


def test_only_the_committed_parts_count(tmp_path):
    (folder := tmp_path / "day=1").mkdir()
    vacuumed, overwritten, added, failed_task, running = (
        part(folder, write, number) for number, write in enumerate((1, 2, 3, 3, 4))
    )
    commit(folder, 2, [overwritten])
    commit(folder, 3, [added], [overwritten])
    commit(folder, "vacuum9", [], ["_committed_1", "_committed_vacuum9"])
    for name in ("_started_3", "_started_4", "_committed_4"):
        (folder / name).touch()
    for raw in (tmp_path, f"{tmp_path}/*/*.csv", sorted(folder.glob("*.csv"))):
        assert [Path(source.name).name for source in find_sources(raw).sources] == [vacuumed, added]
    assert len(find_sources([folder / added, folder / failed_task, folder / running]).unread) == 2
    (folder / "_committed_4").write_text('{"added": ["part')
    with pytest.raises(GdfmError, match="_committed_4 is cut off"):
        find_sources(tmp_path)


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_an_overwrite_takes_the_place_of_the_parts_that_it_removes(is_partitioned, tmp_path):
    spec = {"shape": "clicks", "click_time": "at", "conversion_time": "sold"}
    spec |= {"features": {"site": "category"}, "label_window": "1d", "pretraining": "1d"}
    log, data, parts = tmp_path / "log", tmp_path / "data", {}

    def overwrite(write, hours):
        for day in range(5):
            (folder := log / f"day={day}" if is_partitioned else log).mkdir(exist_ok=True)
            lines = [f"{1_709_251_201 + hour * 3_600},a," for hour in hours if hour // 24 == day]
            added = [part(folder, write, day, ["at,site,sold", *lines])] if lines else []
            parts.setdefault((folder, write), []).extend(added)
            commit(folder, write, parts[folder, write], parts.get((folder, write - 1), []))

    log.mkdir()
    overwrite(1, range(120))
    preprocess(spec | {"time_format": "seconds"}, log, data)
    # One day loses its first rows, and another all.
    overwrite(2, hours := [*range(24), *range(30, 72), *range(96, 120)])
    append(data, log)
    assert rows(data, "select count(*) from clicks") == [(len(hours),)]
