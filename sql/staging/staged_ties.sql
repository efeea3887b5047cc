-- One row per standing report that ties a user to an account, with when it was known. Only the
-- users who share an account with one of the actions matter.
{% from "macros.sql" import has_stand_in, is_replaced, join_inputs, owner_of with context %}
with ties as not materialized (
    select
        {{ owner_of("join_key") }} as owner,
        split_part(join_key, chr(31), 2) as account,
        time_s,
        input_row,
        greatest(time_s, coalesce(reported_time_s, file.known_from_s)) as known_time_s,
        file.load
    from action_reports
    {{ join_inputs() }}
    where action = {{ tied | literal }} and greatest(time_s, reported_time_s) <= $until_s and is_kept
        and not {{ is_replaced("time_s", has_stand_in("join_key")) }}
),
owners as (
    select distinct {{ owner_of("join_key") }} as owner from latest_actions
),
accounts as (
    select account from ties semi join owners using (owner)
    union
    select owner from owners
)
from ties
semi join (from ties semi join accounts using (account)) using (owner)
