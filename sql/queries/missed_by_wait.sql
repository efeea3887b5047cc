-- The conversions that a label taken after each wait would miss.
select
    delay_s as wait_s,
    max(conversions) over () - conversions as conversions_missed,
    1 - share as share_missed,
    1 - estimated_share as estimated_share_missed,
    {% if spec.has_value %}
    (
        select coalesce(sum(value) filter (delay_s > curve.delay_s), 0) / nullif(sum(value), 0)
        from delays
        where value is not null
    ) as value_share_missed,
    {% endif %}
from delay_curve() as curve
where delay_s in {{ waits_s }}
qualify max(conversions) over () > 0
order by wait_s
