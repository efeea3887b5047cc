-- One row per click, in time order. The two tables hold the same clicks in the same order.
{% from "views/money.sql" import money, with_refunds with context %}
select
    click.click_id,
    click.click_time_s,
    if(click.click_time_s < {{ spec.stream_start_s }}, 'pretrain', 'stream') as split,
    outcome.label,
    {% for action in spec.actions %}
    outcome.{{ delay(action) }},
    {% endfor %}
    {% for feature in spec.features %}
    click.{{ feature.name | identifier }},
    {% endfor %}
{{ money() -}}
from {{ stored.clicks }} as click
positional join {{ stored.outcomes }} as outcome
{{ with_refunds() }}
