-- The stored action reports of the touched keys, and all the other reports of their orders.
with of_keys as materialized (
    select report.*
    from stored_actions as report
    join touched using (join_key)
    where time_s >= from_s - $reach_s
)
select * from of_keys where conversion_id is null
union all
select * from stored_actions semi join of_keys using (conversion_id)
