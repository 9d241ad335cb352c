import pytest

from parc_dash.dashboard.rendering import render_panels
from parc_dash.dashboard.server import cache, dispatch, jobs
from parc_dash.dashboard.server.backends import CacheUnavailableError
from parc_dash.dashboard.server.jobs import Job, JobSpec, QueueClass

pytestmark = pytest.mark.usefixtures("queue")


def add_job(key, visitor=None, queue_class=QueueClass.LONG, replaced_key="", **fields):
    visitor = visitor or key
    job = Job(JobSpec("task", (), {}, visitor), queue_class, {visitor}, **fields)
    return jobs.update_queue({key: job}, {replaced_key: [visitor]})


def claim_all_jobs():
    return [key for key, _ in iter(jobs.claim_job, None)]


def finish_job(key):
    jobs.release_job(key, jobs.read_queue()[key].attempt_id)


def test_jobs_start_in_order_and_short_ones_never_wait_for_long_ones():
    for key in "abcd":
        add_job(key)
    assert claim_all_jobs() == ["a", "b"]
    queue = jobs.read_queue()
    positions = [jobs.get_progress(queue, key, queue[key]).queue_position for key in "abcd"]
    assert positions == [0, 0, 1, 2]
    add_job("short", queue_class=QueueClass.SHORT)
    finish_job("a")
    assert claim_all_jobs() == ["short", "c"]


def test_no_visitor_waits_for_another_visitors_second_job():
    for key in "abcd":
        add_job(key, "greedy")
    assert claim_all_jobs() == ["a", "b"]
    for key in "xy":
        add_job(key)
    assert claim_all_jobs() == ["x"]
    finish_job("x")
    assert claim_all_jobs() == ["y"]


def test_a_replacement_keeps_its_position_and_short_lived_jobs_queue_last():
    for key in "abcd":
        add_job(key, is_short_lived=True)
    add_job("c2", "c", replaced_key="c", is_short_lived=True)
    add_job("long-lived")
    order = []
    while claimed := jobs.claim_job():
        order.append(claimed[0])
        finish_job(claimed[0])
    assert order == ["long-lived", "a", "b", "c2", "d"]


def test_a_job_waits_for_its_prerequisite():
    add_job("second", prerequisite_key="first")
    add_job("first")
    assert claim_all_jobs() == ["first"]
    finish_job("first")
    assert claim_all_jobs() == ["second"]


def test_a_job_with_no_heartbeat_is_retried_once_and_then_reported():
    add_job("dead")
    for _ in range(2):
        cache.delete_value(f"alive:{jobs.claim_job()[1].attempt_id}")
        jobs.requeue_dead_jobs()
    assert (jobs.read_queue(), jobs.get_failure("dead")) == ({}, "The computation stopped twice.")


@pytest.fixture
def get_statuses(monkeypatch):
    """Request panels while no worker runs, and return the status of their tasks."""
    monkeypatch.setattr(dispatch, "notify_supervisor", lambda _: None)

    def get_statuses(panels, tab="tab", visitor="visitor", query=(), **request):
        query = {"m": "30", "sigma": "0.2", "seed": "4321", **dict(query)}
        message = {"tab": tab, "panels": panels, "query": query} | request
        replies = render_panels(message, visitor)["panels"].values()
        return {task["name"]: task["status"] for reply in replies for task in reply["tasks"]}

    return get_statuses


def list_queued_tasks():
    return sorted(job.spec.task_name for job in jobs.read_queue().values())


def test_a_manual_job_survives_changes_of_state_and_tab_until_it_is_cancelled(get_statuses):
    assert get_statuses(["ensemble"]) == {"train_ensemble": "offered"}
    get_statuses(["ensemble"], switches={"train_ensemble": True})
    get_statuses([], query={"rho": "0.5"})
    assert get_statuses(["ensemble"], tab="another") == {"train_ensemble": "queued"}
    assert get_statuses(["ensemble"], visitor="stranger", switches={"train_ensemble": False})
    assert list_queued_tasks() == ["train_ensemble"]
    assert get_statuses(["ensemble"], switches={"train_ensemble": False}) == {
        "train_ensemble": "cancelled"
    }
    assert list_queued_tasks() == []


def test_a_job_stays_queued_without_polling_until_the_state_makes_it_obsolete(get_statuses):
    get_statuses(["verdict", "diagram"])
    tasks_without_parameter = ["analyze_branches", "build_learned_diagram", "build_true_diagram"]
    assert list_queued_tasks() == [*tasks_without_parameter, "settle_runs"]
    get_statuses([], query={"eps": "3.5"})
    assert list_queued_tasks() == tasks_without_parameter
    get_statuses([], query={"rho": "0.5"})
    assert list_queued_tasks() == ["build_true_diagram"]


def test_a_job_is_obsolete_under_a_kind_of_reservoir_to_which_it_does_not_apply(get_statuses):
    get_statuses(["lyapunov"])
    assert "scan_slider_range" in list_queued_tasks()
    get_statuses([], query={"reservoir": "next-generation"})
    assert list_queued_tasks() == []


def test_a_drag_queues_only_the_jobs_that_it_does_not_make_obsolete(get_statuses):
    get_statuses(["verdict", "lyapunov"], drag_target="model")
    assert list_queued_tasks() == []
    get_statuses(["verdict", "lyapunov"], drag_target="parameter")
    assert list_queued_tasks() == ["analyze_branches", "scan_slider_range"]


@pytest.mark.parametrize(
    "query",
    [
        {"m": "2000", "sigma": "1", "rho": "5"},
        {"reservoir": "state-space", "degree": "4"},
        {"reservoir": "next-generation", "spacing": "100", "delays": "3", "degree": "2"},
    ],
    ids=str,
)
def test_a_heavyweight_model_is_queued_once_and_not_trained_inline(
    get_statuses, monkeypatch, query
):
    monkeypatch.setattr("parc_dash.dashboard.context._INTERACTIVE_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr("parc_dash.dashboard.tasks.predictions.train", pytest.fail)
    for _ in range(3):
        statuses = get_statuses(["verdict", "series", "eigenvalues", "spectrum"], query=query)
        assert (statuses, list_queued_tasks()) == ({"compare_runs": "queued"}, ["compare_runs"])


def test_an_unwritable_queue_is_reported(monkeypatch):
    def raise_disk_full(*_):
        raise CacheUnavailableError("The disk is full.")

    monkeypatch.setattr(jobs, "update_queue", raise_disk_full)
    message = {"tab": "", "panels": ["lyapunov"], "query": {"seed": "999"}}
    assert render_panels(message, "")["notices"] == ["The disk is full."]
