-- The orders that have a refund, a tombstone, or several reports of one action.
{% from "macros.sql" import deletes_order with context %}
select distinct order_key
from staged_actions
group by action, order_key
having count(*) > 1 or action = {{ refunded | literal }}
{% if spec.deleted %}
    or bool_or({{ deletes_order() }})
{% endif %}
