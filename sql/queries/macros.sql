{% macro figures() -%}
    count(*) as clicks,
    count(delay_s) as conversions,
    count(*) filter (delay_s is null and watched_s < {{ W }}) as open_clicks,
    avg((delay_s is not null)::integer) filter (watched_s >= {{ W }}) as closed_rate,
    quantile_disc(delay_s, [0.5, 0.9])[1] as median_delay_s,
    quantile_disc(delay_s, [0.5, 0.9])[2] as p90_delay_s
{%- endmacro %}
