# REES46's events of a multi-category store: views, carts and purchases in one file.
name: rees46
shape: events
event_time: event_time
user: user_id
item: product_id
behaviour: event_type
click: view
conversion: purchase
actions: {cart: cart}
ignore: [remove_from_cart]
attribution: last

features:
  product_id: {kind: id, bins: 30011}
  category_id: {kind: id, bins: 2003}
  brand: {kind: text, bins: 4001}
  price: {kind: number, bins: 32}
segments: [category_code]

# These suit the first three hours of a month's file. For all of it, try 1d and 7d.
label_window: 15min
pretraining: 135min
revealing_times: [30s, 1min, 2min, 5min]
stream_window: 1min
