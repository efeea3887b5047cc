-- One row per order and click, as last reported.
{% if has_reports %}
with orders as (
    select * from {{ stored.actions }} where action = 'conversion'
),
refunded as (
    {% if spec.has_refunds %}
    select order_row as input_row, sum(value) as value, bool_or(ends_order) as is_whole
    from {{ stored.refunds }}
    group by order_row
    {% else %}
    select 0 as input_row, 0 as value, false as is_whole where false
    {% endif %}
)
select
    click_id,
    conversion_id,
    logged_time_s as order_time_s,
    known_time_s,
    orders.value,
    if(is_whole or fate = 'withdrawn', 0, orders.value - coalesce(refunded.value, 0)) as net_value,
    fate = 'counted' and 1 = row_number() over (
        partition by click_id, fate order by reveal_time_s, logged_time_s, input_row
    ) as is_first,
    fate
from orders
left join refunded using (input_row)
order by order_time_s, input_row
{% else %}
-- Without reports, a click has one order at most.
select
    click_id,
    null::varchar as conversion_id,
    click_time_s + raw_delay_s as order_time_s,
    click_time_s + coalesce(delay_s, raw_delay_s) as known_time_s,
    {{ "value" if spec.has_value else "null::double" }} as value,
    {{ ("net_value" if spec.has_refunds else "value") if spec.has_value else "null::double" }} as net_value,
    delay_s is not null as is_first,
    if(delay_s is null, 'late', 'counted') as fate
from delays
where raw_delay_s is not null
order by order_time_s, click_id
{% endif %}
