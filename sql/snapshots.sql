-- Whether each action had happened by each revealing time; null where that time is still to come.
select
    click_id,
    click_time_s,
    {% for delta_s in spec.revealing_times_s %}
    {% for action in spec.actions %}
    case when click_time_s + {{ delta_s }} <= $complete_until then
        coalesce({{ delay(action) }} <= {{ delta_s }}, false)
    end as {{ flag(action, delta_s) }},
    {% endfor %}
    {% endfor %}
from outcomes
