-- The rows that were read of a table and lie in the look-back, and whether it now lacks each.
-- Equal rows have one key, so their copies are counted.
with stored as (
    select *, row_number() over (partition by row_key order by is_dropped, line) as copy
    from stored_keys
    where first_input = $first_input
        and (time_s is null or time_s >= $since_s or time_s in (select time_s from updated_times))
),
copies as (
    select row_key, count(*) as copies from current_keys group by row_key
),
seconds as (
    select time_s, count(*) as present from current_keys group by time_s
),
compared as (
    select
        line,
        row_key,
        time_s,
        is_dropped,
        copy > coalesce(copies, 0) as is_missing,
        -- It lies after a stray and before the table's bulk, and no new version is in its place.
        is_missing
            and count(*) over (partition by time_s) > coalesce(present, 0)
            and exists (from old_end where time_s >= first_s and time_s < bulk_from_s) as is_among_strays
    from stored
    left join copies using (row_key)
    left join seconds using (time_s)
)
-- What has dropped off the old end is left alone, unless such rows are back: then the table was
-- being filled anew.
select *, not is_dropped or exists (from compared where is_dropped and not is_missing) as is_judged
from compared
order by line
