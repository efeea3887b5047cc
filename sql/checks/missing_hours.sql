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
    select
        what,
        hour,
        coalesce(n, 0) as n,
        avg(coalesce(n, 0)) over (partition by what, hour // 24) as of_day,
        hour * 3600 >= $first_s and (hour + 1) * 3600 <= last_s as is_whole
    from range($first_s // 3600, $last_s // 3600 + 1) as every (hour)
    cross join (values ('clicks', $last_s), ('conversions', least($last_s, $complete_until))) as kinds (what, last_s)
    left join found using (what, hour)
    where hour * 3600 <= last_s
),
live_hours as (
    -- A gap must not set its own standard, so days without rows have no say.
    from hours
    qualify of_day * 100 > $usual_percent * quantile_cont(of_day, 0.75) filter (of_day > 0) over (partition by what)
),
standards as (
    select
        what,
        hour,
        -- Nights are quiet, so an hour is compared with the same hour of the days around it.
        case
            when count(*) over same_hour < 3 then quantile_cont(n, 0.75) over nearby
            when median(n) over same_hour >= $usual_rows then median(n) over same_hour
            else least(avg(n) over same_hour, median(n) over same_hour + 1)
        end as usual
    from live_hours
    window
        same_hour as (partition by what, hour % 24 order by hour rows between 7 preceding and 7 following),
        nearby as (partition by what order by hour rows between 24 preceding and 24 following)
),
judged as (
    select
        what,
        hour,
        n,
        if(
            count(*) over same_weekday >= 3 and max(n) over same_weekday = 0,
            0,
            coalesce(last_value(usual ignore nulls) over (partition by what, hour % 24 order by hour), 0)
        ) as usual
    from hours
    left join standards using (what, hour)
    where is_whole
    window same_weekday as (partition by what, hour % 168)
),
missing as (
    select *, hour - row_number() over (partition by what order by hour) as stretch
    from judged
    where n = 0 or n * 100 < $usual_percent * usual
)
select what, min(hour) as first_hour, count(*) as hours, sum(n) as found, sum(usual) as usual
from missing
group by what, stretch
having sum(missing.usual) >= $usual_rows
order by first_hour, what
