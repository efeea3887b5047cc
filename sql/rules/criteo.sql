{# Criteo's Conversion Logs. #}

{% macro rejects() %}
-- The well-formed rows that cannot be right, each with its reason.
with judged as (
    select
        line,
        click_time_s,
        conversion_time_s,
        case
            when click_time_s < $valid_from_s or click_time_s >= $valid_until_s
                then 'outside_period'
            when conversion_time_s < click_time_s then 'conversion_before_click'
            when conversion_time_s >= $valid_until_s then 'outside_period'
        end as reason
    from parsed
)
select
    line,
    reason,
    concat_ws(', ', 'click at ' || click_time_s, 'conversion at ' || conversion_time_s) as detail
from judged
where reason is not null
{% endmacro %}
