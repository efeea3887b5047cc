-- One row per action and other click key of its account, with the span of time in which that key's
-- clicks are the account's. Only the ties up to the action count, and none out of its reach.
{% from "macros.sql" import owner_of with context %}
with spells as materialized (
    select
        owner,
        spell,
        account,
        min(time_s) as first_s,
        max(time_s) as last_s,
        lag(max(time_s)) over of_owner as earlier_s,
        lead(min(time_s)) over of_owner as later_s
    from tie_spells
    group by owner, spell, account
    window of_owner as (partition by owner order by spell)
),
comings_and_goings as (
    select account, first_s as time_s, 1 as users from spells
    union all
    select account, least(last_s + $reach_s + 1, lead(first_s) over (partition by account, owner order by spell)), -1
    from spells
),
account_sizes as (
    select account, time_s, sum(sum(users)) over (partition by account order by time_s) as users
    from comings_and_goings
    group by account, time_s
),
actions as (
    select
        action,
        order_key,
        join_key,
        input_row,
        {{ owner_of("join_key") }} as owner,
        substr(join_key, length({{ owner_of("join_key") }}) + 1) as item,
        logged_time_s as happened_s,
        coalesce(earliest_time_s, logged_time_s) as not_before_s
    from latest_actions
    where action <> {{ refunded | literal }} and join_key <> ''
),
with_accounts as (
    select
        action.*,
        case
            when starts_with(action.owner, {{ alias_mark | literal }}) then action.owner
            when happened_s - tie.time_s <= $reach_s then coalesce(tie.account, own_row.account)
        end as account,
        tie.known_time_s,
        tie.load
    from actions as action
    asof left join tie_spells as tie on action.owner = tie.owner and happened_s >= tie.time_s
    left join staged_ties as own_row
        on (action.input_row, action.owner, happened_s) = (own_row.input_row, own_row.owner, own_row.time_s)
),
of_people as materialized (
    -- An account with very many users is a placeholder, which must not tie strangers together.
    select action.*
    from with_accounts as action
    asof join account_sizes as size on action.account = size.account and happened_s >= size.time_s
    where size.users <= {{ most_users_of_an_account }}
),
of_other_users as (
    -- On a shared device, a click is of the account whose tie is nearest in time.
    select
        action.*,
        spell.owner as other,
        spell.spell,
        if(happened_s - earlier_s <= $reach_s, (earlier_s + first_s + 1) // 2, happened_s - $reach_s) as from_s,
        if(later_s <= happened_s, (last_s + later_s + 1) // 2 - 1, happened_s) as until_s
    from of_people as action
    join spells as spell
        on action.account = spell.account and action.owner <> spell.owner
        and happened_s between first_s and last_s + $reach_s
)
select
    action,
    order_key,
    join_key,
    not_before_s,
    other || item as click_key,
    from_s,
    until_s,
    greatest(action.known_time_s, tie.known_time_s) as known_time_s,
    greatest(action.load, tie.load) as load
from of_other_users as action
asof join tie_spells as tie on other = tie.owner and action.spell = tie.spell and happened_s >= tie.time_s
union all
-- The clicks that have only the account.
select action, order_key, join_key, not_before_s, account || item, happened_s - $reach_s, happened_s, known_time_s, load
from of_people
where owner <> account
