"""What is known of a request's top-level fields, in all formats, beyond what an outline holds."""

from warmfront.wire.blocks import encode, settings
from warmfront.wire.outline import Json, Setting

# Whatever in these bears on the cache is in an outline or in `server_settings`. The rest of them steers
# sampling, delivery or billing. Any other field may be rendered into the prompt, documented or not.
UNDERSTOOD_FIELDS = frozenset(
    """
    access_programs additionalModelRequestFields additionalModelResponseFieldPaths anthropic_version audio
    background background_options billing_policy cache_control cache_salt cachedContent compaction container
    conversation diagnostics fallback_credit_token fallbacks frequency_penalty function_call functions
    generationConfig generation_config guardrailConfig include inferenceConfig inference_geo labels logit_bias
    logprobs max_completion_tokens max_output_tokens max_tokens max_tool_calls mcp_servers metadata min_p
    modalities modelId moderation n outputConfig output_config output_format parallel_tool_calls
    performanceConfig prediction presence_penalty previous_interaction_id previous_response_id
    prompt_cache_key prompt_cache_options prompt_cache_retention reasoning reasoning_effort repetition_penalty
    requestMetadata response_format safetySettings safety_identifier safety_settings seed serviceTier
    service_tier speed stop stop_sequences store stream stream_options systemInstruction system_instruction
    temperature text thinking thread toolConfig tool_choice tool_config top_k top_logprobs top_p truncation
    user verbosity
    """.split()  # noqa: SIM905
)


def server_text(body: Json) -> Json:
    """The fields from which the server writes part of the prompt, with only what decides that text."""
    container, servers = body.get("container"), body.get("mcp_servers")
    skills = container.get("skills") if isinstance(container, dict) else None
    if isinstance(servers, list):
        servers = [_without_token(server) for server in servers]
    # Anthropic's guide to skills says that they go into the system prompt, in a fixed order.
    if isinstance(skills, list):
        skills = sorted(skills, key=encode)
    return {"mcp_servers": servers or None, "container": {"skills": skills or None}}


def server_settings(body: Json) -> tuple[Setting, ...]:
    """An MCP server's tools join the tool list, and skills are described in the system prompt."""
    text = server_text(body)
    return settings(
        [
            ("mcp_servers", "tools", text["mcp_servers"]),
            ("container.skills", "system", text["container"]["skills"]),
        ]
    )


def _without_token(server: object) -> object:
    """A token is renewed without changing the tools, and must not be quoted."""
    if not isinstance(server, dict):
        return server
    return {name: server[name] for name in sorted(server) if name != "authorization_token"}
