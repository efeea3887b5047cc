-- The cumulative share of conversions, at delays evenly spaced on a log scale.
with points as (
    select round(pow({{ W }}, step / 100))::bigint as delay_s from range(101) as steps (step)
    union
    select unnest({{ [0] + waits_s }})
)
select
    points.delay_s,
    coalesce(conversions_so_far, 0) as conversions,
    coalesce(seen_share, 0) as share,
    coalesce(estimated_share, 0) as estimated_share
from points
asof left join delay_estimates() as estimates on points.delay_s >= estimates.delay_s
order by points.delay_s
