description: ELECTRA-style (All-Tokens) pretraining on the training text, then span finetuning

# These are the `cpu` scale's settings. `config` is trial 0; `space` is what the other trials vary.
# At this size a minute of finetuning gains more than a minute of pretraining, so pretraining is kept short.
phases:
  pretrain:
    stage: pretrain
    on_demand: true
    trials: 11
    first_rung: 0.25
    reduction: 5
    time_share: 1
    config:
      examples: 800
      batch_size: 16
      block_length: 128
      layers: 3
      width: 64
      head_width: 32
      feed_forward_ratio: 2
      vocab_size: 5000
      learning_rate: 6e-3
      mask_rate: 0.25
      samples: 1
      temperature: 2
      all_tokens_weight: 1
      detection_weight: 10
      probe_examples: 1200
      probe_batch_size: 16
      probe_learning_rate: 6e-3
      rung_questions: 1000
      focus_length: 64
    space:
      objective: [all_tokens, replaced_tokens]
      vocab_size: [3000, 5000, 8000]
      learning_rate: {low: 2e-3, high: 1.2e-2, log: true}
      mask_rate: {low: 0.15, high: 0.9}
      samples: {low: 1, high: 2}
      temperature: {low: 0.5, high: 3}
      all_tokens_weight: {low: 0.1, high: 16, log: true}
      detection_weight: {low: 1, high: 100, log: true}
  finetune:
    stage: finetune
    inputs: {encoder: pretrain}
    trials: 5
    first_rung: 0.08
    reduction: 10
    time_share: 5
    config:
      examples: 160000
      batch_size: 32
      learning_rate: 4e-3
      no_answer_weight: 1
      augment_questions: 12000
      focus_length: 64
    space:
      learning_rate: {low: 1.5e-3, high: 8e-3, log: true}
      no_answer_weight: {low: 0.5, high: 2, log: true}

scales:
  cpu:
    from_hours:
      0.1:
        phases:
          pretrain:
            trials: 2
            first_rung: null
            cpus_per_trial: 1
            config: {layers: 4, width: 96, block_length: 96, learning_rate: 5e-3, cpu_bf16: true, rung_questions: 500}
            space:
              vocab_size: null
              learning_rate: {low: 2e-3, high: 8e-3, log: true}
              mask_rate: {low: 0.15, high: 0.5}
              samples: null
              all_tokens_weight: {low: 0.25, high: 4, log: true}
          finetune:
            trials: auto
            pruner: race
            first_rung: 0.03
            reduction: 10
            time_share: 3
            config:
              examples: 100000000  # at most: the time and max_epochs set the length
              batch_size: 64
              cpu_bf16: true
              warmup: 0.02
              crop_length: 128  # A few very long sentences would otherwise set the time and the memory.
              word_dropout: 0.3
              no_answer_weight: 0.6
              keep_best: false
            space:
              learning_rate: {low: 2e-3, high: 6e-3, log: true}
              no_answer_weight: {low: 0.4, high: 0.9, log: true}
              focus_length: [64, 80]
      # With less time, pretraining gains no more than finetuning for as long.
      0.4:
        phases:
          pretrain:
            trials: auto
            pruner: race
            first_rung: 0.08
            reduction: 10
            config: {examples: 100000000, probe_examples: 4000, probe_batch_size: 32, probe_learning_rate: 3e-3}
            space:
              vocab_size: [3000, 5000, 8000]
      0.75:
        phases:
          pretrain:
            config: {layers: 6, width: 128, learning_rate: 4e-3}
          finetune:
            time_share: 2.5
            config: {learning_rate: 3e-3, word_dropout: 0.4}
            space:
              learning_rate: {low: 1.5e-3, high: 5e-3, log: true}

  smoke:
    max_questions: 128
    phases:
      pretrain:
        trials: 3
        first_rung: 0.33
        config: {examples: 96, block_length: 48, layers: 1, width: 32, head_width: 16, vocab_size: 400, probe_examples: 64}
        space:
          vocab_size: [300, 400, 600]
      finetune:
        trials: 3
        first_rung: 0.3
        time_share: 1
        config: {examples: 256, batch_size: 16}
        space:
          augment_samples: [0, 1]

  # Sized by reasoning, not yet timed on a GPU.
  gpu:
    phases:
      pretrain:
        trials: 16
        first_rung: 0.2
        reduction: 3
        config:
          examples: 120000
          batch_size: 64
          block_length: 256
          layers: 6
          width: 256
          head_width: 64
          dropout: 0.1
          vocab_size: 5000
          learning_rate: 2e-3
          probe_examples: 24000
          probe_batch_size: 64
          probe_learning_rate: 1.5e-3
          rung_questions: 2000
          focus_length: 128
        space:
          vocab_size: [2000, 5000, 10000, 20000]
          learning_rate: {low: 5e-4, high: 6e-3, log: true}
      finetune:
        trials: 20
        first_rung: auto
        reduction: 3
        time_share: 1
        config:
          examples: 260000
          batch_size: 64
          learning_rate: 1e-3
          dropout: 0.1
          augment_questions: null
          focus_length: 128
        space:
          learning_rate: {low: 2e-4, high: 4e-3, log: true}
          no_answer_weight: {low: 0.3, high: 2, log: true}
          augment_samples: [0, 1]

  # Paper 1's final model: ELECTRA-style with the 5k vocabulary, finetuned on augmented questions.
  paper:
    phases:
      pretrain:
        trials: 8
        first_rung: 0.3
        reduction: 3
        config:
          examples: 640000  # 40,000 steps
          batch_size: 16
          block_length: 512
          vocab_size: 5000
          split: whitespace
          lowercase: false
          layers: 12
          width: 768
          head_width: 64
          feed_forward_ratio: 4
          dropout: 0.1
          positions: learned
          convolution_width: 0
          embedding_scale: 1
          segment_embedding: false
          shape_embedding: false
          match_embedding: false
          overlap_features: false
          alignment: false
          answerability_head: false
          optimizer: adamw
          schedule: inverse_root
          learning_rate: 8e-4
          warmup: 0.25  # 10,000 steps
          weight_decay: 0.01
          gradient_clip: 5
          mask_rate: 0.25
          samples: 3
          temperature: 2
          all_tokens_weight: 16
          detection_weight: 50
          evaluate_every: 64000
          keep_best: true
          probe_examples: 64000
          probe_batch_size: 16
          probe_learning_rate: 1.1e-4
          probe_optimizer: adamw
          rung_questions: 2000
          window_length: 512
          stride: 256
          question_first: false
          focus_length: null
        space:
          vocab_size: [1000, 5000, 20000, 50000]
          learning_rate: {low: 2e-4, high: 2e-3, log: true}
          all_tokens_weight: {low: 1, high: 50, log: true}
          mask_rate: {low: 0.1, high: 0.4}
          samples: {low: 1, high: 3}
      finetune:
        trials: 8
        first_rung: 0.1
        reduction: 3
        time_share: 1
        config:
          examples: 1430000  # 11 epochs
          batch_size: 16
          dropout: 0.1
          optimizer: adamw
          schedule: inverse_root
          learning_rate: 1.1e-4
          warmup: 0.014545  # 1,300 steps
          weight_decay: 0.01
          gradient_clip: 5
          no_answer_weight: 0.4
          augment_samples: 2
          augment_questions: null
          evaluate_every: 12500
          window_length: 512
          stride: 256
          question_first: false
          focus_length: null
        space:
          learning_rate: {low: 3e-5, high: 4e-4, log: true}
          no_answer_weight: {low: 0.3, high: 3, log: true}
          augment_samples: [0, 1, 2]
