-- The life table of each segment, from the rows of `frame`, which may repeat an age.
{% from "queries/life_table.sql" import life_table %}
with exits as (
    select segment, delay_s, sum(events::double) as events, sum(leaving::double) as leaving
    from frame
    group by segment, delay_s
)
select segment, delay_s, at_risk, event_share, mean_events
from (
{{ life_table("exits", "sum(leaving) over (partition by segment)", by="segment") }}
)
order by segment, delay_s
