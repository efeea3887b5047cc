-- The stored reports whose standing a load changes: by moving the dataset's end or its start
-- past them, or by replacing their file.
{% from "macros.sql" import has_stand_in, is_replaced, join_inputs, join_key with context %}
with reports as (
    select
        {{ join_key() }} as join_key,
        null as conversion_id,
        click_time_s as time_s,
        click_time_s as due_s,
        _input as input,
        input_row
    from stored_clicks
    union all
    select join_key, conversion_id, time_s, greatest(logged_time_s, reported_time_s), input, input_row
    from stored_actions
)
select join_key, conversion_id, time_s
from reports
{{ join_inputs() }}
where (due_s <= $until_s) <> (due_s <= $earlier_until_s)
    or (time_s >= $valid_from_s and time_s < $earlier_start_s)
    or (coalesce(gone.replaced_in, file.replaced_in) >= $load and {{ is_replaced("time_s", has_stand_in("join_key", "conversion_id")) }})
