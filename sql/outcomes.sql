-- What became of each click. A conversion later than W is no conversion, but keeps its logged time.
with delays as (
    select
        click_id,
        click_time_s,
        {% for action in spec.actions %}
        {{ (action ~ "_time_s") | identifier }} - click_time_s as {{ delay(action) }},
        {{ logged_time(action) }},
        {% endfor %}
    from numbered
),
within_window as (
    select * replace (
        if(conversion_delay_s <= $label_window_s, conversion_delay_s, null) as conversion_delay_s
    )
    from delays
)
select
    *,
    case
        when conversion_delay_s is not null then 1
        when click_time_s + $label_window_s <= $complete_until then 0
    end as label
from within_window
