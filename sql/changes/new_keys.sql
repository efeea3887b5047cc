-- The keys of a table's rows that have not been read, with how many equal rows have been.
select row_key, coalesce(stored.copies, 0) as copies_read
from (select row_key, count(*) as copies from current_keys group by row_key) as current
left join (select row_key, count(*) as copies from compared_keys group by row_key) as stored using (row_key)
where current.copies > copies_read
order by row_key
