-- The touched keys. Where a key is one click's id, it is touched from that click on.
select join_key, least(from_s, stored.click_time_s) as from_s
from touched_keys
left join (
    select join_key, min(click_time_s) as click_time_s
    from staged_clicks
    where {{ spec.shape != "events" }} and stored_fate = 'click'
    group by join_key
) as stored using (join_key)
