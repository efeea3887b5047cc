{# Expressions that several models share. #}

{# The ids by which an action finds a click report. One without any has a key of its own. #}
{% macro join_key() -%}
    if(
        _stand_in = '',
        chr(31) || coalesce(_first_row, input_row),
        coalesce(_stand_in, {{ spec.click_key | map("identifier") | join(" || chr(31) || ") or "null" }} || '')
    )
{%- endmacro %}

{# Whether any of these columns has the stand-in of a forgotten id. #}
{% macro has_stand_in() -%}
    {% set test, text = ("regexp_matches", any_stand_in) if spec.user_alias else ("starts_with", stand_in) %}
    coalesce({% for name in varargs %}{{ test }}({{ name }}, {{ text | literal }}) or {% endfor %}false, false)
{%- endmacro %}

{# In an event log: the user in a key, or the alias of a row that has no user. #}
{% macro owner_of(key) -%}
    split_part({{ key }}, chr(31), 1)
{%- endmacro %}

{# Of the clicks before an action that has a `not_before_s`, it goes to the highest by this. #}
{% macro preference(click_time_s, closes_s) -%}
    {% if spec.attribution == "first" %}
    (not_before_s <= {{ closes_s }}, if(not_before_s <= {{ closes_s }}, -{{ click_time_s }}, {{ click_time_s }}))
    {% else %}
    {{ click_time_s }}
    {% endif %}
{%- endmacro %}

{# Gives a report its row of `inputs` as `file`, and any of `replaced_rows` as `gone`. #}
{% macro join_inputs() -%}
    join inputs as file using (input)
    left join (select line, replaced_in, replaced_s from replaced_rows) as gone
        on input_row // {{ spec.rows_per_line }} = gone.line
{%- endmacro %}

{# Whether a report's file was written again without it, or its table has lost its row. A forgotten
   report stays, since its repeat in the new file is dropped. It follows `join_inputs`. #}
{% macro is_replaced(time_s, is_forgotten) -%}
    coalesce(
        ({{ time_s }} >= file.replaced_from_s or gone.line is not null) and not {{ is_forgotten }}
            or input_row >= file.cut_row,
        false
    )
{%- endmacro %}

{# Whether an action's report deletes a whole order, naming nothing but its id. #}
{% macro deletes_order() -%}
    (action = 'conversion' and not is_kept and join_key = '' and conversion_id is not null and conversion_line is null)
{%- endmacro %}

{# A sum of amounts that does not depend on the order of the rows, as one of doubles would. #}
{% macro total(amount) -%}
    if(count({{ amount }}) = 1, max({{ amount }}), sum(({{ amount }})::decimal(38, 10))::double)
{%- endmacro %}
