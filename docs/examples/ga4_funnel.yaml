# Google Analytics 4 events in one flat table: will a session end in a purchase, and of how much?
shape: events
event_time: event_timestamp
time_format: microseconds
user: user_pseudo_id
behaviour: event_name
click: session_start
conversion: purchase
actions: {view: view_item, cart: add_to_cart, checkout: begin_checkout}
conversion_id: transaction_id
value: purchase_revenue_in_usd
features: {device: category, browser: category, country: category, medium: category}
label_window: 3d
revealing_times: [5min, 15min, 30min, 1h, 1d]
pretraining: 14d
stream_window: 2h
