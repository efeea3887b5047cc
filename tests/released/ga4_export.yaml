# Nested Parquet, with whole numbers, fractions and lists read as text.
shape: events
event_time: event_timestamp
time_format: microseconds
user: user_pseudo_id
item: device.category
behaviour: event_name
click: view_item
conversion: purchase
actions: {cart: add_to_cart}
ignore: [page_view, user_engagement, scroll, session_start, first_visit, view_promotion]
features:
  geo.country: text
  stream_id: text
  user_ltv.revenue: number
  event_date: id
segments: [user_first_touch_timestamp, ecommerce.total_item_quantity, event_value_in_usd, items]
label_window: 2h
pretraining: 12h
