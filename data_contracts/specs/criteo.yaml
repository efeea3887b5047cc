# Criteo's Conversion Logs: one row per click, with the time of its conversion.
name: criteo
rules: criteo
title: Criteo Conversion Logs
download: https://labs.criteo.com/2013/12/conversion-logs-dataset/
published_file: criteo_conversion_logs.tar.gz
archive_member: data.txt
separator: "\t"

# Times count seconds from 0. The published log spans 60 days; the end of the period only has to
# keep out Unix times and garbage.
valid_from_s: 0
valid_until_s: 315360000
pretraining: 10d
stream_window: 1h
revealing_times: [0s, 6min, 15min, 1h, 1d, 7d, 30d]
wait: 15min
actions: [conversion]
tie_break: [input_row]

raw_columns:
  - {name: click_time_s, kind: time, meaning: When the click happened, header: click}
  - {name: conversion_time_s, kind: time, optional: true, meaning: When it converted,
     header: conv|pay}
  - {name: integer_1, kind: integer, optional: true, meaning: An anonymous count}
  - {name: integer_2, kind: integer, optional: true, meaning: An anonymous count}
  - {name: integer_3, kind: integer, optional: true, meaning: An anonymous count}
  - {name: integer_4, kind: integer, optional: true, meaning: An anonymous count}
  - {name: integer_5, kind: integer, optional: true, meaning: An anonymous count}
  - {name: integer_6, kind: integer, optional: true, meaning: An anonymous count}
  - {name: integer_7, kind: integer, optional: true, meaning: An anonymous count}
  - {name: integer_8, kind: integer, optional: true, meaning: An anonymous count}
  - {name: category_1, kind: hash, optional: true, meaning: A hashed category}
  - {name: category_2, kind: hash, optional: true, meaning: A hashed category}
  - {name: campaign, kind: hash, optional: true, meaning: The hashed campaign}
  - {name: category_4, kind: hash, optional: true, meaning: A hashed category}
  - {name: category_5, kind: hash, optional: true, meaning: A hashed category}
  - {name: category_6, kind: hash, optional: true, meaning: A hashed category}
  - {name: category_7, kind: hash, optional: true, meaning: A hashed category}
  - {name: category_8, kind: hash, optional: true, meaning: A hashed category}
  - {name: category_9, kind: hash, optional: true, meaning: A hashed category}

ids:
  - category_1
  - category_2
  - campaign
  - category_4
  - category_5
  - category_6
  - category_7
  - category_8
  - category_9

features:
  - {name: integer_1_bin, source: integer_1, kind: number, bins: 64}
  - {name: integer_2_bin, source: integer_2, kind: number, bins: 16}
  - {name: integer_3_bin, source: integer_3, kind: number, bins: 128}
  - {name: integer_4_bin, source: integer_4, kind: number, bins: 64}
  - {name: integer_5_bin, source: integer_5, kind: number, bins: 128}
  - {name: integer_6_bin, source: integer_6, kind: number, bins: 64}
  - {name: integer_7_bin, source: integer_7, kind: number, bins: 512}
  - {name: integer_8_bin, source: integer_8, kind: number, bins: 512}
  - {name: category_1_bin, source: category_1, kind: id, bins: 512}
  - {name: category_2_bin, source: category_2, kind: id, bins: 128}
  - {name: campaign_bin, source: campaign, kind: id, bins: 256}
  - {name: category_4_bin, source: category_4, kind: id, bins: 256}
  - {name: category_5_bin, source: category_5, kind: id, bins: 64}
  - {name: category_6_bin, source: category_6, kind: id, bins: 256}
  - {name: category_7_bin, source: category_7, kind: id, bins: 256}
  - {name: category_8_bin, source: category_8, kind: id, bins: 16}
  - {name: category_9_bin, source: category_9, kind: id, bins: 256}
