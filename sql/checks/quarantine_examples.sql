-- The first few quarantined rows of each reason.
select source, line, reason, detail, text
from {{ quarantine }}
qualify row_number() over (partition by reason order by source, line) <= 5
order by reason, source, line
