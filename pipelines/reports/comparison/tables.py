"""The comparison's main table. The page, the Markdown and the LaTeX all show these cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from gdfm.pipelines.reports.comparison.statistics import SeedResult, has_one_seed, summarise
from gdfm.pipelines.reports.formats import format_number
from gdfm.training.evaluation.summary import METRICS

# The last three would start a link, an emoji or a mention.
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$#^{}]|(?<=www)\.|:(?=\S)|@", re.IGNORECASE)
_LATEX_SPELLINGS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After the end of a row, LaTeX would take these for its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Cell:
    value: str
    deviation: str = ""

    def __str__(self) -> str:
        return f"{self.value} ± {self.deviation}" if self.deviation else self.value


@dataclass(frozen=True)
class Table:
    titles: list[str]
    """These are of the columns after the method's name."""
    rows: dict[str, list[Cell]]
    caption: str


def results_table(dataset_name: str, runs: dict[str, list[SeedResult]]) -> Table:
    rows = {}
    for row in summarise(runs):
        cells = []
        for metric in (row[name] for name in METRICS):
            deviation = "" if metric["deviation"] is None else f"{metric['deviation']:.4f}"
            cells.append(Cell(format_number(metric["mean"], ".4f"), deviation))
            cells.append(Cell(format_number(metric["relative"], ".0%")))
        cells += [Cell(format_number(row[name], ",.0f")) for name in ("stream_steps", "seconds")]
        rows[row["method"]] = cells
    seeds = next(iter(runs.values()))
    clicks, conversions = seeds[0].windows.select("clicks", "conversions").sum().row(0)
    over_seeds = f" and then over {len(seeds)} seeds, ± their standard deviation"
    caption = (
        f"Methods compared on {dataset_name}: {clicks:,} clicks with {conversions:,} conversions. "
        f"Metrics are means over windows{', from one seed' if has_one_seed(runs) else over_seeds}. "
        "Relative runs from 0% at pretrain to 100% at the better oracle."
    )
    titles = [title for metric in METRICS.values() for title in (metric, "Relative")]
    return Table([*titles, "Steps", "Seconds"], rows, caption)


def as_markdown(table: Table) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in _escaped_rows(table, _markdown_text))
    rule = "| --- |" + " ---: |" * len(table.titles)
    return "\n".join([header, rule, *body, "", _markdown_text(table.caption), ""])


def as_latex(table: Table) -> str:
    header, *body = (rf"    {' & '.join(row)} \\" for row in _escaped_rows(table, _latex_text))
    lines = [
        r"% Needs \usepackage{booktabs} and \usepackage{graphicx}.",
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{_latex_text(table.caption)}}}",
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"  \begin{{tabular}}{{l{'r' * len(table.titles)}}}",
        *(r"    \toprule", header, r"    \midrule", *body, r"    \bottomrule"),
        r"  \end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def _escaped_rows(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    body = ([method, *map(str, cells)] for method, cells in table.rows.items())
    return [list(map(escape, row)) for row in (["Method", *table.titles], *body)]


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", _one_line(text))


def _latex_text(text: str) -> str:
    spelled = _one_line(text).translate(str.maketrans(_LATEX_SPELLINGS))
    # A negative share gets a real minus sign, and hyphens must not join into a dash.
    return re.sub(r"-(?=-)", "-{}", re.sub(r"^-(?=\d)", "$-$", spelled))


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
