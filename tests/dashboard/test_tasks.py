"""A task's cache key is derived from its arguments."""

import inspect
from itertools import combinations

import pytest

from parc_dash.dashboard.server import cache
from parc_dash.dashboard.server.storage import StoredItem
from parc_dash.dashboard.state import ModelSpec, parse_state
from parc_dash.dashboard.tasks import model_analysis, predictions
from parc_dash.dashboard.tasks.base import TASKS, Task, select_model
from parc_dash.datasets.presets import PRESETS


def test_presets_with_the_same_model_have_different_keys_for_comparing_kinds():
    first = parse_state({"preset": "paper-cycle", "m": "50"})
    second = parse_state({"preset": "paper-small"})
    assert first.settings == second.settings
    assert first.source.get_default_settings("echo-state") != second.settings
    task = model_analysis.compare_kinds
    assert task.get_key(first) != task.get_key(second)


def test_no_two_presets_share_a_source_key():
    keys = [cache.make_key(parse_state({"preset": name}).source) for name in PRESETS]
    assert all(first != second for first, second in combinations(keys, 2))


def test_a_task_receives_exactly_the_arguments_that_form_its_key():
    def echo_args(*args):
        return args

    task = Task(echo_args, "", select_model, uses_parameter=True).with_args("extra")
    state = parse_state({"eps": "3.6", "members": "7"})
    args = task.run(state, None, *task.args)
    assert args == (ModelSpec(state.source, state.settings), 3.6, "extra")
    assert task.make_key(*args) == task.get_key(state)


@pytest.mark.parametrize("task", TASKS.values(), ids=lambda task: task.name)
def test_the_selected_arguments_fit_the_function_and_have_a_stable_repr(task):
    args = task._select_args(parse_state({"preset": "detuning"}))
    assert "state" not in inspect.signature(task.function).bind_partial(*args).arguments
    assert " at 0x" not in repr(args)
    assert "..." not in repr(args)  # NumPy's abbreviation of a long array


def test_a_direct_call_and_a_request_share_one_cache_entry():
    state = parse_state({"m": "20", "sigma": "0.3", "seed": "612"})
    result = predictions.compare_runs(state.model_spec, state.parameter)
    assert predictions.compare_runs.get_result(state) is result


def test_a_key_starts_with_the_owner_of_its_arguments():
    item = StoredItem("ab" * 16, "cd" * 8)
    assert cache.make_key("name", 1.0, item).startswith(f"{item.owner}/")
    assert "/" not in cache.make_key("name", 1.0)
