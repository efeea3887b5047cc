-- One row per load.
{% if has_loads %}
select * from {{ stored.loads }}
{% else %}
select {% for column in dictionary.loads %}null::{{ column.sql_type }} as {{ column.name }}, {% endfor %}

where false
{% endif %}
