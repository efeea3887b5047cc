import csv
import html
import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.manifest import Input
from gdfm.data_contracts.store import read_manifest
from gdfm.pipelines import compare
from gdfm.pipelines.reports.comparison import page
from gdfm.pipelines.reports.comparison.descriptions import describe_method
from gdfm.pipelines.reports.comparison.published import published_results
from gdfm.pipelines.reports.comparison.statistics import (
    SeedResult,
    paired_interval,
    relative_performance,
)
from gdfm.training import train
from gdfm.training.methods import METHODS, fingerprint
from gdfm.training.run import make_setup

from helpers import ROOT, SMALL_NETWORK, recording_steps

QUICK = SMALL_NETWORK | {"small_log_steps": 0}


def steps_of(data, out, **options):
    with recording_steps() as called:
        compare(data, out, **{"settings": QUICK, "seeds": 2} | options)
    return called.count("pretrain_model"), called.count("run_stream")


def test_a_comparison_pretrains_once_a_seed_and_repeats_nothing(criteo_data, tmp_path):
    out = tmp_path / "comparison"
    assert steps_of(criteo_data, out, methods="gdfm") == (2, 8)
    assert steps_of(criteo_data, out, methods="gdfm") == (0, 0)
    (out / "runs" / "gdfm-seed1" / "model.pt").unlink()
    assert steps_of(criteo_data, out, methods="GDFM, fnw") == (2, 3)

    with (out / "results.csv").open() as file:
        results = {(row["method"], row["seed"]): row for row in csv.DictReader(file)}
    methods = ("pretrain", "gdfm", "fnw", "oracle", "oracle-replay")
    assert list(results) == [(method, seed) for method in methods for seed in "01"]
    alone = train(criteo_data, tmp_path / "alone", method="fnw", seed=1, settings=QUICK)
    assert results["fnw", "1"] == {
        k: str(alone[k]) for k in ("method", "seed", "auc", "pr_auc", "log_loss")
    }

    text = (out / "index.html").read_text()
    aucs = [float(results["gdfm", seed]["auc"]) for seed in "01"]
    assert f"{np.mean(aucs):.4f} <small>± {np.std(aucs, ddof=1):.4f}" in text
    assert "Published" not in text
    for name in ("results.md", "results.tex"):
        assert f"{np.mean(aucs):.4f}" in (out / name).read_text()
    runs = [json.loads((out / f"runs/gdfm-seed{n}/metrics.json").read_text()) for n in "01"]
    for first, second in zip(*(run["intervals"].values() for run in runs), strict=True):
        low, high = np.add(first, second) / 2
        assert f"{low:.4f} to {high:.4f}" in text or f"{low:.3f} to {high:.3f}" in text
    sources = re.findall(r'src(?:set)?="([^"]*)"', text)
    assert {source[:19] for source in sources} == {"data:image/svg+xml;"}

    changed = QUICK | {"alpha": 1}
    assert steps_of(criteo_data, out, methods="gdfm", references=False, settings=changed) == (2, 2)


def test_the_manual_s_own_method_runs_and_an_edit_makes_it_stale(criteo_data, tmp_path, gdfm):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "methods.md").read_text(), re.S)
    (tmp_path / "mine.py").write_text(code)
    options = {"methods": f"{tmp_path / 'mine.py'}:ScaledUp", "seeds": 1, "references": False}
    assert steps_of(criteo_data, tmp_path / "out", **options) == (1, 1)
    metrics = json.loads((tmp_path / "out/runs/scaled-up-seed0/metrics.json").read_text())
    assert metrics["stream_steps"] == 72
    assert 0.8 < metrics["calibration"] < 1.2

    assert steps_of(criteo_data, tmp_path / "out", **options) == (0, 0)
    (tmp_path / "mine.py").write_text(code + "# edited\n")
    assert steps_of(criteo_data, tmp_path / "out", **options) == (1, 1)
    for wrong, message in (
        ("mine.py:Absent", "no class"),
        ("mine.py:Method", "a schedule and a loss"),
    ):
        assert (
            message
            in gdfm("train", criteo_data, "--method", tmp_path / wrong, "--out", tmp_path / "r")[2]
        )


