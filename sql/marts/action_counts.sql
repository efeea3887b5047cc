-- What some actions add to the manifest: their reports by fate, and counts for its summary.
with judged as (
    select
        *,
        case
            when fate in ('withdrawn', 'left_out') then fate
            when action = {{ refunded | literal }} then 'refund'
            when fate = 'no_click' then 'action_without_click'
            when fate = 'no_id' then 'action_without_id'
            when fate = 'before_click' then 'action_before_click'
            -- Every order counts, but of another action only a click's first.
            when action = 'conversion' then 'action'
            when input_row = min(input_row) over (partition by click_id, action, fate in ('counted', 'late'))
                then 'action'
            else 'repeat'
        end as line_fate,
        -- In a click's or a sale's row, it is no line of its own.
        {{ spec.has_action_rows }} and (action <> {{ refunded | literal }} or {{ spec.behaviours_of(refunded) != [] }}) as is_line
    from actions
    where is_line
),
orders as (
    select
        count(*) filter (fate = 'counted') as orders,
        count(*) filter (fate = 'late') as late_orders,
        count(*) filter (fate = 'withdrawn') as withdrawn_orders,
        count(*) filter (fate = 'left_out') as left_out_orders,
        count(*) filter (fate in ('no_click', 'before_click')) as unmatched_conversions,
        count(*) filter (fate = 'before_click') as conversions_before_click,
        count(*) filter (fate = 'no_id') as conversions_without_id,
        coalesce(sum(lines - 1), 0)::bigint as further_lines,
        coalesce(sum(reports - lines), 0)::bigint as repeated_conversions,
        coalesce(sum(other_clicks), 0)::bigint as reclaimed_conversions
    from actions
    where action = 'conversion'
)
select 'accounting' as section, line_fate as name, sum(lines)::bigint as n from judged group by all
union all
select 'accounting', 'repeat', coalesce(sum(reports - lines), 0)::bigint from judged
union all
select 'summary', name, n from orders unpivot (n for name in (columns(*)))
