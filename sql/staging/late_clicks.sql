-- Appended clicks from a time that the dataset has already closed. Its ids and reveals stand.
{% import "own_macros.sql" as own with context %}
{% set time_s = "event_time_s" if spec.shape == "events" else "click_time_s" %}
select
    line,
    'late_click' as reason,
    ($closed_until_s - {{ time_s }}) || ' s before the end of the stored log' as detail
from staged
where {{ time_s }} <= $closed_until_s
{% if spec.shape == "events" %}
    and {{ own.meaning() }} = 'click'
{% endif %}
