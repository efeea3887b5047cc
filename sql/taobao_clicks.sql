-- One row per view, with repaired action times and the user's previous five clicks.
{% import "taobao_macros.sql" as taobao %}
with views as (
    select
        * exclude (input_rows, events, is_active),
        conversion_logged_time_s - click_time_s as logged_delay_s
    from merged
    where is_active and click_time_s is not null
),
repaired as (
    select
        * exclude (logged_delay_s),
        -- least() skips nulls, so it must not see a view without a purchase.
        case when logged_delay_s is not null then
            click_time_s + least(
                $purchase_stretch
                * if(logged_delay_s <= $prompt_purchase_s, $prompt_purchase_becomes_s, logged_delay_s),
                $label_window_s
            )
        end as conversion_time_s,
        if(
            cart_logged_time_s < click_time_s, click_time_s + $early_cart_becomes_s, cart_logged_time_s
        ) as cart_time_s,
        if(
            fav_logged_time_s < click_time_s, click_time_s + $early_fav_becomes_s, fav_logged_time_s
        ) as fav_time_s,
        -- The paper's history knows what a past click ever led to; a strict one, only the past.
        if($is_strict, click_time_s - 1, $until_s) as history_knows_until_s
    from views
)
select
    * exclude (history_knows_until_s),
    -- Oldest first. Missing clicks are nulls at the front, which get bin 0.
    {% for slot in range(1, 6) %}
    {% set back = 6 - slot %}
    lag(item_id, {{ back }}) over earlier as past_item_{{ slot }},
    lag(category_id, {{ back }}) over earlier as past_category_{{ slot }},
    {{ taobao.past_action(
        slot, "lag(conversion_time_s, %d) over earlier" % back, "lag(cart_time_s, %d) over earlier" % back
    ) }},
    {% endfor %}
from repaired
window earlier as (partition by user_id order by click_time_s, item_id, category_id)
