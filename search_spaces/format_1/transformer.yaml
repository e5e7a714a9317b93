# Runs of format 1 go on with this copy, so it never changes.
{description: 'Span training from random weights, with no pretraining', phases: {scratch: {stage: scratch, trials: 8,
      first_rung: 0.2, config: {examples: 80000, batch_size: 32, layers: 3, width: 64, head_width: 32, feed_forward_ratio: 2,
        vocab_size: 5000, learning_rate: 0.004, focus_length: 64}, space: {learning_rate: {low: 0.0015, high: 0.012,
          log: true}, layers: {low: 2, high: 4}, vocab_size: [2000, 5000, 10000], schedule: [linear, inverse_root],
        focus_length: [48, 64, 96]}}}, scales: {smoke: {max_questions: 128, phases: {scratch: {trials: 3, config: {
            examples: 256, batch_size: 16, width: 32, head_width: 16, vocab_size: 400}, space: {vocab_size: [300,
              400, 600]}}}}, gpu: {phases: {scratch: {trials: 12, config: {examples: 390000, batch_size: 64, layers: 6,
            width: 256, head_width: 64, dropout: 0.1, vocab_size: 5000, learning_rate: 0.0015, word_dropout: 0.3,
            focus_length: 128}, space: {learning_rate: {low: 0.0003, high: 0.005, log: true}, layers: {low: 3, high: 8},
            vocab_size: [2000, 5000, 10000, 20000], focus_length: [80, 128, 192], word_dropout: {low: 0, high: 0.6}}}}},
    paper: {phases: {scratch: {config: {examples: 390000, batch_size: 16, vocab_size: 5000, split: whitespace, lowercase: false,
            layers: 12, width: 768, head_width: 64, feed_forward_ratio: 4, dropout: 0.1, positions: learned, convolution_width: 0,
            embedding_scale: 1, segment_embedding: false, shape_embedding: false, match_embedding: false, overlap_features: false,
            alignment: false, answerability_head: false, optimizer: adamw, schedule: inverse_root, learning_rate: 0.00011,
            warmup: 0.053333, weight_decay: 0.01, gradient_clip: 5, no_answer_weight: 1.5, evaluate_every: 12500,
            window_length: 512, stride: 256, question_first: false, focus_length: null}, space: {learning_rate: {
              low: 3.0e-05, high: 0.0005, log: true}, layers: [4, 12], vocab_size: [1000, 5000, 20000, 50000], focus_length: null}}}}}}
