shape: joined
click_id: click_id
click_time: time
conversion_time: when
behaviour: kind
conversion: buy
actions:
  cart: cart
ignore: scroll
features:
  item:
    kind: id
    bins: 7
  brand:
    kind: text
    bins: 11
  price:
    kind: number
    bins: 4
reported_time: reported
conversion_id: order
outcome:
  column: size
  classes:
  - small
  - large
label_window: 6h
revealing_times:
- 0s
- 10min
- 2h
pretraining: 12h
stream_window: 2h
start: '2024-03-01'
