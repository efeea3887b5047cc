-- One row per click report, with what it takes to judge it and to give it its actions.
{% from "macros.sql" import join_key with context %}
select
    {{ join_key() }} as join_key,
    click_time_s,
    _spread_s as spread_s,
    input_row,
    _input as input,
    coalesce(_first_row, input_row) as first_row,
    _is_kept as is_kept,
    {% if spec.deleted %}
    coalesce(_is_deleted, false) as is_deleted,
    {% endif %}
    _updated_time_s as updated_time_s,
    _order_time_s is not null as has_order,
    click_id,
    _fate as stored_fate
from click_reports
