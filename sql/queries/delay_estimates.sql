-- The share of clicks converted by each delay, allowing for open clicks (Kaplan-Meier).
{% from "queries/life_table.sql" import life_table %}
with exits as (
    -- A click leaves the count when it converts, or when it has been watched for no longer.
    select conversion_delay_s::integer as delay_s, count(*) as events, count(*) as leaving
    from {{ stored.outcomes }}
    where conversion_delay_s is not null
    group by 1
    {% if open %}
    union all
    select ({{ complete_until }} - click_time_s)::integer, 0, count(*)
    from {{ open.clicks }} as click
    positional join {{ open.outcomes }} as outcome
    where label is null
    group by 1
    {% endif %}
),
estimated as (
{{ life_table("exits", all_clicks) | indent(4, first=true) -}}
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
order by delay_s
