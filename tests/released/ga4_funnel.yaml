shape: events
event_time: event_timestamp
time_format: microseconds
user: user_pseudo_id
item: device
behaviour: event_name
click: session_start
conversion: purchase
actions: {view: view_item, cart: add_to_cart, checkout: begin_checkout}
conversion_id: transaction_id
features: {device: text, browser: text, country: text, medium: text, source: text}
label_window: 3d
revealing_times: [5min, 15min, 30min, 1h, 1d]
pretraining: 14d
