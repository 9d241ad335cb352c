"""The cost of standard Dash components during a drag, on a page that computes nothing."""

import sys
import tempfile
from pathlib import Path

from benchmarks.tables import benchmark
from testbed.browser_harness import VIEWPORT, Server, drag_slider, launch_chromium

PAGE_SCRIPT = """
import sys, dash
from dash import Input, Output, dcc, html
from werkzeug.serving import make_server
label_count, graph_count = map(int, sys.argv[1:3])
app = dash.Dash()
app.layout = [
    dcc.Slider(0, 1, 0.001, marks=None, value=0, id="slider-eps", updatemode="drag"),
    *(dcc.Graph(id=f"graph{n}", style={"height": 250}) for n in range(graph_count)),
    *(html.Span(str(n), id=f"label{n}") for n in range(label_count)),
]
app.clientside_callback('''value => {
  window.moveCount = (window.moveCount ?? 0) + 1;
  const makeTrace = (phase) =>
    ({y: Array.from({length: 350}, (_, n) => Math.sin(n * value + phase))});
  const makeFigure = () => ({data: [makeTrace(0), makeTrace(1)]});
  if (GRAPH_COUNT) return Array.from({length: GRAPH_COUNT}, makeFigure);
}'''.replace("GRAPH_COUNT", str(graph_count)),
  *([[Output(f"graph{n}", "figure") for n in range(graph_count)]] if graph_count else []),
  Input("slider-eps", "value"))
server = make_server("127.0.0.1", 0, app.server, threaded=True)
print(f"http://127.0.0.1:{server.port}/", flush=True)
server.serve_forever()
"""


@benchmark("dash_parts")
def measure_dash_components():
    """Count the slider positions that reach a callback in a drag, as components are added."""
    yield "Page", "Positions a second"
    cases = {
        "`dcc.Slider` and a clientside callback": (0, 0),
        "The same with 400 `html` components that never change": (400, 0),
        "The same with three `dcc.Graph`s that it redraws": (0, 3),
    }
    with launch_chromium() as browser:
        for name, counts in cases.items():
            command = [sys.executable, "-c", PAGE_SCRIPT, *map(str, counts)]
            with (
                tempfile.TemporaryDirectory() as directory,
                Server(Path(directory), command) as server,
            ):
                page = browser.new_page(viewport=VIEWPORT)
                page.goto(server.url)
                page.wait_for_timeout(3000)
                drag_slider(page, "eps", 0.05, 0.95, 4)
                yield name, f"{page.evaluate('moveCount') / 4:.0f}"
                page.close()
