"""Cycles of dates and of periodic features, forecasts, and gaps."""

import datetime
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exports import assert_exports_agree
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import fit, rmse
from scipy.signal import lfilter

import fastrbf
from fastrbf import RBFClassifier, RBFRegressor
from fastrbf._input.time_zones import infer_time_zone, list_offsets

ZONE = "America/New_York"
OFFSETS = {name: list_offsets(ZoneInfo(name)) for name in (ZONE, "Australia/Lord_Howe", "Asia/Kolkata")}


def evaluate_load(time):
    return (np.exp(2 * np.cos((time.dt.hour - 18) * np.pi / 12)) / 7 + 0.5 * (time.dt.day_of_week < 5)).to_numpy()


def get_summary_line(model, label):
    return next((line[15:] for line in model.summary().splitlines() if line.startswith(label)), None)


def draw_correlated_noise(row_count, correlation, rng):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=row_count))


@pytest.fixture(scope="module")
def meter():
    """Its clocks change after the 600 rows that are fitted."""
    X = pd.DataFrame({"time": pd.date_range("2026-02-08", periods=900, freq="h", tz=ZONE)})
    y = evaluate_load(X["time"]) + np.random.default_rng(0).normal(0, 0.03, 900)
    return X, y, fit(X[:600], y[:600])


def test_a_forecast_follows_the_local_clock(meter):
    X, _, model = meter
    assert get_summary_line(model, "cycles") == "time (daily, weekly)"
    assert rmse(model.predict(X[700:]), evaluate_load(X["time"][700:])) < 0.08


def test_any_form_of_the_dates_gives_the_same_forecast(meter):
    X, y, _ = meter
    forms = X, pl.from_pandas(X), X.astype(str), X.astype(object)
    expected, *others = (fit(form, y, n_restarts=1).predict(X + pd.Timedelta(days=250)) for form in forms)
    for predicted in others:
        assert_array_equal(predicted, expected)


def test_the_zone_at_predict_does_not_matter(meter):
    X, _, model = meter
    assert_array_equal(model.predict(X.assign(time=X["time"].dt.tz_convert("Asia/Tokyo"))), model.predict(X))


def test_the_gradient_is_per_second(meter):
    X, _, model = meter
    rows = X[5:60:7]
    step = pd.Timedelta(seconds=5)
    differences = (model.predict(rows + step) - model.predict(rows - step)) / 10
    assert_allclose(model.predict_gradient(rows)[:, 0], differences, atol=1e-4 * np.abs(differences).max())


def test_cycles_survive_files_and_exports(meter, tmp_path):
    X, _, model = meter
    rows = X[::23].copy()
    rows.iloc[3, 0] = pd.NaT
    assert_exports_agree(model, rows, tmp_path, rounding=1e-6)
    model.save(tmp_path / "model.json")
    for restored in fastrbf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(restored.predict(rows), model.predict(rows))


def test_a_network_with_cycles_can_be_init(meter):
    X, y, _ = meter
    first = fit(X, y, n_units=16, n_restarts=1)
    assert rmse(fit(X, y, init=first.networks_[0]).predict(X), y) < 1.2 * rmse(first.predict(X), y)


@given(st.sampled_from(sorted(OFFSETS)), st.integers(10**5, 4 * 10**9))
def test_offsets_match_the_standard_library(name, seconds):
    transitions, offsets = OFFSETS[name]
    for instant in seconds, *(transitions[transitions > seconds][:1] + np.array([[-1], [0]])).ravel():
        expected = datetime.datetime.fromtimestamp(instant, ZoneInfo(name)).utcoffset().total_seconds()
        assert offsets[np.searchsorted(transitions, instant, side="right")] == expected


def test_offsets_of_several_places_give_utc():
    dates = [datetime.datetime.fromisoformat(f"2026-01-01T0{hour}:00+0{hour % 3}:00") for hour in (0, 4, 8)]
    assert infer_time_zone(dates) == datetime.UTC


def test_a_yearly_cycle_and_a_trend_are_continued():
    X = pd.DataFrame({"day": pd.date_range("2015-01-01", periods=312, freq="W")})
    years = np.arange(312) * 7 / 365.25
    expected = years + np.sin(2 * np.pi * years)
    model = fit(X[:260], expected[:260] + np.random.default_rng(0).normal(0, 0.1, 260))
    assert get_summary_line(model, "cycles") == "day (yearly)"
    assert rmse(model.predict(X[260:]), expected[260:]) < 0.1


def test_a_date_without_an_effect_gets_no_cycles_or_blocks():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(400), "time": pd.to_datetime(rng.uniform(0, 1e8, 400), unit="s")})
    model = fit(X, np.sin(3 * X["x"]) + rng.normal(0, 0.1, 400), n_restarts=1)
    assert get_summary_line(model, "cycles") is None
    assert get_summary_line(model, "validated for") == "a new row"


