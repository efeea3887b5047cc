-- The share of clicks converted by each delay, allowing for open clicks (Kaplan-Meier).
with leaving as (
    -- A click leaves the count when it converts, or when it has been watched for no longer.
    select conversion_delay_s::integer as delay_s, count(*) as clicks, count(*) as conversions
    from {{ stored.outcomes }}
    where conversion_delay_s is not null
    group by 1
    {% if open %}
    union all
    select ({{ complete_until }} - click_time_s)::integer, count(*), 0
    from {{ open.clicks }} as click
    positional join {{ open.outcomes }} as outcome
    where label is null
    group by 1
    {% endif %}
),
at_risk as (
    -- Windows without an order of their own stream over sorted rows, which is twice as fast.
    select
        delay_s::bigint as delay_s,
        conversions,
        ({{ all_clicks }} + clicks - sum(clicks) over so_far)::bigint as clicks_watched,
        (sum(conversions) over so_far)::bigint as conversions_so_far
    from (from leaving order by delay_s, conversions desc)
    window so_far as (rows unbounded preceding)
),
estimated as (
    select *, 1 - product(1 - conversions / clicks_watched) over (rows unbounded preceding) as estimated_rate
    from at_risk
    where conversions > 0
)
select
    *,
    conversions_so_far / max(conversions_so_far) over () as seen_share,
    estimated_rate / max(estimated_rate) over () as estimated_share
from estimated
order by delay_s