def test_each_method_has_a_plain_sentence_of_its_own():
    sentences = {describe_method(method) for method in METHODS.values()}
    assert len(sentences) == len(METHODS)
    for sentence in sentences:
        assert re.fullmatch(r"[A-Z][A-Za-z0-9 ,.()-]+\.", sentence)
        assert "docstring" not in sentence


def test_a_user_s_method_is_described_by_its_own_docstring(criteo_data, tmp_path):
    class Mine(METHODS["pretrain"]):
        """It learns where p < 1,
        and nowhere else.

        These are details.
        """

        name = "mine"

    class Bare(Mine):
        name = "bare"

    compare(criteo_data, tmp_path, methods=[Mine, Bare], seeds=1, references=False, settings=QUICK)
    text = (tmp_path / "index.html").read_text()
    assert "<dt>mine</dt><dd>It learns where p &lt; 1, and nowhere else.</dd>" in text
    assert "<dt>bare</dt><dd>The class Bare has no docstring" in text


def test_verdicts_follow_the_truth_and_need_more_than_one_seed(criteo_data, tmp_path):
    metrics = train(criteo_data, tmp_path, method="pretrain", settings=QUICK)
    setup, rng = make_setup(criteo_data, 0, None, "cpu", QUICK), np.random.default_rng(0)

    def run(lead):
        means = {"auc": 0.7 + lead, "pr_auc": 0.4 + lead, "log_loss": 0.3 - lead}
        windows = pl.DataFrame({name: rng.normal(mean, 0.002, 50) for name, mean in means.items()})
        windows = windows.with_columns(clicks=500, conversions=20, start_s=pl.int_range(50) * 3600)
        return SeedResult(metrics | means, windows)

    def claims(seeds):
        leads = {"gdfm": 0, "good": 0.02, "bad": -0.02}
        runs = {name: [run(lead) for _ in range(seeds)] for name, lead in leads.items()}
        text = page.render_page(setup, runs, {}, tmp_path)
        verdict = re.search(r'<p class="verdict.*?</p>', text)[0]
        return verdict, text.split("<h2>Differences")[1].split("<h2>")[0]

    verdict, table = claims(3)
    assert "good is best here" in verdict
    assert "warned" not in verdict
    cells = re.findall(r'class="number (\w+)">(\w+)', table)
    assert cells == [("pass", "better")] * 3 + [("fail", "worse")] * 3

    verdict, table = claims(1)
    assert "warned" in verdict
    for part in (verdict, table):
        assert not re.search("better|worse|best|beyond chance|pass|fail", part)
        assert "--seeds 3" in part


def test_an_unknown_method_fails_before_any_data_loads(tmp_path):
    with pytest.raises(GdfmError, match=r"'esdfn'.*esdfm"):
        compare(tmp_path / "absent", tmp_path / "out", methods="gdfm,esdfn")


def test_relative_performance_uses_the_better_oracle():
    means = {"pretrain": 0.6, "gdfm": 0.7, "oracle": 0.8, "oracle-replay": 0.4}
    assert relative_performance(means, "auc")["gdfm"] == pytest.approx(0.5)
    assert relative_performance(means, "log_loss")["gdfm"] == pytest.approx(-0.5)
    assert relative_performance({"pretrain": 0.6, "oracle": 0.5}, "auc")["oracle"] is None


def test_paired_intervals_cover_a_known_difference_and_ignore_shared_swings():
    rng, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(100):
        shared, clicks = rng.normal(0.7, 0.1, 200), rng.integers(50, 100, 200)
        first, second = (
            [
                SeedResult(
                    {},
                    pl.DataFrame({"clicks": clicks, "auc": shared + rng.normal(lead, 0.01, 200)}),
                )
            ]
            for lead in (0.003, 0)
        )
        _, low, high = paired_interval(first, second, "auc")
        covered += low < 0.003 < high
        widths.append(high - low)
    assert 88 <= covered <= 99
    assert np.mean(widths) == pytest.approx(2 * 1.96 * 0.01 * (2 / 200) ** 0.5, rel=0.1)


