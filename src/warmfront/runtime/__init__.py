"""The life of one call, which `wrap` and the proxy share: hold, send, retry, meter and record."""
