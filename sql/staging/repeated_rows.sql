-- For each file that was written again: the standing reports of its earlier selves from its own
-- first time on, and how many of them it repeats.
{% from "macros.sql" import is_replaced with context %}
with reports as (
    -- A time without seconds says too little alone.
    select input, time_s, hash(key, if(time_s % 60 = 0, content, null)) as key, {{ is_replaced("time_s") }} as is_replaced
    from fingerprints
    join inputs as file using (input)
),
counted as (
    select input, time_s, key, count(*) as reports from reports where not is_replaced group by all
)
select
    candidate.input,
    sum(earlier.reports)::bigint as reports,
    sum(least(earlier.reports, coalesce(later.reports, 0)))::bigint as repeated
from candidates as candidate
join counted as earlier on earlier.input = candidate.earlier and earlier.time_s >= candidate.from_s
left join counted as later
    on later.input = candidate.input and later.time_s = earlier.time_s and later.key = earlier.key
group by all
