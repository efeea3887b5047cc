-- The conversions that a label taken after each wait would miss.
select
    delay_s as wait_s,
    max(conversions) over () - conversions as conversions_missed,
    1 - share as share_missed,
    1 - estimated_share as estimated_share_missed
from delay_curve()
where delay_s in {{ waits_s }}
qualify max(conversions) over () > 0
order by wait_s
