"""Made-up imitations of CRM exports, synced tables and funnels.

Each is made from the same 1,200 leads: every fifth is won, for 100, and the one after it is lost.
"""

import re
import shlex
from datetime import datetime, timedelta

import duckdb
import polars as pl
import pytest
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.assignments import parse_fields
from gdfm.pipelines import init, preprocess
from gdfm.training import train

from helpers import SMALL_NETWORK, real_slice, rows
from plain_log import save

n, created, closed = pl.col("n"), pl.col("created"), pl.col("closed")
WON, LOST = n % 5 == 0, n % 5 == 1
END = datetime(2024, 4, 20)
LEADS = (
    pl.DataFrame({"n": range(1_200)})
    .with_columns(created=datetime(2024, 1, 1) + pl.duration(seconds=n * 6_007))
    .with_columns(
        id="L" + n.cast(str),
        source=pl.lit(pl.Series(["Paid Search", "Website visit", "Lead form"] * 400)),
        closed=created + pl.duration(seconds=600 + n * 7_919 % 400_000),
    )
)
PLANNED = pl.when(WON | LOST).then(closed).otherwise(created + timedelta(days=60))
TOUCHED = created + pl.duration(hours=120 + n % 17)
ALL = (1_200, 240, 240, 24_000)


def stage(won, lost, *others):
    still_open = (n % len(others)).replace_strict(dict(enumerate(others)))
    return pl.when(WON).then(pl.lit(won)).when(LOST).then(pl.lit(lost)).otherwise(still_open)


def only(rows, value):
    return pl.when(rows).then(value)


def drafted(tables, tmp_path, **fields):
    """Return the draft, and by it the clicks, the wins, the losses and the value."""
    tables = tables if isinstance(tables, dict) else {"export.csv": tables}
    raw = [save(table, tmp_path / "raw" / name) for name, table in tables.items()]
    spec = yaml.safe_load(init(raw, tmp_path / "spec.yaml", fields=fields).read_text())
    preprocess(tmp_path / "spec.yaml", raw, tmp_path / "data")
    lost = "count_if(lost_delay_s >= 0 and label is distinct from 1)"
    lost = lost if {"lost", "lost_time"} & {*spec} else "null"
    value = "sum(value)" if "value" in spec else "null"
    query = f"select count(*), count_if(label = 1), {lost}, {value} from clicks"
    return spec, rows(tmp_path / "data", query)[0]


def delays(tmp_path):
    query = "select conversion_delay_s from clicks where label = 1 order by click_time_s"
    return [delay_s for (delay_s,) in rows(tmp_path / "data", query)]


DELAYS_S = LEADS.filter(WON).select((closed - created).dt.total_seconds()).to_series().to_list()

