// Makes each Spantune experiment's saved view the browser's own table for it, as "Override saved view" would.
(() => {
  const VIEW_TAG = "mlflow.sharedViewState.leaderboard";
  const SHARE_KEY = /[?&]viewStateShareKey=leaderboard$/;
  const experimentIn = address => address.match(/#\/experiments\/(\d+)/)?.[1];

  // It waits for the answer, because MLflow reads the storage only once, as its table opens.
  function experiments() {
    const request = new XMLHttpRequest();
    request.open("GET", "ajax-api/2.0/mlflow/experiments/search?max_results=10000", false);
    request.send();
    return JSON.parse(request.responseText).experiments ?? [];
  }

  // A table that the user has changed stays, unless its id is `reset`, or now belongs to another run.
  function installViews(reset) {
    for (const { experiment_id: id, tags = [] } of experiments()) {
      const values = Object.fromEntries(tags.map(({ key, value }) => [key, value]));
      const [view, installed] = [values[VIEW_TAG], `spantune.view.${id}`];
      const version = values["spantune.run"] + view;
      if (view && (id === reset || localStorage.getItem(installed) !== version)) {
        localStorage.setItem(`MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`, view);
        localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
        localStorage.setItem(installed, version);
      }
    }
  }

  function followLeaderboardLink() {
    const isLeaderboard = SHARE_KEY.test(location.hash);
    installViews(isLeaderboard && experimentIn(location.hash));
    if (isLeaderboard) history.replaceState(null, "", location.hash.replace(SHARE_KEY, ""));
  }

  // The table prints every digit of a float. A run's own page still does.
  function roundCells() {
    for (const cell of document.querySelectorAll(".ag-cell")) {
      const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
      for (let text; (text = texts.nextNode()); ) {
        if (!/^-?\d+\.\d{3,}(e-?\d+)?$/.test(text.data)) continue;
        const value = Number(text.data);
        const rounded = Math.abs(value) >= 1 ? value.toFixed(2) : String(Number(value.toPrecision(3)));
        if (rounded !== text.data) text.data = rounded;
      }
    }
  }

  new MutationObserver(roundCells).observe(document, { childList: true, characterData: true, subtree: true });
  // A search may have begun since the page was loaded.
  addEventListener("click", ({ target }) => target.closest?.("a.experiment-link") && installViews(), true);
  // MLflow's chat panel would open by itself on a first visit, over a third of the table.
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  followLeaderboardLink();
})();
