"""The time zone of a column of dates, and its offsets from UTC."""

import datetime
from bisect import bisect_left
from collections import Counter
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from fastrbf._input.columns import EPOCH
from fastrbf._input.reader import InputArray
from fastrbf._input.text import parse_iso_date
from fastrbf._types import Floats

MAX_SAMPLED_DATES = 1024  # of a partition, among those that are Python objects or text
FIRST_YEAR = 1970  # before which, and after `LAST_YEAR`, a zone's offset is taken as constant
LAST_YEAR = 2100
SCAN_SECONDS = 7 * 86400  # within which an offset is assumed not to change twice


def sample_zoned_dates(column_index: int, X: InputArray) -> list[datetime.datetime]:
    """Some of a column's dates, each with its `tzinfo`."""
    column = X.columns[column_index]
    items = column.items[:: 1 + len(column.items) // MAX_SAMPLED_DATES].tolist()
    if column.zoned_series is not None:
        items = column.zoned_series.drop_nulls().head(1).to_list()
    dates = (parse_iso_date(item) if isinstance(item, str) else item for item in items)
    return [date for date in dates if isinstance(date, datetime.datetime) and date.tzinfo]


def infer_time_zone(dates: list[datetime.datetime]) -> datetime.tzinfo:
    """Their own zone; or, as text keeps only offsets, one that gives those offsets; or else UTC."""
    offsets = {date.timestamp(): date.utcoffset() for date in dates}

    def has_offsets(zone: datetime.tzinfo) -> bool:
        return all(_get_offset(zone, seconds) == offset for seconds, offset in offsets.items())

    if dates and dates[0].tzinfo and has_offsets(dates[0].tzinfo):
        return dates[0].tzinfo
    zones = list(filter(has_offsets, map(ZoneInfo, sorted(available_timezones())))) if dates else []
    # Of those zones, a few may have changed their rules since.
    future = [datetime.datetime(LAST_YEAR, month, 1, tzinfo=datetime.UTC).timestamp() for month in (1, 7)]
    rules = [tuple(_get_offset(zone, seconds) for seconds in future) for zone in zones]
    return zones[rules.index(Counter(rules).most_common(1)[0][0])] if zones else datetime.UTC


def list_offsets(zone: datetime.tzinfo) -> tuple[Floats, Floats]:
    """In seconds: the instants (t,) at which the offset from UTC changes, and the offsets (t + 1,) around those."""

    @cache
    def get_seconds(instant: int) -> float:
        return (_get_offset(zone, instant) or datetime.timedelta()).total_seconds()

    start, stop = (
        int(datetime.datetime(year, 1, 2, tzinfo=datetime.UTC).timestamp()) for year in (FIRST_YEAR, LAST_YEAR)
    )
    transitions = []
    for before, after in pairwise(range(start, stop, SCAN_SECONDS)):
        if get_seconds(before) != get_seconds(after):
            instants = range(before, after + 1)
            index = bisect_left(instants, True, key=lambda instant: get_seconds(instant) != get_seconds(instants[0]))
            transitions.append(instants[index])
    return np.array(transitions, np.float64), np.array([get_seconds(instant) for instant in (start, *transitions)])


def _get_offset(zone: datetime.tzinfo, seconds: float) -> datetime.timedelta | None:
    return (EPOCH + datetime.timedelta(seconds=seconds)).astimezone(zone).utcoffset()
