import warnings

import numpy as np
import pytest
import scipy.signal
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

import challenge2009
import physio_ext as px
from physio_ext.models.switching_var import seeding
from physio_ext.models.switching_var.batches import Batches
from physio_ext.ops import gpu

COEFFICIENTS = np.array(
    [
        [[[0.9, 0.2], [0.0, 0.5]], [[-0.3, 0.0], [0.1, 0.2]]],
        [[[-0.5, 0.0], [0.4, 0.1]], [[0.1, 0.2], [0.0, -0.4]]],
        [[[0.2, -0.6], [0.5, 0.3]], [[0.0, 0.0], [0.0, 0.0]]],
    ]
)
COVARIANCES = np.array([[[0.3, 0.1], [0.1, 0.2]], [[1.0, -0.4], [-0.4, 0.8]], [[2.0, 0], [0, 0.5]]])
INTERCEPTS = np.array([[0.5, 0.0], [-1.0, 1.0], [0.0, 2.0]])
TRANSITION = np.array([[0.95, 0.04, 0.01], [0.02, 0.93, 0.05], [0.06, 0.02, 0.92]])


def simulate(batch, steps, intercepts=0 * INTERCEPTS):
    """Series and modes from the model above, written without the library."""
    random = np.random.default_rng(0)
    y, modes = np.zeros((batch, steps, 2)), np.zeros((batch, steps), int)
    for t in range(2, steps):
        modes[:, t] = k = random.multinomial(1, TRANSITION[modes[:, t - 1]]).argmax(1)
        noise = np.linalg.cholesky(COVARIANCES)[k] @ random.normal(size=(batch, 2, 1))
        lagged = sum(COEFFICIENTS[k, p] @ y[:, t - 1 - p, :, None] for p in range(2))
        y[:, t] = intercepts[k] + (lagged + noise)[..., 0]
    return y, modes


@pytest.fixture(scope="module")
def series():
    y = simulate(12, 300)[0]
    y[3, 100:130, 0] = y[7, 50] = np.nan
    return [row[: 300 - 23 * i] for i, row in enumerate(y)] + [y[0, :1]]


@pytest.fixture(scope="module")
def model(series):
    return px.SwitchingVAR(3, 2, fit_intercept=True, random_state=0).fit(series)


def fit_briefly(series):
    settings = {"fit_intercept": True, "max_iter": 5, "tol": 0, "dtype": "float64"}
    return px.SwitchingVAR(3, 2, random_state=0, **settings).fit(series)


def assert_same_inference(model, series, other, other_series, backend="native"):
    for method in "score", "predict_proba", "filter", "predict", "transition_matrices":
        found = getattr(model, method)(series)
        with px.backend(backend):
            torch.testing.assert_close(found, getattr(other, method)(other_series))


@pytest.mark.gpu
def test_a_short_fit_equals_the_reference_backends(series):
    model = fit_briefly(series)
    with px.backend("reference"):
        plain = fit_briefly(series)
    np.testing.assert_allclose(model.history_, plain.history_, rtol=1e-9)
    assert_same_inference(model, series, plain, series, "reference")


