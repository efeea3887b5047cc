-- The conversions of some parts that `refunds` may be about, keyed as those are.
with sales as (
    select
        click.click_id,
        click.click_time_s,
        concat_ws(chr(31){% for name in spec.click_key %}, click.{{ name | identifier }}{% endfor %}) as join_key,
        {{ "click." ~ spec.click_key[1] | identifier if spec.click_key[1:] else "null" }}::varchar as item,
        {{ "outcome.conversion_id" if "conversion_id" in spec.sale_columns else "null" }}::varchar as conversion_id,
        {{ "outcome.conversion_value" if spec.has_value else "null" }}::double as sale_value,
        outcome.conversion_logged_time_s as sold_s,
        click.click_time_s + outcome.conversion_delay_s as known_s
    from {{ stored.clicks }} as click
    positional join {{ stored.outcomes }} as outcome
    where outcome.conversion_logged_time_s is not null
)
select *
from sales
where conversion_id in (select conversion_id from refunds) or join_key in (select join_key from refunds)
