# Google Analytics 4's BigQuery export, as it is: each item that is shown is a click.
shape: events
event_time: event_timestamp
time_format: microseconds
unnest: items
columns:
  session_number: >
    (select p.value.int_value from unnest(event_params) as _(p) where p.key = 'ga_session_number')
where: >  # without consent, an event has no user
  event_name in ('view_item', 'add_to_cart', 'purchase') and items.item_name <> '(not set)'
  and user_pseudo_id is not null
user: user_pseudo_id
item: items.item_name  # in Google's sample, purchases have other item ids than views
behaviour: event_name
click: view_item
conversion: purchase
actions: {cart: add_to_cart}
features:
  items.item_name: category
  items.price: number
  device.category: category
  geo.country: category
  session_number: number
history: [user_pseudo_id]
label_window: 2h
revealing_times: [10min, 30min]
pretraining: 12h
