-- Every check of one table, in one pass over its rows.
with checked as (
{{ rows }}
)
select
    count(*),
    {% for check in checks %}
    {{ check.measure }},
    {% endfor %}
from checked
