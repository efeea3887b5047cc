-- Algorithm 2: the joint counts of action and label, with a row for empty cells too.
-- Only clicks watched for all of W count: among younger ones, just the quick buyers have a label.
{% set label = flag("conversion", spec.label_window_s) %}
with patterns as materialized (
    select * exclude (click_id, click_time_s), count(*) as clicks
    from {{ snapshots }}
    where click_time_s < $stream_start_s and {{ label }} is not null
    group by all
),
cells as (
    select * from (values (0), (1)) as seen (a), (values (0), (1)) as labels (y)
)
{% for action in spec.actions %}
{% set is_last_action = loop.last %}
{% for delta_s in spec.revealing_times_s %}
select {{ action | literal }} as action, {{ delta_s }} as delta_s, a, y, coalesce(sum(clicks), 0) as n
from cells
left join patterns on a = {{ flag(action, delta_s) }}::integer and y = {{ label }}::integer
group by a, y
{{ "order by action, delta_s, a, y" if is_last_action and loop.last else "union all" }}
{% endfor %}
{% endfor %}
