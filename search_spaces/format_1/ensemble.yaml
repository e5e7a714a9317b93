# Runs of format 1 go on with this copy, so it never changes.
{description: 'Finished models as one (`--set ''members=[run:A, run:B]''`, or some trained first), at the best threshold',
  phases: {transformer: {stage: scratch, on_demand: true, trials: 1, first_rung: null, config: {examples: 80000,
        head_width: 32, feed_forward_ratio: 2, focus_length: 64}}, bidaf: {stage: bidaf, on_demand: true, trials: 1,
      first_rung: null, config: {examples: 20000, batch_size: 16, width: 32, vectors: glove.6B.100d or learned,
        vector_width: 32, vocab_size: 20000, match_embedding: true, dropout: 0.05, learning_rate: 0.005, average_decay: 0.99,
        question_length: 32, crop_length: 128}}, bidaf-classifier: {stage: bidaf_classifier, inputs: {solver: bidaf},
      on_demand: true, trials: 1, first_rung: null, config: {examples: 20000, batch_size: 16, width: 32, vectors: glove.6B.100d
          or learned, vector_width: 32, vocab_size: 20000, match_embedding: true, dropout: 0.05, learning_rate: 0.005,
        average_decay: 0.99, question_length: 32, crop_length: 128}}, albert: {stage: hub, on_demand: true, trials: 1,
      first_rung: null, config: {examples: 320, batch_size: 4, learning_rate: 5.0e-05, warmup: 0.1, crop_length: 112}},
    albert-classifier: {stage: hub_classifier, inputs: {solver: albert}, on_demand: true, trials: 1, first_rung: null,
      config: {examples: 320, batch_size: 4, learning_rate: 5.0e-05, warmup: 0.1, crop_length: 112}}, ensemble: {
      stage: ensemble, inputs: {members: [transformer, bidaf, bidaf-classifier]}, trials: 30, first_rung: null,
      time_share: 0.3, config: {rule: gated, weights: 1, threshold: null}, space: {rule: [gated, weighted], weights: {
          low: 0, high: 1}}}}, scales: {smoke: {max_questions: 128, phases: {transformer: {config: {examples: 192,
            width: 32, head_width: 16, vocab_size: 400}}, bidaf: {config: {examples: 192, width: 16, vectors: learned}},
        bidaf-classifier: {config: {examples: 192, width: 16, vectors: learned}}, albert: {config: {examples: 4}},
        albert-classifier: {config: {examples: 4}}, ensemble: {trials: 4}}}, gpu: {phases: {transformer: {config: {
            examples: 780000, batch_size: 64, layers: 6, width: 256, dropout: 0.1, vocab_size: 5000, head_width: 64,
            learning_rate: 0.0015, focus_length: 128}}, bidaf: {config: {examples: 1300000, batch_size: 256, width: 100,
            vectors: glove.840B.300d or learned, vector_width: 300, vocab_size: 100000, characters: true, dropout: 0.2,
            learning_rate: 0.003, average_decay: 0.999, evaluate_every: 130000, question_length: 50, crop_length: 384}},
        bidaf-classifier: {config: {examples: 1300000, batch_size: 256, width: 100, vectors: glove.840B.300d or
              learned, vector_width: 300, vocab_size: 100000, characters: true, dropout: 0.2, learning_rate: 0.003,
            average_decay: 0.999, evaluate_every: 130000, question_length: 50, crop_length: 384}}, albert: {config: {
            examples: 262000, batch_size: 48, learning_rate: 3.0e-05, crop_length: null}}, albert-classifier: {
          config: {examples: 262000, batch_size: 48, learning_rate: 3.0e-05, crop_length: null}}, ensemble: {trials: 60}}},
    paper: {phases: {albert: {config: {examples: 262000, batch_size: 8, optimizer: adam, learning_rate: 3.0e-05,
            warmup: 0, weight_decay: 0, crop_length: null}}, albert-classifier: {config: {examples: 393000, batch_size: 8,
            optimizer: adam, learning_rate: 1.0e-05, warmup: 0, weight_decay: 0, crop_length: null}}, ensemble: {
          inputs: {members: [albert, albert-classifier]}}}}}}
