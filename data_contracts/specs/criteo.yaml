# Criteo's Conversion Logs: one row per click, with the time of its conversion.
name: criteo
shape: clicks
header: [click_time_s, conversion_time_s,
         integer_1, integer_2, integer_3, integer_4, integer_5, integer_6, integer_7, integer_8,
         category_1, category_2, campaign, category_4, category_5, category_6, category_7,
         category_8, category_9]
click_time: click_time_s
conversion_time: conversion_time_s
time_format: seconds

features:
  integer_1: {kind: number, bins: 64}
  integer_2: {kind: number, bins: 16}
  integer_3: {kind: number, bins: 128}
  integer_4: {kind: number, bins: 64}
  integer_5: {kind: number, bins: 128}
  integer_6: {kind: number, bins: 64}
  integer_7: {kind: number, bins: 512}
  integer_8: {kind: number, bins: 512}
  category_1: {kind: hash, bins: 512}
  category_2: {kind: hash, bins: 128}
  campaign: {kind: hash, bins: 256}
  category_4: {kind: hash, bins: 256}
  category_5: {kind: hash, bins: 64}
  category_6: {kind: hash, bins: 256}
  category_7: {kind: hash, bins: 256}
  category_8: {kind: hash, bins: 16}
  category_9: {kind: hash, bins: 256}

start: 0
label_window: 30d
revealing_times: [0s, 6min, 15min, 1h, 1d, 7d]
pretraining: 10d
stream_window: 1h
wait: 15min

published:
  rules: criteo
  title: Criteo Conversion Logs
  download: https://labs.criteo.com/2013/12/conversion-logs-dataset/
  published_file: criteo_conversion_logs.tar.gz
  archive_member: data.txt
  separator: "\t"
  # The published log spans 60 days. This only has to keep out Unix times and garbage.
  valid_until: 315360000
  header_patterns: {click_time_s: click, conversion_time_s: conv|pay}
