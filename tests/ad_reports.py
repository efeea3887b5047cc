"""Small reports of totals, as ad platforms export them."""

from gdfm.pipelines.totals.store import open_totals

from helpers import write_lines

SPEC = {"shape": "totals", "period": "day", "conversions": "conversions"}
SPEC |= {"segments": ["campaign"], "label_window": "7d"}
HEADER = "day,campaign,conversions"

GOOGLE = [
    "Campaign report",
    '"March 1, 2024 - March 2, 2024"',
    "Day,Campaign status,Campaign,Device,Currency code,Clicks,Impr.,CTR,Cost,Conversions,"
    "Cost / conv.,Conv. value",
    '2024-03-01,Enabled,Brand,Mobile phones,USD,"1,200",9000,13%,"1,050.50",10.50,100.05,500.00',
    "2024-03-01,Enabled,Brand,Computers,USD,300,900,33.33%,49.50,2.00,24.75,100.00",
    "2024-03-01,Enabled,Total Fitness,Computers,USD,10,100,10.00%,5.00, --, --, --",
    "2024-03-02,Paused,007,Computers,USD,20,100,20.00%,8.00,1.00,8.00,30.00",
    '2024-03-01,Total: Account, --, --,USD,"1,600","11,000",14.55%,"1,200.00",14.00,85.71,700.00',
    ' --,Total: Campaigns, --, --,USD,"1,530","10,100",15.15%,"1,113.00",13.50,82.44,630.00',
    'Total: Account,,,,USD,"1,620","11,100",14.59%,"1,208.00",15.00,80.53,730.00',
]
GOOGLE_ROWS = [
    ("2024-03-01", ["Brand"], 12.5, 1_500, 600, 1_100),
    ("2024-03-01", ["Total Fitness"], 0, 10, 0, 5),
    ("2024-03-02", ["007"], 1, 20, 30, 8),
]
META = [
    '"Reporting starts","Reporting ends","Campaign name","Campaign delivery",Results,'
    '"Result indicator","Amount spent (EUR)","Link clicks","Purchases conversion value",Ends',
    "2024-03-01,2024-03-02,,0,7,actions:purchase,35.5,60,210,",
    "2024-03-01,2024-03-01,Spring,active,3,actions:purchase,10.25,10,90,Ongoing",
    "2024-03-02,2024-03-02,Spring,active,,,5.25,20,,Ongoing",
    "2024-03-02,2024-03-02,NA,active,4,actions:purchase,20,30,120,2024-04-01",
]
META_ROWS = [
    ("2024-03-01", ["Spring"], 3, 10, 90, 10.25),
    ("2024-03-02", ["NA"], 4, 30, 120, 20),
    ("2024-03-02", ["Spring"], 0, 20, None, 5.25),
]


def pull(folder, name, *lines, header=HEADER):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return write_lines(folder / name, [header, *lines])


def figures(data):
    """Return the period, the segment and all four figures of each row."""
    rows = open_totals(data).reports.drop("reported_on", "reported_s").rows()
    return [(str(period), *rest) for period, *rest in rows]


def counts(data):
    """Return rows such as `03-01 a 03-02 5`: period, segment, pull and conversions."""
    return [
        f"{period:%m-%d} {'/'.join(map(str, segment))} {pulled:%m-%d} {conversions:g}"
        for period, segment, pulled, _, conversions, *_ in open_totals(data).reports.rows()
    ]
