-- The share of clicks converted by each delay, allowing for open clicks (Kaplan-Meier).
{% from "queries/life_table.sql" import life_table %}
with exits as (
    -- A click leaves the count when it converts, or when it has been watched for no longer.
    {% if spec.has_lost %}
    -- A loss is a competing event, after which a lead has no chance left (Aalen-Johansen).
    select
        coalesce(conversion_delay_s, lost_delay_s)::integer as delay_s,
        count(*) as events,
        count(*) as leaving,
        count(conversion_delay_s) as conversions
    from {{ stored.outcomes }}
    where conversion_delay_s is not null or lost_delay_s is not null
    {% else %}
    select conversion_delay_s::integer as delay_s, count(*) as events, count(*) as leaving
    from {{ stored.outcomes }}
    where conversion_delay_s is not null
    {% endif %}
    group by 1
    {% if open %}
    union all
    select ({{ complete_until }} - click_time_s)::integer, 0, count(*){{ ", 0" if spec.has_lost }}
    from {{ open.clicks }} as click
    positional join {{ open.outcomes }} as outcome
    where label is null{{ " and lost_delay_s is null" if spec.has_lost }}
    group by 1
    {% endif %}
),
{% if spec.has_lost %}
closed as (
{{ life_table("exits", all_clicks) | indent(4, first=true) -}}
),
steps as (
    select *, event_share - lag(event_share, 1, 0) over (order by delay_s) as step from closed
),
estimated as (
    select
        delay_s,
        conversions as events,
        at_risk,
        sum(conversions) over (order by delay_s) as events_so_far,
        sum(step * conversions / steps.events) over (order by delay_s) as event_share
    from steps
    where conversions > 0
)
{% else %}
estimated as (
{{ life_table("exits", all_clicks) | indent(4, first=true) -}}
)
{% endif %}
select
    delay_s::bigint as delay_s,
    events as conversions,
    at_risk::bigint as clicks_watched,
    events_so_far::bigint as conversions_so_far,
    event_share as estimated_rate,
    conversions_so_far / max(conversions_so_far) over () as seen_share,
    estimated_rate / max(estimated_rate) over () as estimated_share
from estimated
order by delay_s
