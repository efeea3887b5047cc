-- One row per click key that a load touches, with the time from which it is derived again.
-- An order's reports may name several keys, and all are touched from its earliest.
with of_orders as (
    select join_key, conversion_id, time_s from changed_reports where conversion_id is not null
    union all
    select join_key, conversion_id, time_s from stored_actions semi join changed_reports using (conversion_id)
),
touches as (
    select join_key, min(time_s) over (partition by conversion_id) as time_s from of_orders
    union all
    select join_key, time_s from changed_reports
)
select join_key, min(time_s) - $margin_s as from_s
from touches
group by join_key
