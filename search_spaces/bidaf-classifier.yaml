description: BiDAF as an answerability classifier, gating a solver (`--set solver=run:NAME`, or one trained first)

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
phases:
  solver:
    stage: bidaf
    on_demand: true
    trials: 1
    time_share: 0.3
    config: &cpu
      examples: 64000
      batch_size: 32
      width: 32
      vectors: glove.6B.100d or learned
      vector_width: 32
      vocab_size: 20000
      characters: true
      character_width: 8
      match_embedding: true
      dropout: 0
      learning_rate: 5e-3
      average_decay: 0.99
      question_length: 32
      focus_length: 64
  classifier:
    stage: bidaf_classifier
    inputs: {solver: solver}
    trials: 4
    first_rung: 0.3
    config: {<<: *cpu, examples: 20000, learning_rate: 1.5e-3}
    space:
      learning_rate: {low: 5e-4, high: 5e-3, log: true}
      no_answer_weight: {low: 0.5, high: 3, log: true}

scales:
  smoke:
    max_questions: 128
    phases:
      solver:
        config: &smoke {examples: 192, batch_size: 16, width: 16, vectors: learned}
      classifier:
        trials: 3
        config: *smoke

  gpu:
    phases:
      solver:
        time_share: 0.15
        config: &gpu
          examples: 1300000  # 10 epochs
          batch_size: 256
          width: 100
          vectors: glove.840B.300d or learned
          vector_width: 300
          vocab_size: 100000
          character_width: 64
          dropout: 0.2
          learning_rate: 3e-3
          average_decay: 0.999
          evaluate_every: 130000
          question_length: 50
          crop_length: 384
          focus_length: null
      classifier:
        trials: 16
        first_rung: 0.2
        config: *gpu

  # Paper 2's BiDAF with characters, and its classifier.
  paper:
    phases:
      solver:
        config: &paper
          model: null  # for the classifier too, which the paper does not start from the solver
          examples: 3900000  # 30 epochs
          max_epochs: 30
          batch_size: 64
          width: 100
          vectors: glove.840B.300d or learned
          vector_width: 300
          vocab_size: 100000
          character_width: 64
          match_embedding: false
          dropout: 0.2
          optimizer: adadelta
          schedule: constant
          warmup: 0
          average_decay: 0.999
          evaluate_every: 50000
          window_length: 448
          stride: 256
          question_length: 50
          focus_length: null
      classifier:
        trials: 8
        first_rung: 0.2
        config: *paper
        space:
          learning_rate: null
          adadelta_rate: {low: 0.1, high: 2, log: true}
