-- The click reports that do not simply stay where they are, or enter as a new click.
select click_time_s, input_row, click_id, fate, stored_fate
from click_fates
where fate <> coalesce(stored_fate, 'click') or (stored_fate is null and click_id is not null)
