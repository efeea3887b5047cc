create or replace view clicks as
-- One row per click, in time order. The two tables hold the same clicks in the same order.
select
    click.click_id,
    click.click_time_s,
    if(click.click_time_s < 1709424000, 'pretrain', 'stream') as split,
    outcome.label,
    outcome."conversion_delay_s",
    click."site_bin",
    if(outcome.label > 0, outcome.conversion_value, null) as value,
from read_parquet(['clicks/day=00000/001709251800-8e34ed9179fd.parquet', 'clicks/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) as click
positional join read_parquet(['outcomes/day=00000/001709251800-8e34ed9179fd.parquet', 'outcomes/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) as outcome;

create or replace view snapshots as
-- One row per click and revealing time that has come due.
select
    click_id,
    0::bigint as delta_s,
    click_time_s + 0 as reveal_time_s,
    "conversion_at_0s" as "conversion",
from read_parquet(['snapshots/day=00000/001709251800-8e34ed9179fd.parquet', 'snapshots/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false)
where "conversion_at_0s" is not null
union all
select
    click_id,
    900::bigint as delta_s,
    click_time_s + 900 as reveal_time_s,
    "conversion_at_900s" as "conversion",
from read_parquet(['snapshots/day=00000/001709251800-8e34ed9179fd.parquet', 'snapshots/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false)
where "conversion_at_900s" is not null
union all
select
    click_id,
    3600::bigint as delta_s,
    click_time_s + 3600 as reveal_time_s,
    "conversion_at_3600s" as "conversion",
from read_parquet(['snapshots/day=00000/001709251800-8e34ed9179fd.parquet', 'snapshots/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false)
where "conversion_at_3600s" is not null
union all
select
    click_id,
    86400::bigint as delta_s,
    click_time_s + 86400 as reveal_time_s,
    "conversion_at_86400s" as "conversion",
from read_parquet(['snapshots/day=00000/001709251800-8e34ed9179fd.parquet', 'snapshots/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false)
where "conversion_at_86400s" is not null
union all
select
    click_id,
    172800::bigint as delta_s,
    click_time_s + 172800 as reveal_time_s,
    "conversion_at_172800s" as "conversion",
from read_parquet(['snapshots/day=00000/001709251800-8e34ed9179fd.parquet', 'snapshots/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false)
where "conversion_at_172800s" is not null;

create or replace view counts as
-- Algorithm 2: pretraining clicks by action, revealing time, what was seen and the label.
select action, delta_s, a, y, n from read_parquet(['counts/8e34ed9179fd.parquet'], hive_partitioning = false);

create or replace view delays as
-- One row per click: its conversion delay, and the raw ids to group by.
select
    click.click_id,
    click.click_time_s,
    outcome.conversion_delay_s as delay_s,
    outcome.conversion_logged_time_s - click.click_time_s as raw_delay_s,
    greatest(1710101400 - click.click_time_s, 0) as watched_s,
    click."site",
    click."id",
    if(outcome.label > 0, outcome.conversion_value, null) as value,
from read_parquet(['clicks/day=00000/001709251800-8e34ed9179fd.parquet', 'clicks/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) as click
positional join read_parquet(['outcomes/day=00000/001709251800-8e34ed9179fd.parquet', 'outcomes/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) as outcome;

create or replace view orders as
-- One row per order and click, as last reported.
with orders as (
    select * from read_parquet(['actions/day=00000/001709251800-8e34ed9179fd.parquet', 'actions/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) where action = 'conversion'
),
refunded as (
    select 0 as input_row, 0 as value, false as is_whole where false
)
select
    click_id,
    conversion_id,
    logged_time_s as order_time_s,
    known_time_s,
    orders.value,
    if(is_whole or fate = 'withdrawn', 0, orders.value - coalesce(refunded.value, 0)) as net_value,
    fate = 'counted' and 1 = row_number() over (
        partition by click_id, fate order by reveal_time_s, logged_time_s, input_row
    ) as is_first,
    fate
from orders
left join refunded using (input_row)
order by order_time_s, input_row;

create or replace view loads as
-- One row per load.
select * from read_parquet(['loads/30c154a146cc.parquet'], hive_partitioning = false);

create or replace view quarantine as
-- One row per rejected input row, in input order.
select source, line, reason, detail, text from read_parquet(['quarantine/8e34ed9179fd.parquet'], hive_partitioning = false);

create or replace macro delay_estimates() as table
-- The share of clicks converted by each delay, allowing for open clicks (Kaplan-Meier).
with exits as (
    -- A click leaves the count when it converts, or when it has been watched for no longer.
    select conversion_delay_s::integer as delay_s, count(*) as events, count(*) as leaving
    from read_parquet(['outcomes/day=00000/001709251800-8e34ed9179fd.parquet', 'outcomes/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false)
    where conversion_delay_s is not null
    group by 1
    union all
    select (1710101400 - click_time_s)::integer, 0, count(*)
    from read_parquet(['clicks/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) as click
    positional join read_parquet(['outcomes/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) as outcome
    where label is null
    group by 1
),
estimated as (
    with risk_sets as (
        select
            *,
            59 + leaving - sum(leaving) over so_far as at_risk,
            sum(events) over so_far as events_so_far
        from (from exits order by delay_s, events desc)
        window so_far as (rows unbounded preceding)
    )
    select
        *,
        1 - product(1 - events / at_risk) over so_far as event_share,
        sum(events / at_risk) over so_far as mean_events
    from risk_sets
    where events > 0
    window so_far as (rows unbounded preceding)
)
select
    delay_s::bigint as delay_s,
    events as conversions,
    at_risk::bigint as clicks_watched,
    events_so_far::bigint as conversions_so_far,
    event_share as estimated_rate,
    conversions_so_far / max(conversions_so_far) over () as seen_share,
    estimated_rate / max(estimated_rate) over () as estimated_share
from estimated
order by delay_s;

create or replace macro conversion_rates() as table
-- The conversion rate as seen so far, among clicks watched for all of W, and allowing for open clicks.
select
    count(*) as clicks,
    count(delay_s) as conversions,
    count(*) filter (delay_s is null and watched_s < 172800) as open_clicks,
    count(*) filter (raw_delay_s is not null and delay_s is null) as conversions_past_window,
    count(delay_s) / count(*) as seen_rate,
    avg((delay_s is not null)::integer) filter (watched_s >= 172800) as closed_rate,
    (select coalesce(max(estimated_rate), 0) from delay_estimates()) as estimated_rate,
    sum(value) as seen_value,
    avg(value) as mean_value,
    count(delay_s) - count(value) as blank_values,
from delays;

create or replace macro delay_quantiles() as table
-- The delay within which each share of the conversions comes, as seen and allowing for open clicks.
select
    unnest([0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99]::double[]) as quantile,
    unnest([
        min(if(seen_share >= 0.1 - 1e-9, estimates.delay_s, null)),
        min(if(seen_share >= 0.25 - 1e-9, estimates.delay_s, null)),
        min(if(seen_share >= 0.5 - 1e-9, estimates.delay_s, null)),
        min(if(seen_share >= 0.75 - 1e-9, estimates.delay_s, null)),
        min(if(seen_share >= 0.8 - 1e-9, estimates.delay_s, null)),
        min(if(seen_share >= 0.9 - 1e-9, estimates.delay_s, null)),
        min(if(seen_share >= 0.95 - 1e-9, estimates.delay_s, null)),
        min(if(seen_share >= 0.99 - 1e-9, estimates.delay_s, null)),
    ]) as delay_s,
    unnest([
        min(if(estimated_share >= 0.1 - 1e-9, estimates.delay_s, null)),
        min(if(estimated_share >= 0.25 - 1e-9, estimates.delay_s, null)),
        min(if(estimated_share >= 0.5 - 1e-9, estimates.delay_s, null)),
        min(if(estimated_share >= 0.75 - 1e-9, estimates.delay_s, null)),
        min(if(estimated_share >= 0.8 - 1e-9, estimates.delay_s, null)),
        min(if(estimated_share >= 0.9 - 1e-9, estimates.delay_s, null)),
        min(if(estimated_share >= 0.95 - 1e-9, estimates.delay_s, null)),
        min(if(estimated_share >= 0.99 - 1e-9, estimates.delay_s, null)),
    ]) as estimated_delay_s,
from delay_estimates() as estimates
having count(*) > 0
order by quantile;

create or replace macro delay_curve() as table
-- The cumulative share of conversions, at delays evenly spaced on a log scale.
with points as (
    select round(pow(172800, step / 100))::bigint as delay_s from range(101) as steps (step)
    union
    select unnest([0, 0, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800])
)
select
    points.delay_s,
    coalesce(conversions_so_far, 0) as conversions,
    coalesce(seen_share, 0) as share,
    coalesce(estimated_share, 0) as estimated_share
from points
asof left join delay_estimates() as estimates on points.delay_s >= estimates.delay_s
order by points.delay_s;

create or replace macro missed_by_wait() as table
-- The conversions that a label taken after each wait would miss.
select
    delay_s as wait_s,
    max(conversions) over () - conversions as conversions_missed,
    1 - share as share_missed,
    1 - estimated_share as estimated_share_missed,
    (
        select coalesce(sum(value) filter (delay_s > curve.delay_s), 0) / nullif(sum(value), 0)
        from delays
        where value is not null
    ) as value_share_missed,
from delay_curve() as curve
where delay_s in [0, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800]
qualify max(conversions) over () > 0
order by wait_s;

create or replace macro delay_by_segment(segment) as table
-- Rates and delays for each value of one raw column, the most conversions first.
with segmented as (
    select columns(lambda name: lower(name) = lower(segment)) as segment_value, delay_s, watched_s, value

    from (
-- One row per click: its conversion delay, and the raw ids to group by.
select
    click.click_id,
    click.click_time_s,
    outcome.conversion_delay_s as delay_s,
    outcome.conversion_logged_time_s - click.click_time_s as raw_delay_s,
    greatest(1710101400 - click.click_time_s, 0) as watched_s,
    click."site",
    click."id",
    if(outcome.label > 0, outcome.conversion_value, null) as value,
from read_parquet(['clicks/day=00000/001709251800-8e34ed9179fd.parquet', 'clicks/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) as click
positional join read_parquet(['outcomes/day=00000/001709251800-8e34ed9179fd.parquet', 'outcomes/day=00002/001709424600-30c154a146cc.parquet'], hive_partitioning = false) as outcome

    )
),
grouped as (
    select segment_value as value,     count(*) as clicks,
    count(delay_s) as conversions,
    count(*) filter (delay_s is null and watched_s < 172800) as open_clicks,
    avg((delay_s is not null)::integer) filter (watched_s >= 172800) as closed_rate,
    quantile_disc(delay_s, [0.5, 0.9])[1] as median_delay_s,
    quantile_disc(delay_s, [0.5, 0.9])[2] as p90_delay_s,
    sum(value) as seen_value,
    avg(value) as mean_value,
    count(delay_s) - count(value) as blank_values,

    from segmented
    group by segment_value
),
-- Spelling out a hash for each click would take longer than all the rest, so it is done here.
spelled as (
    select
        value as "click_id",
        value as "click_time_s",
        value as "delay_s",
        value as "raw_delay_s",
        value as "watched_s",
        value as "site",
        value as "id",
        value as "value",
        label
    from grouped as label
)
select *
from (
    select columns(lambda name: lower(name) = lower(segment)) as value, label.* exclude (value)
    from spelled
)
order by conversions desc, clicks desc, value;

create or replace macro delay_by_day() as table
-- Rates and delays by the day of the click. Days with open clicks look faster than they are.
-- A zone's midnight is always on a quarter hour, and there are few of those to convert.
with days as (
    select quarter, timezone('UTC', to_timestamp(quarter * 900))::date as day
    from range(1899168, 1900113) as quarters (quarter)
)
select days.day,     count(*) as clicks,
    count(delay_s) as conversions,
    count(*) filter (delay_s is null and watched_s < 172800) as open_clicks,
    avg((delay_s is not null)::integer) filter (watched_s >= 172800) as closed_rate,
    quantile_disc(delay_s, [0.5, 0.9])[1] as median_delay_s,
    quantile_disc(delay_s, [0.5, 0.9])[2] as p90_delay_s,
    sum(value) as seen_value,
    avg(value) as mean_value,
    count(delay_s) - count(value) as blank_values,

from (select click_time_s, delay_s, watched_s, value from delays)
join days on quarter = click_time_s // 900
group by 1
order by 1;

create or replace macro repair_effect() as table
-- Logged delays beside the stored ones: the effect of a log's repair and of W.
select
    case

        when delay_s is null then 'past the label window'
        when delay_s > raw_delay_s then 'reported late'
        when delay_s < raw_delay_s then 'only a date, which ends past the window'
        else 'unchanged'
    end as effect,
    count(*) as conversions,
    count(*) / sum(count(*)) over () as share,
    quantile_disc(raw_delay_s, 0.5) as median_raw_delay_s,
    quantile_disc(delay_s, 0.5) as median_delay_s
from delays
where raw_delay_s is not null
group by 1
order by median_raw_delay_s;

create or replace macro early_signals() as table
-- What each action tells of the label at each revealing time, among clicks watched for all of W.
with patterns as materialized (
    -- For each action, the revealing time at which it first showed.
    select
        case
            when "conversion_delay_s" <= 0 then 0
            when "conversion_delay_s" <= 900 then 900
            when "conversion_delay_s" <= 3600 then 3600
            when "conversion_delay_s" <= 86400 then 86400
            when "conversion_delay_s" <= 172800 then 172800
            else 172801
        end as shown_0,
        count(*) as n
    from clicks
    where click_time_s + 172800 <= 1710101400
    group by all
),
cases as (
    select action, delta_s, shown <= delta_s as seen, shown_0 <= 172800 as converts, shown_0 > delta_s as waits, n
    from (
        select 'conversion' as action, shown_0 as shown, shown_0, n from patterns
        
    ), unnest([0, 900, 3600, 86400, 172800]) as reveals (delta_s)
),
totals as (
    select
        action,
        delta_s::bigint as delta_s,
        sum(n) as clicks,
        sum(if(converts, n, 0)) as conversions,
        sum(if(seen, n, 0))::bigint as seen_clicks,
        sum(if(seen and converts, n, 0)) as seen_conversions,
        sum(if(waits and seen, n, 0))::bigint as waiting_clicks,
        sum(if(converts, n, 0)) filter (waits and seen) / sum(n) filter (waits and seen) as later_rate_if_seen,
        sum(if(converts, n, 0)) filter (waits and not seen) / sum(n) filter (waits and not seen) as later_rate_if_not
    from cases
    group by all
)
select
    action,
    delta_s,
    seen_clicks,
    1 - (
        (coalesce(-seen_conversions * ln(nullif(seen_conversions, 0) / seen_clicks), 0)
    + coalesce(-(seen_clicks - seen_conversions) * ln(nullif(seen_clicks - seen_conversions, 0) / seen_clicks), 0))
        + (coalesce(-(conversions - seen_conversions) * ln(nullif((conversions - seen_conversions), 0) / (clicks - seen_clicks)), 0)
    + coalesce(-((clicks - seen_clicks) - (conversions - seen_conversions)) * ln(nullif((clicks - seen_clicks) - (conversions - seen_conversions), 0) / (clicks - seen_clicks)), 0))
    ) / nullif((coalesce(-conversions * ln(nullif(conversions, 0) / clicks), 0)
    + coalesce(-(clicks - conversions) * ln(nullif(clicks - conversions, 0) / clicks), 0)), 0) as share_explained,
    waiting_clicks,
    later_rate_if_seen,
    later_rate_if_not
from totals
order by action <> 'conversion', action, delta_s;

create or replace macro data_dictionary() as table
-- Every column of every view, with its type, range and meaning.
from (values
    (
        'clicks', 'click_id', 'BIGINT', False,
        0,
        null, 'The click''s number, which it keeps for good'
    ),
    (
        'clicks', 'click_time_s', 'BIGINT', False,
        1709251200,
        4102444799, 'When the click happened, in Unix seconds'
    ),
    (
        'clicks', 'split', 'VARCHAR', False,
        null,
        null, 'pretrain or stream'
    ),
    (
        'clicks', 'label', 'TINYINT', True,
        0,
        1, '1 converted within W, 0 did not, null if open'
    ),
    (
        'clicks', 'conversion_delay_s', 'BIGINT', True,
        0,
        172800, 'Seconds until its conversion, after any repair'
    ),
    (
        'clicks', 'site_bin', 'USMALLINT', False,
        0,
        10006, 'The bin of site'
    ),
    (
        'clicks', 'value', 'DOUBLE', True,
        0,
        null, 'What its orders within W are worth; null if unknown'
    ),
    (
        'snapshots', 'click_id', 'BIGINT', False,
        0,
        null, 'The click''s number, which it keeps for good'
    ),
    (
        'snapshots', 'delta_s', 'BIGINT', False,
        0,
        172800, 'The revealing time'
    ),
    (
        'snapshots', 'reveal_time_s', 'BIGINT', False,
        null,
        null, 'The click''s time plus the revealing time'
    ),
    (
        'snapshots', 'conversion', 'BOOLEAN', False,
        null,
        null, 'Whether it had happened by then'
    ),
    (
        'counts', 'action', 'VARCHAR', False,
        null,
        null, 'The action'
    ),
    (
        'counts', 'delta_s', 'BIGINT', False,
        0,
        172800, 'The revealing time'
    ),
    (
        'counts', 'a', 'TINYINT', False,
        0,
        1, '1 if the action was seen by then (a conversion: its label)'
    ),
    (
        'counts', 'y', 'TINYINT', False,
        0,
        1, 'The label'
    ),
    (
        'counts', 'n', 'BIGINT', False,
        0,
        null, 'Pretraining clicks with that action and label'
    ),
    (
        'delays', 'click_id', 'BIGINT', False,
        0,
        null, 'The click''s number, which it keeps for good'
    ),
    (
        'delays', 'click_time_s', 'BIGINT', False,
        1709251200,
        4102444799, 'When the click happened, in Unix seconds'
    ),
    (
        'delays', 'delay_s', 'BIGINT', True,
        0,
        172800, 'Seconds until its conversion, after any repair'
    ),
    (
        'delays', 'raw_delay_s', 'BIGINT', True,
        null,
        null, 'Seconds until it converted as logged, also past W'
    ),
    (
        'delays', 'watched_s', 'BIGINT', False,
        0,
        null, 'Seconds until the conversions'' watermark'
    ),
    (
        'delays', 'site', 'VARCHAR', True,
        null,
        null, 'The log''s site'
    ),
    (
        'delays', 'id', 'VARCHAR', False,
        null,
        null, 'The click id'
    ),
    (
        'delays', 'value', 'DOUBLE', True,
        0,
        null, 'What its orders within W are worth; null if unknown'
    ),
    (
        'orders', 'click_id', 'BIGINT', True,
        null,
        null, 'The click that it goes to; null if there is none'
    ),
    (
        'orders', 'conversion_id', 'VARCHAR', True,
        null,
        null, 'The log''s id of the order'
    ),
    (
        'orders', 'order_time_s', 'BIGINT', False,
        null,
        null, 'When it happened'
    ),
    (
        'orders', 'known_time_s', 'BIGINT', False,
        null,
        null, 'When we first heard of it'
    ),
    (
        'orders', 'value', 'DOUBLE', True,
        null,
        null, 'Its amount as last reported, over its lines; null if unknown'
    ),
    (
        'orders', 'net_value', 'DOUBLE', True,
        null,
        null, 'That amount, less the refunds that count'
    ),
    (
        'orders', 'is_first', 'BOOLEAN', False,
        null,
        null, 'Whether it gives its click the label and the delay'
    ),
    (
        'orders', 'fate', 'VARCHAR', False,
        null,
        null, 'counted, late (past W), withdrawn, left_out, no_click, before_click or no_id'
    ),
    (
        'loads', 'load', 'BIGINT', False,
        null,
        null, 'The load''s number, from 0'
    ),
    (
        'loads', 'ran_at_s', 'BIGINT', True,
        null,
        null, 'When it ran, in Unix seconds; null if unknown'
    ),
    (
        'loads', 'files', 'VARCHAR[]', False,
        null,
        null, 'The files that it read'
    ),
    (
        'loads', 'clicks_until_s', 'BIGINT', False,
        null,
        null, 'Up to when the clicks were then complete'
    ),
    (
        'loads', 'conversions_until_s', 'BIGINT', False,
        null,
        null, 'Up to when the conversions were then complete'
    ),
    (
        'loads', 'evidence', 'VARCHAR', False,
        null,
        null, 'Why the conversions were taken to reach that far'
    ),
    (
        'loads', 'added_clicks', 'BIGINT', False,
        null,
        null, 'How many added clicks it had'
    ),
    (
        'loads', 'restated_clicks', 'BIGINT', False,
        null,
        null, 'How many restated clicks it had'
    ),
    (
        'loads', 'withdrawn_clicks', 'BIGINT', False,
        null,
        null, 'How many withdrawn clicks it had'
    ),
    (
        'loads', 'added_orders', 'BIGINT', False,
        null,
        null, 'How many added orders it had'
    ),
    (
        'loads', 'restated_orders', 'BIGINT', False,
        null,
        null, 'How many restated orders it had'
    ),
    (
        'loads', 'withdrawn_orders', 'BIGINT', False,
        null,
        null, 'How many withdrawn orders it had'
    ),
    (
        'quarantine', 'source', 'VARCHAR', False,
        null,
        null, 'The input file'
    ),
    (
        'quarantine', 'line', 'BIGINT', False,
        1,
        null, 'The line in that file, from 1'
    ),
    (
        'quarantine', 'reason', 'VARCHAR', False,
        null,
        null, 'Why the row was rejected'
    ),
    (
        'quarantine', 'detail', 'VARCHAR', False,
        null,
        null, 'The field or value at fault'
    ),
    (
        'quarantine', 'text', 'VARCHAR', False,
        null,
        null, 'The row as it was read'
    ),
) as dictionary (view, name, type, nullable, lowest, highest, meaning);

