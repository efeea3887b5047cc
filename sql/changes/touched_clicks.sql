-- The stored click reports of the touched keys, as far back as an action can reach.
{% from "macros.sql" import join_key with context %}
select click.*
from (select {{ join_key() }} as join_key, * from stored_clicks) as click
join touched_keys using (join_key)
where click_time_s >= from_s - $reach_s
