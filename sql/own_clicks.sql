-- The clicks among a user's rows. An action in the click's own row stays there, unless repeats
-- have to be removed first.
{% import "own_macros.sql" as own with context %}
select
    {{ "event_time_s" if spec.shape == "events" else "click_time_s" }} as click_time_s,
    input_row,
    {% for name in spec.click_inputs %}
    {{ own.column(name) }} as {{ name | identifier }},
    {% endfor %}
    {% if spec.click_key %}
    {{ own.join_key() }} as join_key,
    {% else %}
    {% for action in spec.actions %}
    {{ own.known(time(action), action == "conversion") }} as {{ time(action) }},
    staged.{{ time(action) }} as {{ logged_time(action) }},
    {% endfor %}
    {{ own.outcome_class() }} as outcome_class,
    {% endif %}
from staged
{% if spec.shape == "events" %}
where {{ own.meaning() }} = 'click'
{% endif %}
