# Runs of format 1 go on with this copy, so it never changes.
{description: 'ALBERT as an answerability classifier, gating a solver (`--set solver=run:NAME`, or one trained first)',
  max_questions: 320, phases: {solver: {stage: hub, on_demand: true, trials: 1, first_rung: null, time_share: 0.5,
      config: {model: albert/albert-base-v2, examples: 320, batch_size: 4, learning_rate: 5.0e-05, warmup: 0.1,
        no_answer_weight: 0.5, crop_length: 112, rung_questions: 60, keep_best: false}}, classifier: {stage: hub_classifier,
      inputs: {solver: solver}, trials: 2, first_rung: 0.4, config: {model: albert/albert-base-v2, examples: 320,
        batch_size: 4, learning_rate: 2.0e-05, warmup: 0.1, no_answer_weight: 2, crop_length: 112, rung_questions: 60,
        keep_best: false}, space: {learning_rate: {low: 5.0e-06, high: 5.0e-05, log: true}, no_answer_weight: {
          low: 0.5, high: 3, log: true}}}}, scales: {smoke: {max_questions: 8, phases: {solver: {config: {examples: 4,
            batch_size: 2, crop_length: 40, question_length: 16, rung_questions: 2}}, classifier: {config: {examples: 4,
            batch_size: 2, crop_length: 40, question_length: 16, rung_questions: 2}}}}, gpu: {max_questions: null,
      phases: {solver: {time_share: 0.1, config: {examples: 262000, batch_size: 48, learning_rate: 4.0e-05, no_answer_weight: 1,
            crop_length: null, rung_questions: 2000}}, classifier: {trials: 18, first_rung: 0.2, config: {examples: 262000,
            batch_size: 48, learning_rate: 2.5e-05, no_answer_weight: 1, crop_length: null, rung_questions: 2000}}}},
    paper: {max_questions: null, phases: {solver: {config: {examples: 262000, batch_size: 8, optimizer: adam, learning_rate: 3.0e-05,
            warmup: 0, weight_decay: 0, no_answer_weight: 1, crop_length: null, rung_questions: 2000}}, classifier: {
          trials: 8, first_rung: 0.2, config: {examples: 393000, batch_size: 8, optimizer: adam, learning_rate: 1.0e-05,
            warmup: 0, weight_decay: 0, no_answer_weight: 1, crop_length: null, rung_questions: 2000}, space: {
            learning_rate: {low: 3.0e-06, high: 3.0e-05, log: true}}}}}}}
