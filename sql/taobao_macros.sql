{# What an earlier click had led to: 1 bought, else 2 carted, else 3. Null if there is none. #}
{% macro past_action(slot, bought_s, carted_s) -%}
case
        when {{ bought_s }} <= history_knows_until_s then 1
        when {{ carted_s }} <= history_knows_until_s then 2
        when past_item_{{ slot }} is not null then 3
    end::tinyint as past_action_{{ slot }}
{%- endmacro %}
