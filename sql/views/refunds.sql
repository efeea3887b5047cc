-- One row per refund and sale that it is for, in the order in which they became known.
select {{ dictionary.refunds | map(attribute="name") | join(", ") }}
from {{ stored.refunds }}
order by refund_time_s, input_row, click_id
