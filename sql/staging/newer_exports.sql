-- The pairs of files of which the later repeats the earlier's clicks.
with pairs as (
    select
        file,
        earlier,
        sum(clicks) as clicks,
        bool_or(has_seconds) as has_seconds,
        min(minute) as first_minute,
        max(minute) as last_minute
    from repeated_minutes
    where earlier is not null
    group by all
),
spans as (
    -- A few clicks, or coarse times, are weak evidence. They are judged over all the shared time.
    select
        pairs.*,
        clicks >= 3 and has_seconds as is_strong,
        if(is_strong, first_minute, least(first_minute, files.span_s[1] // 60)) as from_minute,
        if(is_strong, last_minute, greatest(last_minute, files.span_s[2] // 60)) as to_minute
    from pairs
    join files on pairs.earlier = files.file
    left join files as later on pairs.file = later.file
    -- A log that was cut between two equal clicks repeats nothing.
    where {{ spec.shape == "events" }} or is_strong or not coalesce(
        (files.span_s[1] < later.span_s[1] and later.span_s[1] = files.span_s[2] and files.span_s[2] < later.span_s[2])
        or (later.span_s[1] < files.span_s[1] and files.span_s[1] = later.span_s[2] and later.span_s[2] < files.span_s[2]),
        false
    )
),
judged as (
    select spans.file, spans.earlier, spans.clicks, spans.has_seconds, coalesce(sum(other.clicks), 0) as other_clicks
    from spans
    left join (from repeated_minutes where earlier is null) as other
        on spans.file = other.file and other.minute between from_minute and to_minute
    group by all
)
select file, earlier
from judged
qualify if(clicks >= 3, clicks >= other_clicks, has_seconds and other_clicks = 0)
    -- Users, items and seconds do not agree by chance twice.
    or {{ spec.shape == "events" }} and has_seconds and sum(clicks) over (partition by file) >= 2
union all
select file, $unknown_file
from repeated_minutes
where clicks_of_unknown_files is not null
group by file
having 2 * sum(clicks_of_unknown_files) > sum(clicks) and max(minute) > min(minute)
