-- For a conversion that has stood for `age_s`, the chance that it will still be withdrawn.
{% from "queries/life_table.sql" import life_table %}
with reported as (
    select
        coalesce(
            outcome.conversion_known_time_s, snapshot.click_time_s + outcome.conversion_delay_s
        ) as known_s,
        outcome.conversion_withdrawn_time_s as withdrawn_s
    from {{ stored.outcomes }} as outcome
    positional join {{ stored.snapshots }} as snapshot
    where outcome.conversion_delay_s is not null or outcome.conversion_withdrawn_time_s is not null
),
exits as (
    select
        greatest(coalesce(withdrawn_s, $end_s) - known_s, 0) as delay_s,
        count(withdrawn_s) as events,
        count(*) as leaving
    from reported
    -- An older history may hold only each order's final state, and so show no withdrawal.
    where known_s >= (select min(known_s) from reported where withdrawn_s is not null)
    group by delay_s
),
curve as (
{{ life_table("exits", "(select sum(leaving) from exits)") }}
),
steps as (
    select delay_s, event_share from curve
    union all
    select -1, 0
),
chances as (
    select
        greatest(delay_s, 0) as age_s,
        (max(event_share) over () - event_share) / greatest(1 - event_share, 1e-9) as chance,
        -- The first and the last step stay as they are, and those between are thinned out.
        ceil(percent_rank() over (order by delay_s) * {{ most_ages - 1 }}) as bucket
    from steps
)
select max(age_s) as age_s, min(chance) as chance from chances group by bucket order by bucket
