{# The views' columns about money, and the join that they need. #}

{% macro money() %}
    {% if spec.has_value %}
    if(outcome.label > 0, outcome.conversion_value, null) as value,
    {% endif %}
    {% if spec.has_cost %}
    click.click_cost as cost,
    {% endif %}
    {% if spec.has_refunds %}
    if(refunded.is_whole, 0, outcome.label)::tinyint as net_label,
    {% endif %}
    {% if spec.has_refunds and spec.has_value %}
    case when outcome.label > 0 then
        if(refunded.is_whole, 0, outcome.conversion_value - coalesce(refunded.value, 0))
    end as net_value,
    {% endif %}
{% endmacro %}

{% macro with_refunds() %}
{% if spec.has_refunds %}
left join (
    select click_id, sum(value) as value, bool_or(is_whole) as is_whole
    from {{ stored.refunds }}
    group by click_id
) as refunded on refunded.click_id = click.click_id
order by click.click_time_s, click.click_id
{% endif %}
{% endmacro %}
