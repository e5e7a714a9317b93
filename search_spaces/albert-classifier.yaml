description: ALBERT as an answerability classifier, gating a solver (`--set solver=run:NAME`, or one trained first)

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
max_questions: 320
phases:
  solver:
    stage: hub
    on_demand: true
    trials: 1
    first_rung: null
    time_share: 0.5
    config: &cpu
      examples: 320
      batch_size: 4
      learning_rate: 5e-5
      warmup: 0.1
      no_answer_weight: 0.5
      crop_length: 112
      rung_questions: 60
      keep_best: false
  classifier:
    stage: hub_classifier
    inputs: {solver: solver}
    trials: 2
    first_rung: 0.4
    config:
      <<: *cpu
      learning_rate: 2e-5
      no_answer_weight: 2
    space:
      learning_rate: {low: 5e-6, high: 5e-5, log: true}
      no_answer_weight: {low: 0.5, high: 3, log: true}

scales:
  smoke:
    max_questions: 8
    phases:
      solver:
        config: &smoke {examples: 4, batch_size: 2, crop_length: 40, question_length: 16, rung_questions: 2}
      classifier:
        config: *smoke

  gpu:
    max_questions: null
    phases:
      solver:
        time_share: 0.1
        config: &gpu
          examples: 262000  # 2 epochs
          batch_size: 48
          learning_rate: 4e-5
          no_answer_weight: 1
          crop_length: null
          rung_questions: 2000
      classifier:
        trials: 18
        first_rung: 0.2
        config:
          <<: *gpu
          learning_rate: 2.5e-5

  # Paper 2's ALBERT-base. For its large one: --set model=albert/albert-large-v2 --set classifier.learning_rate=5e-6
  paper:
    max_questions: null
    phases:
      solver:
        config: &paper
          model: albert/albert-base-v2  # for the classifier too, which the paper does not start from the solver
          examples: 262000  # 2 epochs
          batch_size: 8
          optimizer: adam
          learning_rate: 3e-5
          warmup: 0
          weight_decay: 0
          no_answer_weight: 1
          crop_length: null
          rung_questions: 2000
      classifier:
        trials: 8
        first_rung: 0.2
        config:
          <<: *paper
          examples: 393000  # 3 epochs
          learning_rate: 1e-5
        space:
          learning_rate: {low: 3e-6, high: 3e-5, log: true}
