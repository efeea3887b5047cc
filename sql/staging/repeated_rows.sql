-- For each file that was written again, and each second: the standing reports of its earlier
-- selves, and how many of them it repeats.
{% from "macros.sql" import is_replaced, join_inputs with context %}
with reports as (
    -- A time without seconds says too little alone.
    select input, time_s, hash(key, if(time_s % 60 = 0, content, null)) as key, updated_time_s, click_s
    from fingerprints
    {{ join_inputs() }}
    left join click_times using (click)
    where not is_forgotten and not {{ is_replaced("time_s", "false") }}
),
counted as (
    select input, time_s, key, count(*) as reports, max(updated_time_s) as updated_s, min(click_s) as click_s
    from reports
    group by all
)
select
    candidate.input,
    earlier.time_s,
    sum(earlier.reports)::bigint as reports,
    sum(least(earlier.reports, coalesce(later.reports, 0)))::bigint as repeated,
    min(earlier.updated_s) filter (later.updated_s = earlier.updated_s) as repeated_updated_s,
    min(earlier.updated_s) filter (later.input is null) as absent_updated_s,
    min(earlier.click_s) filter (later.input is not null) as repeated_click_s,
    min(earlier.click_s) filter (later.input is null) as absent_click_s
from candidates as candidate
join counted as earlier on earlier.input = candidate.earlier and earlier.time_s >= candidate.head_s
left join counted as later
    on later.input = candidate.input and later.time_s = earlier.time_s and later.key = earlier.key
group by all
