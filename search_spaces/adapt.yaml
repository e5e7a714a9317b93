description: Adapts a downloaded reader to your own questions (`--set model=NAME` for another, `[A, B]` for several)

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
hours: 0.5
phases:
  # Every reader is scored once. The time that this leaves goes to the next phase.
  untrained:
    stage: untrained
    first_rung: null
    config:
      model: deepset/roberta-base-squad2
      passages: 8
    space:
      model: [deepset/roberta-base-squad2, distilbert/distilbert-base-cased-distilled-squad]
  adapt:
    stage: adapt
    inputs: {reader: untrained}
    trials: 8  # at most
    first_rung: 0.2
    reduction: 4
    keep_models: 5  # The soup is made of these.
    config:
      examples: 262000  # at most: max_epochs and the time set the length
      max_epochs: 2.5
      trial_time_share: 0.7
      examples_share: 1
      batch_size: 8
      tokens_at_once: 600
      learning_rate: 5e-5
      warmup: 0.1
      dropout: 0
      no_answer_weight: 1
      freeze_embeddings: true
      frozen_layers: null  # a quarter of them
      every_answer: true
      stride: 256
      passages: 8
      empty_windows: 1
      rung_questions: 150
      keep_best: false
    space:
      learning_rate: {low: 3e-5, high: 1.2e-4, log: true}
      no_answer_weight: {low: 0.5, high: 2, log: true}

scales:
  cpu:
    from_hours:
      # Only a few trials fit, and each that finishes makes their average better, so none is pruned. Where the time
      # does not allow a trial its passes, one long training is the best use of it.
      0: {phases: {adapt: {trials: auto, pruner: race, first_rung: null, config: {rung_questions: 50}}}}
      2: {phases: {adapt: {first_rung: 0.2, config: {rung_questions: 150}}}}

  smoke:
    max_questions: 8
    hours: null
    phases:
      untrained:
        config: {model: distilbert/distilbert-base-cased-distilled-squad, passages: 1}
        space: {model: null}
      adapt:
        trials: 2
        first_rung: 0.5
        config: {examples: 4, batch_size: 2, frozen_layers: 5, passages: 1, rung_questions: 2}

  # Sized by reasoning, not yet timed on a GPU.
  gpu: &gpu
    hours: null
    phases:
      untrained:
        time_share: 0.25
        config: {passages: 32}
      adapt:
        trials: 24
        first_rung: 0.2
        reduction: 3
        config:
          max_epochs: 4
          trial_time_share: 0.15
          examples_share: 0.7
          batch_size: 16
          tokens_at_once: null
          learning_rate: 3e-5
          dropout: 0.1
          freeze_embeddings: false
          frozen_layers: 0
          passages: 32
          empty_windows: 4
          rung_questions: 2000
          keep_best: true
        space:
          learning_rate: {low: 1e-5, high: 1e-4, log: true}
          examples_share: {low: 0.3, high: 1, step: 0.1}
          no_answer_weight: {low: 0.3, high: 3, log: true}
          layer_decay: {low: 0.75, high: 1}

  # No paper describes this search.
  paper: *gpu
