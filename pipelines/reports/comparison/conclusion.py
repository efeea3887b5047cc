"""What a comparison shows, in a sentence. It goes by log loss, which every window has."""

from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.reports.comparison.statistics import ORACLES, SeedResult, paired_interval

_FEWEST_CONVERSIONS, _FEWEST_WINDOWS = 100, 10


def conclusion(runs: dict[str, list[SeedResult]]) -> str:
    """The oracles know the future, so they are no choice."""
    usable = {name: seeds for name, seeds in runs.items() if name not in ORACLES}
    windows = next(iter(runs.values()))[0].windows
    conversions = int(windows["conversions"].sum())
    if conversions < _FEWEST_CONVERSIONS or len(windows) < _FEWEST_WINDOWS:
        return (
            f"This log is too small to rank the methods: {conversions:,} conversion(s) in "
            f"{len(windows):,} window(s) were scored, and it takes at least {_FEWEST_CONVERSIONS} "
            f"in {_FEWEST_WINDOWS}."
        )
    if len(usable) < 2:
        return "There is nothing to rank: it takes two methods that could be used live."
    losses = {
        name: sum(run.metrics["log_loss"] for run in seeds) / len(seeds)
        for name, seeds in usable.items()
    }
    best, *others = sorted(losses, key=losses.__getitem__)
    leads = {
        name: paired_interval(runs[name], runs[best], "log_loss") or (0, 0, 0) for name in others
    }
    level = [name for name in others if leads[name][1] <= 0]
    rival = (level or others)[0]
    mean, low, high = (lead / losses[rival] for lead in leads[rival])
    lead = f"{mean:.2%} below that of {rival} (95% interval {low:.2%} to {high:.2%})"
    if not level:
        return f"{best} is best here: its log loss is {lead}{', the next' * (len(others) > 1)}."
    if level == others:
        return (
            f"This log is too small to rank these methods, or they are alike: {best} leads with a "
            f"log loss {lead}, which may be chance."
        )
    behind = listed([name for name in others if name not in level], 6)
    return (
        f"{best} leads, but cannot be told apart from {listed(level, 6)}: its log loss is {lead}. "
        f"It is surely ahead of {behind}."
    )
