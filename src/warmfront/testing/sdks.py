"""The vendors' own clients, connected to a fake provider in process."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import anthropic as anthropic_sdk
    import openai as openai_sdk

# Never dialled: the transport answers first.
_BASE_URL = "http://127.0.0.1:9"


class SdkClients(ABC):
    """Each method passes its options to the SDK. By default the key is a dummy, and nothing is retried."""

    @abstractmethod
    def transport(self, library: str = "httpx2") -> Any: ...

    def anthropic(self, **options: Any) -> "anthropic_sdk.Anthropic":
        from anthropic import Anthropic, DefaultHttpxClient

        return Anthropic(**self._options("", DefaultHttpxClient) | options)

    def async_anthropic(self, **options: Any) -> "anthropic_sdk.AsyncAnthropic":
        from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient

        return AsyncAnthropic(**self._options("", DefaultAsyncHttpxClient) | options)

    def openai(self, **options: Any) -> "openai_sdk.OpenAI":
        from openai import DefaultHttpxClient, OpenAI

        return OpenAI(**self._options("/v1", DefaultHttpxClient) | options)

    def async_openai(self, **options: Any) -> "openai_sdk.AsyncOpenAI":
        from openai import AsyncOpenAI, DefaultAsyncHttpxClient

        return AsyncOpenAI(**self._options("/v1", DefaultAsyncHttpxClient) | options)

    def _options(self, path: str, sdk_client: type) -> dict[str, Any]:
        # The SDK's own HTTP client shows which library this version of it is built on.
        client = next(base for base in sdk_client.__mro__ if base.__module__.startswith("httpx"))
        library = client.__module__.partition(".")[0]
        return {
            "api_key": "fake-key",
            "base_url": _BASE_URL + path,
            "max_retries": 0,
            "http_client": client(transport=self.transport(library), trust_env=False),
        }
