-- The input's line count, beside what the stored files hold. An action may be a line too.
-- After an append, the files that did not change are `elsewhere`.
select
    $input_lines as input_lines,
    $data_lines as data_lines,
    $merged as merged,
    $elsewhere as elsewhere,
    $late_clicks as late_clicks,
    $read_conversions as read_conversions,
    $quarantined_conversions as quarantined_conversions,
    (select count(*) from {{ stored.clicks }}) as stored_clicks,
    {{ "(select count(*) from " ~ quarantine ~ ")" if quarantine else 0 }} as stored_quarantine,
    {% if spec.has_action_rows %}
    (
        select 0 {% for action in spec.actions %} + count({{ logged_time(action) }}){% endfor %}

        from {{ stored.outcomes }}
    ) as stored_actions
    {% else %}
    0 as stored_actions
    {% endif %}
