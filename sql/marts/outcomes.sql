-- What became of each click. A conversion later than W is no conversion, but keeps its logged time.
with delays as (
    select
        click_id,
        click_time_s,
        {% for action in spec.actions %}
        {{ time(action) }} - click_time_s as {{ delay(action) }},
        {{ logged_time(action) }},
        {% endfor %}
        {{ "outcome_class" if spec.classes else "1" }} as outcome_class
    from timed_clicks
),
within_window as (
    select * replace (
        {% for action in spec.windowed_actions %}
        if({{ delay(action) }} <= $label_window_s, {{ delay(action) }}, null) as {{ delay(action) }},
        {% endfor %}
    )
    from delays
)
select
    *,
    case
        when conversion_delay_s is not null then outcome_class
        when click_time_s + $label_window_s <= $complete_until then 0
    end as label
from within_window
