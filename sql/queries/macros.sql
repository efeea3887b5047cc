{# Money as known so far, where the spec has any. #}
{% macro amounts() %}
    {% if spec.has_value %}
    sum(value) as seen_value,
    avg(value) as mean_value,
    count(delay_s) - count(value) as blank_values,
    {% endif %}
    {% if spec.has_cost %}
    sum(cost) as cost,
    {% endif %}
    {% if spec.has_refunds %}
    count(*) filter (net_label > 0) as net_conversions,
    {% endif %}
    {% if spec.has_refunds and spec.has_value %}
    sum(net_value) as net_seen_value,
    {% endif %}
{% endmacro %}

{# A click that may still convert. #}
{% macro is_open() -%}
    delay_s is null and watched_s < {{ W }}{{ " and lost_delay_s is null" if spec.has_lost }}
{%- endmacro %}

{# The columns of `delays` that those need. #}
{% macro optional_columns() -%}
    {{ ", value" if spec.has_value }}{{ ", cost" if spec.has_cost }}{{ ", lost_delay_s" if spec.has_lost }}
    {{- ", net_label" if spec.has_refunds }}{{ ", net_value" if spec.has_refunds and spec.has_value }}
{%- endmacro %}

{% macro figures() %}
    count(*) as clicks,
    count(delay_s) as conversions,
    count(*) filter ({{ is_open() }}) as open_clicks,
    avg((delay_s is not null)::integer) filter (watched_s >= {{ W }}) as closed_rate,
    quantile_disc(delay_s, [0.5, 0.9])[1] as median_delay_s,
    quantile_disc(delay_s, [0.5, 0.9])[2] as p90_delay_s,
{{ amounts() }}
{%- endmacro %}
