-- A Criteo row is a click already, and its times need no repair.
select *, conversion_time_s as conversion_logged_time_s from staged
