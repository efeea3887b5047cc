"""The options of each command. Its flags, its Python function and its flow follow from these."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from gdfm.data_contracts.spec.assignments import parse_fields
from gdfm.data_contracts.spec.model import DATASETS, PROTOCOLS
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath, Flag
from gdfm.training.options import AUTO_DEVICE, Changes, Data, Device, Preset

if TYPE_CHECKING:
    from gdfm.training.methods.base import Method

LATEST = "latest"
MEMORY_LIMIT = "2GB"
MAX_BAD_SHARE = 0.01
MAX_LOST_CONVERSIONS = 0.1
MAX_LOSS_INCREASE, MAX_MISCALIBRATION = 0.01, 1.5
GRAINS = ("day", "hour", "week", "month", "all")
DATES_OF = ("click", "conversion")
_MOST_BACKTEST_DAYS = 366


class ArrowTable(Protocol):
    """Such as a Polars, pandas or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


AnyLogs = AnyPath | ArrowTable | Sequence[AnyPath | ArrowTable] | Mapping[str, ArrowTable]


def _logs(help_text: str, nargs: str) -> Flag:
    return Flag(help_text, "RAW", nargs=nargs, plain_type=str | list[str])


Logs = Annotated[
    AnyLogs,
    _logs("files, folders, globs or URLs; a table or a sheet as FILE#NAME or URL#NAME", "+"),
]
NewLogs = Annotated[AnyLogs, _logs("new logs; those seen before are skipped", "*")]
Run = Annotated[AnyPath, Flag("a run's folder, or a folder of published models", "RUN")]
OutFolder = Annotated[AnyPath, Flag("a folder", "DIR", name="--out")]
CompleteUntil = Annotated[
    int | str,
    Flag(
        "up to when all clicks have arrived: a time as for preprocess, `latest` for the newest "
        "click, or such as `latest-2h`",
        "TIME",
    ),
]
ConversionsUntil = Annotated[
    int | str | None,
    Flag(
        "up to when all conversions have arrived: a time as for --until, or such as `latest-30h` "
        "(default: inferred from their times)",
        "TIME",
    ),
]
LookBack = Annotated[
    str | None,
    Flag("how far back a database table is compared (default: W and 90 days)", "DURATION"),
]
Subfolders = Annotated[bool, Flag("also read the logs in a folder's subfolders, at any depth")]
MemoryLimit = Annotated[str, Flag("for each process", "SIZE")]
MaxBadShare = Annotated[float, Flag("fail if more than this share of the rows is bad", "SHARE")]
MaxLostConversions = Annotated[
    float | None,
    Flag(
        "fail if more than this share of the conversions is in bad rows (default: "
        f"{MAX_LOST_CONVERSIONS}, or --max-bad-share if that is more)",
        "SHARE",
    ),
]
Cluster = Annotated[
    str | None,
    Flag("of a Dask scheduler, whose workers see DATA at the same path and do the work", "ADDRESS"),
]


def _columns(help_text: str) -> Flag:
    return Flag(help_text, "COLUMN", nargs="+", plain_type=list[str] | None)


Holdout = Annotated[
    str | None,
    Flag(
        "the newest clicks, which judge the model before it learns from them (default: three "
        "stream windows and the first revealing time)",
        "DURATION",
    ),
]
MaxLossIncrease = Annotated[
    float, Flag("over the published model's log loss on early reveals", "SHARE")
]
MaxMiscalibration = Annotated[
    float, Flag("between the expected and the seen conversions of a segment", "RATIO")
]
Segments = Annotated[
    Sequence[str] | None,
    _columns("raw columns to check calibration by (default: the five with the fewest values)"),
]
LiveRun = Annotated[AnyPath | None, Flag("the run that trains on DATA", "RUN")]
LiveModels = Annotated[AnyPath | None, Flag("where its models are published", "DIR")]


def _check_gate(max_loss_increase: float, max_miscalibration: float) -> None:
    if not (0 <= max_loss_increase < math.inf and 1 <= max_miscalibration < math.inf):
        raise GdfmError(
            "--max-loss-increase is a share from 0, such as 0.01, and --max-miscalibration a "
            "ratio from 1, such as 1.5."
        )


