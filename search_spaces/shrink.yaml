description: Finds the most accurate model that answers within `--max-latency`, taught by `--set teacher=run:NAME`

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
hours: 1
phases:
  # The teacher is scored in int8, and then labels pairs until its time ends.
  teacher:
    stage: teacher
    first_rung: null
    time_share: 0.15  # It labels several pairs in the time that a student takes to learn one.
    config:
      teacher: deepset/roberta-base-squad2
      examples: 40000  # at most
  # A download wins if it is better within the budget. One that is too slow is not scored.
  downloads:
    stage: quantized
    first_rung: null
    time_share: 0.01
    config:
      model: deepset/tinyroberta-squad2
    space:
      model: [deepset/tinyroberta-squad2, distilbert/distilbert-base-cased-distilled-squad]
  shrink:
    stage: distil
    inputs: {labels: teacher}
    trials: auto
    pruner: race
    first_rung: 0.04
    reduction: 10
    time_share: 0.85
    config:
      model: deepset/tinyroberta-squad2  # The teacher takes its place if this answers otherwise, or needs no cut.
      examples: 240000  # at most: max_epochs and the time set the length
      layers: null
      heads: 0.5
      feed_forward: 0.16
      token_pruning: 0.5  # It is 0 if many answers are long.
      vocabulary: null
      focus_length: 512
      fit_focus: true
      stride: 256
      learning_rate: 6e-5
      warmup: 0.03
      temperature: 1.5
      label_weight: 0.1
      hidden_weight: 30
      tokens_at_once: 400
      rung_questions: 200
      keep_best: false
    space:
      model: [deepset/tinyroberta-squad2, teacher, sentence-transformers/all-MiniLM-L6-v2]
      layers: [null, 8, 6]  # Below 6, a lost layer costs far more than lost width.
      heads: {low: 0.4, high: 1, log: true}
      feed_forward: {low: 0.1, high: 0.4, log: true}
      token_pruning: [0, 0.33, 0.5, 0.67]
      vocabulary: [null, 16000, 48000]
      focus_length: [80, 112, 160, 256, 512]
      fit_focus: [true, false]
      learning_rate: {low: 3e-5, high: 1e-4, log: true}
      temperature: {low: 1, high: 2.5}
      label_weight: {low: 0.02, high: 1, log: true}
      hidden_weight: [0, 10, 30]

scales:
  smoke:
    max_questions: 8
    hours: null
    phases:
      teacher:
        config: {teacher: distilbert/distilbert-base-cased-distilled-squad, examples: 8}
      downloads:
        config: {model: distilbert/distilbert-base-cased-distilled-squad}
        space: {model: null}
      shrink:
        trials: 2
        pruner: promote
        first_rung: 0.5
        config: {model: sentence-transformers/all-MiniLM-L6-v2, examples: 4, max_epochs: 10, batch_size: 2, rung_questions: 2}
        space: {model: null}

  # Sized by reasoning, not yet timed on a GPU. Shapes are cut and timed on the CPU at every scale.
  gpu: &gpu
    phases:
      teacher: {gpus_per_trial: 0, time_share: 0.3}
      downloads: {gpus_per_trial: 0}
      shrink:
        time_share: 0.7
        pruner: promote
        first_rung: 0.1
        reduction: 3
        config: {batch_size: 32, tokens_at_once: null, rung_questions: 2000}

  # No paper describes this search.
  paper: *gpu
