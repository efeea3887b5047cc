"""From click logs with late conversions to a forecast, and a model that stays fresh."""
