"""The vendors' own clients, connected to a fake provider in process."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import anthropic as anthropic_sdk
    import openai as openai_sdk

    from warmfront.testing.transport import Transport

# Never dialled: the transport answers first.
_BASE_URL = "http://127.0.0.1:9"


class SdkClients(ABC):
    """Each method passes its options to the SDK. By default the key is a dummy, and nothing is retried."""

    @abstractmethod
    def transport(self) -> "Transport": ...

    def anthropic(self, **options: Any) -> "anthropic_sdk.Anthropic":
        from anthropic import Anthropic

        return Anthropic(**self._options("", asynchronous=False) | options)

    def async_anthropic(self, **options: Any) -> "anthropic_sdk.AsyncAnthropic":
        from anthropic import AsyncAnthropic

        return AsyncAnthropic(**self._options("", asynchronous=True) | options)

    def openai(self, **options: Any) -> "openai_sdk.OpenAI":
        from openai import OpenAI

        return OpenAI(**self._options("/v1", asynchronous=False) | options)

    def async_openai(self, **options: Any) -> "openai_sdk.AsyncOpenAI":
        from openai import AsyncOpenAI

        return AsyncOpenAI(**self._options("/v1", asynchronous=True) | options)

    def _options(self, path: str, asynchronous: bool) -> dict[str, Any]:
        import httpx2

        client = httpx2.AsyncClient if asynchronous else httpx2.Client
        return {
            "api_key": "fake-key",
            "base_url": _BASE_URL + path,
            "max_retries": 0,
            "http_client": client(transport=self.transport(), trust_env=False),
        }
