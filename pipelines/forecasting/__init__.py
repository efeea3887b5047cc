"""What the recent clicks will come to in all. `forecast.py` has the order of the steps.

1. `inputs/` turns a log of clicks, or the pulls of a report, into `cohorts`.
2. `outlook` fits the model of `nowcasting/` to each kind of event, and says what is to come.
   `amounts` and `costs` add the money, and `bookings` moves it all to the dates of conversions.
3. `draws` draws the final figures jointly, `sums` adds them up into rows, `lift` compares them.
4. `table` labels the rows, and `output/` writes them with the page.

`backtest` repeats the first three steps for past days.
"""
