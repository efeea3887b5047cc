-- One row per action report that is due, with when it was known and which order it is a version of.
{% from "macros.sql" import has_stand_in, is_replaced, join_inputs with context %}
with due as (
    select
        report.*,
        file.load,
        file.file_rank,
        greatest(logged_time_s, reported_time_s) as own_time_s,
        if(reported_time_s is null, greatest(logged_time_s, file.known_from_s), own_time_s) as known_time_s,
        -- A load whose end was moved back still comes after those before it.
        if(reported_time_s is null, greatest(known_time_s, file.after_s), known_time_s) as rank_time_s,
        greatest(known_time_s, least(coalesce(updated_time_s, 0), file.until_s)) as version_time_s,
        if({{ is_replaced("time_s", has_stand_in("join_key", "conversion_id")) }}, coalesce(gone.replaced_s, file.replaced_s), null) as replaced_s
    from action_reports as report
    {{ join_inputs() }}
    where greatest(logged_time_s, reported_time_s) <= $until_s
    {% if spec.user_alias %}
        and action <> {{ tied | literal }}
    {% endif %}
),
named as (
    -- Order ids get used again: by another user after W, or by anyone once out of reach.
    select
        *,
        nullif(split_part(join_key, chr(31), 1), '') as owner,
        time_s - lag(time_s) over of_id as gap_s,
        gap_s > $reach_s or (gap_s > $label_window_s and owner <> lag(owner ignore nulls) over of_id) as is_new_use
    from due
    where conversion_id is not null
    window of_id as (partition by conversion_id order by time_s, input_row)
),
keyed as (
    select
        * exclude (owner, gap_s, is_new_use),
        concat_ws(' ', 'id', count(*) filter (is_new_use) over so_far, conversion_id) as order_key
    from named
    window so_far as (partition by conversion_id order by time_s)
    union all
    select
        *,
        case
            when join_key = '' then concat_ws(' ', 'row', input_row)
            when {{ spec.shape == "clicks" }} then concat_ws(' ', 'click', join_key)
            else concat_ws(' ', 'click', time_s, join_key)
        end
    from due
    where conversion_id is null
)
select *, conversion_line as line_key from keyed where action <> {{ refunded | literal }}
union all
-- An order may have several refunds. Those of one time are told apart only within a file, since
-- a later file's is a correction.
select *, concat_ws(' ', logged_time_s, {{ "dense_rank() over of_moment, " if spec.behaviours_of(refunded) }}'of', conversion_line)
from keyed
where action = {{ refunded | literal }}
window of_moment as (partition by input, order_key, logged_time_s, conversion_line, updated_time_s order by value)