@pytest.mark.cuda_tensors
@pytest.mark.parametrize("stacked", [False, True])
def test_cuda_tensors_are_fitted_and_predicted_on_their_device(series, stacked, monkeypatch):
    series = np.stack([y[:100] for y in series[:6]]) if stacked else series
    tensors = torch.tensor(series).cuda() if stacked else [torch.tensor(y).cuda() for y in series]
    on_host, launches, launch = fit_briefly(series), [], gpu.launch

    def record(kernel, like, *options, **arguments):
        launches.append(arguments["y"].data_ptr())
        launch(kernel, like, *options, **arguments)

    monkeypatch.setattr(gpu, "launch", record)
    model = fit_briefly(tensors)
    # Every iteration reads the same copy of each batch.
    assert launches
    assert launches == launches[: len(launches) // 5] * 5
    np.testing.assert_allclose(model.history_, on_host.history_, rtol=1e-9)
    launches.clear()
    assert_same_inference(model, tensors, on_host, series)
    assert launches


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("intercept", [False, True])
def test_recovers_known_parameters(intercept, seed):
    y, modes = simulate(60, 600, INTERCEPTS * intercept)
    model = px.SwitchingVAR(3, 2, fit_intercept=intercept, random_state=seed).fit(y)
    distances = np.abs(COEFFICIENTS[:, None] - model.coefficients_).sum((2, 3, 4))
    order = linear_sum_assignment(distances)[1]
    assert model.converged_
    np.testing.assert_allclose(model.coefficients_[order], COEFFICIENTS, atol=0.04)
    np.testing.assert_allclose(model.covariances_[order], COVARIANCES, atol=0.08)
    np.testing.assert_allclose(model.transition_[order][:, order], TRANSITION, atol=0.015)
    assert np.mean(order[modes] == model.predict(y)) > 0.9
    if intercept:
        np.testing.assert_allclose(model.intercepts_[order], INTERCEPTS, atol=0.08)
    else:
        assert model.intercepts_ is None


def test_one_mode_is_least_squares():
    y = simulate(1, 2000)[0][0] + 50
    lags = np.column_stack([y[1:-1], y[:-2], np.ones(1998)])
    weights = np.linalg.lstsq(lags, y[2:])[0]
    model = px.SwitchingVAR(1, 2, fit_intercept=True).fit([y])
    np.testing.assert_allclose(np.hstack(model.coefficients_[0]), weights[:4].T, atol=1e-4)
    np.testing.assert_allclose(model.intercepts_[0], weights[4], rtol=1e-3)
    residuals = y[2:] - lags @ weights
    np.testing.assert_allclose(model.covariances_[0], np.cov(residuals.T, ddof=0), rtol=1e-4)


def test_likelihood_never_falls(series):
    model = px.SwitchingVAR(5, 2, max_iter=60, tol=0, transition_prior=0, random_state=1).fit(
        series
    )
    assert (model.n_iter_, model.converged_, len(model.history_)) == (60, False, 60)
    assert np.diff(model.history_).min() > -1e-6
    assert model.score(series) == pytest.approx(model.history_[-1], abs=1e-3)


@pytest.mark.parametrize("scale", [[1e-30, 1e-30], [7.5, 1e-4], [1e25, 3]])
def test_results_do_not_depend_on_the_unit(series, model, scale):
    scaled = [(y + 100) * scale for y in series]
    other = clone(model).fit(scaled)
    assert other.n_iter_ == model.n_iter_
    assert other.score(scaled) + np.log(scale).sum() == pytest.approx(model.score(series), abs=1e-4)
    for found, expected in zip(
        other.predict_proba(scaled), model.predict_proba(series), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_methods_agree_with_the_reference_on_each_series_alone(series, model):
    names = "coefficients_", "covariances_", "transition_", "initial_", "intercepts_"
    *parameters, intercepts = (torch.from_numpy(getattr(model, name)) for name in names)
    methods = "predict_proba", "filter", "predict", "mode_proportions", "transition_matrices"
    total = 0
    for y, *found in zip(series, *(getattr(model, name)(series) for name in methods), strict=True):
        posterior, filtered, decoded = (
            function(torch.from_numpy(y)[None], *parameters, intercepts=intercepts)
            for function in (
                px.reference.svar_posterior,
                px.reference.svar_filter,
                px.reference.svar_viterbi,
            )
        )
        counts = posterior.transition_counts[0] if len(y) > 1 else parameters[2]
        marginals = posterior.marginals[0]
        expected = (
            marginals,
            filtered[0][0],
            decoded[0][0],
            marginals.mean(0),
            counts / counts.sum(1, True),
        )
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)
        total += posterior.log_likelihood.item()
    steps = sum(len(y) - 2 for y in series[:-1]) - 32 - 3
    assert model.score(series) == pytest.approx(total / steps, abs=1e-5)


def test_the_reference_backend_fits_the_same_model(series):
    native = px.SwitchingVAR(3, 1, max_iter=4, tol=0, random_state=0).fit(series)
    with px.backend("reference"):
        plain = clone(native).fit(series)
    np.testing.assert_allclose(plain.coefficients_, native.coefficients_, atol=1e-4)


def test_every_form_of_series_gives_the_same_fit():
    y = np.round(simulate(6, 100)[0][..., :1] * 10)
    forms = [
        list(y[..., 0]),
        torch.tensor(y, requires_grad=True),
        list(torch.tensor(y).float()),
        y.astype(int).tolist(),
        (row for row in y),
    ]
    model = px.SwitchingVAR(2, 1, random_state=0)
    expected = model.fit(y).coefficients_
    for form in forms:
        np.testing.assert_array_equal(model.fit(form).coefficients_, expected)
    masked = np.ma.masked_greater(y, 20)
    assert model.score(masked) == model.score(masked.filled(np.nan)) != model.score(y)


def test_seeds_and_restarts(series):
    def fit(**settings):
        return px.SwitchingVAR(6, 2, max_iter=15, tol=0, **settings).fit(series).history_[-1]

    assert fit(random_state=0) == fit(random_state=0) != fit(random_state=1)
    random = np.random.RandomState(0)
    assert fit(random_state=0, n_init=4) == max(fit(random_state=random) for _ in range(4))


def test_grid_search_prefers_the_true_number_of_modes():
    search = GridSearchCV(px.SwitchingVAR(order=2, random_state=0), {"n_modes": [1, 3]}, cv=2)
    assert search.fit(list(simulate(8, 300)[0])).best_params_ == {"n_modes": 3}


def awkward_series():
    y = simulate(10, 200)[0]
    flat, spiked = y.copy(), y.copy()
    flat[:, 40:170] = flat[:, 40:41]
    spiked[2, 100] = 1e9
    return {
        "flat stretches": flat,
        "constant": np.full((3, 50, 1), 80.0),
        "zeros": np.zeros((3, 50, 2)),
        "one constant channel": y * [1, 0] + 5,
        "twin channels": y[..., [0, 0]],
        "artefact": spiked,
        "integers": np.round(y / 3) + 90,
        "large offset": y * 0.01 + 1e6,
        "straight lines": [np.arange(100.0), 3 - np.arange(50.0)],
        "one usable step": [np.array([1.0, 2, 4, 3])],
        "mostly missing": [np.full(500, np.nan)] * 200 + [y[0, :, 0]],
    }


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", awkward_series())
def test_defaults_survive(name, intercept):
    y = awkward_series()[name]
    model = px.SwitchingVAR(8, fit_intercept=intercept, random_state=0).fit(y)
    assert model.converged_
    assert model.score(y) == pytest.approx(model.history_[-1], abs=0.02)
    assert np.linalg.eigvalsh(model.covariances_).min() > 0
    assert model.transition_.min() > 0
    np.testing.assert_allclose(model.transition_.sum(1), 1)
    np.testing.assert_allclose(np.concatenate(model.predict_proba(y)).sum(1), 1, atol=1e-5)


def test_an_artefact_does_not_blur_the_other_modes():
    y = simulate(20, 400)[0]
    spiked = y.copy()
    spiked[2, 100] = 1e6
    clean = px.SwitchingVAR(3, 2, random_state=0).fit(y).score(y)
    assert px.SwitchingVAR(6, 2, random_state=0).fit(spiked).score(y) > clean - 0.02


def test_a_dead_mode_is_reseeded(monkeypatch):
    cluster = seeding.cluster

    def with_a_hopeless_mode(*arguments):
        moments = cluster(*arguments)
        moments[0] = np.diag([1e30, 1e30, 1, 1, 1, 1, 1])
        return moments

    y = simulate(20, 400)[0]
    monkeypatch.setattr(seeding, "cluster", with_a_hopeless_mode)
    model = px.SwitchingVAR(3, 2, random_state=0).fit(y)
    assert model.n_reseeded_ >= 1
    assert model.mode_proportions(y).mean(0).min() > 0.15


def test_warns_only_when_it_stops_short(series):
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 iterations"):
        assert not px.SwitchingVAR(3, max_iter=2, random_state=0).fit(series).converged_
    with warnings.catch_warnings(action="error"):
        px.SwitchingVAR(3, max_iter=2, tol=0, random_state=0).fit(series)


def test_progress_bar_is_off_when_piped_and_on_by_request(series, capsys):
    model = px.SwitchingVAR(2, random_state=0)
    model.fit(series)
    assert capsys.readouterr() == ("", "")
    model.set_params(progress=True).fit(series)
    assert "EM, start 1 of 1" in capsys.readouterr().err


def test_samples_follow_the_model(model):
    y, modes = model.sample(500, 60, random_state=1)
    assert (y.shape, modes.shape) == ((60, 500, 2), (60, 500))
    np.testing.assert_array_equal(model.sample(500, 60, random_state=1)[0], y)
    assert np.mean(modes == model.predict(y)) > 0.9
    assert clone(model).fit(y).score(y) == pytest.approx(model.score(y), abs=0.005)


def test_one_long_series_does_not_pad_the_short_ones():
    arrays = [np.zeros((50_000, 1))] + [np.zeros((10, 1))] * 2000
    assert sum(batch.y.numel() for batch in Batches(arrays, np.ones(1))) <= 2 * 70_000


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ([], ValueError, "series is empty"),
        (np.zeros((5, 9)), ValueError, r"pass \[y\] for one series"),
        (None, TypeError, "series must be a list"),
        ([1.0, 2.0], ValueError, r"series\[0\] must have shape \[T\] or \[T,D\]"),
        ([np.zeros((9, 2)), np.zeros((9, 3))], ValueError, r"series\[1\] has 3 channels"),
        ([np.zeros((9, 2), complex)], TypeError, r"series\[0\] must hold real numbers"),
        ([[["80", "90"]]], TypeError, r"series\[0\] must hold real numbers"),
        ([torch.zeros(9, 2, device="meta")], ValueError, r"series\[0\] is on the meta device"),
        (
            [np.zeros((9, 2)), np.array([[0, 0], [0, -np.inf]])],
            ValueError,
            r"series\[1\] is inf.* step 1",
        ),
        ([np.full((9, 2), np.nan)], ValueError, "series has no usable step"),
        ([np.zeros((2, 2))], ValueError, "order 2 needs 3 consecutive samples"),
    ],
)
def test_bad_series(model, bad, error, message):
    for method in clone(model).fit, model.score:
        with pytest.raises(error, match=message):
            method(bad)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_modes": 0},
        {"n_modes": 257},
        {"order": -1},
        {"order": 1.5},
        {"n_init": 0},
        {"max_iter": 0},
        {"tol": np.nan},
        {"variance_floor": 0},
        {"transition_prior": -1},
        {"dtype": "float16"},
        {"fit_intercept": "no"},
        {"random_state": "seed"},
    ],
    ids=str,
)
def test_bad_setting(series, setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        px.SwitchingVAR(**setting).fit(series)


def test_needs_a_fit_with_the_same_channels(model):
    with pytest.raises(NotFittedError):
        clone(model).predict([np.zeros((9, 2))])
    with pytest.raises(ValueError, match="series has 1 channels, but the model has 2"):
        model.predict([np.zeros(9)])


def test_held_out_score_on_real_pressures(real_data):
    train, held_out = challenge2009.split(real_data / "challenge2009" / "vitals.csv.gz")
    assert len(train) + len(held_out) == 824
    assert px.SwitchingVAR(1).fit(train).score(held_out) == pytest.approx(-3.33, abs=0.01)
    assert px.SwitchingVAR(random_state=0).fit(train).score(held_out) > -2.24


@pytest.mark.parametrize("unit", [1, 0.133])
def test_modes_do_not_learn_the_grid_of_rounded_values(unit):
    y = scipy.signal.detrend(simulate(20, 400)[0].round() * unit, axis=1)
    model = px.SwitchingVAR(12, fit_intercept=True, random_state=0).fit(y)
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.99 * unit**2 / (2 * np.pi)


def test_unrounded_values_keep_a_mode_far_quieter_than_the_rest():
    y = np.random.default_rng(0).normal(size=(10, 400, 1))
    y[:, 100:160] *= 0.03
    model = px.SwitchingVAR(2, 0, random_state=0).fit(y)
    np.testing.assert_allclose(np.sort(model.covariances_.ravel()), [0.03**2, 1], rtol=0.15)


def test_an_idle_mode_takes_half_of_a_busy_one(monkeypatch):
    y = simulate(20, 400)[0]
    best = px.SwitchingVAR(3, 2, random_state=0).fit(y).score(y)
    y[0, 100:104] = 40  # holds a mode that starts out wide, leaving two for three
    cluster = seeding.cluster

    def with_a_wide_mode(stretches, regression, n_modes, random):
        moments = cluster(stretches, regression, n_modes, random)
        if n_modes == 4:
            moments[:2] = np.diag([200, 200, 1, 1, 1, 1, 1])
        return moments

    monkeypatch.setattr(seeding, "cluster", with_a_wide_mode)
    model = px.SwitchingVAR(4, 2, random_state=0).fit(y)
    assert model.n_reseeded_ >= 1
    assert model.score(y[1:]) == pytest.approx(best, abs=0.02)
