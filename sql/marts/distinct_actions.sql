-- One row per order, other action and refund, as the other rows of its click key leave it.
{% set moment = "0" if spec.shape == "clicks" else "logged_time_s" %}
with named as (
    select
        join_key,
        {{ moment }} as moment,
        min(input_row) as input_row,
        max((coalesce(updated_time_s, 0), file_rank)) as version
    from latest_actions
    where action = 'conversion' and conversion_id is not null and join_key <> ''
    group by all
),
unnamed as materialized (
    -- An order without an id is the one with an id that has the same click and time.
    select
        action.*,
        named.input_row as named_row,
        (coalesce(updated_time_s, 0), file_rank) > named.version as is_later
    from latest_actions as action
    join named on action.join_key = named.join_key and {{ moment }} = named.moment
    where action = 'conversion' and conversion_id is null
),
merged as (
    select action.* replace (
        case
            when if(unnamed.is_later, unnamed.status, action.status) = 'stands' then 'stands'
            when action.status <> 'left_out' or unnamed.status <> 'left_out' then 'withdrawn'
            else 'left_out'
        end as status,
        if(unnamed.is_later and action.lines = 1, coalesce(unnamed.value, action.value), action.value) as value,
        least(action.input_row, unnamed.input_row) as input_row,
        least(action.known_time_s, unnamed.known_time_s) as known_time_s,
        least(action.load, unnamed.load) as load,
        action.reports + coalesce(unnamed.reports, 0) as reports,
        coalesce(action.reported_value + unnamed.reported_value, action.reported_value, unnamed.reported_value) as reported_value
    )
    from (from latest_actions anti join unnamed using (action, input_row, join_key)) as action
    left join unnamed
        on action.action = 'conversion' and action.input_row = unnamed.named_row
        and action.join_key = unnamed.join_key
),
blanked as (
    -- A click's row that is written again without its order withdraws it. A file that ends
    -- before the order is just an older export.
    select sale.action, sale.input_row, min(greatest(
        sale.known_time_s, file.known_from_s, least(coalesce(blank.updated_time_s, 0), file.until_s)
    )) as withdrawn_time_s
    from merged as sale
    join click_fates as blank using (join_key)
    join inputs as file on blank.input = file.input
    where {{ spec.shape == "clicks" }} and sale.action = 'conversion' and sale.status = 'stands'
        and not blank.has_order and blank.fate in ('click', 'repeat', 'left_out')
        and if(
            blank.updated_time_s <> sale.updated_time_s,
            blank.updated_time_s > sale.updated_time_s,
            blank.file_rank > sale.file_rank and blank.click_time_s = sale.time_s
                and file.latest_s >= sale.logged_time_s
        )
    group by all
    {% if spec.shape == "clicks" and spec.has_lost %}
    union all
    -- A lost lead is open again once a newer version of its row is neither lost nor won.
    select loss.action, loss.input_row, min(greatest(
        loss.known_time_s, file.known_from_s, least(blank.updated_time_s, file.until_s)
    ))
    from merged as loss
    join click_fates as blank using (join_key)
    join inputs as file on blank.input = file.input
    where loss.action = 'lost' and loss.status = 'stands' and blank.updated_time_s > loss.updated_time_s
        and not blank.has_order and blank.fate in ('click', 'repeat')
    group by all
    {% endif %}
)
select merged.* replace (
    if(blanked.input_row is null, status, 'withdrawn') as status,
    coalesce(blanked.withdrawn_time_s, merged.withdrawn_time_s) as withdrawn_time_s
)
from merged
left join blanked using (action, input_row)