EXPORTS = {
    "salesforce opportunities": LEADS.select(
        Id="id",
        IsDeleted=False,
        StageName=stage("Closed Won", "Closed Lost", "Prospecting", "Site visit"),
        Amount=pl.when(WON).then(100).otherwise(n % 9 * 50),
        Probability=stage("100", "0", "10", "60"),
        ExpectedRevenue=n % 7 * 10,
        CloseDate=PLANNED.dt.date(),
        LeadSource="source",
        IsClosed=WON | LOST,
        IsWon=WON,
        ForecastCategory=stage("Closed", "Omitted", "Pipeline"),
        CreatedDate=created.dt.strftime("%FT%T.000+0000"),
        LastModifiedDate=TOUCHED,
        LastActivityDate=only(n % 3 > 0, TOUCHED.dt.date()),
        FiscalQuarter=PLANNED.dt.quarter(),
    ),
    "hubspot deals": LEADS.select(
        pl.col("n").alias("Record ID") + 9_000_000_000,
        stage("closedwon", "closedlost", "appointmentscheduled", "contractsent").alias(
            "Deal Stage"
        ),
        PLANNED.dt.strftime("%-m/%-d/%Y %H:%M").alias("Close Date"),
        created.dt.strftime("%-m/%-d/%Y").alias("Create Date"),
        TOUCHED.dt.strftime("%-m/%-d/%Y %H:%M").alias("Last Modified Date"),
        (n % 11).alias("Number of Sales Activities"),
        (PLANNED - created).dt.total_days().alias("Days to close"),
        only(LOST, pl.lit("Price")).alias("Closed Lost Reason"),
        Amount=100,
        LeadSource="source",
    ),
    "pipedrive deals": pl.concat(
        [LEADS, LEADS.head(50).with_columns(n=-3, id="x" + pl.col("id"))], how="vertical_relaxed"
    ).select(
        "id",
        value=100,
        status=pl.when(n < 0).then(pl.lit("deleted")).otherwise(stage("won", "lost", "open")),
        stage_id=n % 4,
        add_time=created,
        update_time=TOUCHED,
        stage_change_time=only(n % 2 == 0, closed),
        expected_close_date=(created + timedelta(days=30)).dt.date(),
        close_time=only(WON | LOST, closed),
        won_time=only(WON, closed),
        lost_time=only(LOST, closed),
        activities_count=n % 6,
        LeadSource="source",
    ),
    "a flag and a date": LEADS.select(
        lead="id",
        LeadSource="source",
        date_added=created.dt.strftime("%d/%m/%Y"),
        closed_on=only(WON | LOST, closed.dt.strftime("%d/%m/%Y %R")),
        converted=stage("Yes", "No", "No"),
        closed=WON | LOST,
        deal_value=100,
    ),
    "loan applications": LEADS.select(
        application_id="id",
        date_of_birth=pl.date(1975 + n % 20, 1, 1),
        application_date=created,
        status=stage("Funded", "Declined", "Approved", "In review"),
        decision_date=only(n % 5 < 3, created + timedelta(minutes=5)),
        funded_date=only(WON, closed),
        funded_amount=only(WON, 100),
        LeadSource="source",
    ),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_wins_and_losses_are_told_from_plans_and_no_later_knowledge_is_a_feature(export, tmp_path):
    spec, found = drafted(EXPORTS[export], tmp_path)
    assert found == ALL
    assert set(spec["features"]) == {"LeadSource"} and "actions" not in spec


def test_a_given_close_date_still_counts_only_the_wins(tmp_path):
    deals = EXPORTS["salesforce opportunities"].drop("IsWon")
    spec, found = drafted({"deals.parquet": deals}, tmp_path, conversion_time="CloseDate")
    assert spec["conversion_time"] == "CloseDate" and found == ALL


def test_the_answer_to_a_question_about_stages_works_as_it_is_typed(tmp_path, gdfm):
    deals = LEADS.select(
        "id", "source", created_at=created, close_date=PLANNED, status=stage("Vunnen", "Lost", "Ny")
    )
    raw = save(deals, tmp_path / "deals.csv")
    status, _, error = gdfm("init", raw, "--out", tmp_path / "spec.yaml")
    assert status and "Which values of status" in error and "'vunnen'" in error
    answer = shlex.split(error[error.index("--set") :])[1].replace("VALUE", "vunnen")
    spec, found = drafted(deals, tmp_path, **parse_fields([answer]))
    assert found == (1_200, 240, 240, None) and set(spec["features"]) == {"source"}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"updated_at": TOUCHED, "stage": stage("Won", "Lost", "New")},
            "but not when. It may be 'updated_at'",
        ),
        ({"closed_at": only(WON | LOST, closed)}, "It may be 'closed_at'"),
        ({"alpha_at": only(WON, closed), "beta_at": only(LOST, closed)}, "'alpha_at', 'beta_at'"),
    ],
)
def test_a_time_that_may_be_no_win_is_asked_about(columns, message, tmp_path):
    with pytest.raises(GdfmError, match=f"{message}.*\n.*--set conversion_time="):
        init(LEADS.select("source", created_at=created, **columns), tmp_path / "spec.yaml")


def test_days_to_close_count_only_for_the_wins(tmp_path):
    deals = LEADS.select(
        "source",
        created_at=created,
        status=stage("Won", "Lost", "Open"),
        days_to_close=only(WON | LOST, (n < 1_100) * (n % 4)),
    )
    assert drafted(deals, tmp_path)[1][:2] == ALL[:2]


def test_a_trial_s_end_and_a_later_cancellation_are_no_conversions(tmp_path):
    trials = LEADS.select(
        "source",
        account_id="id",
        signup_date=created,
        trial_end=created + timedelta(days=14),
        subscription_start=only(WON, closed),
        cancelled_at=only(LOST | (n % 20 == 0), closed + timedelta(hours=1)),
        status=pl.when(n % 20 == 0)
        .then(pl.lit("cancelled"))
        .otherwise(stage("active", "cancelled", "trialing")),
        mrr=only(WON, 100),
    )
    spec, found = drafted(trials, tmp_path)
    assert found == ALL and delays(tmp_path) == DELAYS_S and set(spec["features"]) == {"source"}


