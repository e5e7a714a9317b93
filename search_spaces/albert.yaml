description: Span finetuning of ALBERT, or of any hub or local encoder (`--set model=NAME`)

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
max_questions: 320
phases:
  solver:
    stage: hub
    trials: 3
    first_rung: 0.4
    config:
      model: albert/albert-base-v2
      examples: 320
      batch_size: 4
      learning_rate: 5e-5
      warmup: 0.1
      no_answer_weight: 0.5
      crop_length: 112
      rung_questions: 60
      keep_best: false
    space:
      learning_rate: {low: 2e-5, high: 1e-4, log: true}
      warmup: {low: 0, high: 0.15}
      no_answer_weight: {low: 0.2, high: 2, log: true}

scales:
  # A CPU's time goes by the token, so ALBERT reads only a question's best sentences. Scoring is slow too, so a short
  # search still cuts the splits.
  cpu:
    from_hours:
      0.15:
        max_questions: 2000
        phases:
          solver:
            trials: auto
            pruner: race
            first_rung: auto
            config:
              examples: 262000  # at most: the time and max_epochs set the length
              max_epochs: 3
              batch_size: 12
              learning_rate: 4e-5
              warmup: 0.07
              no_answer_weight: 1
              crop_length: null
              focus_length: 72  # Short windows miss more answers, but in little time more examples make up for that.
              rung_questions: 200
            space:
              warmup: null
              no_answer_weight: {low: 0.5, high: 2, log: true}
      0.3: {max_questions: 4000}
      0.5: {max_questions: null}
      2:
        phases:
          solver:
            config: {focus_length: 96}

  smoke:
    max_questions: 8
    phases:
      solver:
        trials: 2
        config: {examples: 4, batch_size: 2, crop_length: 40, question_length: 16, rung_questions: 2}

  gpu:
    max_questions: null
    phases:
      solver:
        trials: 20
        first_rung: 0.2
        config:
          examples: 262000  # 2 epochs
          batch_size: 48
          learning_rate: 4e-5
          no_answer_weight: 1
          crop_length: null
          rung_questions: 2000

  # Paper 2's solver. For its large one: --set model=albert/albert-large-v2
  paper:
    max_questions: null
    phases:
      solver:
        trials: 8
        first_rung: 0.2
        config:
          examples: 262000  # 2 epochs
          batch_size: 8
          optimizer: adam
          learning_rate: 3e-5
          warmup: 0
          weight_decay: 0
          no_answer_weight: 1
          crop_length: null
          rung_questions: 2000
        space:
          learning_rate: {low: 1e-5, high: 6e-5, log: true}
