-- What each action tells of the label at each revealing time, among clicks watched for all of W.
{% macro entropy(ones, clicks) -%}
(coalesce(-{{ ones }} * ln(nullif({{ ones }}, 0) / {{ clicks }}), 0)
    + coalesce(-({{ clicks }} - {{ ones }}) * ln(nullif({{ clicks }} - {{ ones }}, 0) / {{ clicks }}), 0))
{%- endmacro %}
with patterns as materialized (
    -- For each action, the revealing time at which it first showed.
    select
        {% for action in spec.actions %}
        case
            {% for delta_s in spec.revealing_times_s %}
            when {{ delay(action) }} <= {{ delta_s }} then {{ delta_s }}
            {% endfor %}
            else {{ W + 1 }}
        end as shown_{{ loop.index0 }},
        {% endfor %}
        count(*) as n
    from clicks
    where click_time_s + {{ W }} <= {{ complete_until }}
    group by all
),
cases as (
    select action, delta_s, shown <= delta_s as seen, shown_0 <= {{ W }} as converts, shown_0 > delta_s as waits, n
    from (
        {% for action in spec.actions %}
        select {{ action | literal }} as action, shown_{{ loop.index0 }} as shown, shown_0, n from patterns
        {{ "union all" if not loop.last }}
        {% endfor %}
    ), unnest({{ spec.revealing_times_s }}) as reveals (delta_s)
),
totals as (
    select
        action,
        delta_s::bigint as delta_s,
        sum(n) as clicks,
        sum(if(converts, n, 0)) as conversions,
        sum(if(seen, n, 0))::bigint as seen_clicks,
        sum(if(seen and converts, n, 0)) as seen_conversions,
        sum(if(waits and seen, n, 0))::bigint as waiting_clicks,
        sum(if(converts, n, 0)) filter (waits and seen) / sum(n) filter (waits and seen) as later_rate_if_seen,
        sum(if(converts, n, 0)) filter (waits and not seen) / sum(n) filter (waits and not seen) as later_rate_if_not
    from cases
    group by all
)
select
    action,
    delta_s,
    seen_clicks,
    1 - (
        {{ entropy("seen_conversions", "seen_clicks") }}
        + {{ entropy("(conversions - seen_conversions)", "(clicks - seen_clicks)") }}
    ) / nullif({{ entropy("conversions", "clicks") }}, 0) as share_explained,
    waiting_clicks,
    later_rate_if_seen,
    later_rate_if_not
from totals
order by action <> 'conversion', action, delta_s
