"""Deployments: Windows, a closed terminal, a reverse proxy, many cores, and clock skew."""

import http.client
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from parc_dash.datasets.samples import make_sample_csv
from testbed.browser_harness import (
    SERVE_COMMAND,
    Server,
    emulate_platform,
    find_free_port,
    run_celery_worker,
    run_in_background,
    run_redis,
    wait_for_port,
    wait_until_ready,
)
from testbed.programs import require_program

ROOT = Path(__file__).parents[2]
DEPLOYMENT_DOC = (ROOT / "docs/deployment.md").read_text()
RESERVE_ADDRESS_SPACE = "import mmap; reserved = mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE)\n"


def prepend_to_serve_command(code):
    return [*SERVE_COMMAND[:2], code + SERVE_COMMAND[2], *SERVE_COMMAND[3:]]


def send_get(port, path="/healthz", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    response.read()
    return connection, response


def test_waitress_needs_no_key_accepts_many_connections_and_trusts_the_proxy(visit, tmp_path):
    server = Server(tmp_path)
    server.environment |= emulate_platform("win32", tmp_path)
    with server:
        assert "flip" in visit("?preset=logistic", server=server).inner_text("#verdict")
        assert len(server.process.children(recursive=True)) < 12
        open_connections = [send_get(server.port) for _ in range(6 * 40)]
        assert {response.getheader("Server") for _, response in open_connections} == {"waitress"}
        response = send_get(server.port, "/", Accept="text/html", **{"X-Forwarded-Proto": "https"})[
            1
        ]
        assert "Secure" in response.getheader("Set-Cookie")


def test_output_is_utf8_under_a_windows_code_page(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    for arguments in (["analyze", "logistic"], ["analyze", "--help"]):
        output = subprocess.check_output([*SERVE_COMMAND[:3], *arguments], env=environment)
        assert "ε" in output.decode()


def test_reserved_address_space_does_not_count_against_the_job_memory_limit(visit, tmp_path):
    server = Server(tmp_path, job_memory_mb=800)
    server.environment |= emulate_platform("linux", tmp_path)
    with (tmp_path / "sitecustomize.py").open("a") as file:  # so that workers reserve it too
        file.write(RESERVE_ADDRESS_SPACE)
    with server:
        assert "flip" in visit("?preset=logistic", server=server).inner_text("#verdict")


def test_sighup_terminates_every_process(tmp_path):
    restore_sighup = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
    with Server(tmp_path, prepend_to_serve_command(restore_sighup), warm_up=True) as server:
        send_get(server.port)
        processes = [server.process, *server.process.children(recursive=True)]
        server.process.send_signal(signal.SIGHUP)
        server.process.wait(60)
        time.sleep(1)
        survivors = psutil.wait_procs(processes[1:], 20)[1]
        assert [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE] == []


def test_a_value_for_each_of_500_files_survives_a_reload(visit, server):
    values = ",".join(f"{1 + index / 7:.14f}" for index in range(500))
    assert send_get(server.port, f"/data?parameters={values[:6000]}")[1].status == 200
    page = visit("data")
    state = "import('/assets/state.js')"
    page.evaluate(f"async changes => (await {state}).updateState(changes)", {"parameters": values})
    wait_until_ready(page)
    page.reload()
    wait_until_ready(page)
    assert page.evaluate(f"async () => (await {state}).getValue('parameters')") == values


def test_every_module_is_preloaded_once_and_revalidated_on_reload(visit, server):
    page, cache_headers = visit("lessons"), []

    def record_response(response):
        if match := re.search(r"/assets/(\w+\.js)", response.url):
            cache_headers.append((match[1], response.headers["cache-control"]))

    page.on("response", record_response)
    page.reload()
    wait_until_ready(page)
    names = sorted(path.name for path in (ROOT / "assets").glob("*.js"))
    assert sorted(cache_headers) == [(name, "no-cache") for name in names]
    expect(page.locator("link[rel=modulepreload]")).to_have_count(len(names))


def test_compose_names_no_image_but_redis():
    assert re.findall(r"image: (.*)", (ROOT / "compose.yaml").read_text()) == ["redis:7-alpine"]


def test_jobs_run_through_a_unix_socket_with_worker_clock_skew(visit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("s")  # a socket's path must be short
    redis = [require_program("redis-server"), "--port", "0", "--unixsocket", "s", "--save", ""]
    with (
        run_in_background(redis, cwd=directory),
        Server(directory, redis_url=f"unix://{directory}/s?db=1") as server,
        run_celery_worker(
            server, require_program("faketime"), "-m", "--exclude-monotonic", "-f", "+60s"
        ),
    ):
        assert "flip" in visit("?preset=logistic", server=server).inner_text("#verdict")


@pytest.fixture
def proxy_url(tmp_path):
    """Run nginx and gunicorn as in docs/deployment.md, with HTTPS, Redis and Celery."""
    app_port, proxy_port = find_free_port(), find_free_port()
    openssl_arguments = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout key -out certificate"
    )
    subprocess.run(
        [require_program("openssl"), *openssl_arguments.split()], cwd=tmp_path, check=True
    )
    location = re.search(r"```nginx\n(.*?)```", DEPLOYMENT_DOC, re.S)[1].replace(
        "8050", str(app_port)
    )
    temp_paths = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; events {} http { access_log off;"
        + "".join(f"{name}_temp_path {name};" for name in temp_paths)
        + f"server {{ listen 127.0.0.1:{proxy_port} ssl; ssl_certificate certificate;"
        + f"ssl_certificate_key key; {location} }} }}"
    )
    command = re.search(r"^gunicorn .*--bind 0\.0\.0\.0:8050 .*", DEPLOYMENT_DOC, re.M)[0]
    gunicorn = shlex.split(command.replace("0.0.0.0:8050", f"127.0.0.1:{app_port}"))
    with ExitStack() as stack:
        redis = stack.enter_context(run_redis(tmp_path))[0]
        settings = Server(tmp_path, redis_url=redis, url_prefix="/parc/", access_key="word")
        stack.enter_context(run_celery_worker(settings))
        stack.enter_context(
            run_in_background([sys.executable, "-m", *gunicorn], env=settings.environment, cwd=ROOT)
        )
        stack.enter_context(
            run_in_background(
                [require_program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "log"]
            )
        )
        wait_for_port(app_port)
        wait_for_port(proxy_port)
        yield f"https://127.0.0.1:{proxy_port}/parc/"


def test_a_proxied_deployment_requires_the_key_forecasts_and_isolates_visitors(
    proxy_url, browser, tmp_path
):
    with (
        browser.new_context(ignore_https_errors=True) as first,
        browser.new_context(ignore_https_errors=True) as second,
    ):
        page = first.new_page()
        assert page.goto(proxy_url + "data").status == 401
        page.get_by_label("Access key").fill("word")
        page.keyboard.press("Enter")
        wait_until_ready(page)
        cookies = first.cookies()
        assert {(cookie["secure"], cookie["path"]) for cookie in cookies} == {(True, "/parc/")}
        (tmp_path / "mine.csv").write_text(make_sample_csv())
        page.set_input_files("#files", tmp_path / "mine.csv")
        page.click("#panel-answer [data-action=run]", timeout=120_000)
        expect(page.locator("#panel-answer")).to_contain_text("Hopf bifurcation near")
        report = page.get_by_role("link", name="Report").evaluate("link => link.href")
        assert first.request.get(report).ok

        other_visitor = second.new_page()
        other_visitor.goto(page.url + "&key=word")
        expect(other_visitor.locator("#panel-understood")).to_contain_text("another browser")
        assert "mine.csv" not in other_visitor.inner_text("main")
        assert not second.request.get(report).ok