def _parse_predictions(given: list[str]) -> dict[str, str]:
    files = {name: file for name, _, file in (text.partition("=") for text in given) if file}
    if len(files) < len(given):
        raise GdfmError("Write each --predictions as NAME=FILE, with a name of its own.")
    return files


def _check_shares(max_bad_share: float, max_lost_conversions: float | None = None) -> None:
    shares = {"--max-bad-share": max_bad_share, "--max-lost-conversions": max_lost_conversions or 0}
    for flag, share in shares.items():
        if not 0 <= share <= 1:
            raise GdfmError(f"{flag} is a share from 0 to 1, such as 0.05, not {share}.")


@dataclass(frozen=True)
class Init:
    """Draft the spec of your own log."""

    raw: Logs
    out: Annotated[AnyPath, Flag("a new file", "SPEC.yaml", name="--out")]
    _: KW_ONLY
    time_format: Annotated[
        str | None,
        Flag(
            "if it cannot be guessed: iso, seconds, milliseconds, or like '%%d/%%m/%%Y %%H:%%M'",
            "FORMAT",
        ),
    ] = None
    time_zone: Annotated[str | None, Flag("of times that name none (default: UTC)", "ZONE")] = None
    subfolders: Subfolders = False
    fields: Annotated[
        Mapping[str, Any] | None,
        Flag(
            "state a field of the spec, so that it is not guessed; may be repeated",
            "FIELD=VALUE",
            name="--set",
            plain_type=dict[str, Any] | None,
            combine=parse_fields,
        ),
    ] = None


@dataclass(frozen=True)
class Preprocess:
    """Turn raw logs into a validated, binned dataset."""

    dataset: Annotated[
        AnyPath | Mapping[str, Any],
        Flag("criteo, taobao or your own SPEC.yaml", "SPEC", plain_type=str),
    ]
    raw: Logs
    out: Annotated[AnyPath, Flag("a folder", "DATA", name="--out")]
    _: KW_ONLY
    protocol: Annotated[
        str | None,
        Flag(
            "paper, the default for criteo and taobao, follows the authors' release; strict, the "
            "only one for other logs, uses nothing before it is known",
            choices=PROTOCOLS,
        ),
    ] = None
    until: Annotated[
        int | str | None,
        Flag(
            "hold back what comes later: an ISO 8601 time, seconds on the log's clock, or a "
            "duration since its start such as 45d",
            "TIME",
        ),
    ] = None
    hash_width: Annotated[
        int, Flag("give each id N times the spec's bins, for fewer collisions", "N")
    ] = 1
    memory_limit: MemoryLimit = MEMORY_LIMIT
    max_bad_share: MaxBadShare = MAX_BAD_SHARE
    cluster: Cluster = None
    max_lost_conversions: MaxLostConversions = None
    force: Annotated[bool, Flag("even if DATA is up to date or appended to")] = False
    subfolders: Subfolders = False
    conversions_until: ConversionsUntil = None

    def __post_init__(self) -> None:
        _check_shares(self.max_bad_share, self.max_lost_conversions)


@dataclass(frozen=True)
class Append:
    """Add new, late or corrected rows to a dataset."""

    data: Data
    raw: NewLogs
    _: KW_ONLY
    until: Annotated[
        int | str | None,
        Flag(
            "hold back what comes later: a time as for preprocess, `latest` for the newest "
            "click, or such as `latest-2h` (default: their latest time)",
            "TIME",
        ),
    ] = None
    memory_limit: MemoryLimit = MEMORY_LIMIT
    max_bad_share: MaxBadShare = MAX_BAD_SHARE
    cluster: Cluster = None
    max_lost_conversions: MaxLostConversions = None
    subfolders: Subfolders = False
    conversions_until: ConversionsUntil = None
    look_back: LookBack = None

    def __post_init__(self) -> None:
        _check_shares(self.max_bad_share, self.max_lost_conversions)


