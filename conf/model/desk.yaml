defaults: [pretrained, _self_]

scratch:
  vocabulary: {_target_: shared.desk.world.vocabulary}
  width: 96
  layers: 3
  mlp: 192
  seed: ${seed}
  _unlisted_: [architecture, kv_heads, positions, rope_theta, tied, one_word_replies]
