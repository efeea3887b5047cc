-- One row per file and minute of clicks without ids, with the earlier file that has the same.
-- Whole minutes are compared, since single clicks of different files agree by chance.
with minutes as (
    select
        file,
        time_s // 60 as minute,
        count(*) as clicks,
        sum(hash(time_s, key)) as times,
        sum(hash(time_s, content)) as content,
        sum(blanks) as blanks,
        bool_or(time_s % 60 <> 0) as has_seconds
    from fingerprints
    group by all
),
compared as (
    select
        *,
        lag(file) over alike as file_before,
        -- One export may leave blank what another fills in. Then exact times have to do.
        content = lag(content) over alike or (has_seconds and blanks <> lag(blanks) over alike) as is_same
    from minutes
    left join files using (file)
    window alike as (partition by feed, minute, times order by file)
),
cells as (
    select file, time_s, hash(key, content) as cell, count(*) as clicks from fingerprints group by all
),
shared_cells as (
    select *, row_number() over (partition by feed, time_s, cell order by file) as place
    from cells
    semi join (select time_s, cell from cells group by all having count(*) > 1) using (time_s, cell)
    left join files using (file)
),
products as (
    -- Each file is set against the eight before it, so that the work stays linear.
    select own.file, other.file as earlier, own.time_s // 60 as minute, sum(own.clicks * other.clicks) as product
    from (select *, unnest(range(greatest(place - 8, 1), place)) as other_place from shared_cells) as own
    join shared_cells as other
        on own.time_s = other.time_s and own.cell = other.cell and own.feed = other.feed
        and own.other_place = other.place
    group by all
),
squares as (
    select file, time_s // 60 as minute, sum(clicks) as clicks, sum(clicks * clicks) as squares
    from cells
    group by all
),
nearly_same as (
    -- An export may add or drop a few rows. Between two servers, however busy, the squared
    -- differences of the counts of equal rows come to about the number of clicks.
    select products.file, products.minute, max(earlier) as earlier
    from products
    join squares as own using (file, minute)
    join squares as other on other.file = earlier and other.minute = products.minute
    where 4 * (own.squares + other.squares - 2 * product) <= own.clicks + other.clicks
    group by all
),
of_unknown_files as (
    -- The clicks of an older format may be of many files, so here single ones are compared.
    select
        later.file,
        later.time_s // 60 as minute,
        sum(least(later.clicks, coalesce(unknown.clicks, 0))) as clicks
    from (select file, time_s, key, count(*) as clicks from fingerprints where file >= 0 group by all) as later
    left join (select time_s, key, count(*) as clicks from fingerprints where file = $unknown_file group by all) as unknown
        using (time_s, key)
    where later.time_s // 60 in (select minute from minutes where file = $unknown_file)
    group by all
)
select
    file,
    minute,
    compared.clicks,
    has_seconds,
    if(is_same, file_before, nearly_same.earlier) as earlier,
    of_unknown_files.clicks::bigint as clicks_of_unknown_files
from compared
left join nearly_same using (file, minute)
left join of_unknown_files using (file, minute)
