-- Each action once: of the reports that share a conversion id, the first.
select *
from actions
qualify repeat_key is null or 1 = row_number() over (
    partition by repeat_key order by known_time_s, precedence, input_row
)
