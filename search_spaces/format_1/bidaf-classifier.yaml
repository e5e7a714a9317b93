# Runs of format 1 go on with this copy, so it never changes.
{description: 'BiDAF as an answerability classifier, gating a solver (`--set solver=run:NAME`, or one trained first)',
  phases: {solver: {stage: bidaf, on_demand: true, trials: 1, time_share: 0.3, config: {examples: 20000, batch_size: 16,
        width: 32, vectors: glove.6B.100d or learned, vector_width: 32, vocab_size: 20000, match_embedding: true,
        dropout: 0.05, learning_rate: 0.005, average_decay: 0.99, question_length: 32, crop_length: 128}}, classifier: {
      stage: bidaf_classifier, inputs: {solver: solver}, trials: 4, first_rung: 0.3, config: {examples: 20000, batch_size: 16,
        width: 32, vectors: glove.6B.100d or learned, vector_width: 32, vocab_size: 20000, match_embedding: true,
        dropout: 0.05, learning_rate: 0.005, average_decay: 0.99, question_length: 32, crop_length: 128}, space: {
        learning_rate: {low: 0.001, high: 0.01, log: true}, no_answer_weight: {low: 0.5, high: 3, log: true}}}},
  scales: {smoke: {max_questions: 128, phases: {solver: {config: {examples: 192, width: 16, vectors: learned}},
        classifier: {trials: 3, config: {examples: 192, width: 16, vectors: learned}}}}, gpu: {phases: {solver: {
          time_share: 0.15, config: {examples: 1300000, batch_size: 256, width: 100, vectors: glove.840B.300d or
              learned, vector_width: 300, vocab_size: 100000, characters: true, dropout: 0.2, learning_rate: 0.003,
            average_decay: 0.999, evaluate_every: 130000, question_length: 50, crop_length: 384}}, classifier: {
          trials: 16, first_rung: 0.2, config: {examples: 1300000, batch_size: 256, width: 100, vectors: glove.840B.300d
              or learned, vector_width: 300, vocab_size: 100000, characters: true, dropout: 0.2, learning_rate: 0.003,
            average_decay: 0.999, evaluate_every: 130000, question_length: 50, crop_length: 384}}}}, paper: {phases: {
        solver: {config: {examples: 3900000, max_epochs: 30, batch_size: 64, width: 100, vectors: glove.840B.300d
              or learned, vector_width: 300, vocab_size: 100000, characters: true, match_embedding: false, dropout: 0.2,
            optimizer: adadelta, schedule: constant, warmup: 0, average_decay: 0.999, evaluate_every: 50000, window_length: 448,
            stride: 256, question_length: 50, crop_length: null}}, classifier: {trials: 8, first_rung: 0.2, config: {
            examples: 3900000, max_epochs: 30, batch_size: 64, width: 100, vectors: glove.840B.300d or learned,
            vector_width: 300, vocab_size: 100000, characters: true, match_embedding: false, dropout: 0.2, optimizer: adadelta,
            schedule: constant, warmup: 0, average_decay: 0.999, evaluate_every: 50000, window_length: 448, stride: 256,
            question_length: 50, crop_length: null}, space: {learning_rate: null, adadelta_rate: {low: 0.1, high: 2,
              log: true}}}}}}}
