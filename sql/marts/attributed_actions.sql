-- One row per order and other action, with the click that it goes to and its fate.
{% from "macros.sql" import preference with context %}
with moments as materialized (
    select
        join_key,
        click_time_s,
        click_time_s + coalesce(max(spread_s), 0) + $label_window_s as closes_s,
        min(input_row) as first_row,
        max(input_row) as last_row
    from click_fates
    semi join distinct_actions using (join_key)
    where fate = 'click'
    group by join_key, click_time_s
),
{% if spec.shape == "events" %}
after_click as materialized (
    select action.*, if(abs(action.time_s - last.click_time_s) <= $reach_s, last, null) as last_click
    from distinct_actions as action
    asof left join moments as last
        on action.join_key = last.join_key and action.logged_time_s >= last.click_time_s
    where action <> {{ refunded | literal }}
),
unmatched as materialized (
    from after_click where last_click is null
),
around as (
    select *, null as next_click from after_click where last_click is not null
    union all
    select action.*, if(abs(next.click_time_s - action.time_s) <= $label_window_s, next, null)
    from unmatched as action
    asof left join (from moments semi join unmatched using (join_key)) as next
        on action.join_key = next.join_key and action.logged_time_s < next.click_time_s
),
{% else %}
around as (
    -- The clicks of one id are out of each other's reach, so each join finds one at most.
    select
        action.*,
        if(last.join_key is null, null, last) as last_click,
        if(last.join_key is null and next.join_key is not null, next, null) as next_click
    from distinct_actions as action
    left join moments as last
        on action.join_key = last.join_key and action.logged_time_s >= last.click_time_s
        and action.time_s - last.click_time_s between -$label_window_s and $reach_s
    left join moments as next
        on action.join_key = next.join_key and action.logged_time_s < next.click_time_s
        and abs(next.click_time_s - action.time_s) <= $label_window_s
    where action <> {{ refunded | literal }}
),
{% endif %}
timed as (
    -- A vague time takes its latest reading, if only that follows a click.
    select
        * exclude (logged_time_s),
        last_click is null and next_click.click_time_s <= latest_time_s as is_later,
        if(is_later, latest_time_s, logged_time_s) as happened_s,
        coalesce(earliest_time_s, happened_s) as not_before_s,
        if(is_later, next_click, last_click) as latest_click
    from around
),
credited as (
    {% if spec.shape == "events" and spec.attribution == "first" %}
    -- The first click for which the action is within W. With none, the last keeps it as logged.
    select
        timed.*,
        if(first.click_time_s <= happened_s, first.first_row, latest_click.last_row) as click_row,
        if(first.click_time_s <= happened_s, first.click_time_s, latest_click.click_time_s) as click_time_s,
        if(first.click_time_s <= happened_s, first.closes_s, latest_click.closes_s) as closes_s
    from timed
    asof left join moments as first on timed.join_key = first.join_key and not_before_s <= first.closes_s
    {% else %}
    select *, latest_click.last_row as click_row, latest_click.click_time_s as click_time_s, latest_click.closes_s as closes_s
    from timed
    {% endif %}
)
{% if spec.user_alias %}
, through_account as (
    -- A click of the same account may suit better. That is known no earlier than the ties are.
    select own.* replace (
        coalesce(other.click_row, own.click_row) as click_row,
        coalesce(other.click_time_s, own.click_time_s) as click_time_s,
        coalesce(other.closes_s, own.closes_s) as closes_s,
        greatest(other.known_time_s, own.known_time_s) as known_time_s,
        greatest(other.load, own.load) as load
    )
    from credited as own
    left join tied_clicks as other
        on own.action = other.action and own.order_key = other.order_key and own.join_key = other.join_key
        and (
            own.click_row is null
            or {{ preference("other.click_time_s", "other.closes_s") }} > {{ preference("own.click_time_s", "own.closes_s") }}
        )
)
{% endif %}
select
    click_row,
    coalesce(click_time_s, time_s) as filed_s,
    action,
    case
        when status <> 'stands' then status
        when join_key = '' then 'no_id'
        when not_before_s <= closes_s then 'counted'
        when click_row is not null then 'late'
        when {{ spec.shape != "events" }} and next_click is not null then 'before_click'
        when {{ spec.shape == "clicks" }} then 'left_out'
        else 'no_click'
    end as fate,
    join_key,
    order_key,
    input_row,
    time_s,
    happened_s as logged_time_s,
    earliest_time_s,
    -- A date counts if any of its readings is within W, and its delay then ends with W.
    if(not_before_s <= closes_s, least(happened_s, click_time_s + $label_window_s), happened_s) as reveal_time_s,
    greatest(known_time_s, happened_s) as known_time_s,
    if(status = 'withdrawn', greatest(withdrawn_time_s, known_time_s, happened_s), null) as withdrawn_time_s,
    load,
    conversion_id,
    value,
    logged_value,
    reported_value,
    null::bigint as order_row,
    outcome_class,
    reports,
    lines,
    other_clicks
from {{ "through_account" if spec.user_alias else "credited" }}
