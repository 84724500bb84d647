defaults: [pretrained, _self_]

scratch:
  vocabulary: [red, green, blue, ok, "what?", "summary:", "sum up"]
  one_word_replies: true
  width: 64
  mlp: 128
  seed: ${seed}
  _unlisted_: [architecture, kv_heads, positions, rope_theta, tied]
