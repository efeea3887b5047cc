-- One row per user, item and category, with the earliest event of each behaviour.
-- `staged` must hold all the rows of the users that it holds.
with earliest as (
    select
        user_id,
        item_id,
        category_id,
        count(*) as input_rows,
        min(if(behaviour = 'pv', event_time_s, null)) as click_time_s,
        min(if(behaviour = 'buy', event_time_s, null)) as conversion_logged_time_s,
        min(if(behaviour = 'cart', event_time_s, null)) as cart_logged_time_s,
        min(if(behaviour = 'fav', event_time_s, null)) as fav_logged_time_s
    from staged
    group by user_id, item_id, category_id
),
counted as (
    select
        *,
        (click_time_s is not null)::integer
        + (conversion_logged_time_s is not null)::integer
        + (cart_logged_time_s is not null)::integer
        + (fav_logged_time_s is not null)::integer as events
    from earliest
),
users as (
    select user_id, sum(events) >= $paper_min_user_events or $is_strict as is_active
    from counted
    group by user_id
)
select * from counted join users using (user_id)
