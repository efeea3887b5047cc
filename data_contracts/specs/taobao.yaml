# Alibaba's "User Behavior Data from Taobao": one row per view, purchase, cart or favourite.
name: taobao
rules: taobao
shape: events
time_zone: Asia/Shanghai
title: Taobao User Behavior
download: https://tianchi.aliyun.com/dataset/649
published_file: UserBehavior.csv
archive_member: UserBehavior.csv
separator: ","

# 2017-11-25 to 2017-12-03, in UTC+8.
valid_from_s: 1511539200
valid_until_s: 1512316800
pretraining: 2d
stream_window: 20min
revealing_times: [2min, 10min, 2h, 1d, 3d]
wait: 1h
actions: [conversion, cart, fav]
tie_break: [user_id, item_id, category_id]
events_of: user_id

# The authors' repair of the log's times, and their filter; see sql/taobao_clicks.sql.
parameters:
  prompt_purchase_s: 600
  prompt_purchase_becomes_s: 7200
  purchase_stretch: 6
  early_cart_becomes_s: 600
  early_fav_becomes_s: 120
  paper_min_user_events: 10

raw_columns:
  - {name: user_id, kind: id, meaning: The user, header: "^(user|uid)(_?id)?$"}
  - {name: item_id, kind: id, meaning: The item, header: "^(item|product|iid)(_?id)?$"}
  - {name: category_id, kind: id, meaning: The item's category, header: cat}
  - {name: behaviour, kind: choice, choices: [pv, buy, cart, fav], meaning: What the user did,
     header: behavio|action|type}
  - {name: event_time_s, kind: time, meaning: When it happened, header: time|date|^ts$}

ids: [user_id, item_id, category_id]

features:
  - {name: user_bin, source: user_id, kind: id, bins: 1000}
  - {name: item_bin, source: item_id, kind: id, bins: 10000}
  - {name: category_bin, source: category_id, kind: id, bins: 1000}
  - {name: history_item_1, source: past_item_1, kind: id, bins: 10000, table: item_bin}
  - {name: history_category_1, source: past_category_1, kind: id, bins: 1000, table: category_bin}
  - {name: history_action_1, source: past_action_1, kind: code, bins: 4, table: action}
  - {name: history_item_2, source: past_item_2, kind: id, bins: 10000, table: item_bin}
  - {name: history_category_2, source: past_category_2, kind: id, bins: 1000, table: category_bin}
  - {name: history_action_2, source: past_action_2, kind: code, bins: 4, table: action}
  - {name: history_item_3, source: past_item_3, kind: id, bins: 10000, table: item_bin}
  - {name: history_category_3, source: past_category_3, kind: id, bins: 1000, table: category_bin}
  - {name: history_action_3, source: past_action_3, kind: code, bins: 4, table: action}
  - {name: history_item_4, source: past_item_4, kind: id, bins: 10000, table: item_bin}
  - {name: history_category_4, source: past_category_4, kind: id, bins: 1000, table: category_bin}
  - {name: history_action_4, source: past_action_4, kind: code, bins: 4, table: action}
  - {name: history_item_5, source: past_item_5, kind: id, bins: 10000, table: item_bin}
  - {name: history_category_5, source: past_category_5, kind: id, bins: 1000, table: category_bin}
  - {name: history_action_5, source: past_action_5, kind: code, bins: 4, table: action}
