-- Stretches of whole hours with almost no clicks or no conversions, where there usually are some.
with seen as (
    select
        click_time_s // 3600 as click_hour,
        (click_time_s + conversion_delay_s) // 3600 as conversion_hour,
        count(*) as n
    from {{ stored.clicks }} as click
    positional join {{ stored.outcomes }} as outcome
    group by all
),
found as (
    select 'clicks' as what, click_hour as hour, sum(n) as n from seen group by all
    union all
    select 'conversions', conversion_hour, sum(n) from seen group by all
),
hours as (
    select what, hour, coalesce(n, 0) as n
    from range($first_s // 3600, $last_s // 3600 + 1) as every (hour)
    cross join (values ('clicks'), ('conversions')) as kinds (what)
    left join found using (what, hour)
),
judged as (
    select
        *,
        -- Nights are quiet, so an hour is compared with the same hour of the days around it.
        if(
            count(*) over same_hour >= 3, median(n) over same_hour, quantile_cont(n, 0.75) over nearby
        ) as usual
    from hours
    window
        same_hour as (partition by what, hour % 24 order by hour rows between 7 preceding and 7 following),
        nearby as (partition by what order by hour rows between 24 preceding and 24 following)
),
missing as (
    select *, hour - row_number() over (partition by what order by hour) as stretch
    from judged
    where usual >= $usual_rows and n * 100 < $usual_percent * usual
        and hour * 3600 >= $first_s and (hour + 1) * 3600 <= $last_s
)
select what, min(hour), count(*), sum(n), sum(usual)
from missing
group by what, stretch
order by min(hour), what
