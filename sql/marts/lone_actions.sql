-- The actions that have one report and no refund, with the columns of `latest_actions`. Most are
-- such, and have no versions to rank or lines to add up.
select
    action,
    order_key,
    join_key,
    conversion_id,
    case when not is_kept then 'left_out' when replaced_s is null then 'stands' else 'withdrawn' end as status,
    input_row,
    time_s,
    logged_time_s,
    earliest_time_s,
    latest_time_s,
    known_time_s,
    if(is_kept, replaced_s, version_time_s) as withdrawn_time_s,
    load,
    updated_time_s,
    file_rank,
    value,
    null::double as logged_value,
    value as reported_value,
    outcome_class,
    1::bigint as reports,
    1::bigint as lines,
    0::bigint as other_clicks
from staged_actions
anti join compound_orders using (order_key)
