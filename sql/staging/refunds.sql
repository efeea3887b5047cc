-- Gives each refund its sale, and says how much of it counts.
with reports as (
    select *
    from refunds
    qualify 1 = row_number() over (
        partition by conversion_id, item, logged_time_s, logged_value,
            if(conversion_id is null, coalesce(join_key, input_row::varchar), null)
        order by reported_time_s, input_row
    )
),
by_id as (
    -- One that names no item is for all of its order's.
    select refund.input_row, sale.*
    from reports as refund
    join sales as sale
        on refund.conversion_id = sale.conversion_id and coalesce(refund.item = sale.item, true)
),
by_click as (
    -- A sale with another id is another order.
    select refund.input_row, sale.*
    from (from reports anti join by_id using (input_row)) as refund
    asof join (
        from sales qualify 1 = row_number() over (partition by join_key, sold_s order by click_id)
    ) as sale
        on refund.join_key = sale.join_key and refund.logged_time_s >= sale.sold_s
    where refund.conversion_id is null or sale.conversion_id is null
),
paired as (
    select
        refund.*,
        sale.click_id,
        sale.sale_value,
        greatest(refund.reported_time_s, sale.known_s) as refund_time_s,
        sale.known_s is not null and refund_time_s <= sale.click_time_s + $label_window_s as counts,
        refund.logged_value * coalesce(
            sale.sale_value / nullif(sum(sale.sale_value) over of_refund, 0), 1 / count(*) over of_refund
        ) as amount
    from reports as refund
    left join (from by_id union all from by_click) as sale
        on refund.input_row = sale.input_row
        and refund.reported_time_s - sale.click_time_s <= $reach_s
        and coalesce(sale.known_s, 0) - refund.reported_time_s <= $label_window_s
    window of_refund as (partition by refund.input_row)
),
running as (
    select
        *,
        -- A sale's own row has its total so far, and a refund's row only its own amount.
        {{ "sum" if spec.behaviours_of(refunded) else "max" }}(amount) over so_far as asked,
        bool_or(amount is null) over so_far
            or coalesce(asked >= sale_value * (1 - {{ rounding }}), false) as is_gone,
        if(is_gone, sale_value, asked) as taken
    from paired
    window so_far as (
        partition by click_id, counts order by refund_time_s, logged_time_s, input_row
        rows unbounded preceding
    )
)
select
    click_id,
    refund_time_s,
    if(counts, taken - lag(taken, 1, 0) over of_sale, 0) as value,
    counts and is_gone and not lag(is_gone, 1, false) over of_sale as is_whole,
    case
        when click_id is null then 'no_sale'
        when not counts then 'late'
        when amount is not null and asked > sale_value * (1 + {{ rounding }}) then 'capped'
        else 'counted'
    end as fate,
    * exclude (click_id, refund_time_s, sale_value, counts, amount, asked, is_gone, taken)
from running
window of_sale as (partition by click_id, counts order by refund_time_s, logged_time_s, input_row)
order by refund_time_s, input_row, click_id
