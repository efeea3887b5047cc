"""Each command's result in a few lines, for the terminal and for Prefect's artifacts."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gdfm.data_contracts.conversion_fates import CONVERSION_FATES
from gdfm.data_contracts.manifest import FATES
from gdfm.data_contracts.store import validation_page
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.watermarks import describe_feeds
from gdfm.pipelines.reports.formats import format_amount, format_estimate, format_number
from gdfm.pipelines.totals.summary import describe_pulls, describe_totals
from gdfm.training.evaluation.summary import METRICS, POOLED, format_pooled

_FORECAST_ROWS = {
    "Conversions": ("seen", "expected", "low", "high"),
    "Net conversions": ("net_seen", "net_expected", "net_low", "net_high"),
    "Value": ("seen_value", "expected_value", "value_low", "value_high"),
    "Net value": ("net_seen_value", "net_expected_value", "net_value_low", "net_value_high"),
}
_BACKTEST_ROWS = {
    "large": "rows that expected 10 conversions or more",
    "small": "that expected fewer",
    "week": "weeks",
    "total": "grand totals",
}


def describe_fates(fates: Mapping[str, int], reasons: Mapping[str, int] | None = None) -> str:
    lines = [
        f"{fates.get(fate, 0):>14,}  {meaning}"
        for fate, meaning in FATES.items()
        if fates.get(fate, 0) or fate == "quarantined"
    ]
    if reasons:
        lines[-1] += f" ({_describe_reasons(reasons)})"
    return "\n".join(lines)


def _describe_reasons(reasons: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())


def describe_warnings(warnings: Iterable[str]) -> str:
    return "".join(f"Warning: {warning}\n" for warning in warnings)


def describe_dataset(manifest: Mapping[str, Any], out: Path) -> str:
    if manifest["spec"]["shape"] == "totals":
        return describe_totals(manifest)
    lines = sum(source["lines"] for source in manifest["inputs"])
    names = [Path(source["source"]).name for source in manifest["inputs"]]
    inputs = listed(names, 5) if len(set(names)) == len(names) else f"{len(names):,} files"
    if unnested := manifest["summary"].get("unnested_rows"):
        inputs += f"\n{lines + unnested:>14,}  Rows, once unnested"
    return (
        f"Prepared {manifest['spec']['name']} under the {manifest['protocol']} protocol: "
        f"{_totals(manifest)}\n{lines:>14,}  Input lines, from {inputs}\n"
        f"{describe_fates(manifest['accounting'], manifest['quarantine_reasons'])}\n"
        f"{describe_warnings(manifest['warnings'])}"
        f"Dataset: {out}\nReport:  {validation_page(out)}"
    )


def describe_holdings(manifest: Mapping[str, Any]) -> str:
    """Say what a dataset holds, what it has set aside, and what to beware of."""
    if manifest["spec"]["shape"] == "totals":
        text = describe_pulls(manifest["summary"], manifest["period_days"])
    else:
        text, reasons = _totals(manifest), manifest["quarantine_reasons"]
        if reasons:
            text += f"\nBad rows are in the view `quarantine`: {_describe_reasons(reasons)}."
    return f"{text}\n{describe_warnings(manifest['warnings'])}".strip()


def describe_append(manifest: Mapping[str, Any], data: Path) -> str:
    if manifest["spec"]["shape"] == "totals":
        return describe_totals(manifest)
    if not (new := manifest["appended"]):
        return f"There is nothing new, so {data} stays as it is: {_totals(manifest)}"

    def counted(change: str, thing: str) -> str:
        count = new[f"{change}_{thing}s"]
        return f"{count:,} {thing}{'s' * (count != 1)}"

    done = {"Added": "added", "restated": "restated", "withdrew": "withdrawn"}
    changes = [
        f"{verb} {counted(name, 'click')} and {counted(name, 'order')}"
        for verb, name in done.items()
    ]
    return (
        f"{'; '.join(changes)}.\n"
        f"The lines of {new['files']:,} new file(s), and those whose fate has changed:\n"
        f"{describe_fates(new['accounting'], new['quarantine_reasons'])}\n"
        f"{describe_warnings(manifest['warnings'])}{data} now has {_totals(manifest)}"
    )


def _totals(manifest: Mapping[str, Any]) -> str:
    summary = manifest["summary"]
    has_further_orders = summary.get("orders", 0) > summary["conversions"]
    orders = f" with {summary['orders']:,} orders" if has_further_orders else ""
    totals = (
        f"{summary['clicks']:,} clicks ({summary['pretrain_clicks']:,} in pretraining), "
        f"{summary['conversions']:,} conversions{orders}, "
        f"{summary['open_clicks']:,} clicks still open.\n"
        f"{describe_feeds(manifest['loads'][-1], manifest['spec']['time_zone'])}"
    )
    if held := summary.get("held_conversions"):
        totals += (
            f"\n{held:,} conversion(s) lie past the log's end and are held back, until an append "
            "or --until reaches them."
        )
    if "counted_refunds" in summary:
        counted = summary["counted_refunds"] + summary["capped_refunds"]
        totals += (
            f"\n{counted:,} refunds count, and take {summary['refunded_conversions']:,} "
            "conversions back wholly."
        )
    if money := manifest["money"]:
        shares = (
            f"{format_amount(money[fate])} {meaning.brief}"
            for fate, meaning in CONVERSION_FATES.items()
            if fate in money
        )
        totals += f"\nThe log's amounts come to {format_amount(sum(money.values()))}: "
        totals += f"{', '.join(shares)}."
    return totals


def describe_forecast(result: Mapping[str, Any]) -> str:
    lines = [f"{describe_warnings(result['warnings'])}{result['feeds']}"]
    if total := result["open_days"]:
        lines.append(f"The days with open clicks, since {total['since']}:")
        lines.append(f"{'':<16}{'Seen':>14}{'Expected':>14}  90% interval")
        for title, names in _FORECAST_ROWS.items():
            if names[0] in total:
                seen, mean, low, high = (total[name] for name in names)
                expected, interval = "n/a", ""
                if mean is not None:
                    expected, interval = format_estimate(
                        mean, low, high, seen, is_count="value" not in names[0]
                    )
                lines.append(
                    f"{title:<16}{format_amount(seen):>14}{expected:>14}  {interval}".rstrip()
                )
    lines += describe_backtest(result["accuracy"])
    lines += [f"Note: {note}" for note in result["notes"]]
    lines += [f"{name.capitalize() + ':':<10}{path}" for name, path in result["files"].items()]
    return "\n".join(lines)


def describe_backtest(accuracy: Mapping[str, Any] | None) -> list[str]:
    lines = []
    for measure, figures in (accuracy or {}).items():
        share = {name: "n/a" if v is None else f"{v:.1%}" for name, v in figures.items()}
        held = [
            f"{share[f'{kind}_coverage']} of {figures[f'{kind}_rows']:,} {rows}"
            for kind, rows in _BACKTEST_ROWS.items()
            if figures[f"{kind}_rows"]
        ]
        lines.append(
            f"Backtest of {measure}: the error is {share['error']}, against "
            f"{share['scaled_error']} for simple scaling and {share['seen_error']} for what was "
            f"seen.\n  The interval held {', '.join(held) or 'n/a'}."
        )
    return lines


def describe_training_set(result: Mapping[str, Any], out: Path) -> str:
    lines = [
        f"Wrote {result['rows']:,} rows for {result['clicks']:,} clicks to {out}",
        f"{result['open_clicks']:,} clicks are open, and have a row for each label.",
        f"Label 1 weighs {result['expected']:,.1f} in all, against {result['seen']:,} conversions "
        "so far.",
    ]
    return "\n".join([*lines, *(f"Note: {note}" for note in result["notes"])])


def describe_comparison(rows: list[dict[str, Any]], out: Path) -> str:
    def cell(value: float | None, form: str) -> str:
        return f"{format_number(value, form):>10}"

    def with_interval(value: str, interval: str) -> str:
        return f"{f'{value} ({interval})' if interval else value:>27}"

    titles = [*METRICS.values(), "AUC gap", "Steps", "Seconds"]
    lines = [
        f"Means over {rows[0]['seeds']} seed(s), {rows[0]['protocol']} protocol. The AUC gap runs "
        "from pretrain to the better oracle.",
        f"{'Method':<16}" + "".join(f"{title:>10}" for title in titles),
    ]
    lines += [
        f"{row['method']:<16}"
        + "".join(cell(row[name]["mean"], ".4f") for name in METRICS)
        + cell(row["auc"]["relative"], ".0%")
        + cell(row["stream_steps"], ",.0f")
        + cell(row["seconds"], ",.0f")
        for row in rows
    ]
    lines += [
        f"From {rows[0]['scored_conversions']:,} conversion(s), with 95% intervals:",
        f"{'Method':<16}" + "".join(f"{title:>27}" for title in POOLED.values()),
    ]
    lines += [
        f"{row['method']:<16}"
        + "".join(with_interval(*format_pooled(name, row)) for name in POOLED)
        for row in rows
    ]
    lines += [
        f"Results: {out / 'results.csv'}, with the table in results.md and results.tex",
        f"Page:    {out / 'index.html'}",
    ]
    return "\n".join(lines)
