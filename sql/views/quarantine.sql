-- One row per rejected input row, in input order.
select source, line, reason, detail, text from {{ stored.quarantine }}
