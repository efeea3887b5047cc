-- How many clicks and orders a load has added, restated and withdrawn.
with orders as (
    select 'old' as side, action, fate, input_row, join_key, value, logged_time_s, outcome_class from old_actions
    union all
    select 'new', action, fate, input_row, join_key, value, logged_time_s, outcome_class from new_actions
),
each_order as (
    select
        bool_or(side = 'old') as stood,
        bool_or(side = 'new') as stands,
        min(hash(value, logged_time_s, outcome_class)) <> max(hash(value, logged_time_s, outcome_class)) as differs
    from orders
    where action = 'conversion' and fate not in ('withdrawn', 'left_out')
    group by input_row
),
clicks as (
    select
        count(*) filter (fate = 'click' and stored_fate is distinct from 'click') as entering,
        count(*) filter (fate <> 'click' and stored_fate = 'click') as leaving
    from click_fates
),
handed_on as (
    select count(*) as clicks
    from click_fates
    where fate = 'click' and stored_fate is distinct from 'click'
        and click_id in (select click_id from click_fates where fate <> 'click' and stored_fate = 'click')
)
select
    (select entering - handed_on.clicks from clicks, handed_on) as added_clicks,
    (select leaving - handed_on.clicks from clicks, handed_on) as withdrawn_clicks,
    count(*) filter (stands and not stood) as added_orders,
    count(*) filter (differs) as restated_orders,
    count(*) filter (stood and not stands) as withdrawn_orders
from each_order
