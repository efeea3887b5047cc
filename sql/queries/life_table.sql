{#
The one estimate of how many delayed events have come by each age, allowing for units that have not
been watched for that long. The named queries, the delay report, the forecast and the gate use it.

A row of the table `exits` says that at the age `delay_s` there were so many `events`, and that so
many units are `leaving` just after it. `units` is how many there are at the start. The result has
one row for each age with an event:

    at_risk      the units that are still watched at that age
    event_share  the share of units that have had their event by then, where a unit leaves with its
                 event (Kaplan-Meier)
    mean_events  the events of one unit by then, where a unit stays after an event (Nelson-Aalen)

With `by`, each value of that column has a table of its own.
#}
{% macro life_table(exits, units, by=none) %}
{# Windows without an order of their own stream over sorted rows, which is twice as fast. #}
{% set order = "partition by " ~ by ~ " order by delay_s, events desc " if by else "" %}
with risk_sets as (
    select
        *,
        {{ units }} + leaving - sum(leaving) over so_far as at_risk,
        sum(events) over so_far as events_so_far
    from (from {{ exits }} order by delay_s, events desc)
    window so_far as ({{ order }}rows unbounded preceding)
)
select
    *,
    1 - product(1 - events / at_risk) over so_far as event_share,
    sum(events / at_risk) over so_far as mean_events
from risk_sets
where events > 0
window so_far as ({{ order }}rows unbounded preceding)
{% endmacro %}
