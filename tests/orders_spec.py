"""A spec for small logs of clicks and orders, whose rows the tests write out."""

ORDERS = {
    "shape": "joined",
    "click_id": "id",
    "click_time": "at",
    "conversion_time": "sold",
    "conversion_id": "order",
    "value": "amount",
    "where": "status is distinct from 'rejected'",
    "time_format": "seconds",
    "features": {"site": "category"},
    "start": 0,
    "label_window": "1h",
    "pretraining": "1h",
}
