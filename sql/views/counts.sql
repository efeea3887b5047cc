-- Algorithm 2: pretraining clicks by action, revealing time, what was seen and the label.
select action, delta_s, a, y, n from {{ stored.counts }}
