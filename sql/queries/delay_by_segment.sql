-- Rates and delays for each value of one raw column, the most conversions first.
{% from "queries/macros.sql" import figures with context %}
with segmented as (
    select columns(lambda name: lower(name) = lower(segment)) as value, delay_s, watched_s
    from delays
)
select value, {{ figures() }}
from segmented
group by value
order by conversions desc, clicks desc, value
