-- Rates and delays for each value of one raw column, the most conversions first.
{% from "queries/macros.sql" import optional_columns, figures with context %}
{% set keeps_hashes_as_numbers = true %}
with segmented as (
    select columns(lambda name: lower(name) = lower(segment)) as segment_value, delay_s, watched_s{{ optional_columns() }}

    from (
{% include "views/delays.sql" %}

    )
),
grouped as (
    select segment_value as value, {{ figures() }}
    from segmented
    group by segment_value
),
-- Spelling out a hash for each click would take longer than all the rest, so it is done here.
spelled as (
    select
        {% set hashes = spec.id_columns | selectattr("kind", "eq", "hash") | map(attribute="name") | list %}
        {% for column in dictionary.delays %}
        {{ "printf('%08x', try_cast(value as uinteger))" if column.name in hashes else "value" }} as {{ column.name | identifier }},
        {% endfor %}
        label
    from grouped as label
)
select *
from (
    select columns(lambda name: lower(name) = lower(segment)) as value, label.* exclude (value)
    from spelled
)
order by conversions desc, clicks desc, value
