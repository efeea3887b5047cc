-- The orders that have a refund, or several reports of one action.
select distinct order_key
from staged_actions
group by action, order_key
having count(*) > 1 or action = {{ refunded | literal }}