def test_detail_fills_gaps_and_stays_out_of_forecasts():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=3600, freq="h"), "x": rng.random(3600)})
    expected = np.sin(3 * X["x"].to_numpy())
    y = expected + 0.3 * draw_correlated_noise(3600, 0.95, rng) + rng.normal(0, 0.03, 3600)
    rows = rng.permutation(3000)
    model = fit(X.iloc[rows[300:]], y[rows[300:]])
    assert get_summary_line(model, "validated for") == "a later time"
    assert rmse(model.predict(X.iloc[rows[:300]]), y[rows[:300]]) < 0.12
    assert rmse(model.predict(X[3200:]), expected[3200:]) < 0.1
    assert model.validation_error_ == pytest.approx(0.3, rel=0.25)


def test_each_series_of_a_panel_has_its_own_detail():
    rng = np.random.default_rng(0)
    time = pd.date_range("2026-01-01", periods=400, freq="h")
    X = pd.DataFrame({"time": np.tile(time, 4), "meter": np.repeat(list("abcd"), 400)})
    y = draw_correlated_noise(1600, 0.97, rng)
    is_gap = rng.random(1600) < 0.1
    model = fit(X[~is_gap], y[~is_gap])
    assert rmse(model.predict(X[is_gap]), y[is_gap]) < 0.25 < model.validation_error_ / 2


def test_a_stray_date_and_compression_leave_the_fit_intact():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=1200, freq="h"), "x": rng.random(1200)})
    X.iloc[0, 0] = pd.Timestamp("1970-01-01")
    y = X["x"] + 0.3 * draw_correlated_noise(1200, 0.97, rng)
    model = fit(X[:1000:2], y[:1000:2])
    assert rmse(model.predict(X[1:1000:2]), y[1:1000:2]) < 0.1
    assert abs(np.mean(model.compress(16).predict(X[1100:]) - model.predict(X[1100:]))) < 0.02


def test_a_tide_takes_no_notice_of_daylight_saving(meter):
    X, _, _ = meter
    y = np.sin(2 * np.pi * np.arange(900) * 3600 / 44714)
    model = fit(X[:600], y[:600] + np.random.default_rng(0).normal(0, 0.05, 600), periodic_features={"time": 44714})
    assert rmse(model.predict(X[700:]), y[700:]) < 0.02


def test_detail_fills_gaps_for_classes():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=2000, freq="h"), "x": rng.random(2000)})
    y = draw_correlated_noise(2000, 0.95, rng) > 0
    assert RBFClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.8


def test_outages_do_not_bias_the_curve_but_count_in_the_error():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=3000, freq="h"), "speed": rng.random(3000)})
    expected = 1 + X["speed"].to_numpy() ** 2
    is_running = ~np.isin(np.arange(3000) // 40, [2, 7, 11, 16, 20])
    model = fit(X, expected * is_running + rng.normal(0, 0.05, 3000))
    assert rmse(model.predict(X.assign(time=pd.Timestamp("2026-05-20"))), expected) < 0.03
    assert model.validation_error_ > 0.25


@pytest.fixture(scope="module")
def wind():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"direction": rng.uniform(0, 360, 150), "speed": rng.random(150)})
    y = X["speed"] * np.cos(np.radians(X["direction"] - 40))
    return X, y, fit(X, y + rng.normal(0, 0.03, 150), periodic_features={"direction": 360})


def test_a_periodic_feature_has_no_seam(wind):
    X, y, model = wind
    assert rmse(model.predict(X), y) < 0.02
    for method in model.predict, model.predict_gradient, model.predict_hessian, model.predict_interval:
        assert_array_equal(method(X.assign(direction=0.0)), method(X.assign(direction=360.0)))
        assert_allclose(method(X.assign(direction=-1e-7)), method(X.assign(direction=720 + 1e-7)), atol=1e-6)


def test_periodic_features_are_saved_and_exported(wind, tmp_path):
    X, y, _ = wind
    rows = X.to_numpy(copy=True)
    rows[::10, 0] = np.nan
    model = fit(rows, y, periodic_features={0: 360}, n_restarts=1)
    assert_exports_agree(model, rows[:20], tmp_path, rounding=1e-6)
    model.save(tmp_path / "model.json")
    assert fastrbf.load(tmp_path / "model.json").periodic_features == {0: 360}


def test_observed_gradients_of_a_periodic_feature_help():
    x = np.array([[20.0], [130], [200], [290], [340]])
    grid = np.linspace(0, 360, 50)[:, None]
    model = RBFRegressor(periodic_features={0: 360}, random_state=0)
    y = np.sin(np.radians(2 * x[:, 0]))
    errors = [
        rmse(model.fit(x, y, gradients=gradients).predict(grid), np.sin(np.radians(2 * grid[:, 0])))
        for gradients in (None, np.radians(2) * np.cos(np.radians(2 * x)))
    ]
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"periodic_features": ["direction"]}, "a dict from columns"),
        ({"periodic_features": {"direction": 0}}, "positive numbers"),
        ({"periodic_features": {"heading": 360}}, "'heading', which is not a column"),
        ({"periodic_features": {"site": 2}}, "'site', which is a category"),
        ({"periodic_features": {0: 360}, "monotonic_cst": {"direction": 1}}, "in both"),
    ],
)
def test_invalid_periods_are_refused(wind, params, message):
    X, y, _ = wind
    with pytest.raises(ValueError, match=message):
        fit(X.assign(site=["a", "b"] * 75), y, **params)
