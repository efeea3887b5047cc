# Alibaba's "User Behavior Data from Taobao": one row per view, purchase, cart or favourite.
name: taobao
shape: events
header: [user_id, item_id, category_id, behaviour, event_time_s]
event_time: event_time_s
time_format: seconds
user: user_id
item: item_id
behaviour: behaviour
click: pv
conversion: buy
actions: {cart: cart, fav: fav}

features:
  user_id: {kind: id, bins: 1000}
  item_id: {kind: id, bins: 10000}
  category_id: {kind: id, bins: 1000}

time_zone: Asia/Shanghai
start: 2017-11-25 00:00
label_window: 3d
revealing_times: [2min, 10min, 2h, 1d]
pretraining: 2d
stream_window: 20min
wait: 1h

# These rules make clicks as the authors do, and add each user's previous five as features.
published:
  rules: taobao
  title: Taobao User Behavior
  download: https://tianchi.aliyun.com/dataset/649
  published_file: UserBehavior.csv
  archive_member: UserBehavior.csv
  separator: ","
  valid_until: 1512316800  # 2017-12-04 00:00
  header_patterns:
    user_id: ^(user|uid)(_?id)?$
    item_id: ^(item|product|iid)(_?id)?$
    category_id: cat
    behaviour: behavio|action|type
    event_time_s: time|date|^ts$
  # The authors' repair of the log's times, and their filter; see sql/rules/taobao.sql.
  parameters:
    prompt_purchase_s: 600
    prompt_purchase_becomes_s: 7200
    purchase_stretch: 6
    early_cart_becomes_s: 600
    early_fav_becomes_s: 120
    paper_min_user_events: 10
