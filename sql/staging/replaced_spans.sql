-- The files that take the place of their earlier selves, and the time from which they do.
-- What such a file lacks was deleted, unless it has only dropped off the file's old end.
with seconds as (
    select
        *,
        sum(2 * repeated - reports) over (partition by input order by time_s desc) as lead_of_repeats,
        -- An export may reach back by the click's date or by updated_time, and not by the row's own.
        absent_click_s < min(repeated_click_s) over of_file
            or absent_updated_s < min(repeated_updated_s) over of_file as is_too_old
    from repeated_rows
    join (select distinct * exclude (earlier) from candidates) using (input)
    window of_file as (partition by input)
),
dense as (
    -- From here on it repeats most rows. Before it, it may have a stray old one.
    select input, arg_max(time_s, (lead_of_repeats, -time_s)) as dense_from_s from seconds group by input
),
files as (
    select
        input, first_s, head_s, has_moved_on, fewest_reports, dense_from_s,
        sum(reports) filter (time_s >= first_s) as shared_reports,
        sum(repeated) filter (time_s >= first_s) as shared_repeats,
        sum(reports - repeated) filter (time_s < dense_from_s) as absent_at_head,
        1 - sum(repeated) filter (time_s >= dense_from_s) / sum(reports) filter (time_s >= dense_from_s) as deleted_share,
        sum(reports) filter (time_s < dense_from_s) * deleted_share as deleted_at_head,
        max(time_s) filter (is_too_old) + 1 as young_from_s
    from seconds
    join dense using (input)
    group by input, first_s, head_s, has_moved_on, fewest_reports, dense_from_s
)
select
    input,
    case
        -- It lacks more at its head than deletions explain.
        when absent_at_head > deleted_at_head + 3 * sqrt(deleted_at_head) + 1
            then greatest(dense_from_s, young_from_s)
        when has_moved_on then greatest(first_s, young_from_s)
        when shared_repeats = shared_reports then first_s
        else head_s
    end as from_s
from files
where 2 * shared_repeats > shared_reports and shared_reports >= fewest_reports
order by input
