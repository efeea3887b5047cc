-- The conversion rate as seen so far, among clicks watched for all of W, and allowing for open clicks.
{% from "queries/macros.sql" import amounts, is_open with context %}
select
    count(*) as clicks,
    count(delay_s) as conversions,
    count(*) filter ({{ is_open() }}) as open_clicks,
    count(*) filter (raw_delay_s is not null and delay_s is null) as conversions_past_window,
    count(delay_s) / count(*) as seen_rate,
    avg((delay_s is not null)::integer) filter (watched_s >= {{ W }}) as closed_rate,
    (select coalesce(max(estimated_rate), 0) from delay_estimates()) as estimated_rate,
{{ amounts() -}}
from delays
