-- One row per click report, with its fate. Of the reports of one click, one has the fate `click`.
{% from "macros.sql" import has_stand_in, is_replaced, join_inputs with context %}
with reports as materialized (
    select
        report.*,
        file.file_rank,
        -- In an event log a user has many clicks, and only a repeated row is the same one.
        {{ "first_row" if spec.shape == "events" else "join_key" }} as click_key,
        case
            when click_time_s > $until_s then 'held_back'
            when {{ is_replaced("click_time_s", has_stand_in("join_key")) }} then 'withdrawn'
            when click_time_s < $valid_from_s then 'before_start'
            when not is_kept then 'left_out'
            else 'click'
        end as own_fate
    from staged_clicks as report
    {{ join_inputs() }}
),
versions as (
    select
        *,
        click_time_s - lag(click_time_s) over by_time > $reach_s as is_new_use
    from reports
    semi join (select click_key from reports group by click_key having count(*) > 1) using (click_key)
    window by_time as (partition by click_key order by click_time_s, input_row)
),
ranked as (
    -- The spec's `where` judges a click by the row that comes first here.
    select
        *,
        row_number() over (
            of_click order by
                own_fate not in ('click', 'left_out'),
                {% if spec.deleted %}
                if(is_deleted, if(age = 1, -1, 1), 0),  -- a deletion stands until a later row undoes it
                {% endif %}
                has_order and not is_kept,       -- a rejected order does not take its click along
                {% if not spec.has_click_versions_apart %}
                updated_time_s desc nulls last,
                {% endif %}
                not is_ever_kept, click_time_s,  -- the earliest time that `where` ever kept
                file_rank desc,                  -- and there the latest file
                not is_kept, input_row
        ) as rank,
        min(click_id) over of_click as first_id
    from (
        select
            *,
            {% if spec.deleted %}
            row_number() over (
                partition by click_key, use_of_id
                order by own_fate not in ('click', 'left_out'), updated_time_s desc nulls last, file_rank desc, input_row desc
            ) as age,
            {% endif %}
            bool_or(is_kept) over (partition by click_key, click_time_s) as is_ever_kept
        from (
            select *, count(*) filter (is_new_use) over (partition by click_key order by click_time_s) as use_of_id
            from versions
        )
    )
    window of_click as (partition by click_key, use_of_id)
)
select
    report.* exclude (click_key, own_fate, click_id),
    coalesce(ranked.first_id, report.click_id) as click_id,
    case
        -- An earlier report than the load touches is only context, and stays as it is.
        when report.stored_fate is not null and report.click_time_s < touched.from_s then report.stored_fate
        when report.own_fate = 'click' and ranked.rank > 1 then 'repeat'
        else report.own_fate
    end as fate
from reports as report
left join ranked using (input_row)
left join touched on report.join_key = touched.join_key
