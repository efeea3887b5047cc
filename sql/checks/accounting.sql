-- The input's line count, beside what the stored files hold.
-- After an append, the files that did not change are `elsewhere`.
select
    $input_lines as input_lines,
    $data_lines as data_lines,
    $merged as merged,
    $elsewhere as elsewhere,
    $late_clicks as late_clicks,
    $read_conversions as read_conversions,
    $quarantined_conversions as quarantined_conversions,
    $reported_conversions as reported_conversions,
    $derived_conversions as derived_conversions,
    $unexplained_billionths as unexplained_billionths,
    (select count(*) from {{ stored.clicks }}) as stored_clicks,
    {{ "(select count(*) from " ~ quarantine ~ ")" if quarantine else 0 }} as stored_quarantine,
