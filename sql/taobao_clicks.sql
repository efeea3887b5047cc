-- One row per view, with repaired action times.
select
    * exclude (input_rows, events, is_active),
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
from merged
where is_active and click_time_s is not null
