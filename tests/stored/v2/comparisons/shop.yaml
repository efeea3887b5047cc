shape: joined
click_id: click_id
click_time: at
conversion_time: bought
time_format: seconds
columns:
  verdict: concat_ws(' ', if(a = b, 'eq', 'ne'), if(a <= b, 'le', 'gt'), if(a >= b, 'ge', 'lt'))
where: code <> '0' and nullif(status, '2') is not null
features:
  verdict: {kind: category, bins: 8}
label_window: 6h
pretraining: 1d
stream_window: 12h
