// Runs in MLflow's page. It makes each Spantune experiment's saved view the browser's own, as "Override saved view"
// would, adds a bar that leads to the winners and the report, and makes the table easier to read.
(() => {
  const VIEW_TAG = "mlflow.sharedViewState.leaderboard";
  const SHARE_KEY = /[?&]viewStateShareKey=leaderboard$/;
  const experimentIn = address => address.match(/#\/experiments\/(\d+)/)?.[1];
  const tagsById = new Map();
  const tagsOfThisPage = () => tagsById.get(experimentIn(location.hash)) ?? {};

  const STATE_CELL = '.ag-cell[col-id="tags.`state`"]';
  const STYLE = `
    body { display: flex; flex-direction: column; }
    #root { flex: 1; min-height: 0; }
    #spantune { display: flex; gap: 1.5rem; padding: .45rem 1rem; background: #1d3a70; color: #d5def0; }
    #spantune a { flex: none; color: #fff; font-weight: 600; }
    #spantune span { margin-left: auto; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
    [data-state="pruned"] .ag-cell { opacity: .65; }
    /* MLflow gives a pruned trial the red cross of a crash. */
    [data-state="pruned"] [col-id="runDateAndNestInfo"] svg { visibility: hidden; }
    [data-state="failed"] .ag-cell, [data-state="diverged"] .ag-cell { background: #cf344026; }
    [data-state="winner"] .ag-cell { background: #1d5bd620; font-weight: 600; }
    [data-state="winner"] ${STATE_CELL} .ag-cell-value::after { content: ", winner"; }
  `;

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
      tagsById.set(id, values);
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

  // A trial's own page keeps its charts apart from the table's, and would sort them by the alphabet.
  function installTrialsCharts() {
    const [trial, view] = [location.hash.match(/\/runs\/(\w{32})/)?.[1], tagsOfThisPage()[VIEW_TAG]];
    const key = `MLflowLocalStorage-1.1-RunPage-${trial}-model-chartUIState`;
    if (trial && view && !localStorage.getItem(key)) localStorage.setItem(key, view);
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

  // A row is drawn in two parts, as its name stays in place while the rest scrolls. Both have the run's id.
  function markRows() {
    const winner = tagsOfThisPage()["spantune.winner"];
    for (const cell of document.querySelectorAll(STATE_CELL)) {
      const id = cell.closest(".ag-row").getAttribute("row-id");
      for (const row of document.querySelectorAll(`.ag-row[row-id="${CSS.escape(id)}"]`)) {
        row.dataset.state = id === winner ? "winner" : cell.textContent;
      }
    }
  }

  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const [bar, report, legend] = [
    element("nav", { id: "spantune" }),
    element("a", { textContent: "This run's report" }),
    element("span", { textContent: "Each row is a trial. A pruned one was stopped early, so it has no final score." }),
  ];
  bar.append(element("a", { href: "winners", textContent: "← The winners of all runs" }), report, legend);

  function updateBar() {
    const run = tagsOfThisPage()["spantune.run"];
    report.href = `report?${new URLSearchParams({ run })}`;
    report.style.display = run ? "" : "none";
    legend.style.display = run && document.querySelector(".ag-row") ? "" : "none";
  }

  function decorate() {
    roundCells();
    markRows();
    updateBar();
    installTrialsCharts();
  }

  addEventListener("DOMContentLoaded", () => document.body.prepend(element("style", { textContent: STYLE }), bar));
  new MutationObserver(decorate).observe(document, { childList: true, characterData: true, subtree: true });
  // A search may have begun since the page was loaded.
  addEventListener("click", ({ target }) => target.closest?.("a.experiment-link") && installViews(), true);
  // MLflow's chat panel would open by itself on a first visit, over a third of the table.
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  followLeaderboardLink();
})();
