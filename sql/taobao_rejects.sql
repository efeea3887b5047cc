-- The well-formed Taobao rows that cannot be right, each with its reason.
select line, 'outside_period' as reason, 'event at ' || event_time_s as detail
from parsed
where event_time_s < $valid_from_s or event_time_s >= $valid_until_s
