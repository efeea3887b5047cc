-- One row per refund and click key of its order. An order's refund is shared among its lines.
{% from "macros.sql" import total with context %}
{% if spec.behaviours_of(refunded) %}
with refunds as (
    select *, value as amount from order_lines where action = {{ refunded | literal }}
),
{% else %}
with blanked as (
    -- A sale's row that is written again without its refund withdraws it. A file that ends before
    -- the refund is just an older export.
    select refund.input_row
    from order_lines as refund
    semi join (from staged_actions where action = 'conversion') using (input_row)
    join order_lines as sale
        on refund.order_key = sale.order_key and refund.conversion_line is not distinct from sale.conversion_line
    join inputs as file on sale.file_rank = file.file_rank
    where refund.action = {{ refunded | literal }} and sale.action = 'conversion'
    window of_line as (partition by refund.order_key, refund.conversion_line)
    qualify if(
        sale.updated_time_s <> max(refund.updated_time_s) over of_line,
        sale.updated_time_s > max(refund.updated_time_s) over of_line,
        sale.file_rank > max(refund.file_rank) over of_line and file.latest_s >= refund.logged_time_s
    )
),
totals as (
    -- A sale's own row has the total so far. No earlier one can be more than the latest.
    select
        *,
        if(value is null, null, least(value, last(value) over by_age)) as total_so_far
    from (
        select * replace (stands and input_row not in (from blanked) as stands)
        from order_lines
        where action = {{ refunded | literal }}
    )
    window by_age as (
        partition by order_key, conversion_line, stands
        order by updated_time_s nulls first, logged_time_s
        rows between unbounded preceding and unbounded following
    )
),
refunds as (
    select
        *,
        if(value is null, null, greatest(total_so_far - coalesce(max(total_so_far) over earlier, 0), 0)) as amount
    from totals
    window earlier as (
        partition by order_key, conversion_line, stands order by logged_time_s
        rows between unbounded preceding and 1 preceding
    )
),
{% endif %}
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
    earliest_time_s,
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
