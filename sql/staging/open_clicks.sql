-- One part's clicks that were still within W when the stored log ended, keyed as new ones are.
select
    concat_ws(chr(31){% for name in spec.click_key %}, click.{{ name | identifier }}{% endfor %}) as join_key,
    click.click_time_s,
    click.click_id - $id_offset as input_row,
    {% for action in spec.actions %}
    outcome.{{ logged_time(action) }},
    {% endfor %}
from {{ stored.clicks }} as click
positional join {{ stored.outcomes }} as outcome
where click.click_time_s + $label_window_s > $closed_until_s
