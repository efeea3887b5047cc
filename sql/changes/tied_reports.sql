-- The stored actions that a changed click or tie may reach through an account.
{% from "macros.sql" import owner_of with context %}
with changed as materialized (
    select {{ owner_of("join_key") }} as owner, min(time_s) as from_s from changed_reports group by all
),
ties as not materialized (
    select {{ owner_of("join_key") }} as owner, split_part(join_key, chr(31), 2) as account
    from stored_actions
    where action = {{ tied | literal }}
),
accounts as materialized (
    select account, min(from_s) as from_s
    from (select account, from_s from ties join changed using (owner) union all from changed)
    group by account
),
owners as (
    select owner, min(from_s) as from_s
    from (select owner, from_s from ties join accounts using (account) union all from accounts)
    group by owner
)
select join_key, conversion_id, time_s
from stored_actions
join owners on {{ owner_of("join_key") }} = owner
where action <> {{ tied | literal }} and time_s >= from_s
