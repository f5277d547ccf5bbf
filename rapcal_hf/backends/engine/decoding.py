"""Settings under which `generate` is plainly greedy."""

# Whatever is left unset here is filled in from the checkpoint, and some of it alters greedy output.
NEUTRAL_GENERATION = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "return_dict_in_generate": False,
    "use_cache": True,
    **dict.fromkeys(("temperature", "top_k", "top_p", "min_p", "typical_p", "penalty_alpha", "max_length")),
    **dict.fromkeys(("min_new_tokens", "bad_words_ids", "sequence_bias", "stop_strings", "guidance_scale")),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "exponential_decay_length_penalty")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "watermarking_config", "max_time")),
    **dict.fromkeys(("prompt_lookup_num_tokens", "dola_layers", "force_words_ids", "token_healing")),
}
