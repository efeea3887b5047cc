-- Aggregates of one table, in one pass over its rows.
with checked as (
{{ rows }}
)
select
    count(*),
    {% for aggregate in aggregates %}
    {{ aggregate }},
    {% endfor %}
from checked
