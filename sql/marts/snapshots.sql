-- Whether each action had happened by each revealing time; null where that time is still to come.
-- Where even the last click's has come, the planner drops the condition.
select
    click_id,
    click_time_s,
    {% for delta_s in spec.revealing_times_s %}
    {% for action in spec.actions %}
    case when $last_s + {{ delta_s }} <= $complete_until or click_time_s <= $complete_until - {{ delta_s }} then
        coalesce({{ delay(action) }}, $label_window_s + 1) <= {{ delta_s }}
    end as {{ flag(action, delta_s) }},
    {% endfor %}
    {% endfor %}
from outcomes
