# promtool test rules alerts.test.yml
# Each case has a faulty series beside healthy ones, and is checked before and after the fault.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="warmfront", instance="a"}', values: 1x9 0x10}
      - {series: 'up{job="warmfront", instance="blip"}', values: 1x13 0 1x5}
    alert_rule_test:
      - {alertname: WarmfrontDown, eval_time: 11m}
      - alertname: WarmfrontDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, job: warmfront, instance: a}
            exp_annotations: {summary: The proxy at a does not answer.}

  # After two hours, "shop" and "quiet" stop reading. "cold" never read, and "blind" stops reporting.
  - interval: 1m
    input_series:
      - {series: 'warmfront_input_tokens_total{route="shop", model="m", kind="read"}', values: 0+900x120 108000x60}
      - {series: 'warmfront_input_tokens_total{route="shop", model="m", kind="write"}', values: 0+100x120 13000+1000x60}
      - {series: 'warmfront_requests_total{route="shop", model="m"}', values: 0+5x180}
      - {series: 'warmfront_input_tokens_total{route="quiet", model="m", kind="read"}', values: 0+900x120 108000x60}
      - {series: 'warmfront_input_tokens_total{route="quiet", model="m", kind="write"}', values: 0+100x120 13000+1000x60}
      - {series: 'warmfront_requests_total{route="quiet", model="m"}', values: 0+0.1x180}
      - {series: 'warmfront_input_tokens_total{route="cold", model="m", kind="read"}', values: 0x180}
      - {series: 'warmfront_input_tokens_total{route="cold", model="m", kind="fresh"}', values: 0+1000x180}
      - {series: 'warmfront_requests_total{route="cold", model="m"}', values: 0+5x180}
      - {series: 'warmfront_input_tokens_total{route="blind", model="m", kind="read"}', values: 0+900x120 108000x60}
      - {series: 'warmfront_input_tokens_total{route="blind", model="m", kind="unknown"}', values: 0x120 0+1000x60}
      - {series: 'warmfront_requests_total{route="blind", model="m"}', values: 0+5x180}
    alert_rule_test:
      - {alertname: WarmfrontHitRateFell, eval_time: 120m}
      - alertname: WarmfrontHitRateFell
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, route: shop, model: m}
            exp_annotations: {summary: The hit rate of shop fell by over 25 points. The report says what changed.}

  - interval: 1m
    input_series:
      - {series: 'warmfront_input_usd_total{route="shop", model="m"}', values: 0+0.125x120}
      - {series: 'warmfront_uncached_usd_total{route="shop", model="m"}', values: 0+0.1x120}
      - {series: 'warmfront_input_usd_total{route="healthy", model="m"}', values: 0+0.2x120}
      - {series: 'warmfront_uncached_usd_total{route="healthy", model="m"}', values: 0+1x120}
      - {series: 'warmfront_input_usd_total{route="cents", model="m"}', values: 0+0.00125x120}
      - {series: 'warmfront_uncached_usd_total{route="cents", model="m"}', values: 0+0.001x120}
    alert_rule_test:
      - {alertname: WarmfrontCachingLosesMoney, eval_time: 20m}
      - alertname: WarmfrontCachingLosesMoney
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, route: shop, model: m}
            exp_annotations: {summary: shop pays to write a cache that it does not read.}

  # Each fault starts after 20 minutes. A restart of the whole proxy is no fault.
  - interval: 1m
    input_series:
      - {series: 'warmfront_upstream_failures_total{upstream="openai"}', values: 0x20 0+10x20}
      - {series: 'warmfront_upstream_failures_total{upstream="gemini"}', values: 0+0.2x40}
      - {series: 'warmfront_retries_total', values: 1x20 1+3x20}
      - {series: 'warmfront_unlogged_requests_total{instance="a"}', values: 0x20 0+1x20}
      - {series: 'warmfront_unlogged_requests_total{instance="mended"}', values: 7x40}
      - {series: 'warmfront_worker_starts_total{instance="a"}', values: 2x20 2+1x20}
      - {series: 'warmfront_worker_starts_total{instance="restarted"}', values: 8x25 _ _ 8x15}
    alert_rule_test:
      - {alertname: WarmfrontUpstreamUnreachable, eval_time: 20m}
      - {alertname: WarmfrontChangesRefused, eval_time: 20m}
      - {alertname: WarmfrontLogFailing, eval_time: 20m}
      - {alertname: WarmfrontWorkersDying, eval_time: 20m}
      - alertname: WarmfrontUpstreamUnreachable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: openai}
            exp_annotations: {summary: Calls to the upstream openai get no reply.}
      - alertname: WarmfrontChangesRefused
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A host keeps refusing warmfront's changes, so calls are sent twice."}
      - alertname: WarmfrontLogFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The proxy at a cannot write its log. Calls go on.}
      - alertname: WarmfrontWorkersDying
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The workers at a keep being replaced.}
