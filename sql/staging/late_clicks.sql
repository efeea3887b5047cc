-- Appended clicks from a time that the dataset has already closed. Its ids and reveals stand.
select
    line,
    'late_click' as reason,
    ($closed_until_s - click_time_s) || ' s before the end of the stored log' as detail
from clicks
where click_time_s <= $closed_until_s
