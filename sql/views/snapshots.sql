-- One row per click and revealing time that has come due.
{% for delta_s in spec.revealing_times_s %}
select
    click_id,
    {{ delta_s }}::bigint as delta_s,
    click_time_s + {{ delta_s }} as reveal_time_s,
    {% for action in spec.actions %}
    {{ flag(action, delta_s) }} as {{ action | identifier }},
    {% endfor %}
from {{ stored.snapshots }}
where {{ flag("conversion", delta_s) }} is not null
{{ "union all" if not loop.last }}
{% endfor %}
