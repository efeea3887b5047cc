-- Without click ids, rows with one conversion id and one click time are the same click.
select md5(coalesce(conversion_id || '@' || click_time_s, input_row::varchar)) from staged
