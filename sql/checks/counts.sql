-- The counts, beside their sums and the same totals recounted from the delays.
with recounted as (
    select
        count(*) as recounted_clicks,
        count(conversion_delay_s) as recounted_conversions,
        {% for action in spec.actions %}
        {% for delta_s in spec.revealing_times_s %}
        count(if({{ delay(action) }} <= {{ delta_s }}, 1, null)) as {{ flag(action, delta_s) }},
        {% endfor %}
        {% endfor %}
    from {{ stored.clicks }} as click
    positional join {{ stored.outcomes }} as outcome
    where click_time_s < $stream_start_s and click_time_s + $label_window_s <= $complete_until
)
select
    cell.*,
    sum(n) over (partition by action, delta_s) as n_over_a_and_y,
    sum(n) over (partition by action, delta_s, y > 0) as n_over_a,
    sum(n) over (partition by action, delta_s, a > 0) as n_over_y,
    recounted_clicks,
    recounted_conversions,
    case
        {% for action in spec.actions %}
        {% for delta_s in spec.revealing_times_s %}
        when action = {{ action | literal }} and delta_s = {{ delta_s }} then {{ flag(action, delta_s) }}
        {% endfor %}
        {% endfor %}
    end as recounted_actions
from {{ stored.counts }} as cell, recounted
