description: BiDAF on GloVe or learned word vectors, with or without the character CNN

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
phases:
  bidaf:
    stage: bidaf
    trials: 6
    first_rung: 0.25
    config:
      examples: 96000
      batch_size: 32
      width: 32
      vectors: glove.6B.100d or learned
      vector_width: 32
      vocab_size: 20000
      characters: true
      character_width: 8
      match_embedding: true
      dropout: 0
      optimizer: adam
      learning_rate: 5e-3
      adadelta_rate: 1
      average_decay: 0.99
      question_length: 32
      focus_length: 64
    space:
      optimizer: [adam, adadelta]
      learning_rate: {low: 1e-3, high: 1.5e-2, log: true}
      adadelta_rate: {low: 0.25, high: 4, log: true}
      dropout: {low: 0, high: 0.3}
      characters: [false, true]

scales:
  smoke:
    max_questions: 128
    phases:
      bidaf:
        trials: 3
        config: {examples: 192, batch_size: 16, width: 16, vectors: learned}

  gpu:
    phases:
      bidaf:
        trials: 16
        first_rung: 0.2
        config:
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

  # The course's baseline. `--set characters=true` gives paper 2's.
  paper:
    phases:
      bidaf:
        trials: 8
        first_rung: 0.2
        config:
          examples: 3900000  # 30 epochs
          max_epochs: 30
          batch_size: 64
          width: 100
          vectors: glove.840B.300d or learned
          vector_width: 300
          vocab_size: 100000
          characters: false
          character_width: 64
          match_embedding: false
          dropout: 0.2
          optimizer: adadelta
          adadelta_rate: 0.5
          learning_rate: 1e-3
          schedule: constant
          warmup: 0
          average_decay: 0.999
          evaluate_every: 50000
          window_length: 448
          stride: 256
          question_length: 50
          focus_length: null
        space:
          learning_rate: {low: 3e-4, high: 5e-3, log: true}
