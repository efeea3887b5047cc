import html
import re
import shutil
import string
import subprocess

import polars as pl
import pytest
from markdown_it import MarkdownIt

from gdfm.pipelines import compare
from gdfm.pipelines.reports.comparison.statistics import SeedResult, summarise
from gdfm.pipelines.reports.comparison.tables import as_latex, as_markdown, results_table
from gdfm.pipelines.reports.summaries import describe_comparison

from helpers import SMALL_NETWORK

NAMES = [
    *("[a](b)", "*my_model_*", "a|b\\|c\\", "<b>&amp;</b>", "`x` ~~y~~ $z$", "100% #1 a--b"),
    *("\\textbf{x}^2", "www.shop.example", "café", string.punctuation),
]


def runs_named(names):
    """These runs have no intervals, like those of an earlier release."""
    scores = {"auc": 0.7, "pr_auc": 0.2, "log_loss": 0.3}
    metrics = scores | {"pooled": scores, "calibration": 1.0, "protocol": "strict"}
    windows = pl.DataFrame({"clicks": [1_500], "conversions": [7]})
    return {
        name: [SeedResult(metrics | {"stream_steps": 1, "seconds": 2}, windows)] for name in names
    }


def rendered(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def cells_of(page):
    table = re.search(r"<table.*?</table>", page, re.S)[0]
    return [
        [
            html.unescape(re.sub(r"<.*?>", "", cell))
            for cell in re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row)
        ]
        for row in re.findall(r"<tr>.*?</tr>", table, re.S)
    ]


def test_the_three_tables_agree(binary_shop_data, tmp_path):
    compare(binary_shop_data, tmp_path, methods="vanilla", seeds=2, settings=SMALL_NETWORK)
    on_page = cells_of((tmp_path / "index.html").read_text())
    assert [len(row) for row in on_page] == [9] * 5
    assert cells_of(rendered((tmp_path / "results.md").read_text())) == on_page
    latex = (tmp_path / "results.tex").read_text()
    latex = latex.replace(r"$\pm$", "±").replace(r"\%", "%").replace("$-$", "-")
    assert [row.split(" & ") for row in re.findall(r" +(.*) \\\\\n", latex)] == on_page


def test_names_stay_text_in_markdown():
    page = rendered(as_markdown(results_table("a\n\n# <i>*b*", runs_named(NAMES))))
    assert [row[0] for row in cells_of(page)[1:]] == NAMES
    assert set(re.findall(r"<(\w+)", page)) == {"table", "thead", "tbody", "tr", "th", "td", "p"}
    assert "on a # <i>*b*: 1,500 clicks with 7 conversions" in html.unescape(page)


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler"
)
def test_names_stay_text_in_latex(tmp_path):
    (tmp_path / "results.tex").write_text(as_latex(results_table("a}\n\n%b", runs_named(NAMES))))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{times,booktabs,graphicx}"
        r"\begin{document}\input{results}\end{document}"
    )
    options = {"cwd": tmp_path, "check": True, "capture_output": True, "text": True}
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"], **options)
    text = subprocess.run(["pdftotext", "-layout", "paper.pdf", "-"], **options).stdout
    for name in [*NAMES, "on a} %b:"]:
        assert name.replace(" ", "") in text.replace(" ", "")


def test_runs_without_intervals_are_still_summarised(tmp_path):
    text = describe_comparison(summarise(runs_named(["old"])), tmp_path)
    assert "From 7 conversion(s)" in text
    assert re.search(r"old +0\.7000 +0\.3000 +1\.000\n", text)
