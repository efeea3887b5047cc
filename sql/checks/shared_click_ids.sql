-- The click ids with the most different times.
select join_key, count(distinct click_time_s) as times
from click_fates
semi join (from click_fates where fate = 'repeat') using (join_key)
group by join_key
order by times desc, join_key
limit 5
