-- Where a table begins in the look-back, and how many rows it had and has of the time that was read.
-- A few strays, such as a late or a restored row, may lie before the time up to which retention has
-- dropped the others. They do not move `bulk_from_s`.
with both_versions as (
    select time_s, 1 as stored, (not is_dropped)::int as standing, 0 as present
    from stored_keys
    where first_input = $first_input
    union all
    select time_s, 0, 0, 1 from current_keys
),
seconds as (
    select
        time_s,
        sum(stored) as stored,
        sum(standing) as standing,
        sum(present) as present,
        sum(sum(2 * present - stored)) over (order by time_s desc) as lead_of_present
    from both_versions
    where time_s >= $since_s
    group by time_s
),
ends as (
    select
        min(time_s) filter (present > 0) as first_s,
        max(time_s) filter (stored > 0) as last_s,
        -- From here on it has most rows.
        if(max(lead_of_present) > 0, arg_max(time_s, (lead_of_present, -time_s)), max(time_s) + 1) as dense_from_s
    from seconds
),
bulk as (
    select
        first_s,
        last_s,
        if(10 * sum(present) <= sum(stored), dense_from_s, first_s) as bulk_from_s
    from ends
    left join seconds on time_s >= first_s and time_s < dense_from_s
    group by first_s, last_s, dense_from_s
)
select
    first_s,
    bulk_from_s,
    coalesce(sum(standing), 0)::bigint as standing,
    coalesce(sum(standing) filter (time_s >= bulk_from_s), 0)::bigint as standing_in_bulk,
    coalesce(sum(present), 0)::bigint as present
from bulk
left join seconds on time_s <= last_s
group by first_s, bulk_from_s
