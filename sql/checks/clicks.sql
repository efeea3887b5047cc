-- One part's clicks, with what their checks compare them to. Rows stream in stored order.
select
    click.*,
    outcome.* exclude (click_id),
    outcome.click_id as outcome_click_id,
    lag(click.click_id) over () as previous_click_id,
    lag(click_time_s, 1, $previous_time_s) over () as previous_time_s,
    click_time_s between $first_time_s and $last_time_s
        and ($first_time_s - $valid_from_s) // $day_s = $day as is_in_its_part,
    $complete_until as complete_until
from {{ stored.clicks }} as click
positional join {{ stored.outcomes }} as outcome
