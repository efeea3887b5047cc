-- One row per refund and order that it is for, with how much of it counts.
with sales as (
    select click_id, input_row as order_row, value as sale_value, count(*) over (partition by click_id) as orders
    from actions
    where action = 'conversion' and fate = 'counted'
),
running as (
    select
        refund.*,
        sale.orders,
        sale_value,
        fate = 'counted' as counts,
        sum(refund.value) over so_far as asked,
        bool_or(refund.value is null) over so_far
            or coalesce(asked >= sale_value * (1 - 1e-6), false) as is_gone,
        if(is_gone, sale_value, asked) as taken
    from actions as refund
    left join sales as sale using (click_id, order_row)
    where action = {{ refunded | literal }} and fate in ('counted', 'late', 'no_sale')
    window so_far as (
        partition by order_row, fate order by reveal_time_s, logged_time_s, input_row rows unbounded preceding
    )
),
steps as (
    select
        *,
        if(counts, taken - lag(taken, 1, 0) over of_order, 0) as counted_value,
        counts and is_gone and not lag(is_gone, 1, false) over of_order as ends_order
    from running
    window of_order as (partition by order_row, fate order by reveal_time_s, logged_time_s, input_row)
)
select
    click_id,
    reveal_time_s as refund_time_s,
    counted_value as value,
    ends_order and orders = count(*) filter (ends_order) over (
        partition by click_id order by reveal_time_s, logged_time_s, input_row, order_row rows unbounded preceding
    ) as is_whole,
    if(counts and steps.value > counted_value + sale_value * 1e-6, 'capped', fate) as fate,
    logged_time_s,
    logged_value,
    conversion_id,
    input_row,
    order_row,
    ends_order
from steps
order by refund_time_s, input_row, click_id
