-- One row per action whose account has clicks under other keys, with the one that it would go to.
{% from "macros.sql" import join_key, preference with context %}
with clicks as (
    select join_key, click_time_s, spread_s, input_row from click_fates where fate = 'click'
    union all
    select {{ join_key() }}, click_time_s, _spread_s, input_row
    from stored_clicks
    anti join click_fates using (input_row)
    where _fate = 'click'
),
moments as materialized (
    select
        join_key as click_key,
        click_time_s,
        click_time_s + coalesce(max(spread_s), 0) + $label_window_s as closes_s,
        min(input_row) as first_row,
        max(input_row) as last_row
    from clicks
    where join_key in (select click_key from account_windows)
    group by join_key, click_time_s
),
candidates as (
    select span.*, last.click_time_s, last.closes_s, last.last_row as click_row, false as is_first
    from account_windows as span
    asof join moments as last on span.click_key = last.click_key and until_s >= last.click_time_s
    {% if spec.attribution == "first" %}
    union all
    select span.* exclude (open_s), first.click_time_s, first.closes_s, first.first_row, true
    from (
        select span.*, greatest(from_s, open.click_time_s) as open_s
        from account_windows as span
        asof join moments as open on span.click_key = open.click_key and not_before_s <= open.closes_s
    ) as span
    asof join moments as first on span.click_key = first.click_key and open_s <= first.click_time_s
    {% endif %}
)
select action, order_key, join_key, click_row, click_time_s, closes_s, known_time_s, load
from candidates
where click_time_s between from_s and until_s
qualify 1 = row_number() over (
    partition by action, order_key, join_key
    order by {{ preference("click_time_s", "closes_s") }} desc, click_key, is_first desc
)
