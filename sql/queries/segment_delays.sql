-- Each segment's figures, and its share of clicks converted by each delay, allowing for open clicks.
{% from "queries/life_table.sql" import life_table %}
{% from "queries/macros.sql" import optional_columns, figures with context %}
with segmented as (
    select
        row({% for name in by %}{{ name | identifier }}, {% endfor %}0) as segment,
        delay_s,
        watched_s{{ optional_columns() }},
        -- A loss is a competing event, after which a lead has no chance left (Aalen-Johansen).
        coalesce(delay_s{{ ", lost_delay_s" if spec.has_lost }}) as event_s,
        coalesce(event_s, least(watched_s, {{ W }})) as exit_s
    from delays
),
exits as (
    select
        segment,
        exit_s as delay_s,
        count(event_s) as events,
        count(*) as leaving,
        count(segmented.delay_s) as conversions
    from segmented
    group by segment, exit_s
),
life as (
{{ life_table("exits", "sum(leaving) over (partition by segment)", by="segment") | indent(4, first=true) -}}
),
steps as (
    select *, event_share - lag(event_share, 1, 0) over (partition by segment order by delay_s) as step
    from life
),
rates as (
    select
        segment,
        delay_s,
        sum(step * conversions / events) over (partition by segment order by delay_s) as estimated_rate
    from steps
    where conversions > 0
),
estimates as (
    select
        segment,
        max(estimated_rate) as estimated_rate,
        min(delay_s) filter (share >= 0.5 - 1e-9) as estimated_median_delay_s,
        min(delay_s) filter (share >= 0.9 - 1e-9) as estimated_p90_delay_s,
        list({'delay_s': delay_s, 'estimated_rate': estimated_rate} order by delay_s) as curve
    from (select *, estimated_rate / max(estimated_rate) over (partition by segment) as share from rates)
    group by segment
),
counted as (
    select segment, {{ figures() }}
        least(greatest(max(watched_s), max(exit_s)), {{ W }}) as longest_s
    from segmented
    group by segment
)
select
    {% for name in by %}
    segment[{{ loop.index }}] as by_{{ loop.index }},
    {% endfor %}
    counted.* exclude (segment, longest_s),
    longest_s as watched_s,
    coalesce(estimated_rate, 0) as estimated_rate,
    estimated_median_delay_s,
    estimated_p90_delay_s,
    curve
from counted
left join estimates using (segment)
order by conversions desc, clicks desc, segment
