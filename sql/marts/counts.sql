-- Algorithm 2: the joint counts of action and label, with a row for empty cells too.
-- Only clicks watched for all of W count: among younger ones, just the quick buyers have a label.
-- A conversion shows its class, so its `a` is the label once it has been seen.
with patterns as materialized (
    select snapshot.* exclude (click_id, click_time_s), outcome.label, count(*) as clicks
    from {{ stored.snapshots }} as snapshot
    positional join {{ stored.outcomes }} as outcome
    where click_time_s < $stream_start_s and {{ flag("conversion", spec.label_window_s) }} is not null
    group by all
),
cells as (
    select * from range({{ spec.labels }}) as seen (a), range({{ spec.labels }}) as labels (y)
)
{% for action in spec.actions %}
{% set is_last_action = loop.last %}
{% for delta_s in spec.revealing_times_s %}
select {{ action | literal }} as action, {{ delta_s }} as delta_s, a, y, coalesce(sum(clicks), 0) as n
from cells
left join patterns
    on a = {{ flag(action, delta_s) }}::integer{{ " * label" if action == "conversion" }} and y = label
{{ "where a <= 1" if action != "conversion" }}
group by a, y
{{ "order by action, delta_s, a, y" if is_last_action and loop.last else "union all" }}
{% endfor %}
{% endfor %}
