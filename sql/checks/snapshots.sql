-- One part's snapshots, beside the clicks and delays that they must agree with.
select
    snapshot.*,
    outcome.* exclude (click_id),
    click.click_id as stored_click_id,
    click.click_time_s as stored_click_time_s,
    $complete_until as complete_until
from {{ stored.snapshots }} as snapshot
positional join {{ stored.outcomes }} as outcome
positional join {{ stored.clicks }} as click
