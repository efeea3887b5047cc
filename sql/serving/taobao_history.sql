-- The views in `asked`, in their order, each with the five stored clicks of its user before it.
with timeline as (
    select user_id, item_id, category_id, event_time_s as click_time_s, line, null as stored
    from asked
    union all
    select
        user_id,
        item_id,
        category_id,
        click_time_s,
        null,
        {
            item_id: item_id,
            category_id: category_id,
            conversion_time_s: click_time_s + conversion_delay_s,
            cart_time_s: click_time_s + cart_delay_s
        }
    from {{ stored.clicks }} as click
    positional join {{ stored.outcomes }} as outcome
    where user_id in (select user_id from asked)
),
remembered as (
    select
        * exclude (stored),
        if($is_strict, click_time_s - 1, 1::bigint << 62) as history_knows_until_s,
        {% for slot in range(1, 6) %}
        lag(stored, {{ 6 - slot }} ignore nulls) over earlier as past_{{ slot }},
        {% endfor %}
    from timeline
    -- A view that is stored too comes before its copy, so it is not in its own history.
    window earlier as (partition by user_id order by click_time_s, item_id, category_id, line nulls last)
    qualify line is not null
)
select
    user_id,
    item_id,
    category_id,
    {% for slot in range(1, 6) %}
    past_{{ slot }}.item_id as past_item_{{ slot }},
    past_{{ slot }}.category_id as past_category_{{ slot }},
    case
        when past_{{ slot }}.conversion_time_s <= history_knows_until_s then 1
        when past_{{ slot }}.cart_time_s <= history_knows_until_s then 2
        when past_item_{{ slot }} is not null then 3
    end::tinyint as past_action_{{ slot }},
    {% endfor %}
from remembered
order by line
