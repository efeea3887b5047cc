-- The input rows that become neither a click nor one of its actions, by the rule that took them.
select
    sum(input_rows - events) as "repeat",
    sum(if(is_active, 0, events)) as inactive_user,
    sum(if(is_active and click_time_s is null, events, 0)) as action_without_click
from merged
