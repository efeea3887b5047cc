"""Several files change as one, at whichever step the writer stops."""

import itertools
import os
from contextlib import suppress
from pathlib import Path

import pytest

from gdfm.data_contracts.support.publishing import finish_publishing, publish_together

NAMES = ["a", "b", "new"]


def seen(folder):
    return [(folder / name).read_text() if (folder / name).exists() else None for name in NAMES]


def versions(folder):
    source, target = folder / "source", folder / "target"
    for place, text, names in ((source, "2", NAMES), (target, "1", NAMES[:2])):
        place.mkdir(parents=True)
        for name in names:
            (place / name).write_text(text)
    return source, target


def test_a_stop_before_each_rename(tmp_path):
    replace, states = Path.replace, []
    for stop in range(13):
        source, target = versions(tmp_path / str(stop))
        steps = itertools.count()

        def stopping(path, to, stop=stop, steps=steps):
            if next(steps) == stop:
                raise KeyboardInterrupt
            return replace(path, to)

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", stopping)
            publish_together(source, target, NAMES)
        states.append(seen(target))
        finish_publishing(target)
        assert seen(target) == states[-1]
        assert all(path.is_file() and not path.is_symlink() for path in target.iterdir())
    assert [state for state, _ in itertools.groupby(states)] == [["1", "1", None], ["2", "2", "2"]]


def test_a_file_system_without_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    source, target = versions(tmp_path)
    publish_together(source, target, NAMES)
    assert seen(target) == ["2", "2", "2"] and len(list(target.iterdir())) == 3
