# Criteo's Sponsored Search Conversion Log: one row for each click, with the delay of its sale.
name: criteo-search
shape: clicks
click_time: click_timestamp
time_format: seconds
conversion_delay: time_delay_for_conversion  # -1 without a sale
delay_unit: seconds
converted: Sale
value: SalesAmountInEuro
blank_values: [0, -1]

# product_price is set only on sales, so it would give the label away.
features:
  nb_clicks_1week: {kind: number, bins: 64}
  partner_id: {kind: id, bins: 331}
  device_type: {kind: id, bins: 11}
  audience_id: {kind: id, bins: 18229}
  product_id: {kind: id, bins: 150001}
  product_brand: {kind: id, bins: 56003}
  product_age_group: {kind: id, bins: 11}
  product_gender: {kind: id, bins: 19}
  product_country: {kind: id, bins: 23}
  prod_category1: {kind: id, bins: 23}
  prod_category2: {kind: id, bins: 179}
  prod_category3: {kind: id, bins: 1039}
  prod_category4: {kind: id, bins: 1559}

label_window: 14d
revealing_times: [2min, 10min, 30min, 1h, 7d]
pretraining: 14d
stream_window: 2h
