-- One row per refund and order that it is for, with that order's click.
with refunds as (
    select *, greatest(logged_time_s, reported_time_s) as own_time_s
    from distinct_actions
    where action = {{ refunded | literal }}
),
sales as materialized (
    select * from attributed_actions where action = 'conversion' and fate in ('counted', 'late')
),
by_order as materialized (
    select refund.input_row, refund.join_key, sale
    from refunds as refund
    join sales as sale using (order_key, join_key)
),
by_click as (
    -- The last sale before it is its own, unless the two have different ids.
    select refund.input_row, refund.join_key, sale
    from (from refunds anti join by_order using (input_row, join_key)) as refund
    asof join (
        from sales qualify input_row = min(input_row) over (partition by join_key, logged_time_s)
    ) as sale
        on refund.join_key = sale.join_key and refund.logged_time_s >= sale.logged_time_s
    where refund.conversion_id is null or sale.conversion_id is null
)
select
    sale.click_row,
    coalesce(sale.filed_s, time_s) as filed_s,
    action,
    case
        when status <> 'stands' then status
        when sale is null then 'no_sale'
        when sale.fate = 'counted' and coalesce(earliest_time_s, logged_time_s) - sale.filed_s <= $label_window_s
            then 'counted'
        else 'late'
    end as fate,
    refund.join_key,
    refund.input_row,
    time_s,
    logged_time_s,
    earliest_time_s,
    greatest(own_time_s, sale.reveal_time_s) as reveal_time_s,
    known_time_s,
    load,
    conversion_id,
    value,
    logged_value,
    sale.input_row as order_row,
    reports,
    lines,
    other_clicks
from refunds as refund
left join (from by_order union all from by_click) as found
    on refund.input_row = found.input_row and refund.join_key = found.join_key
    and status = 'stands' and logged_time_s - sale.filed_s <= $reach_s
