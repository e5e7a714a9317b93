# Runs of format 1 go on with this copy, so it never changes.
{description: 'Span finetuning of ALBERT, or of any hub or local encoder (`--set model=NAME`)', max_questions: 320,
  phases: {solver: {stage: hub, trials: 3, first_rung: 0.4, config: {model: albert/albert-base-v2, examples: 320,
        batch_size: 4, learning_rate: 5.0e-05, warmup: 0.1, no_answer_weight: 0.5, crop_length: 112, rung_questions: 60,
        keep_best: false}, space: {learning_rate: {low: 2.0e-05, high: 0.0001, log: true}, warmup: {low: 0, high: 0.15},
        no_answer_weight: {low: 0.2, high: 2, log: true}}}}, scales: {smoke: {max_questions: 8, phases: {solver: {
          trials: 2, config: {examples: 4, batch_size: 2, crop_length: 40, question_length: 16, rung_questions: 2}}}},
    gpu: {max_questions: null, phases: {solver: {trials: 20, first_rung: 0.2, config: {examples: 262000, batch_size: 48,
            learning_rate: 4.0e-05, no_answer_weight: 1, crop_length: null, rung_questions: 2000}}}}, paper: {max_questions: null,
      phases: {solver: {trials: 8, first_rung: 0.2, config: {examples: 262000, batch_size: 8, optimizer: adam, learning_rate: 3.0e-05,
            warmup: 0, weight_decay: 0, no_answer_weight: 1, crop_length: null, rung_questions: 2000}, space: {
            learning_rate: {low: 1.0e-05, high: 6.0e-05, log: true}}}}}}}
