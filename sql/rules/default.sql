{# The rules of every log. A spec's own file of rules replaces those that it defines. #}

{% macro rejects() %}
-- The well-formed rows that cannot be right, each with its reason.
{% set actions = spec.actions if spec.shape == "clicks" else [] %}
with judged as (
    select
        line,
        case
            when false then null::struct(action varchar, early_s bigint)
            {% for action in actions %}
            when {{ time(action) }} < click_time_s
                then {action: {{ action | literal }}, early_s: click_time_s - {{ time(action) }}}
            {% endfor %}
        end as fault
    from parsed
)
select
    line,
    fault.action || '_before_click' as reason,
    fault.early_s || ' s before the click; are both times in one zone?' as detail
from judged
where fault is not null
{% endmacro %}

{# The `when` branches that name what a repair did to a conversion, for `repair_effect`. #}
{% macro effects() %}{% endmacro %}
