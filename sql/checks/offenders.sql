-- A few of the rows that break one check.
with checked as (
{{ rows }}
)
select * from checked where {{ check.offends or "true" }} limit {{ limit }}
