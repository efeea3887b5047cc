-- One row per order and click key, with its lines added up, and likewise per other action.
{% from "macros.sql" import total with context %}
with lines as (
    -- An order of which nothing stands still shows what it was worth.
    select *, stands or not bool_or(stands) over (partition by action, order_key, join_key) as counts
    from order_lines
    where action <> {{ refunded | literal }}
)
select
    action,
    order_key,
    join_key,
    min(conversion_id) as conversion_id,
    case when bool_or(stands) then 'stands' when bool_or(was_kept) then 'withdrawn' else 'left_out' end as status,
    min(input_row) as input_row,
    min(time_s) as time_s,
    min(logged_time_s) filter (counts) as logged_time_s,
    min(earliest_time_s) filter (counts) as earliest_time_s,
    min(latest_time_s) as latest_time_s,
    min(known_time_s) as known_time_s,
    if(bool_or(stands), null, max(withdrawn_time_s)) as withdrawn_time_s,
    min(load) as load,
    max(updated_time_s) as updated_time_s,
    max(file_rank) as file_rank,
    {{ total("if(counts, value, null)") }} as value,
    null::double as logged_value,
    {{ total("reported_value") }} as reported_value,
    max(outcome_class) filter (counts) as outcome_class,
    sum(reports)::bigint as reports,
    count(*) filter (counts) as lines,
    greatest(max(clicks_named) - 1, 0) as other_clicks
from lines
group by action, order_key, join_key
