-- Rates and delays by the day of the click. Days with open clicks look faster than they are.
{% from "queries/macros.sql" import optional_columns, figures with context %}
{% if spec.has_dates %}
-- A zone's midnight is always on a quarter hour, and there are few of those to convert.
with days as (
    select quarter, timezone({{ spec.time_zone | literal }}, to_timestamp(quarter * 900))::date as day
    from range({{ spec.valid_from_s // 900 }}, {{ last_click_s // 900 + 1 }}) as quarters (quarter)
)
select days.day, {{ figures() }}
from (select click_time_s, delay_s, watched_s{{ optional_columns() }} from delays)
join days on quarter = click_time_s // 900
{% else %}
select click_time_s // 86400 as day, {{ figures() }}
from delays
{% endif %}
group by 1
order by 1
