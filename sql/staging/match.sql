-- Gives each action its click. `clicks` and `actions` must hold all the rows of the keys they hold.
with moments as (
    select join_key, click_time_s, min(input_row) as first_row, max(input_row) as last_row
    from clicks
    semi join actions using (join_key)
    group by all
),
credited as (
    select
        action.*,
        {% if spec.shape == "events" and spec.attribution == "first" %}
        -- The first click for which the action is within W. With none, the last keeps it as logged.
        if(first.click_time_s <= action.logged_time_s, first.first_row, last.last_row) as click_row
        {% else %}
        last.last_row as click_row
        {% endif %}
    from actions as action
    asof left join moments as last
        on action.join_key = last.join_key and action.logged_time_s >= last.click_time_s
    {% if spec.shape == "events" and spec.attribution == "first" %}
    asof left join moments as first
        on action.join_key = first.join_key
        and action.known_time_s - $label_window_s <= first.click_time_s
    {% endif %}
)
select
    *,
    case
        when click_row is null then if(
            {{ "false" if spec.shape == "events" else "join_key in (select join_key from moments)" }},
            'action_before_click',
            'action_without_click'
        )
        when 1 = row_number() over (
            partition by click_row, action order by known_time_s, logged_time_s, input_row
        ) then 'action'
        else 'repeat'
    end as fate
from credited
