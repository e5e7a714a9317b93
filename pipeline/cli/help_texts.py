"""What `--help` says of the program and of each command. The manual's page of commands is made from the same texts.

The texts are paragraphs and lists in plain Markdown. An argument's help stands where the argument is declared.
"""

from typing import NamedTuple

from pipeline.errors import BAD_INPUT, FAILED, SIGNAL_BASE


class Help(NamedTuple):
    """The help of one command."""

    summary: str
    """One line, which must fit beside the command's name in a terminal of 80 columns."""
    examples: list[str]
    details: str = ""
    json: str = ""
    """What `--json` prints, with each key in backticks."""


PROGRAM = Help(
    "Hyperparameter search for extractive question answering.",
    [
        "search adapt --data questions.csv --name mine",
        "export mine my-model",
        'predict my-model --question "Who wrote it?" --context "It was written by Ada."',
        "search --help",
    ],
    """
    Results go to standard output, and progress to standard error. Every command accepts --home, and those that read
    no runs ignore it. --version prints Spantune's version.
    """,
)
EXIT_STATUSES = {
    "0": "The command succeeded.",
    f"{FAILED}": "The command failed, as when no trial finishes.",
    f"{BAD_INPUT}": "The input is wrong, and the message says how to fix it.",
    f"{SIGNAL_BASE + 1}, {SIGNAL_BASE + 2}, {SIGNAL_BASE + 15}": (
        "A closed terminal, Ctrl-C or SIGTERM ended the command, which is normal for `ui` and `serve`."
    ),
}
VARIABLES = {
    "SPANTUNE_CACHE": "The folder for models that are downloaded outside a search, and for indexes of documents. It is "
    "safe to delete (default: `~/.cache/spantune`).",
    "SPANTUNE_SCALES_TO": "The workers that an autoscaler such as KubeRay's can add, as in `8x4cpu+1gpu,2x16cpu`.",
    "OMP_NUM_THREADS": "The number of threads that a model answers with.",
}
"""The environment variables that are no option's default. The others are named in their options' help."""

