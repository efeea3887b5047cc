-- The attributed actions that take the place of the outdated ones. The others were only context.
select action.*
from attributed_actions as action
left join touched using (join_key)
where $touches_all = 1 or time_s >= from_s
