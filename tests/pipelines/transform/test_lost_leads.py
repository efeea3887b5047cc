"""A lost lead is closed and has not converted, unless it converts after all."""

import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.pipelines import append, preprocess, report, validate

from helpers import ROOT, real_slice, rows, write_lines

COMMON = {"time_format": "seconds", "features": {"ad": "text"}, "label_window": "1000s"}
COMMON |= {"pretraining": "1min", "click_id": "id", "click_time": "time"}
CLICKS = COMMON | {"shape": "clicks", "conversion_time": "won", "lost_time": "closed"}
JOINED = COMMON | {"shape": "joined", "conversion_time": "at", "behaviour": "stage"}
JOINED |= {"conversion": "won", "lost": ["Lost", "junk"]}
LEADS = [
    *("id,time,ad,won,closed", "a,0,x,100,100", "b,0,x,,200", "c,0,x,400,50"),
    *("d,0,x,,", "e,300,x,,"),
]
RATES = "select clicks, conversions, open_clicks, estimated_rate from conversion_rates()"
# At 100 s, 1 of 5 wins. At 200 s, 1 of 4 is lost, which leaves 3/5. Then e is watched no longer,
# and at 400 s, 1 of 2 wins. So the rate is 1/5 + 3/5 * 1/2.
EXPECTED = [(5, 2, 2, pytest.approx(0.5))]


def test_a_loss_closes_a_lead_and_a_conversion_wins_over_it(tmp_path):
    data, log = tmp_path / "data", write_lines(tmp_path / "leads.csv", LEADS)
    summary = preprocess(CLICKS, log, data, until=600)["summary"]
    assert (summary["open_clicks"], summary["lost_leads"]) == (2, 1)
    assert rows(data, RATES) == EXPECTED
    assert rows(data, "select lost_delay_s from delays where lost_delay_s is not null") == [(200,)]
    for query in ("delay_by_day()", "delay_by_segment('ad')"):
        assert rows(data, f"select open_clicks from {query}") == [(2,)]

    later = write_lines(tmp_path / "later.csv", [LEADS[0], "b,0,x,700,200", "d,0,x,,800"])
    assert append(data, later, until=1100)["summary"]["open_clicks"] == 1
    labels = rows(data, "select label from clicks order by click_id")
    assert labels == [(1,), (1,), (1,), (0,), (None,)]
    validate(data)


def test_a_loss_may_have_a_row_of_its_own(tmp_path):
    leads = ["id,time,ad", *(f"{name},0,x" for name in "abcd"), "e,300,x"]
    stages = ["id,at,stage", "c,50,junk", "a,100,won", "b,200,lost", "c,400,won"]
    logs = [write_lines(tmp_path / f"{n}.csv", lines) for n, lines in enumerate((leads, stages))]
    preprocess(JOINED, logs, tmp_path / "data", until=600, conversions_until=600)
    assert rows(tmp_path / "data", RATES) == EXPECTED


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (CLICKS | {"lost": "Lost"}, "Give `lost_time` in its place.*under `columns`"),
        (JOINED | {"lost_time": "closed"}, "list its values .* under `lost`"),
        (CLICKS | {"lost_time": "won"}, "every closed lead would count as won"),
        (CLICKS | {"actions": {"lost": "other"}}, "another name"),
        (JOINED | {"lost": "won"}, "stands for something else"),
    ],
)
def test_a_spec_that_cannot_work_says_what_to_write(spec, message):
    with pytest.raises(GdfmError, match=message):
        load_spec(spec)


def test_an_action_that_is_merely_called_lost_closes_nothing():
    spec = load_spec(CLICKS | {"lost_time": None, "actions": {"lost": "closed"}})
    assert "has_lost" not in spec.to_dict()


def test_the_sales_pipeline(tmp_path):
    spec, data = ROOT / "docs" / "examples" / "crm_deals.yaml", tmp_path / "data"
    summary = preprocess(spec, real_slice("crm_deals.csv"), data)["summary"]
    assert (summary["clicks"], summary["conversions"]) == (8_300, 4_238)
    assert summary["lost_leads"] == 2_473
    assert rows(data, "select sum(value) from clicks") == [(10_005_534,)]
    [(clicks, wins, still_open, rate)] = rows(data, RATES)
    assert 0 < clicks * rate - wins < still_open == summary["open_clicks"] < 400
    assert f"{still_open:,} clicks are open" in report(data).read_text()