HELP = {
    "search": Help(
        "Run, resume or extend a search.",
        [
            "search adapt --data questions.csv --name mine",
            "search adapt --data more.csv --name next --set model=run:mine --hours 1",
            "search shrink --data questions.csv --set teacher=run:mine --max-latency 30",
            "search electra --scale smoke --data sample --name try",
        ],
        """
        To resume a search, repeat its command. Finished trials stay, and running ones go on from their last
        checkpoint. A higher --trials extends a search, also one that --hours ended. If a phase then gets a new
        winner, the later phases start afresh. A run keeps the scale, seed, storage, settings and questions that it
        began with, so give another --name to change them. Only one search can work on a run at a time.

        --confirm and --refit can be added to a finished search, but --confirm cannot follow a race, whose trials took
        all of the time. A higher --confirm adds more seeds.

        --hours counts from the start of the command. Some time is kept back for the verdict and for scoring on test,
        and the phases share the rest by their `time_share`. A trial that cannot finish in time is shortened, so that
        every phase has a winner. Starting up, preparing the data and scoring cannot be shortened, so a search may
        overrun a very short limit.

        `--set model=run:NAME` starts from another run's winner, or from its best trial if an ensemble won. A model
        that trained on over 1% of the new dev or test questions is refused. An average or a refit has learned dev, so
        on the same data name a phase, as in `run:NAME/adapt`.

        Give `shrink` the data that its teacher was trained on. If the teacher's run was won by an average or a refit,
        that run's best trial teaches instead. `shrink` refuses a --max-latency that no student can meet. It refuses
        --metric, and also --confirm and --refit, because a student's shape depends on a timing and cannot be repeated.
        """,
    ),
    "train": Help(
        "Train a search's default settings once, without Ray.",
        ["train transformer --data sample --scale smoke", "train albert --set model=roberta-base --json"],
        """
        This is trial 0 of each phase, so a later `search` with the same name extends the run. --hours sets the same
        sizes as in `search`, and all of the time goes to the defaults.
        """,
        """
        --json prints the winner's row of `leaderboard --json`, and adds `run`, `model` (its folder), `test` (metrics
        or null) and `trials` (every row).
        """,
    ),
    "list": Help("List the built-in searches, or print one's file.", ["list", "list adapt > mine.yaml"]),
    "leaderboard": Help(
        "Show a run's trials, best first, also while it runs.",
        ["leaderboard mine --csv > trials.csv"],
        json="""
        --json prints a list with a row for each trial:

        - `phase` and `trial` name it, and `params` holds its searched settings.
        - `state` is complete, pruned, diverged, failed or running, which includes paused. `error` says what went
          wrong.
        - `metrics`, `examples` and `seconds` are its latest scores and progress.
        - `data` and `device` say what it ran on, and `mlflow_run_id` is null until MLflow has it.
        """,
    ),
    "ui": Help(
        "Open the runs in MLflow's UI.",
        ["ui", "ui mine --port 5001 --no-browser"],
        """
        The UI opens on the winners of all runs, or with RUN on that run's trials. An MLflow server has no page
        of winners, and opens on the latest run. Whatever MLflow lacks is first copied to it.
        """,
    ),
    "report": Help(
        "Write a run's results and wrong answers as one HTML page.",
        ["report mine"],
        "The page quotes dev questions and their contexts, so share it as you would the data.",
    ),
    "best": Help(
        "Print a run's winning settings as a file for `train`.",
        ["best mine > tuned.yaml"],
        """
        The file has one size, whatever --scale you give to `train`. If --hours ended the winner, the file has the
        length that it reached. With --scale, your own --set values stay, and each winning value keeps its place within
        its range.
        """,
    ),
    "compare": Help(
        "Score models side by side, or list the runs.",
        ["compare", "compare mine hf:deepset/roberta-base-squad2 theirs.json --data new.csv"],
        """
        Each system's F1 is compared with the first's, with a 95% interval that is widened for the number of systems,
        and on a run's own dev split for its trials. A warning names each run or export that was trained or chosen on
        the questions, and a lead on questions that a model may have learned is never called real. To be fair to a
        download, it also tries a threshold that is fitted on the data's other articles, and gets the better score.

        By default the questions are the test split, or else dev. A single file is used whole, unless a model trained
        on part of it. If a predictions file does not cover those questions, the split that best matches its ids is
        used.
        """,
        """
        --json prints `data`, `split`, `questions` and `systems`. Each system has:

        - `name`, `kind` (run, export, download or predictions), `metrics` and `warnings`.
        - `missing`, which counts absent predictions, and `is_fitted`, for a download's threshold.
        - `gain` over the first system, with its interval from `low` to `high`, `is_real`, and the articles (`over`)
          and tries (`candidates`) that the interval allows for.

        With no system, each run has `run`, `data`, `state` (finished, unfinished or unreadable), `trials`, `winner`,
        `dev`, `test`, `verdict` and `error`.
        """,
    ),
    "export": Help(
        "Write a run's winner as a folder that stands alone.",
        ["export mine my-model", "export mine my-model --int8 --data new.csv --precision 0.9"],
        """
        A running search gives its best trial so far. A run that only pretrains, or ends in your own
        stage, is refused. An export that fails leaves nothing behind.

        --data changes no weights. Questions that the model, or any model behind it, trained on are left out, and at
        least 20 must remain. The card's scores are then of those questions. If under 5% of them are unanswerable, the
        threshold is not lowered, because such data cannot show what that would cost.

        --max-latency chooses among the trials whose models were kept, by the median latency that each recorded. With
        --onnx, --int8 or --data, each is timed again on this machine, except in a run of `shrink`. A model may exceed
        the limit by 5%, as timings vary.
        """,
    ),
    "predict": Help(
        "Answer one question, or a file of them.",
        [
            'predict my-model --question "Who wrote it?" --context "It was written by Ada."',
            "predict hf:deepset/roberta-base-squad2 questions.csv -o answers.json",
            "predict my-model questions.txt --documents policies --label-studio tasks.json",
        ],
        """
        For DATA, the result is `{"id": "answer"}`, with `""` for no answer, which `evaluate` and the official SQuAD
        script read. Questions without an id are named `row-0`, `row-1` and so on. A context may have 1,000,000
        characters.

        For --question, the result has `answer`, `start`, `end` and `confidence`. With --top-k or --documents it is a
        list, whose answers also have `document`, `page`, `sentence` and `sources`. A line of --details then holds the
        best answer, and the list as `answers`. Answers are distinct if they neither overlap nor have the same words,
        and those below the threshold are left out.
        """,
    ),
    "serve": Help(
        "Answer questions over HTTP and on a small page.",
        ["serve my-model --documents policies --port 8080"],
        "The server prints its address once it can answer, and describes its requests at `/docs`. It has no login.",
    ),
    "evaluate": Help(
        "Score predictions as the official SQuAD 2.0 script does.",
        ["evaluate questions.csv predictions.json"],
        "A question without a prediction scores zero, and a prediction with an unknown id is ignored.",
        "--json prints each metric, `data`, and the counts `questions`, `missing` and `extra`.",
    ),
    "data": Help(
        "Say what a data set holds, and what reading it changes.",
        ["data reviews.csv --column context=review --column answer=span"],
        json="""
        --json prints:

        - The counts `questions`, `unanswerable`, `repaired` and `left_out`, in all and for each of `splits`.
        - The lists `repaired_ids`, `left_out_ids`, `left_out_answers` and `skipped`.
        - `shared_contexts`, which counts overlap between splits, and `labels`, which counts the training answers that
          tokens widen or windows lose.
        """,
    ),
    "remove": Help(
        "Delete runs, or free the cache.",
        ["remove try", "remove --cache"],
        """
        A run's trials, models, MLflow records and all cached text of its data are deleted, except for what another
        run uses. Downloads, exports, reports and files that your own stage cached stay. An MLflow server only hides
        the settings and scores until its owner runs `mlflow gc`. Copies of a run share their models, which stay
        only if another copy is in this home, or in the home that last searched with them.

        After --cache, every run still opens and resumes, as starting weights that no hub holds are kept.

        Nothing is removed that a search in this home is working on. These cases need --force:

        - Another run builds on the run. The other still opens and exports, but cannot be resumed.
        - The run's storage or tracker is out of reach, and so keeps what it holds. If the tracker needs a password,
          give it in --tracking-uri.
        - For --cache, the storage also holds another home's runs, which may be searching.
        """,
    ),
    "cluster": Help(
        "Check a Ray cluster, and run searches on it as jobs.",
        ["cluster check", "cluster submit electra --hours 8"],
    ),
    "cluster check": Help("Test each node's versions, GPUs and storage, and the tracker.", ["cluster check"]),
    "cluster submit": Help(
        "Start a search that outlives this machine.",
        ["cluster submit electra --data questions.csv --follow"],
        """
        The command prints the job's id. The job takes along the search file, your own stages beside it, and up to 99
        MiB of data, which is Ray's limit. Word vectors, local encoders and an absolute --data path that is not on
        this machine are looked for on the cluster.
        """,
    ),
    "cluster status": Help(
        "List the searches that were submitted.",
        ["cluster status"],
        json="--json prints a list of jobs, each with `job`, `run`, `state` and `seconds`.",
    ),
    "cluster logs": Help("Print a search's output.", ["cluster logs electra --follow"]),
    "cluster stop": Help("Stop a search. Submitting it again resumes it.", ["cluster stop electra"]),
}
"""Each command's help, by the words that follow `spantune`."""
