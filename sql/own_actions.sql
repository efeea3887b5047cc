-- The actions among a user's rows, each with the key of its click and the time it became known.
{% import "own_macros.sql" as own with context %}
{% for action in spec.actions %}
{% set logged = time(action) if spec.shape == "clicks" else "event_time_s" %}
{% set is_reported = spec.shape != "clicks" or action == "conversion" %}
select
    {{ own.join_key() }} as join_key,
    {{ action | literal }} as action,
    staged.{{ logged }} as logged_time_s,
    {{ own.known(logged, is_reported) }} as known_time_s,
    {{ own.outcome_class() if action == "conversion" else "null::tinyint" }} as outcome_class,
    {% if "conversion_id" in own.names and is_reported %}
    -- One order's items are different conversions, so in an event log the item is part of the id.
    {{ (action ~ ":") | literal }} || staged.conversion_id
    {% if spec.shape == "events" %}
    || chr(31) || staged.{{ spec.click_key[1] | identifier }}
    {% endif %}
    {% else %}
    null::varchar
    {% endif %}
    as repeat_key,
    -- Of the rows of several clicks that claim one conversion, the lowest wins.
    {% if spec.shape == "clicks" %}
    {{ "-" if spec.attribution == "last" }}staged.click_time_s
    {% else %}
    0::bigint
    {% endif %}
    as precedence,
    input_row
from staged
where staged.{{ logged }} is not null
{% if spec.behaviours %}
    and {{ own.meaning() }} = {{ action | literal }}
{% endif %}
{{ "union all" if not loop.last }}
{% endfor %}
