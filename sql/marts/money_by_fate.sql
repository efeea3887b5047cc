-- The amounts in all the reports of some orders, by what became of them.
{% from "macros.sql" import total with context %}
with amounts as (
    select if(fate in ('no_click', 'before_click'), 'unmatched', fate) as fate, value as amount
    from actions
    where action = 'conversion'
    union all
    select 'restated', reported_value - coalesce(value, 0)
    from actions
    where action = 'conversion' and reports > 1
)
select fate, {{ total("amount") }} as amount
from amounts
where amount is not null
group by fate
order by fate
