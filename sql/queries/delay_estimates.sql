-- The share of clicks converted by each delay, allowing for open clicks (Kaplan-Meier).
with leaving as (
    -- A click leaves the count when it converts, or when it has been watched for no longer.
    select
        coalesce(delay_s, least(watched_s, {{ W }})) as delay_s,
        count(*) as clicks,
        count(delay_s) as conversions
    from delays
    group by 1
),
at_risk as (
    select
        delay_s,
        conversions,
        (sum(clicks) over (order by delay_s desc rows unbounded preceding))::bigint as clicks_watched
    from leaving
    qualify conversions > 0
),
estimated as (
    select
        *,
        (sum(conversions) over so_far)::bigint as conversions_so_far,
        1 - product(1 - conversions / clicks_watched) over so_far as estimated_rate
    from at_risk
    window so_far as (order by delay_s rows unbounded preceding)
)
select
    *,
    conversions_so_far / max(conversions_so_far) over () as seen_share,
    estimated_rate / max(estimated_rate) over () as estimated_share
from estimated
order by delay_s
