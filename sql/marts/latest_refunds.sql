-- One row per refund and click key of its order. An order's refund is shared among its lines.
{% from "macros.sql" import total with context %}
with refunds as (
    select
        *,
        {% if spec.behaviours_of(refunded) %}
        value as amount
        {% else %}
        -- A sale's own row has the total so far, so each takes back only what is more.
        if(value is null, null, greatest(value - coalesce(max(value) over earlier, 0), 0)) as amount
        {% endif %}
    from order_lines
    where action = {{ refunded | literal }}
    window earlier as (
        partition by order_key, conversion_line, stands order by logged_time_s
        rows between unbounded preceding and 1 preceding
    )
),
shares as (
    select
        refund.input_row,
        sale.join_key,
        sale.time_s,
        case
            when refund.amount is not null then refund.amount * coalesce(
                coalesce(sale.value, 0) / nullif(sum(sale.value) over of_refund, 0),
                1 / count(*) over of_refund
            )
            when {{ spec.reads("conversion_line") }} and refund.conversion_line is not null then sale.value
        end as amount
    from refunds as refund
    join order_lines as sale
        on refund.order_key = sale.order_key and coalesce(refund.conversion_line = sale.conversion_line, true)
    where refund.stands and sale.stands and sale.action = 'conversion'
    window of_refund as (partition by refund.input_row)
),
by_key as (
    select
        input_row,
        join_key,
        min(time_s) as time_s,
        {{ total("amount") }} as amount,
        join_key = min(join_key) over (partition by input_row) as is_first_share
    from shares
    group by input_row, join_key
)
select
    action,
    order_key,
    coalesce(share.join_key, refund.join_key) as join_key,
    conversion_id,
    case when stands then 'stands' when was_kept then 'withdrawn' else 'left_out' end as status,
    input_row,
    coalesce(share.time_s, refund.time_s) as time_s,  -- it is filed with its sale
    logged_time_s,
    reported_time_s,
    known_time_s,
    load,
    if(share.join_key is null, refund.amount, share.amount) as value,
    refund.value as logged_value,
    if(is_first_share is false, 0, reports) as reports,
    if(is_first_share is false, 0, 1) as lines,
    0 as other_clicks
from refunds as refund
left join by_key as share using (input_row)
