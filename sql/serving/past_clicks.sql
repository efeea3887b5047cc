-- The stored clicks of the users in `asked`, with the times of their actions.
select
    {% for name in spec.ids %}
    click.{{ name | identifier }},
    {% endfor %}
    click.click_time_s,
    {% for action in spec.actions %}
    click.click_time_s + outcome.{{ delay(action) }} as {{ time(action) }},
    {% endfor %}
from {{ stored.clicks }} as click
positional join {{ stored.outcomes }} as outcome
where click.{{ spec.events_of | identifier }} in (select {{ spec.events_of | identifier }} from asked)
