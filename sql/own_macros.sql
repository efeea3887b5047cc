{# Expressions over `staged` that own_clicks.sql and own_actions.sql share. #}
{% set names = (spec.raw_columns + spec.action_columns) | map(attribute="name") | list %}

{# Without click ids, rows with one conversion id and one click time are the same click. #}
{% macro column(name) -%}
{% if name == made_up_key %}
md5(coalesce(staged.conversion_id || '@' || staged.click_time_s, staged.input_row::varchar))
{%- else %}
staged.{{ name | identifier }}
{%- endif %}
{%- endmacro %}

{% macro join_key() -%}
concat_ws(chr(31){% for name in spec.click_key %}, {{ column(name) }}{% endfor %})
{%- endmacro %}

{# A report cannot come before what it reports, so a clock that says so is not believed. #}
{% macro known(logged, is_reported) -%}
{% if is_reported and "reported_time_s" in names %}
if(staged.reported_time_s > staged.{{ logged }}, staged.reported_time_s, staged.{{ logged }})
{%- else %}
staged.{{ logged }}
{%- endif %}
{%- endmacro %}

{% macro outcome_class() -%}
{% if spec.classes %}
case staged.outcome_class
{%- for name in spec.classes %} when {{ name.strip().lower() | literal }} then {{ loop.index }}{% endfor %} end::tinyint
{%- else %}
1::tinyint
{%- endif %}
{%- endmacro %}

{% macro meaning() -%}
case staged.behaviour
{%- for value, meaning in spec.behaviours.items() %} when {{ value | literal }} then {{ meaning | literal }}{% endfor %} end
{%- endmacro %}
