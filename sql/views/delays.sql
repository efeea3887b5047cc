-- One row per click: its conversion delay, and the raw ids to group by.
{% from "views/money.sql" import money, with_refunds with context %}
select
    click.click_id,
    click.click_time_s,
    outcome.conversion_delay_s as delay_s,
    outcome.conversion_logged_time_s - click.click_time_s as raw_delay_s,
    greatest({{ complete_until }} - click.click_time_s, 0) as watched_s,
    {% if spec.has_lost %}
    if(outcome.conversion_delay_s is null, outcome.lost_delay_s, null) as lost_delay_s,
    {% endif %}
    {% for column in spec.id_columns %}
    {% set name = column.name | identifier %}
    {% if column.kind == "hash" and keeps_hashes_as_numbers is undefined %}
    printf('%08x', click.{{ name }}) as {{ name }},
    {% else %}
    click.{{ name }},
    {% endif %}
    {% endfor %}
{{ money() -}}
from {{ stored.clicks }} as click
positional join {{ stored.outcomes }} as outcome
{{ with_refunds() }}
