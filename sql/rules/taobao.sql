{# Taobao's User Behavior, made into clicks as in the GDFM authors' release. #}

{% macro rejects() %}
-- The well-formed rows that cannot be right, each with its reason.
select line, 'outside_period' as reason, 'event at ' || event_time_s as detail
from parsed
where event_time_s < $valid_from_s or event_time_s >= $valid_until_s
{% endmacro %}

{% macro clicks() %}
-- One row per user, item and category, with the earliest event of each behaviour and its repaired
-- time. `events` must hold all the rows of the users that it holds.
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
    from events
    group by user_id, item_id, category_id
),
counted as (
    select
        *,
        (click_time_s is not null)::integer
        + (conversion_logged_time_s is not null)::integer
        + (cart_logged_time_s is not null)::integer
        + (fav_logged_time_s is not null)::integer as distinct_events
    from earliest
),
users as (
    select user_id, sum(distinct_events) >= $paper_min_user_events or $is_strict = 1 as is_active
    from counted
    group by user_id
)
select
    *,
    -- least() skips nulls, so it must not see a view without a purchase.
    case when conversion_logged_time_s is not null then
        click_time_s + least(
            $purchase_stretch * if(
                conversion_logged_time_s - click_time_s <= $prompt_purchase_s,
                $prompt_purchase_becomes_s,
                conversion_logged_time_s - click_time_s
            ),
            $label_window_s
        )
    end as conversion_time_s,
    if(
        cart_logged_time_s < click_time_s, click_time_s + $early_cart_becomes_s, cart_logged_time_s
    ) as cart_time_s,
    if(
        fav_logged_time_s < click_time_s, click_time_s + $early_fav_becomes_s, fav_logged_time_s
    ) as fav_time_s
from counted
join users using (user_id)
{% endmacro %}

{% macro effects() %}
        when raw_delay_s < 0 then 'bought before the view'
        when raw_delay_s <= {{ spec.parameters.prompt_purchase_s }} then 'bought promptly'
        when delay_s = {{ spec.label_window_s }} then 'stretched and capped'
        when delay_s is not null then 'stretched'
{% endmacro %}
