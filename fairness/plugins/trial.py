"""A plug-in's first steps, on made-up rows, so that it fails before any site has approved it."""

import numpy as np

from fairness.computation import Population, Query
from fairness.learner import Learner
from fairness.plugins.method import PluginMethod, PluginSettings
from fairness.problem import Model, Problem, Rows
from fairness.site_data import SiteData

_ROWS = 3


def _made_up(problem: Problem) -> tuple[Rows, Model]:
    places = np.arange(_ROWS)
    inputs = np.zeros((_ROWS, problem.inputs), np.float32)
    rows = Rows(inputs, places % problem.classes, places % problem.groups, 0 * places)
    scaler = np.zeros(problem.numeric, np.float32), np.ones(problem.numeric, np.float32)
    return rows, Model(np.zeros(problem.parameters, np.float32), *scaler)


def try_model(problem: Problem, *, private: bool) -> None:
    rows, model = _made_up(problem)
    Learner(problem, rows.inputs).gradient(model, None, rows.labels, np.ones(_ROWS))
    if private:
        from fairness.private.clipping import ClippingLearner

        ClippingLearner(problem, rows.inputs)


def try_method(settings: PluginSettings, problem: Problem) -> None:
    (rows, model), method = _made_up(problem), PluginMethod(settings, problem)
    population = Population(_ROWS * problem.groups, np.full(problem.groups, _ROWS))
    state = method.start(model.parameters, population)
    query = Query(1, 1, {**model.arrays(), **method.broadcast(state)}, population)
    with np.errstate(all="ignore"):
        method.server_step(state, method.site_step(SiteData(problem, rows, rows, 0), query), 1)
