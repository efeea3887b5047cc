-- Logged delays beside the stored ones: the effect of a log's repair and of W.
select
    case
{{ rule("effects", spec) }}
        when delay_s is null then 'past the label window'
        when delay_s > raw_delay_s then 'reported late'
        when delay_s < raw_delay_s then 'only a date, which ends past the window'
        else 'unchanged'
    end as effect,
    count(*) as conversions,
    count(*) / sum(count(*)) over () as share,
    quantile_disc(raw_delay_s, 0.5) as median_raw_delay_s,
    quantile_disc(delay_s, 0.5) as median_delay_s
from delays
where raw_delay_s is not null
group by 1
order by median_raw_delay_s
