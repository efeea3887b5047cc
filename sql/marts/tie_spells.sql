-- One row per user and second with a tie. A spell is a run of one user's ties to one account. In a
-- second that names two accounts, the user is tied to neither.
with seconds as (
    select
        owner,
        time_s,
        if(min(account) = max(account), min(account), null) as account,
        min(known_time_s) as known_time_s,
        min(load) as load
    from staged_ties
    group by owner, time_s
),
numbered as (
    select *, count(*) filter (starts_spell) over (partition by owner order by time_s) as spell
    from (
        select
            *,
            account is distinct from lag(account) over by_time
                or time_s - lag(time_s) over by_time > $reach_s as starts_spell
        from seconds
        window by_time as (partition by owner order by time_s)
    )
)
select
    owner,
    time_s,
    account,
    spell,
    min(known_time_s) over so_far as known_time_s,
    min(load) over so_far as load
from numbered
window so_far as (partition by owner, spell order by time_s)
