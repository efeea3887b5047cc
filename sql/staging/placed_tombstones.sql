-- One row per tombstone, with the times of its record as the rows before it had them.
with pairs as (
    select
        tombstone.input_row,
        tombstone.updated_time_s as own_updated_s,
        report.time_s,
        report.reported_time_s,
        report.updated_time_s,
        (report.file_rank, report.input_row) < (tombstone.file_rank, tombstone.input_row) as is_before
    from (from tombstones join inputs using (input)) as tombstone
    left join (from records join inputs using (input)) as report using (record)
)
select
    input_row,
    -- Without a record it waits at the log's end, for rows that come late.
    coalesce(max(time_s) filter (is_before), max(time_s), $end_s) as time_s,
    coalesce(max(reported_time_s) filter (is_before), max(reported_time_s)) as reported_time_s,
    case
        when min(own_updated_s) is not null then min(own_updated_s)
        when bool_or(is_before) then max(updated_time_s) filter (is_before)
        -- Nothing is deleted before it exists, so these rows are not in the order of time.
        when count(time_s) > 0 then coalesce(max(updated_time_s), 0) + 1
    end as updated_time_s
from pairs
group by input_row
