-- One row per click that has any action: the first of each kind, and what its orders are worth.
{% from "macros.sql" import total with context %}
with due as (
    select
        *,
        fate in ('counted', 'late') as stands,
        action = 'conversion' and fate = 'counted' as counts,
        action = 'conversion' and fate = 'withdrawn' and reveal_time_s - filed_s <= $label_window_s as counted_once,
        (reveal_time_s, logged_time_s, input_row) as place
    from actions
    where click_id is not null and reveal_time_s <= $until_s
)
select
    click_id,
    {% for action in spec.actions %}
    min(reveal_time_s) filter (stands and action = {{ action | literal }}) as {{ time(action) }},
    arg_min(logged_time_s, place) filter (stands and action = {{ action | literal }}) as {{ logged_time(action) }},
    {% if action != "conversion" %}
    nullif(
        min(known_time_s) filter (fate = 'counted' and action = {{ action | literal }}), {{ time(action) }}
    ) as {{ known_time(action) }},
    {% endif %}
    {% endfor %}
    arg_min(outcome_class, place) filter (counts) as outcome_class,
    {{ total("if(counts, value, null)") }} as conversion_value,
    nullif(
        coalesce(min(known_time_s) filter (counts), min(known_time_s) filter (counted_once)),
        min(reveal_time_s) filter (counts)
    ) as conversion_known_time_s,
    min(greatest(earliest_time_s - filed_s, 0)) filter (counts and earliest_time_s is not null)
        as conversion_shortest_delay_s,
    min(load) filter (counts or counted_once) as conversion_load,
    if(bool_or(counts), null, max(withdrawn_time_s) filter (counted_once)) as conversion_withdrawn_time_s,
    if(bool_or(counts), null, min(reveal_time_s - filed_s) filter (counted_once)) as withdrawn_delay_s,
    if(bool_or(counts), null, {{ total("if(counted_once, value, null)") }}) as withdrawn_value
from due
group by click_id
