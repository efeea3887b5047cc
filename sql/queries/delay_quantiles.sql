-- The delay within which each share of the conversions comes, as seen and allowing for open clicks.
{% set quantiles = [0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99] %}
select
    unnest({{ quantiles }}::double[]) as quantile,
    {% for share, name in [("seen_share", "delay_s"), ("estimated_share", "estimated_delay_s")] %}
    unnest([
        {% for quantile in quantiles %}
        min(if({{ share }} >= {{ quantile }} - 1e-9, estimates.delay_s, null)),
        {% endfor %}
    ]) as {{ name }},
    {% endfor %}
from delay_estimates() as estimates
having count(*) > 0
order by quantile
