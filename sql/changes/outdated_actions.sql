-- The derived actions that a load derives again.
select action.*
from derived_actions as action
join touched using (join_key)
where time_s >= from_s
