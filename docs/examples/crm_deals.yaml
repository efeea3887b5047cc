# Maven Analytics' CRM Sales Opportunities: one row for each deal, with its stage and its close date.
name: crm-deals
shape: clicks
where: engage_date is not null  # a prospect has not been engaged yet
columns:
  won_at: case when deal_stage = 'Won' then close_date end
  lost_at: case when deal_stage = 'Lost' then close_date end

click_id: opportunity_id
click_time: engage_date
conversion_time: won_at
lost_time: lost_at
time_format: '%d-%m-%Y'
value: close_value

features:
  sales_agent: category
  product: category

label_window: 140d  # the slowest deal takes 138 days
revealing_times: [1d, 7d, 14d, 30d, 90d]
pretraining: 150d
stream_window: 7d
