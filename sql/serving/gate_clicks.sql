-- The clicks of one period, each with its latest reveal. Columns go by number, not by a user's name.
with watched as (
    select
        {% for column in spec.id_columns %}
        {% if column.kind == "hash" %}
        printf('%08x', click.{{ column.name | identifier }}) as id_{{ loop.index0 }},
        {% else %}
        click.{{ column.name | identifier }}::varchar as id_{{ loop.index0 }},
        {% endif %}
        {% endfor %}
        {% for feature in spec.features %}
        click.{{ feature.name | identifier }} as bin_{{ loop.index0 }},
        {% endfor %}
        {% for column in raw_inputs %}
        click.{{ column.name | identifier }}{{ "::bigint" if column.kind in ("id", "integer", "hash") }} as raw_{{ loop.index0 }},
        {% endfor %}
        click.click_id,
        click.click_time_s,
        outcome.conversion_delay_s as delay_s,
        {{ "coalesce(outcome.conversion_shortest_delay_s, -1)" if has_reports else -1 }} as shortest_s,
        case
            {% for delta_s in spec.revealing_times_s | reverse %}
            when click.click_time_s + {{ delta_s }} <= $until_s then {{ delta_s }}::bigint
            {% endfor %}
        end as delta_s
    from {{ stored.clicks }} as click
    positional join {{ stored.outcomes }} as outcome
    where click.click_time_s between $from_s and $to_s and click.click_id % $every = 0
)
from watched
