-- The delay within which each share of the conversions comes, as seen and allowing for open clicks.
select
    quantile::double as quantile,
    min(delay_s) filter (seen_share >= quantile - 1e-9) as delay_s,
    min(delay_s) filter (estimated_share >= quantile - 1e-9) as estimated_delay_s
from delay_estimates(), unnest([0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99]) as wanted (quantile)
group by all
order by quantile
