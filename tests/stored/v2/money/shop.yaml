shape: clicks
click_time: at
conversion_time: bought
time_format: seconds
value: amount
blank_values:
- 0
cost: cpc
refund_time: refunded
features:
  campaign: {kind: category, bins: 8}
label_window: 2d
pretraining: 2d
stream_window: 1d
