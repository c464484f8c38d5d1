"""The top-level fields that the vendors document for their requests, in all formats.

Those that bear on the cache are part of an outline, and the others are known to have no effect on it.
Of any further field nothing is known: a server may well render it into the prompt.
"""

DOCUMENTED_FIELDS = frozenset(
    """
    access_programs additionalModelRequestFields additionalModelResponseFieldPaths anthropic_beta
    anthropic_version audio background background_options betas billing_policy cache_control cache_salt
    cachedContent compaction container context_management conversation diagnostics fallback_credit_token
    fallbacks frequency_penalty function_call functions generationConfig generation_config guardrailConfig
    include inferenceConfig inference_geo labels logit_bias logprobs max_completion_tokens max_output_tokens
    max_tokens max_tool_calls mcp_servers metadata min_p modalities modelId moderation n outputConfig
    output_config output_format parallel_tool_calls performanceConfig prediction presence_penalty
    previous_interaction_id previous_response_id prompt_cache_key prompt_cache_options prompt_cache_retention
    reasoning reasoning_effort repetition_penalty requestMetadata response_format safetySettings
    safety_identifier safety_settings seed serviceTier service_tier speed stop stop_sequences store stream
    stream_options systemInstruction system_instruction temperature text thinking thread toolConfig
    tool_choice tool_config top_k top_logprobs top_p truncation user verbosity web_search_options
    """.split()  # noqa: SIM905
)
