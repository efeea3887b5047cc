-- One row per line of a compound order, and per other action or refund, as its latest report has it.
{% from "macros.sql" import deletes_order, total with context %}
with reports as (
    select *, false as is_copy from staged_actions semi join compound_orders using (order_key)
),
{% if spec.deleted %}
deleted_lines as (
    select distinct action, order_key, line_key
    from reports
    where not {{ deletes_order() }}
        and action in ('conversion', 'lost'{{ ", " ~ refunded | literal if not spec.behaviours_of(refunded) }})
),
spread as (
    -- A tombstone is a version of each line of its order, and counts as a report of one.
    from reports where not {{ deletes_order() }}
    union all
    select tombstone.* replace (
        coalesce(line.action, tombstone.action) as action,
        line.line_key as line_key,
        row_number() over (
            partition by input_row order by line.action = {{ refunded | literal }}, line.action, line.line_key
        ) > 1 as is_copy
    )
    from (from reports where {{ deletes_order() }}) as tombstone
    left join deleted_lines as line using (order_key)
),
{% endif %}
versions as (
    select
        *,
        row_number() over by_age as version,
        -- Rows that nothing puts in order, yet differ in amount, could as well be two lines.
        if(
            (updated_time_s, known_time_s, own_time_s, file_rank, replaced_s)
                is not distinct from lag((updated_time_s, known_time_s, own_time_s, file_rank, null::bigint)) over by_age
            and value <> lag(value) over by_age and action = 'conversion' and input >= 0,
            [lag(input_row) over by_age, input_row],
            null
        ) as tied_rows,
        max(if(is_kept, 1, 0)) over (by_age rows between current row and unbounded following) = 0 as is_past_last_kept
    from {{ "spread" if spec.deleted else "reports" }}
    window by_age as (
        partition by action, order_key, line_key
        order by
            replaced_s is null,
            {% if spec.retracting %}
            join_key = '' and updated_time_s is not null and not is_kept,  -- a retraction is final
            {% endif %}
            updated_time_s nulls first, rank_time_s, load, own_time_s, file_rank,
            {% if spec.has_value or not spec.deleted %}
            value is not null or not is_kept,
            {% endif %}
            input_row
    )
),
lines as (
    select
        action,
        order_key,
        min(conversion_id) as conversion_id,
        min(conversion_line) as conversion_line,
        min(input_row) filter (not is_copy) as input_row,
        min(time_s) as time_s,
        count(*) filter (not is_copy) as reports,
        {{ total("value") }} as reported_value,
        count(distinct nullif(join_key, '')) as clicks_named,
        min(tied_rows) as tied_rows,
        -- The earliest report says when and for which click, unless updated_time names a later one.
        arg_min(
            {join_key: join_key, logged_time_s: logged_time_s, earliest_time_s: earliest_time_s, latest_time_s: latest_time_s},
            (
                replaced_s is not null, join_key = '', -coalesce(updated_time_s, 0), own_time_s,
                {% if spec.shape == "clicks" %}
                {{ "-" if spec.attribution == "last" }}time_s,  -- of several clicks that name the order
                {% endif %}
                -file_rank, input_row
            )
        ) as earliest,
        arg_max_null(
            {value: value, outcome_class: outcome_class}, (is_kept, version)
        ) as last_kept,
        arg_max(
            {stands: is_kept and replaced_s is null, updated_time_s: updated_time_s, file_rank: file_rank},
            version
        ) as latest,
        bool_or(is_kept) as was_kept,
        min(if(own_time_s > logged_time_s, own_time_s, 0)) filter (is_kept) as reported_time_s,
        coalesce(min(known_time_s) filter (is_kept), min(known_time_s)) as known_time_s,
        coalesce(min(load) filter (is_kept), min(load)) as load,
        coalesce(min(version_time_s) filter (is_past_last_kept), max(replaced_s)) as withdrawn_time_s
    from versions
    group by action, order_key, line_key
)
select * exclude (earliest, last_kept, latest), unnest(earliest), unnest(last_kept), unnest(latest)
from lines
