"""The manual's generated pages are current, its links lead somewhere, and its walk-through runs."""

import gzip
import re
import runpy
import shlex

import pytest

from helpers import ROOT, real_slice

DOCS = ROOT / "docs"


def test_the_reference_pages_are_current():
    for name, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert (DOCS / name).read_text() == text, "run `make docs`"


def test_every_link_has_its_page_and_heading():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, (page, file, anchor)


@pytest.mark.slow
def test_the_walk_through_gives_what_it_shows(gdfm, tmp_path, monkeypatch):
    log = gzip.decompress(real_slice("talkingdata_sample.csv.gz").read_bytes())
    (tmp_path / "train_sample.csv").write_bytes(log)
    monkeypatch.chdir(tmp_path)
    page, printed = (DOCS / "walkthrough.md").read_text(), ""
    for command in re.findall(r"^gdfm (.*)", page, re.MULTILINE):
        status, out, error = gdfm(*shlex.split(command))
        assert status == 0, error
        printed += out
    for shown in re.findall(r"```(?:text|yaml)\n(.*?)```", page, re.DOTALL):
        assert all(line in printed for line in shown.splitlines()), shown
