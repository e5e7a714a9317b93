"""The pages that `spantune ui` serves beside MLflow's. Each visit reads the home anew, and nothing is stored."""

import re

from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from mlflow import MlflowClient

from pipeline.compare.listing import readable_runs
from pipeline.store.runs import Home
from pipeline.tracking.view import RUN_TAG
from pipeline.tracking.winners import render_winners
from trainables.core.errors import InputError

NOT_STORED = {"Cache-Control": "no-store"}
MOST_EXPERIMENTS = 10_000
WAY_BACK = '<nav style="margin-top: 0"><a href="winners">← The winners of all runs</a></nav>'


class HomePages:
    """Answers the requests for the winners of a home, and for the report of one of its runs."""

    def __init__(self, home: Home, tracking_uri: str) -> None:
        self._home, self._client = home, MlflowClient(tracking_uri)

    def winners(self) -> Response:
        """Returns the page of winners."""
        experiments = self._client.search_experiments(max_results=MOST_EXPERIMENTS)
        ids = {each.tags[RUN_TAG]: each.experiment_id for each in experiments if RUN_TAG in each.tags}
        return HTMLResponse(render_winners(self._home, ids), headers=NOT_STORED)

    def report(self, run: str) -> Response:
        """Returns the report of the run with this name or id, as the run stands now."""
        from pipeline.report.page import render_report  # It imports matplotlib, which is slow.

        try:
            found = next((each for each in readable_runs(self._home) if run in (each.name, each.record.id)), None)
            if found is None:
                raise InputError("This run is not in the home that `spantune ui` serves.")
            page = render_report(found)
        except InputError as error:
            return PlainTextResponse(str(error), 404)
        return HTMLResponse(re.sub("<body[^>]*>", lambda body: body[0] + WAY_BACK, page, count=1), headers=NOT_STORED)