@dataclass(frozen=True)
class Validate:
    """Recheck every stored row of a dataset."""

    data: Data
    _: KW_ONLY
    out: Annotated[AnyPath | None, Flag("for the report (default: DATA)", "DIR")] = None
    memory_limit: MemoryLimit = MEMORY_LIMIT
    data_docs: Annotated[
        bool, Flag("also build Great Expectations' Data Docs, which need the internet")
    ] = False


@dataclass(frozen=True)
class Report:
    """Draw a dataset's conversion delays on one page."""

    data: Data
    _: KW_ONLY
    out: Annotated[AnyPath | None, Flag("default: DATA/report", "DIR")] = None


@dataclass(frozen=True)
class Forecast:
    """Say how many conversions the recent clicks will bring in all, and what they are worth."""

    data: Data
    out: Annotated[
        AnyPath, Flag(".csv or .parquet; the page goes beside it, as .html", "FILE", name="--out")
    ]
    _: KW_ONLY
    run: Annotated[
        AnyPath | None, Flag("a run, or published models (default: use delays alone)", "RUN")
    ] = None
    by: Annotated[Sequence[str] | None, _columns("raw columns, such as the campaign")] = None
    grain: Annotated[str, Flag("of the periods; `all` is one since --since", choices=GRAINS)] = (
        "day"
    )
    since: Annotated[
        int | str | None,
        Flag(
            "a time, or `start` for all periods (default: 28 days before the open clicks)",
            "TIME",
        ),
    ] = None
    backtest: Annotated[
        int | None, Flag("also replay so many of the last closed days, and judge them", "DAYS")
    ] = None
    as_of: Annotated[int | str | None, Flag("use only what was known then", "TIME")] = None
    draws: Annotated[
        AnyPath | None, Flag("also write joint draws, to sum in any way: .csv or .parquet", "FILE")
    ] = None
    date_of: Annotated[
        str, Flag("count each conversion on the date of its click, or its own", choices=DATES_OF)
    ] = "click"
    target_return: Annotated[
        float | None, Flag("give the chance that value over cost is at least this", "X")
    ] = None
    target_cost: Annotated[
        float | None, Flag("give the chance that a conversion costs at most this", "X")
    ] = None
    control: Annotated[
        str | None, Flag("give each segment's lift over the one with this value", "VALUE")
    ] = None
    spend: Annotated[
        AnyPath | None, Flag("costs by day and segment, where the log has none", "FILE")
    ] = None
    predictions: Annotated[
        AnyPath | None,
        Flag("another model's scores in place of a run's: p, and click_id or raw_click_id", "FILE"),
    ] = None
    _warnings: Sequence[str] = ()
    """To stand before the dataset's own."""

    def __post_init__(self) -> None:
        if self.run and self.predictions:
            raise GdfmError("--run and --predictions each give the clicks' p. Leave out one.")
        if self.grain not in GRAINS:
            raise GdfmError(f"Unknown grain {self.grain!r}. Choose from: {', '.join(GRAINS)}.")
        if self.backtest is not None and not 1 <= self.backtest <= _MOST_BACKTEST_DAYS:
            raise GdfmError(
                f"--backtest takes from 1 to {_MOST_BACKTEST_DAYS} days, not {self.backtest}."
            )
        if self.date_of not in DATES_OF:
            raise GdfmError(f"--date-of is click or conversion, not {self.date_of!r}.")
        targets = [its for its in (self.target_return, self.target_cost) if its is not None]
        if not all(0 < target < math.inf for target in targets):
            raise GdfmError("A target is a number above 0, such as --target-return 4 for 400%.")
        if self.control is not None and not self.by:
            raise GdfmError("--control needs --by, the column that tells the arms apart.")
        if self.date_of == "conversion" and (targets or self.spend or self.control is not None):
            raise GdfmError(
                "Costs and rates belong to the date of the click, so --date-of conversion does not "
                "go with --spend, a target or --control."
            )


