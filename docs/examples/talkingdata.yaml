# TalkingData's AdTracking Fraud Detection Challenge: one row for each ad click.
name: talkingdata
shape: clicks
click_time: click_time
conversion_time: attributed_time

# is_attributed is the label, so it is no feature.
features:
  ip: {kind: id, bins: 100003}
  app: {kind: id, bins: 1009}
  device: {kind: id, bins: 1009}
  os: {kind: id, bins: 1009}
  channel: {kind: id, bins: 503}

label_window: 13h
revealing_times: [30s, 2min, 5min, 1h, 6h]
pretraining: 1d
stream_window: 30min
