description: Finished models as one (`--set 'members=[run:A, run:B]'`, or some trained first), at the best threshold

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
phases:
  transformer:
    stage: scratch
    on_demand: true
    trials: 1
    first_rung: null
    config: {examples: 80000, head_width: 32, feed_forward_ratio: 2, focus_length: 64}
  bidaf:
    stage: bidaf
    on_demand: true
    trials: 1
    first_rung: null
    config: &bidaf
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
  bidaf-classifier:
    stage: bidaf_classifier
    inputs: {solver: bidaf}
    on_demand: true
    trials: 1
    first_rung: null
    config: {<<: *bidaf, examples: 20000, learning_rate: 1.5e-3}
  albert:
    stage: hub
    on_demand: true
    trials: 1
    first_rung: null
    config: &albert {examples: 320, batch_size: 4, learning_rate: 5e-5, warmup: 0.1, crop_length: 112}
  albert-classifier:
    stage: hub_classifier
    inputs: {solver: albert}
    on_demand: true
    trials: 1
    first_rung: null
    config: *albert
  ensemble:
    stage: ensemble
    inputs: {members: [transformer, bidaf, bidaf-classifier]}
    trials: 30
    first_rung: null
    time_share: 0.3
    # Every trial tries every threshold on dev. `--set 'threshold={low: -2, high: 2}'` leaves it to Optuna instead.
    config: {rule: gated, weights: 1, threshold: null}
    space:
      rule: [gated, weighted]
      weights: {low: 0, high: 1}

scales:
  smoke:
    max_questions: 128
    phases:
      transformer:
        config: {examples: 192, width: 32, head_width: 16, vocab_size: 400}
      bidaf:
        config: &smoke {examples: 192, batch_size: 16, width: 16, vectors: learned}
      bidaf-classifier:
        config: *smoke
      albert:
        config: &albert_smoke {examples: 4}
      albert-classifier:
        config: *albert_smoke
      ensemble: {trials: 4}

  gpu:
    phases:
      transformer:
        config:
          examples: 780000  # 6 epochs
          batch_size: 64
          layers: 6
          width: 256
          dropout: 0.1
          vocab_size: 5000
          head_width: 64
          learning_rate: 1.5e-3
          focus_length: 128
      bidaf:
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
      bidaf-classifier:
        config: *gpu
      albert:
        config: &albert_gpu {examples: 262000, batch_size: 48, learning_rate: 3e-5, crop_length: null}
      albert-classifier:
        config: *albert_gpu
      ensemble: {trials: 60}

  # Paper 2's ALBERT-base ensemble. Its rule is trial 0's, and `f1_unfitted` is its F1.
  # The other members are no part of it and keep their `cpu` sizes: run their own searches, and name the runs.
  paper:
    phases:
      albert:
        config: &albert_paper
          model: albert/albert-base-v2
          examples: 262000  # 2 epochs
          batch_size: 8
          optimizer: adam
          learning_rate: 3e-5
          warmup: 0
          weight_decay: 0
          crop_length: null
      albert-classifier:
        config:
          <<: *albert_paper
          examples: 393000  # 3 epochs
          learning_rate: 1e-5
      ensemble:
        inputs: {members: [albert, albert-classifier]}
