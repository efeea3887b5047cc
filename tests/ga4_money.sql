-- Where each dollar of the raw GA4 log goes. It uses nothing of gdfm's, and has a window of 3 days.
with events as (
    select *, event_timestamp // 1000000 as time_s from read_parquet($raw)
),
purchases as (
    select
        *,
        -- A transaction id under another user is weeks later here, and so another order.
        row_number() over (
            partition by user_pseudo_id, coalesce(nullif(transaction_id, '(not set)'), 'at ' || time_s)
            order by time_s
        ) > 1 as is_repeat,
        (
            select max(session.time_s)
            from events as session
            where session.event_name = 'session_start'
                and session.user_pseudo_id = purchase.user_pseudo_id
                and session.time_s <= purchase.time_s
        ) as session_s
    from events as purchase
    where event_name = 'purchase'
)
select
    case
        when is_repeat then 'repeat'
        when session_s is null then 'no_click'
        when time_s - session_s > 3 * 86400 then 'late'
        else 'counted'
    end as fate,
    count(*),
    sum(purchase_revenue_in_usd)
from purchases
group by all
order by all