def test_published_numbers_show_only_for_the_full_real_log(
    criteo_data, taobao_data, tmp_path, monkeypatch
):
    simulated = replace(read_manifest(criteo_data), inputs=[Input("data.txt", 15_898_883, "")])
    real = replace(simulated, summary={"logged_conversions": 3_619_801})
    assert published_results(real)["gdfm"] == [0.83492, 0.63151, 0.39614]
    assert published_results(simulated) == published_results(replace(real, protocol="strict")) == {}
    taobao = replace(read_manifest(taobao_data), inputs=[Input("log.csv", 100_150_807, "")])
    assert not published_results(taobao)
    assert published_results(replace(taobao, quarantine_reasons={"outside_period": 55_576}))

    monkeypatch.setattr(page, "published_results", lambda _: published_results(real))
    compare(criteo_data, tmp_path, methods="vanilla", seeds=1, references=False, settings=QUICK)
    assert "0.8217" in (tmp_path / "index.html").read_text().split("Published")[-1]


def test_another_tool_s_scores_are_a_row(binary_shop_data, tmp_path, gdfm):
    options = {"methods": "vanilla", "seeds": 2, "references": False, "settings": SMALL_NETWORK}
    compare(binary_shop_data, tmp_path, **options)
    run, theirs = tmp_path / "runs" / "vanilla-seed1", tmp_path / "theirs.csv"
    scores = pl.read_parquet(run / "predictions.parquet").reverse()
    scores.rename({"p": "P"}).write_csv(theirs, separator=";", decimal_comma=True)
    _, row = compare(binary_shop_data, tmp_path, predictions={"LightGBM": theirs}, **options)
    expected = json.loads((run / "metrics.json").read_text())
    assert [row[name]["mean"] for name in ("auc", "log_loss")] == [
        pytest.approx(expected[name]) for name in ("auc", "log_loss")
    ]
    text = html.unescape((tmp_path / "index.html").read_text())
    assert "<dt>LightGBM</dt><dd>Another tool's scores, read from theirs.csv" in text
    assert f"<dt>vanilla</dt><dd>{describe_method(METHODS['vanilla'])}</dd>" in text
    assert "\nLightGBM,," in (tmp_path / "results.csv").read_text()

    def run_with(spoilt, name="mine"):
        spoilt.write_csv(theirs)
        flags = ("--methods=vanilla", "--seeds=1", "--no-references", "--out", tmp_path / "other")
        return gdfm("compare", binary_shop_data, *flags, "--predictions", f"{name}={theirs}")

    assert "mine" in run_with(scores)[1]
    for spoilt, message in (
        (scores.head(-1), "has no p for click_id"),
        (pl.concat([scores, scores.tail(1)]), "more than once"),
        (scores.with_columns(pl.col("p") * 100), "must be from 0 to 1"),
        (scores.rename({"p": "score"}), "has no column 'p'"),
    ):
        assert message in run_with(spoilt)[2]
    assert "a method's name" in run_with(scores, "gdfm")[2]


def test_a_run_of_other_code_is_not_reused(binary_shop_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "waits.py").write_text("WAIT_S = 600")
    (tmp_path / "mine.py").write_text(
        "from waits import WAIT_S\nfrom gdfm.training.methods.baselines import Vanilla\n"
        "class Mine(Vanilla):\n    name = 'mine'"
    )

    def trains(**options):
        with recording_steps() as steps:
            methods, out = f"{tmp_path}/mine.py:Mine", tmp_path / "out"
            compare(binary_shop_data, out, methods=methods, seeds=1, references=False, **options)
        return "run_stream" in steps

    assert [trains(), trains(), trains(force=True)] == [True, False, True]
    (tmp_path / "waits.py").write_text("WAIT_S = 900")
    assert [trains(), trains()] == [True, False]
    monkeypatch.setattr(fingerprint, "_our_code", lambda: b"another release")
    assert trains()