@dataclass(frozen=True)
class TrainingSet:
    """Write the weighted table on which a model of your own learns the final rate."""

    data: Data
    out: Annotated[AnyPath, Flag(".csv or .parquet", "FILE", name="--out")]
    _: KW_ONLY
    as_of: Annotated[int | str | None, Flag("use only what was known then", "TIME")] = None
    run: Annotated[
        AnyPath | None,
        Flag("whose p weighs the open clicks (default: the features' recent rates)", "RUN"),
    ] = None


@dataclass(frozen=True)
class Predict:
    """Score raw clicks with a trained model."""

    run: Run
    raw: Annotated[AnyLogs, _logs("clicks, in the form of the log", "+")]
    out: Annotated[AnyPath, Flag(".csv or .parquet", "FILE", name="--out")]
    _: KW_ONLY
    data: Annotated[AnyPath | None, Flag("for history, if the dataset has moved", "DATA")] = None
    device: Device = AUTO_DEVICE
    max_bad_share: MaxBadShare = MAX_BAD_SHARE
    keep: Annotated[
        Sequence[str] | None,
        _columns("of the input, beside the scores; `source` is the row's file"),
    ] = None
    subfolders: Subfolders = False

    def __post_init__(self) -> None:
        _check_shares(self.max_bad_share)


@dataclass(frozen=True)
class Export:
    """Write a model as ONNX, with its bins."""

    run: Run
    out: OutFolder


@dataclass(frozen=True)
class Refresh:
    """Append, train on, and publish the model if it holds up."""

    data: Data
    raw: NewLogs
    _: KW_ONLY
    run: Annotated[AnyPath, Flag("where training carries on", "RUN")]
    models: Annotated[AnyPath, Flag("where models are published", "DIR")]
    until: CompleteUntil = LATEST
    holdout: Holdout = None
    max_loss_increase: MaxLossIncrease = MAX_LOSS_INCREASE
    max_miscalibration: MaxMiscalibration = MAX_MISCALIBRATION
    segments: Segments = None
    method: Annotated[str | None, Flag("default: the run's, or else sequential", "NAME")] = None
    device: Device = AUTO_DEVICE
    settings: Changes = None
    memory_limit: MemoryLimit = MEMORY_LIMIT
    max_bad_share: MaxBadShare = MAX_BAD_SHARE
    cluster: Cluster = None
    max_lost_conversions: MaxLostConversions = None
    forecast: Annotated[
        AnyPath | None, Flag("also write the forecast, to this .csv or .parquet", "FILE")
    ] = None
    forecast_by: Annotated[Sequence[str] | None, _columns("the forecast's segments")] = None
    subfolders: Subfolders = False
    conversions_until: ConversionsUntil = None
    look_back: LookBack = None
    _notify: Callable[[str, str], None] | None = None
    """Gets the topic and the summary of each stage as it ends."""

    def __post_init__(self) -> None:
        _check_gate(self.max_loss_increase, self.max_miscalibration)
        if self.forecast_by and not self.forecast:
            raise GdfmError("--forecast-by needs --forecast, the file to write.")


@dataclass(frozen=True)
class Status:
    """Say how fresh a dataset, its run and its published model are, and what last failed."""

    data: Data
    _: KW_ONLY
    run: LiveRun = None
    models: LiveModels = None
    max_age: Annotated[
        str | None,
        Flag("fail if any is older (default: fail if the last run did)", "DURATION"),
    ] = None


