"""The examples at the end of each `--help`."""

EXAMPLES = {
    "spantune": [
        "search adapt --data questions.csv --name mine",
        "export mine my-model",
        'predict my-model --question "Who wrote it?" --context "It was written by Ada."',
        "search --help",
    ],
    "search": [
        "search adapt --data questions.csv --name mine",
        "search adapt --data more.csv --name next --set model=run:mine --hours 1 --refit",
        "search electra --scale smoke --data sample --name try",
        "search transformer --set 'learning_rate={low: 0.001, high: 0.01, log: true}' --trials auto --hours 2",
    ],
    "train": ["train transformer --data sample --scale smoke", "train albert --set model=roberta-base --json"],
    "list": ["list", "list adapt > mine.yaml"],
    "leaderboard": ["leaderboard", "leaderboard mine --csv > trials.csv"],
    "ui": ["ui", "ui mine --port 5001 --no-browser"],
    "report": ["report mine"],
    "best": ["best mine > tuned.yaml"],
    "compare": [
        "compare",
        "compare mine hf:deepset/roberta-base-squad2",
        "compare my-model theirs.predictions.json --data new-questions.csv --json",
    ],
    "export": ["export mine my-model"],
    "predict": [
        'predict my-model --question "Who wrote it?" --context "It was written by Ada."',
        "predict hf:deepset/roberta-base-squad2 questions.csv",
    ],
    "evaluate": ["evaluate questions.csv predictions.json"],
    "data": ["data questions.csv", "data reviews.csv --column context=review --column answer=span"],
    "remove": ["remove try", "remove --cache"],
    "cluster": ["cluster check", "cluster submit electra --hours 8", "cluster logs electra --follow"],
}


def examples_of(command: str) -> str:
    return "\n".join(["examples:", *(f"  spantune {example}" for example in EXAMPLES[command])])
