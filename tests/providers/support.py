"""Clients of the real SDKs with dummy credentials, and prompts long enough to be cached."""

import boto3
from botocore.config import Config
from google import genai

START = 1_800_000_000


def manual(lines=400, topic="Rule"):
    return "".join(
        f"{topic} {number}: check the order's state before you promise a refund.\n" for number in range(lines)
    )


def bedrock(url, key="AKIDEXAMPLE", attempts=1, service="bedrock-runtime"):
    return boto3.Session(key, "dummy-secret-access-key", region_name="us-east-1").client(
        service, endpoint_url=url, config=Config(retries={"total_max_attempts": attempts}, proxies={})
    )


def gemini(url, **options):
    return genai.Client(**{"api_key": "dummy"} | options, http_options={"base_url": url})
