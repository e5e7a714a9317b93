description: Span pretraining on made-up cloze questions, then finetuning; for few labels and no outside data

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
phases:
  pretrain:
    stage: pretrain
    on_demand: true
    trials: 4
    first_rung: 0.33
    config:
      objective: cloze
      examples: 32000
      max_epochs: 100  # each question is new, however few the labelled ones are
      batch_size: 32
      layers: 3
      width: 64
      head_width: 32
      feed_forward_ratio: 2
      vocab_size: 5000
      learning_rate: 4e-3
      mask_rate: 0.35
      probe_examples: 2000
      probe_batch_size: 32
      probe_learning_rate: 2e-3
      focus_length: 64
    space:
      learning_rate: {low: 2e-3, high: 1e-2, log: true}
      mask_rate: {low: 0.15, high: 0.6}
  finetune:
    stage: finetune
    inputs: {encoder: pretrain}
    trials: 5
    first_rung: 0.3
    config:
      examples: 48000
      max_epochs: 3
      batch_size: 32
      learning_rate: 2e-3
      word_dropout: 0.5
      no_answer_weight: 1
      focus_length: 64
    space:
      learning_rate: {low: 1e-3, high: 8e-3, log: true}
      word_dropout: {low: 0, high: 0.7}
      no_answer_weight: {low: 0.5, high: 2, log: true}

scales:
  smoke:
    max_questions: 128
    phases:
      pretrain:
        trials: 2
        config: {examples: 256, batch_size: 16, layers: 1, width: 32, head_width: 16, vocab_size: 400, probe_examples: 64}
      finetune:
        trials: 2
        config: {examples: 256, batch_size: 16}

  # Sized by reasoning, not yet timed on a GPU.
  gpu:
    phases:
      pretrain:
        trials: 9
        first_rung: 0.2
        config:
          examples: 250000
          max_epochs: 500
          batch_size: 64
          layers: 6
          width: 256
          head_width: 64
          dropout: 0.1
          learning_rate: 1.5e-3
          probe_examples: 8000
          probe_batch_size: 64
          probe_learning_rate: 7e-4
          focus_length: 128
        space:
          learning_rate: {low: 3e-4, high: 5e-3, log: true}
      finetune:
        trials: 9
        first_rung: 0.2
        config: {examples: 260000, batch_size: 64, learning_rate: 7e-4, dropout: 0.1, focus_length: 128}
        space:
          learning_rate: {low: 2e-4, high: 4e-3, log: true}