def test_bookings_that_have_only_a_date_on_the_day_of_the_first_visit(tmp_path):
    users = LEADS.select(
        "id",
        "source",
        date_account_created=created.dt.date(),
        timestamp_first_active=created.dt.strftime("%Y%m%d%H%M%S"),
        # The last day is not over when the log ends, so it has no booking.
        date_first_booking=only(
            WON & (n < 1_190), (created + pl.duration(days=n % 3 // 2 * (n < 1_100))).dt.date()
        ),
        country_destination=stage("US", "NDF", "NDF"),
    )
    spec, found = drafted(users, tmp_path)
    assert found[:2] == (1_200, 238) and set(spec["features"]) == {"source"}


@pytest.mark.parametrize("has_leads", [False, True])
def test_a_history_of_stages_has_one_click_for_each_deal(has_leads, tmp_path):
    def changes(rows, name, when):
        return LEADS.filter(rows).select(
            "source",
            OpportunityId="id",
            StageName=name,
            CreatedDate=when,
            Amount=100,
            CloseDate=PLANNED.dt.date(),
        )

    history = pl.concat(
        [
            changes(n >= 0, (n % 2).replace_strict({0: "New", 1: "Qualified"}), created),
            changes(n % 3 == 0, pl.lit("New"), created + timedelta(minutes=1)),
            changes(WON | LOST, stage("Closed Won", "Closed Lost", ""), closed),
            changes(n % 20 == 0, pl.lit("Closed Won"), closed + timedelta(minutes=1)),
        ]
    ).with_row_index("Id")
    tables = {"history.csv": history}
    if has_leads:
        tables = {
            "history.csv": history.drop("source"),
            "opened.csv": LEADS.select("source", OpportunityId="id", opened_at=created),
        }
    spec, found = drafted(tables, tmp_path)
    assert found == ALL and delays(tmp_path) == DELAYS_S and set(spec["features"]) == {"source"}


def test_one_customer_s_deals_are_no_history(tmp_path):
    deals = LEADS.select(
        "source",
        contact_id=n % 301,
        created_at=created,
        close_date=PLANNED,
        stage=stage("Won", "Lost", "New"),
    )
    assert drafted(deals, tmp_path)[1] == (1_200, 240, 240, None)


def test_leads_and_their_deals_in_two_files(tmp_path):
    leads = LEADS.select(
        "source", Id="id", CreatedDate=created, Status=stage("Converted", "Converted", "Open")
    )
    deals = LEADS.filter(n % 5 < 3).select(
        Id="D" + pl.col("id"),
        LeadId="id",
        CreatedDate=created + timedelta(minutes=1),
        CloseDate=PLANNED,
        StageName=stage("Closed Won", "Closed Lost", "Proposal"),
        Amount=100,
    )
    spec, found = drafted({"salesforce_leads.csv": leads, "pipeline.csv": deals}, tmp_path)
    assert found == ALL and delays(tmp_path) == DELAYS_S and set(spec["features"]) == {"source"}


@pytest.mark.parametrize(
    ("mark", "deleted", "kept"),
    [
        ("_fivetran_deleted", "True", "False"),
        ("IsDeleted", "1", "0"),
        ("_sdc_deleted_at", "2024-04-01T00:00:00Z", None),
        ("deleted_at", "2024-04-01 00:00:00", "0000-00-00 00:00:00"),
    ],
)
def test_deleted_clicks_and_orders_are_left_out(mark, deleted, kept, tmp_path):
    def marked(rows):
        return pl.when(rows).then(pl.lit(deleted)).otherwise(pl.lit(kept)).alias(mark)

    synced = TOUCHED.alias("_fivetran_synced")
    visits = LEADS.select("id", "source", marked(n % 12 == 1), synced, clicked_at=created)
    orders = LEADS.filter(WON).select("id", marked(n % 20 == 0), synced, ordered_at=closed)
    spec, found = drafted({"visits.csv": visits, "orders.csv": orders}, tmp_path)
    assert found[:2] == (1_100, 160)  # 20 of the deleted visits had an order that stands
    assert "reported_time" not in spec and set(spec["features"]) == {"source"}


def test_the_latest_version_of_a_row_counts_and_may_delete_it(tmp_path):
    def version(rows, status, written, deleted=False):
        return LEADS.filter(rows).select(
            "id",
            "source",
            status=status,
            temperature=pl.lit("cold" if written is created else "hot"),
            created_at=created,
            close_date=PLANNED,
            amount=100,
            _ab_cdc_updated_at=written,
            _ab_cdc_deleted_at=only(pl.lit(deleted), written),
            _airbyte_extracted_at=END,
        )

    last = stage("won", "lost", "working")
    versions = [
        version(n % 100 < 3, last, closed + timedelta(hours=1), deleted=True),
        version(n % 5 < 3, last, closed),
        version(n >= 0, pl.lit("new"), created),
    ]
    spec, found = drafted(pl.concat(versions), tmp_path)
    assert found == (1_164, 228, 228, 22_800) and set(spec["features"]) == {"source"}


@pytest.mark.parametrize("in_a_database", [False, True])
def test_tombstones_of_clicks_and_orders(in_a_database, tmp_path):
    def changes(rows, **columns):
        return LEADS.filter(rows).select(**columns)

    insert, delete, order = pl.lit("c"), pl.lit("d"), "o" + pl.col("id")
    visits = [
        changes(n >= 0, id="id", source="source", clicked_at=created, __op=insert),
        changes(n % 12 == 1, id="id", __op=delete),
        changes(n % 24 == 1, id="id", source="source", clicked_at=created, __op=insert),
    ]
    orders = [
        changes(WON, id=order, visit_id="id", ordered_at=closed, deleted_at=None),
        changes(n % 20 == 0, id=order, deleted_at=END),
    ]
    tables = {"visits": visits, "orders": orders}
    tables = {name: pl.concat(parts, how="diagonal_relaxed") for name, parts in tables.items()}
    raw = [save(table, tmp_path / f"{name}.csv") for name, table in tables.items()]
    if in_a_database:
        with duckdb.connect(tmp_path / "crm.duckdb") as connection:
            for name, path in zip(tables, raw, strict=True):
                connection.execute(f"create table {name} as from '{path}'")
        raw = [f"{tmp_path / 'crm.duckdb'}#{name}" for name in tables]
    summary = preprocess(init(raw, tmp_path / "spec.yaml"), raw, tmp_path / "data")["summary"]
    # 50 visits stay deleted, 10 of them with an order, and 60 other orders are deleted.
    assert (summary["clicks"], summary["conversions"]) == (1_150, 170)


@pytest.mark.parametrize("mark", ["is_deleted", "_fivetran_active"])
def test_a_joined_click_s_later_version_deletes_it_in_any_order_of_rows(mark, tmp_path):
    written = "updated_at" if mark == "is_deleted" else "_fivetran_start"

    def version(rows, time, is_deleted):
        value = is_deleted if mark == "is_deleted" else ~is_deleted
        return LEADS.filter(rows).select(
            "id", "source", value.alias(mark), time.alias(written), clicked_at=created
        )

    visits = [
        version(n % 24 == 1, TOUCHED, pl.lit(False)),
        version(n % 12 == 1, closed, pl.lit(True)),
        version(n >= 0, created, (n % 12 == 1) & (mark != "is_deleted")),
    ]
    orders = LEADS.filter(WON).select("id", ordered_at=closed)
    _, found = drafted({"visits.csv": pl.concat(visits), "orders.csv": orders}, tmp_path)
    assert found[:2] == (1_150, 230)


def events(*steps):
    parts = [LEADS.filter(rows).select(**columns) for rows, columns in steps]
    return pl.concat(parts, how="diagonal_relaxed")


def test_segment_s_calls_are_tied_at_login(tmp_path):
    device, account, track = pl.col("id"), "u" + pl.col("id"), pl.lit("track")
    later = created + timedelta(seconds=9)
    calls = events(
        (
            n >= 0,
            {
                "type": pl.lit("page"),
                "anonymousId": device,
                "timestamp": created,
                "source": "source",
            },
        ),
        (
            n % 5 < 2,
            {
                "type": pl.lit("identify"),
                "anonymousId": device,
                "userId": account,
                "timestamp": later,
            },
        ),
        (
            n % 5 < 2,
            {
                "type": track,
                "event": pl.lit("Button Clicked"),
                "anonymousId": device,
                "timestamp": later,
            },
        ),
        (
            LOST & (n < 99),
            {
                "type": track,
                "event": pl.lit("Purchase Failed"),
                "userId": account,
                "timestamp": closed,
            },
        ),
        (
            WON,
            {
                "type": track,
                "event": pl.lit("Order Completed"),
                "userId": account,
                "timestamp": closed,
                "revenue": 100,
            },
        ),
    )
    spec, found = drafted({"calls.jsonl": calls}, tmp_path)
    assert (spec["user"], spec["user_alias"]) == ("anonymousId", "userId")
    assert found == (1_200, 240, None, 24_000) and delays(tmp_path) == DELAYS_S


def test_a_sign_up_is_the_click_of_a_log_that_has_none(tmp_path):
    def step(rows, name, when):
        return rows, {"event": pl.lit(name), "distinct_id": "id", "time": when.dt.epoch("s")}

    log = events(
        step(n >= 0, "Signed Up", created),
        step(n % 5 < 3, "Trial Started", created + timedelta(seconds=9)),
        step(WON, "Subscription Started", closed),
        step(n % 50 == 0, "Subscription Cancelled", closed + timedelta(seconds=9)),
    )
    assert drafted(log, tmp_path)[1][:2] == ALL[:2] and delays(tmp_path) == DELAYS_S


VISITS = LEADS.select("source", user_id="id", visit_time=created)
CARTS = LEADS.filter(n % 5 < 2).select(user_id="id", cart_time=created + timedelta(seconds=9))
SALES = LEADS.filter(WON).select(user_id="id", purchase_time=closed, amount=100)
RETURNING = VISITS.head(60).with_columns(pl.col("visit_time") + timedelta(days=20))
FUNNELS = {
    "own names": {"visits.csv": VISITS, "carts.csv": CARTS, "purchases.parquet": SALES},
    "like columns": {
        "01_visits_2024-01.csv": VISITS.head(600).select("user_id", at="visit_time", amount=None),
        "01_visits_2024-02.csv": VISITS.tail(600).select("user_id", at="visit_time", amount=None),
        "02_purchases.csv": SALES.rename({"purchase_time": "at"}),
    },
    "references": {
        "leads/part-0.csv": VISITS.rename({"user_id": "id"}),
        "orders_started/part-0.csv": CARTS.rename({"user_id": "lead_id"}).with_row_index("id"),
        "orders/part-0.csv": SALES.rename({"user_id": "lead_id"}).with_row_index("id"),
    },
    "users who return": {"visits.csv": pl.concat([VISITS, RETURNING]), "orders.csv": SALES},
}


@pytest.mark.parametrize("funnel", FUNNELS)
def test_a_file_for_each_step(funnel, tmp_path):
    spec, found = drafted(FUNNELS[funnel], tmp_path)
    assert found == (1_260 if funnel == "users who return" else 1_200, 240, None, 24_000)
    assert "files" in spec and delays(tmp_path) == DELAYS_S


def test_the_step_that_all_take_first_is_the_click_whatever_its_name(tmp_path):
    steps = {"info": VISITS, "lessons": pl.concat([CARTS] * 4), "purchases": SALES}
    spec, found = drafted({f"student_{name}.csv": rows for name, rows in steps.items()}, tmp_path)
    assert spec["click"] == "student_info" and found[:2] == ALL[:2]


def test_customers_are_the_clicks_of_their_many_orders(tmp_path):
    customers = LEADS.select("source", customer_id=n, signup_date=created)
    orders = pl.concat(
        LEADS.filter(WON).select(customer_id=n, order_date=closed + timedelta(seconds=later))
        for later in range(6)
    ).with_row_index("order_id")
    found = drafted({"people.csv": customers, "orders.csv": orders}, tmp_path)[1]
    assert found[:2] == ALL[:2] and delays(tmp_path) == DELAYS_S


def test_a_step_without_times_is_named(tmp_path):
    raw = {"users": VISITS, "payment_page": SALES.select("user_id", page=pl.lit("payment"))}
    with pytest.raises(
        GdfmError, match=r"No column of payment_page reads as a time.*\nPass only users"
    ):
        init(raw, tmp_path / "spec.yaml")


def test_a_log_with_no_feature_is_prepared_and_trains(tmp_path):
    log = LEADS.select(clicked_at=created, ordered_at=only(WON, closed))
    assert drafted(log, tmp_path)[1][:2] == ALL[:2]
    metrics = train(tmp_path / "data", tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    assert 0.35 < metrics["auc"] < 0.65


def test_the_pretraining_reaches_past_a_slow_start(tmp_path):
    start = pl.when(n < 30).then(datetime(2023, 11, 2) + pl.duration(days=2 * n)).otherwise(created)
    log = LEADS.select("source", clicked_at=start, ordered_at=only(WON, start + (closed - created)))
    drafted(log, tmp_path)
    query = "select count(*), count_if(label = 1) from clicks where split = 'pretrain'"
    [(clicks, conversions)] = rows(tmp_path / "data", query)
    assert conversions >= 24 and clicks < 600


def test_the_maven_pipeline_unedited(tmp_path):
    raw = real_slice("crm_deals.csv")
    path = init(raw, tmp_path / "spec.yaml")
    preprocess(path, raw, tmp_path / "data")
    query = "select count(*), count_if(label = 1), count(lost_delay_s), sum(value) from clicks"
    assert rows(tmp_path / "data", query) == [(8_300, 4_238, 2_473, 10_005_534)]
    assert set(yaml.safe_load(path.read_text())["features"]) == {"sales_agent", "product"}
    assert re.search("Left out account: .* filled in later", path.read_text())