@dataclass(frozen=True)
class Rebuild:
    """Make a dataset and its run anew from its reports or its logs, and swap them in."""

    data: Data
    raw: Annotated[AnyLogs, _logs("all the logs, if the stored reports will not do", "*")] = ()
    _: KW_ONLY
    spec: Annotated[
        AnyPath | Mapping[str, Any] | None,
        Flag("default: the dataset's own", "SPEC", plain_type=str | None),
    ] = None
    run: LiveRun = None
    models: LiveModels = None
    until: Annotated[
        int | str | None,
        Flag("hold back what comes later (default: where the dataset ends)", "TIME"),
    ] = None
    hash_width: Annotated[int, Flag("give each id N times the spec's bins", "N")] = 1
    force: Annotated[bool, Flag("even if the logs lack days that the dataset has")] = False
    holdout: Holdout = None
    max_loss_increase: MaxLossIncrease = MAX_LOSS_INCREASE
    max_miscalibration: MaxMiscalibration = MAX_MISCALIBRATION
    segments: Segments = None
    method: Annotated[str | None, Flag("default: the run's, or else sequential", "NAME")] = None
    device: Device = AUTO_DEVICE
    settings: Changes = None
    memory_limit: MemoryLimit = MEMORY_LIMIT
    max_bad_share: MaxBadShare = MAX_BAD_SHARE
    cluster: Cluster = None
    max_lost_conversions: MaxLostConversions = None
    subfolders: Subfolders = False
    _notify: Callable[[str, str], None] | None = None

    def __post_init__(self) -> None:
        _check_shares(self.max_bad_share, self.max_lost_conversions)
        _check_gate(self.max_loss_increase, self.max_miscalibration)
        if self.models and not self.run:
            raise GdfmError("--models needs --run, where the new model is trained.")


@dataclass(frozen=True)
class Forget:
    """Blank some ids in all that is stored, and in whatever is read later."""

    data: Data
    _: KW_ONLY
    column: Annotated[str, Flag("that holds the ids, such as the user's", "COLUMN")]
    values: Annotated[
        AnyPath | Sequence[str | int],
        Flag("one id on each line, or a table with that column", "FILE", plain_type=str),
    ]
    run: LiveRun = None
    models: LiveModels = None


@dataclass(frozen=True)
class Rollback:
    """Put the previous published model back in use."""

    models: Annotated[AnyPath, Flag("a folder of published models", "DIR")]
    _: KW_ONLY
    only_lists: Annotated[
        bool, Flag("show the kept versions, and change nothing", name="--list")
    ] = False
    to: Annotated[int | None, Flag("this kept version, in place of the previous", "VERSION")] = None
    stay: Annotated[bool, Flag("publish no later model until --release")] = False
    release: Annotated[bool, Flag("end a --stay, and keep the version in use")] = False

    def __post_init__(self) -> None:
        has_more = self.to is not None or self.stay or self.release
        if (self.only_lists and has_more) or (self.stay and self.release):
            raise GdfmError("--list goes alone, and --stay does not go with --release.")


@dataclass(frozen=True)
class Compare:
    """Train several methods over several seeds, and write the paper's tables."""

    data: Data
    out: OutFolder
    _: KW_ONLY
    methods: Annotated[
        "str | Sequence[str | type[Method]]", Flag("or all", "A,B", plain_type=str)
    ] = "vanilla,fnw,esdfm,mmdfm,gdfm,sequential"
    seeds: Annotated[int, Flag("0 to N-1", "N")] = 3
    references: Annotated[
        bool,
        Flag(
            "do not add pretrain, oracle and oracle-replay, which relative performance needs",
            name="--no-references",
        ),
    ] = True
    preset: Preset = None
    device: Device = AUTO_DEVICE
    settings: Changes = None
    predictions: Annotated[
        Mapping[str, AnyPath] | None,
        Flag(
            "another tool's scores, with p and click_id or raw_click_id, as one more row",
            "NAME=FILE",
            plain_type=dict[str, str] | None,
            combine=_parse_predictions,
        ),
    ] = None
    force: Annotated[bool, Flag("train again, even where the same run is in DIR")] = False


@dataclass(frozen=True)
class Simulate:
    """Write a seeded log in a raw layout."""

    dataset: Annotated[str, Flag("the log to imitate", choices=DATASETS)]
    out: Annotated[AnyPath, Flag("plain or .gz", "FILE", name="--out")]
    _: KW_ONLY
    rows: Annotated[int, Flag("how many rows", "N")]
    seed: Annotated[int, Flag("")] = 0
    delays: Annotated[str, Flag("typical, quick or slow")] = "typical"
    drift: Annotated[float, Flag("how fast effects change; 0 for never")] = 1.0
